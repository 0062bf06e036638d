//! Restoring the lines that iperf printed, after editors, terminals, mail programs and web pages.

use itertools::Itertools;

use super::headings::kernel_release;
use super::invocation::Invocation;
use super::row::tags;
use crate::text::regex;

/// No line of iperf's is wrapped more often.
const MAX_CONTINUATIONS: usize = 4;
/// The words that end a row of iperf3.
const LAST_WORDS: [&str; 3] = ["sender", "receiver", "(omitted)"];
/// The words of iperf's tables, apart from figures and their units.
const TABLE_WORDS: &str = "sender receiver sec ms us pps pkts local port connected to with on \
    datagrams received out-of-order Interval Transfer Bitrate Bandwidth Jitter Lost/Total Total \
    Datagrams Retr Cwnd Write/Err Rtry Cwnd/RTT Cwnd/RTT(var) NetPwr Latency avg/min/max/stdev PPS \
    Rx/inP Reads=Dist = local/sender local/receiver remote/sender remote/receiver";

/// The file as text with `\n` line ends, no colour codes and no quote marks of a mail. It is UTF-8,
/// unless a byte order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> String {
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

/// The line that `text` starts with, with its continuations, and the bytes that they take. There
/// are several lines if rows were run together.
pub fn first_lines(text: &str) -> (Vec<String>, usize) {
    let mut raw_lines = text.split_inclusive('\n');
    let first = raw_lines.next().unwrap_or_default();
    let mut length = first.len();
    let mut line = tidy(first);
    let is_table = tags(&line).next().is_some() || line.contains("CPU Utilization:");
    if !is_table && !Invocation::is_mentioned(&line) {
        return (vec![line], length);
    }
    for raw in raw_lines.take(MAX_CONTINUATIONS) {
        let next = tidy(raw);
        if is_table && completes_last_word(&line, &next) {
            line += &next;
        } else if is_table && continues_table(&line, &next) {
            line = format!("{line} {next}");
        } else if !is_table && continues_command(&line, &next) {
            line = format!("{} {next}", line.trim_end_matches(['\\', ' ']));
        } else {
            break;
        }
        length += raw.len();
    }
    (split_rows(&line), length)
}

/// A terminal wraps in the middle of a word.
fn completes_last_word(line: &str, next: &str) -> bool {
    let last = line.rsplit(' ').next().unwrap_or_default();
    !next.is_empty() && LAST_WORDS.iter().any(|word| word.strip_prefix(last) == Some(next))
}

fn continues_table(line: &str, next: &str) -> bool {
    let is_finished = line.rsplit(' ').next().is_some_and(|last| LAST_WORDS.contains(&last));
    !next.is_empty()
        && !is_finished
        && next.split(' ').all(is_table_word)
        && kernel_release(next, false).is_none()
}

fn is_table_word(word: &str) -> bool {
    let is_figure = || regex!(r"^(?:-?\d[-+\d.,:/()%eK]*|Unknown/\d+|[-/]+/-)$").is_match(word);
    let is_address = || regex!(r"^[\da-f]*:[\da-f]*:[\da-f:.]*(?:%\S+)?$").is_match(word);
    let is_unit = || regex!(r"^[KMGT]?(?:Bytes|bits)(?:/sec)?$").is_match(word);
    let is_remark = word.starts_with('(') || word.ends_with(')');
    !word.starts_with('[')
        && (is_remark
            || TABLE_WORDS.split(' ').any(|known| known == word)
            || is_figure()
            || is_unit()
            || is_address())
}

fn continues_command(line: &str, next: &str) -> bool {
    let last = line.rsplit(' ').next().unwrap_or_default();
    let is_flag = regex!(r"^--?[A-Za-z46]").is_match(next);
    let is_value = last.starts_with('-')
        && regex!(r"^(?:\d[\w./]*$|[\w./:]+ -[-A-Za-z])").is_match(next)
        && kernel_release(next, false).is_none();
    line.ends_with('\\') || ["-c", "--client"].contains(&last) || is_flag || is_value
}

/// Cuts before each row but the first, which keeps any timestamp and title.
fn split_rows(line: &str) -> Vec<String> {
    let mut rows = Vec::new();
    let mut start = 0;
    for next in tags(line).skip(1) {
        rows.push(line[start..next].trim_end().to_owned());
        start = next;
    }
    rows.push(line[start..].to_owned());
    rows
}

/// What `--timestamps` and `--title` put before a line of iperf3's.
pub fn prefix(line: &str) -> Option<&str> {
    let phrases = ["Connecting to host", "Reverse mode", "Starting Test", "- - - -", "iperf Done"];
    let start =
        tags(line).next().or_else(|| phrases.iter().find_map(|phrase| line.find(phrase)))?;
    Some(line[..start].trim_end())
}

/// The `--title` in a prefix.
pub fn title(prefix: &str) -> Option<&str> {
    let text = prefix.strip_suffix(':')?;
    let timestamp = regex!(r"^(?:.*\d:\d\d\S*(?: \d{4})?|[\d.]{9,})(?: |$)").find(text);
    let title = &text[timestamp.map_or(0, |found| found.end())..];
    // The system log puts `iperf3[123]:` there.
    (!title.is_empty() && !title.ends_with(']')).then_some(title)
}
