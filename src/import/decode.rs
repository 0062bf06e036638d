//! Undoing what editors, terminals and web pages do to text.

/// The file as text with `\n` line ends and no colour codes.
pub fn text(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xff, 0xfe, ..] | [_, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, 0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8_or_latin1(bytes),
    };
    // Files joined with `cat` have byte order marks in the middle too.
    let text = text.replace('\u{feff}', "").replace("\r\r\n", "\n").replace("\r\n", "\n");
    let text = text.replace('\r', "\n");
    if !text.contains('\x1b') {
        return text;
    }
    // Line by line, so that a code left open cannot swallow the runs after it.
    let plain = |line: &str| strip_ansi_escapes::strip_str(line.replace('\t', " ")) + "\n";
    text.lines().map(plain).collect()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}

fn utf8_or_latin1(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    text
}

/// One line with single spaces and plain dashes, and without the `>` of a quoted mail.
pub fn tidy(line: &str) -> String {
    let line = line.replace(['\u{2013}', '\u{2212}'], "-").replace(['\u{200b}', '\0'], "");
    let words = line.split_whitespace().skip_while(|word| word.chars().all(|c| c == '>'));
    words.collect::<Vec<_>>().join(" ")
}
