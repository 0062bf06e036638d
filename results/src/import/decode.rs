//! Normalises text that has been through editors, terminals, mail programs and web pages.

use itertools::Itertools;

/// The file as text with `\n` line ends, no colour codes and no quote marks of a mail. It is UTF-8,
/// unless a byte order mark says UTF-16.
pub fn text(bytes: &[u8]) -> String {
    let (decoded, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    let mut text = String::with_capacity(decoded.len() + 1);
    for line in decoded.lines() {
        // Files joined with `cat` have byte order marks inside, and terminal captures have NULs.
        let line = line.replace(['\u{feff}', '\0'], "");
        for line in line.trim_end_matches('\r').split('\r') {
            // Stripped line by line, an unterminated escape code cannot remove the runs after it.
            if line.contains('\x1b') {
                text += unquoted(&strip_ansi_escapes::strip_str(line.replace('\t', " ")));
            } else {
                text += unquoted(line);
            }
            text.push('\n');
        }
    }
    text
}

fn unquoted(line: &str) -> &str {
    line.trim_start_matches(|c: char| c == '>' || c.is_whitespace())
}

/// One line with single spaces and plain dashes.
pub fn tidy(line: &str) -> String {
    let line = line.replace(['\u{2013}', '\u{2212}'], "-").replace('\u{200b}', "");
    line.split_whitespace().join(" ")
}
