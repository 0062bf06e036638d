//! Runs one command of QEMU's human monitor. It is sent over QMP, which delimits the replies.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde_json::{Deserializer, Value, json};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns what the monitor printed, as `Err` if the command failed.
pub fn run(socket: &Path, command: &str) -> Result<String, String> {
    let reply = exchange(socket, command).map_err(|error| format!("QEMU's monitor: {error}\n"))?;
    let text = reply["return"].as_str().ok_or_else(|| format!("{reply}\n"))?.replace('\r', "");
    // The human monitor returns no status, so its error messages are the only sign of failure.
    let refused = text.starts_with("Error")
        || text.starts_with("unknown command")
        || text.contains("Try \"help");
    if refused { Err(text) } else { Ok(text) }
}

fn exchange(socket: &Path, command: &str) -> io::Result<Value> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut messages = Deserializer::from_reader(BufReader::new(&stream)).into_iter::<Value>();
    let mut ask = |request: Value| -> io::Result<Value> {
        (&stream).write_all(request.to_string().as_bytes())?;
        // Skip the greeting and any events.
        loop {
            let message = messages.next().ok_or(io::ErrorKind::UnexpectedEof)??;
            if message.get("return").or(message.get("error")).is_some() {
                return Ok(message);
            }
        }
    };
    ask(json!({ "execute": "qmp_capabilities" }))?;
    ask(json!({ "execute": "human-monitor-command", "arguments": { "command-line": command } }))
}
