//! Telling iperf2's table from iperf3's, when the banner is missing.

use super::invocation::Invocation;
use super::lines::tidy;
use super::row::{LONGEST_INTERVAL_SECONDS, Row, tags};
use super::transfer::Tool;
use crate::text::{contains_any, regex};

/// The tool that alone prints such a line.
pub fn of_line(line: &str) -> Option<Tool> {
    const IPERF2: [&str; 4] = ["connected with", "Server Report", "Write/Err", "[SUM-"];
    const IPERF3: [&str; 6] =
        ["sender", "receiver", "(omitted)", "Bitrate", "connected to", " Retr"];
    tags(line).next()?;
    // iperf3 always prints times with two decimals.
    let has_other_times = || regex!(r"\] ?\d+\.(?:\d|\d{3,}) ?-").is_match(line);
    if contains_any(line, &IPERF2) || has_other_times() {
        return Some(Tool::Iperf2);
    }
    contains_any(line, &IPERF3).then_some(Tool::Iperf3)
}

/// Looks ahead for the tool that printed a table, and never at one line twice.
#[derive(Default)]
pub struct Lookahead {
    tool: Option<Tool>,
    /// The length of the text after the last line looked at.
    unseen: Option<usize>,
}

impl Lookahead {
    /// The tool whose table `text`, the rest of a file, starts with. With `allow_lone_row`, a
    /// single unmarked row of some length is taken for iperf2's summary.
    pub fn tool(&mut self, text: &str, allow_lone_row: bool) -> Option<Tool> {
        if self.unseen.is_none_or(|unseen| text.len() <= unseen) {
            let mut unseen = text.len();
            let lines = text.split_inclusive('\n').inspect(|line| unseen -= line.len());
            self.tool = of_table(lines.map(tidy), allow_lone_row);
            self.unseen = Some(unseen);
        }
        self.tool
    }
}

fn of_table(lines: impl Iterator<Item = String>, allow_lone_row: bool) -> Option<Tool> {
    let mut last: Option<Row> = None;
    let mut rows = 0;
    for line in lines {
        if let Some(tool) = of_line(&line) {
            return Some(tool);
        }
        if contains_any(&line, &["- - - -", "iperf Done"]) {
            return Some(Tool::Iperf3);
        }
        let is_banner = contains_any(&line, &["Connecting to host", "Server listening"]);
        if is_banner || Invocation::is_mentioned(&line) {
            break;
        }
        if line.contains("] Sent ") {
            // iperf 3.1 says this after a row with loss, and iperf2 after one without.
            return Some(if last?.has_loss() { Tool::Iperf3 } else { Tool::Iperf2 });
        }
        let Some(row) = Row::parse(&line) else { continue };
        // iperf3 draws a line above its summary.
        if row.start_seconds == 0.0 && last.is_some_and(|last| last.start_seconds > 0.0) {
            return Some(Tool::Iperf2);
        }
        last = Some(row);
        rows += 1;
    }
    let row = last.filter(|_| rows == 1 && allow_lone_row)?;
    let is_summary = row.start_seconds == 0.0 && row.counts.seconds > LONGEST_INTERVAL_SECONDS;
    is_summary.then_some(Tool::Iperf2)
}
