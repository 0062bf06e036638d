//! JSON values embedded in other text, and errors that give the line in the file.

use crate::error::Error;

/// What C's printf makes of 0/0 and 1/0, which iperf 3.0 and 3.1 put in their JSON, and what
/// Python makes of the same.
const NOT_NUMBERS: [&str; 7] = ["-nan", "nan", "-inf", "inf", "NaN", "-Infinity", "Infinity"];

/// The text from the first key on, if `text` starts with an object.
fn first_key(text: &str) -> Option<&str> {
    let inside = text.trim_start_matches([' ', '\t']).strip_prefix('{')?.trim_start();
    inside.starts_with('"').then_some(inside)
}

/// Whether a result or an iperf3 test starts here, which is never part of another value.
fn starts_document(text: &str) -> bool {
    first_key(text).is_some_and(|key| {
        let start = key.strip_prefix("\"start\":");
        key.starts_with("\"schema\"")
            || key.starts_with("\"event\"")
            || start.is_some_and(|value| value.trim_start().starts_with('{'))
    })
}

fn may_start_json_line(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || "\"{}[],:-\n".contains(c))
        || ["true", "false", "null"].iter().chain(&NOT_NUMBERS).any(|word| text.starts_with(word))
}

/// The object that `source` starts with, and the bytes that it takes there. It is valid JSON if a
/// mail program or an old iperf3 was all that spoiled it. One that was cut short ends where
/// something else begins, so that it does not take the rest of the file with it.
pub fn first_object(source: &str) -> Option<(String, usize)> {
    first_key(source)?;
    let mut text = String::new();
    let mut rest = source;
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    while let Some(c) = rest.chars().next() {
        if !in_string && let Some(word) = NOT_NUMBERS.iter().find(|word| rest.starts_with(*word)) {
            text += "null";
            rest = &rest[word.len()..];
            continue;
        }
        rest = &rest[c.len_utf8()..];
        // A mail program wraps a long string at one of its spaces, and a web page has
        // no-break spaces.
        let is_space = if in_string { c == '\n' } else { c == '\u{a0}' };
        text.push(if is_space { ' ' } else { c });
        match c {
            '\n' if starts_document(rest) => break,
            '\n' if !in_string && !may_start_json_line(rest) => break,
            '"' if !is_escaped => in_string = !in_string,
            '{' if !in_string => depth += 1,
            '}' if !in_string && depth == 1 => break,
            '}' if !in_string => depth -= 1,
            _ => {}
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    Some((text, source.len() - rest.len()))
}

/// Converts an error in a value that starts on `first_line` to one with the file's line number.
pub fn json_error(error: &serde_json::Error, first_line: usize) -> Error {
    if error.is_eof() {
        return Error::new(format!("line {first_line}: the JSON that starts here is cut short"))
            .remedy("copy the file again");
    }
    let message = error.to_string();
    let what = message.rsplit_once(" at line ").map_or(message.as_str(), |(what, _)| what);
    Error::new(format!("line {}: {what}", first_line + error.line().saturating_sub(1)))
        .remedy("fix that line, or use the file as the program wrote it")
}
