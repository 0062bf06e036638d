//! One pass over a file, which may mix results, iperf JSON, iperf text and prose.

use super::json::{first_json, starts_json};
use super::log::Log;
use super::{decode, native};
use crate::error::{Error, Result};
use crate::record::Document;

pub const MAX_BYTES: usize = 64 << 20;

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
    let mut rest = text.as_str();
    let mut line = 1;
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
