//! JSON values embedded in other text, and errors that give the line in the file.

use serde_json::Value;

use crate::error::{Error, Result};

pub fn starts_json(text: &str) -> bool {
    let inside = text.trim_start_matches([' ', '\t']).strip_prefix('{');
    inside.is_some_and(|inside| inside.trim_start().starts_with('"'))
}

/// The value that `text` starts with, and its length in bytes.
pub fn first_json(text: &str, line: usize) -> Result<(Value, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().transpose().map_err(|error| json_error(&error, line))?;
    Ok((value.unwrap_or_default(), values.byte_offset()))
}

/// Converts an error in a value that starts on `first_line` to one with the file's line number.
pub fn json_error(error: &serde_json::Error, first_line: usize) -> Error {
    if error.is_eof() {
        return Error::new(format!("line {first_line}: the JSON that starts here is cut short"))
            .remedy("copy the file again, or delete it from that line on");
    }
    let message = error.to_string();
    let what = message.rsplit_once(" at line ").map_or(message.as_str(), |(what, _)| what);
    Error::new(format!("line {}: {what}", first_line + error.line().saturating_sub(1)))
        .remedy("fix that line, or use the file as the program wrote it")
}
