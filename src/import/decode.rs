//! Normalises text that has been through editors, terminals and web pages.

/// The file as text with `\n` line ends and no colour codes. It is UTF-8, unless a byte order mark
/// says UTF-16.
pub fn text(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    // Files joined with `cat` have byte order marks in the middle, and terminal captures have NULs.
    let text = text
        .replace(['\u{feff}', '\0'], "")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    if !text.contains('\x1b') {
        return text;
    }
    // Strip line by line, so that an unterminated escape code cannot remove the runs after it.
    let plain = |line: &str| strip_ansi_escapes::strip_str(line.replace('\t', " ")) + "\n";
    text.lines().map(plain).collect()
}

/// One line with single spaces and plain dashes, and without the `>` of a quoted mail.
pub fn tidy(line: &str) -> String {
    let line = line.replace(['\u{2013}', '\u{2212}'], "-").replace('\u{200b}', "");
    let words = line.split_whitespace().skip_while(|word| word.chars().all(|c| c == '>'));
    words.collect::<Vec<_>>().join(" ")
}
