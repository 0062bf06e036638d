//! One row of the table that iperf2 and iperf3 both print.

use super::counts::Counts;
use super::invocation::scaled;
use crate::text::regex;

/// A row that spans more than this is no interval of the default length.
pub const LONGEST_INTERVAL_SECONDS: f64 = 1.5;

pub struct Row {
    /// `None` for `[SUM]`.
    pub stream: Option<u32>,
    /// With `--bidir`: whether this is the server-to-client direction.
    pub reverse: Option<bool>,
    /// With `--bidir`: whether the server printed it.
    pub at_server: Option<bool>,
    pub start_seconds: f64,
    pub counts: Counts,
    /// The first column after the rate, if a bare number: datagrams sent, or retransmits.
    pub number: Option<u64>,
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    Sender,
    Receiver,
    Omitted,
}

/// Where in the line each `[ 5]`, `[ ID]`, `[ CT]` or `[SUM]` starts.
pub fn tags(line: &str) -> impl Iterator<Item = usize> {
    const LONGEST_TAG: usize = "[SUM-1000]".len();
    line.match_indices('[').map(|(start, _)| start).filter(move |&start| {
        let rest = &line[start + 1..];
        let Some(end) = rest.bytes().take(LONGEST_TAG).position(|byte| byte == b']') else {
            return false;
        };
        let name = rest[..end].trim_start_matches([' ', '*']);
        let is_number = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        // The system log has `iperf3[123]:` before each line.
        (is_number || ["ID", "CT"].contains(&name) || name.starts_with("SUM"))
            && !rest[end..].starts_with("]:")
    })
}

/// Whether the line is meant as a row, readable or not.
pub fn is_row(line: &str) -> bool {
    line.contains('[')
        && regex!(r"\[ ?(?:\*? ?\d+|SUM(?:-\d+)?)\](?:\[\S+\])? ?\d[\d.,]* ?-").is_match(line)
        && !["-PDF", "datagrams received", "OUT OF ORDER"].iter().any(|it| line.contains(it))
}

impl Row {
    pub fn parse(line: &str) -> Option<Self> {
        let found = regex!(concat!(
            r"\[ ?(?:\*? ?(?<stream>\d+)|SUM(?:-\d+)?)\](?:\[(?<role>[TR]X-[CS])\])? ?",
            r"(?<start>[\d.]+) ?- ?(?<end>[\d.]+) sec (?<bytes>[\d.]+ [KMGT]?)Bytes ",
            r"(?<rate>[\d.]+ [KMGT]?)(?<unit>bits|Bytes)/sec(?<rest>.*)",
        ))
        .captures(line)?;
        let start_seconds = scaled(&found["start"], 1.0)?;
        let seconds = scaled(&found["end"], 1.0)? - start_seconds;
        let bytes = scaled(&found["bytes"], 1024.0)?;
        let bitrate = match &found["unit"] {
            // With `-f G`, a slow link's rate has too few digits, so compute it from the bytes.
            _ if found["rate"].starts_with("0.") && seconds > 0.0 => 8.0 * bytes / seconds,
            "bits" => scaled(&found["rate"], 1000.0)?,
            _ => 8.0 * scaled(&found["rate"], 1024.0)?,
        };
        let mut counts =
            Counts { seconds, bytes: Some(bytes as u64), bitrate, ..Counts::default() };

        let rest = &found["rest"];
        if rest.contains(" ms") && regex!(r"^ [^ /]+ ms\b").is_match(rest) {
            // With `--omit`, a client says "Unknown" if its server is too old to tell the loss.
            let loss = regex!(r"^ ([\d.]+) ms (?:(-?\d+) ?/ ?(\d+) \(\S+%\)|Unknown/\d+)")
                .captures(rest)?;
            counts.jitter_ns = Some(scaled(&loss[1], 1.0)? * 1e6);
            if let Some((lost, total)) = loss.get(2).zip(loss.get(3)) {
                counts.set_loss(lost.as_str().parse().ok()?, total.as_str().parse().ok()?);
            }
        }
        let marks =
            [("sender", Mark::Sender), ("receiver", Mark::Receiver), ("(omitted)", Mark::Omitted)];
        Some(Self {
            stream: found.name("stream").map(|id| id.as_str().parse()).transpose().ok()?,
            reverse: found.name("role").map(|role| matches!(role.as_str(), "RX-C" | "TX-S")),
            at_server: found.name("role").map(|role| role.as_str().ends_with('S')),
            start_seconds,
            counts,
            number: rest.split_whitespace().next().and_then(|word| word.parse().ok()),
            mark: marks.into_iter().find(|(word, _)| rest.contains(word)).map(|(_, mark)| mark),
        })
    }

    /// Only a UDP receiver's figures, or a summary's, have jitter and loss.
    pub fn has_loss(&self) -> bool {
        self.counts.jitter_ns.is_some()
    }
}
