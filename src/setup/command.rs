//! The command of a `--setup`, which runs in a side's private namespaces.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::cancel::Cancel;
use crate::host::net::network::Network;
use crate::host::net::veth::VethPair;
use results::error::{Context, Error, Result};
use results::text::{prefixed, printable};

/// Of a failed command's output, this many lines are shown.
const LAST_LINES: usize = 5;

#[derive(Debug, Clone)]
pub struct SetupCommand {
    pub name: String,
    pub place: Place,
    script: String,
}

/// The namespace that a command runs in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Place {
    Sender,
    Router,
    Receiver,
}

/// Dropping it ends whatever the command left running.
pub struct ProcessGroup(Child);

impl SetupCommand {
    /// `command` may begin with its place and a colon.
    pub fn new(name: &str, command: &str) -> Self {
        let placed = command.split_once(':');
        let placed = placed.and_then(|(place, script)| Some((place.trim().parse().ok()?, script)));
        let (place, script) = placed.unwrap_or((Place::Sender, command));
        Self { name: name.into(), place, script: script.into() }
    }

    pub(super) fn run(&self, network: &Network, cancel: &Cancel) -> Result<ProcessGroup> {
        let what = format!("the command of --setup {}", self.name);
        // Unlike a pipe, a file does not make us wait for what the command leaves running.
        let mut output = tempfile::tempfile().context(&what)?;
        let mut command = Command::new("sh");
        command.args(["-c", &self.script]).process_group(0).stdin(Stdio::null());
        command.stdout(output.try_clone().context(&what)?);
        command.stderr(output.try_clone().context(&what)?);
        let group = ProcessGroup(network.enter(|| {
            VethPair::prepare_for_commands()?;
            command.spawn().context(&what)
        })?);

        // The shell is reaped last, so that no other process can get its group's number.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let poll = || waitid(WaitId::Pid(Pid::from_child(&group.0)), options);
        let Some(status) = cancel.wait_for(Duration::MAX, poll).context(&what)? else {
            return Err(Error::new(format!("{what} was interrupted")));
        };
        let ending = match status.exit_status() {
            Some(0) => return Ok(group),
            Some(code) => format!("exit status {code}"),
            None => format!("signal {}", status.terminating_signal().unwrap_or(0)),
        };
        let mut bytes = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut bytes)).context(&what)?;
        let said = Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(printable));
        let said = said[said.len().saturating_sub(LAST_LINES)..].join("; ");
        let cause = format!(
            "{what} failed ({ending}){}",
            prefixed(": ", Some(said).filter(|said| !said.is_empty()))
        );
        Err(Error::new(cause))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
