//! Reading results: our own, iperf3's JSON, and the terminal text of iperf3 and iperf2.
//!
//! One pass goes through the file, so these can be mixed, with anything between them.

mod counts;
mod decode;
mod headings;
mod invocation;
mod iperf2_text;
mod iperf3_json;
mod iperf3_text;
mod log;
mod native;
mod row;
mod transfer;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::record::Document;
use log::Log;

pub const MAX_BYTES: usize = 64 << 20;

/// Compiles a literal pattern once.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new($pattern).expect("the pattern is a valid literal")
        });
        &*REGEX
    }};
}
use regex;

/// Reads one file's bytes. Systems that the file does not name get `default_label`.
pub fn read(bytes: &[u8], default_label: &str) -> Result<Document> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(format!("the file is larger than {} MiB", MAX_BYTES >> 20))
            .remedy("split it, or measure with a longer --interval"));
    }
    let text = decode::text(bytes);
    if text.trim().is_empty() {
        return Err(
            Error::new("the file is empty").remedy("check that the run which wrote it ended")
        );
    }

    let mut document: Option<Document> = None;
    let mut log = Log::default();
    let (mut rest, mut line) = (text.as_str(), 1);
    while !rest.is_empty() {
        let length = if starts_json(rest) {
            let (value, length) = first_json(rest, line)?;
            if !native::is_document(&value) {
                log.read_json(value, line)?;
            } else if let Some(document) = &mut document {
                document.append_repeats(native::read(value, &rest[..length], line)?);
            } else {
                document = Some(native::read(value, &rest[..length], line)?);
            }
            length
        } else {
            let length = rest.find('\n').map_or(rest.len(), |end| end + 1);
            log.read_line(&decode::tidy(&rest[..length]), line);
            length
        };
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }

    let mut document = document.unwrap_or_else(|| Document::new(Vec::new()));
    document.append(log.finish()?);
    if document.runs.is_empty() {
        return Err(Error::new("the file holds no run").remedy(
            "give a result saved with -o, a --json-stream with its last line, \
             or what iperf3 or iperf2 printed during a test",
        ));
    }
    for system in document.systems.iter_mut().filter(|system| system.label.is_empty()) {
        default_label.clone_into(&mut system.label);
    }
    Ok(document)
}

fn starts_json(text: &str) -> bool {
    let inside = text.trim_start_matches([' ', '\t']).strip_prefix('{');
    inside.is_some_and(|inside| inside.trim_start().starts_with('"'))
}

/// The value that `text` starts with, and its length in bytes.
fn first_json(text: &str, line: usize) -> Result<(Value, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().transpose().map_err(|error| json_error(&error, line))?;
    Ok((value.unwrap_or_default(), values.byte_offset()))
}

/// Places an error within a value that starts on `first_line` of the file.
fn json_error(error: &serde_json::Error, first_line: usize) -> Error {
    if error.is_eof() {
        return Error::new(format!("line {first_line}: the JSON that starts here is cut short"))
            .remedy("copy the file again, or delete it from that line on");
    }
    let message = error.to_string();
    let what = message.rsplit_once(" at line ").map_or(message.as_str(), |(what, _)| what);
    Error::new(format!("line {}: {what}", first_line + error.line().saturating_sub(1)))
        .remedy("mend that line, or use the file as the program wrote it")
}
