//! One row of the table that iperf2 and iperf3 both print.

use super::counts::Counts;
use super::invocation::scaled;
use super::pattern::regex;

pub struct Row {
    /// `None` for `[SUM]`.
    pub stream: Option<u32>,
    /// With `--bidir`: whether this is the server-to-client direction.
    pub reverse: Option<bool>,
    pub start_seconds: f64,
    pub counts: Counts,
    /// The first column after the rate, if a bare number: datagrams sent, or retransmits.
    pub number: Option<u64>,
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Sender,
    Receiver,
    Omitted,
}

/// Whether the line is meant as a row, readable or not.
pub fn is_row(line: &str) -> bool {
    line.contains('[')
        && regex!(r"\[ ?(?:\*? ?\d+|SUM)\](?:\[\S+\])? ?\d[\d.,]* ?-").is_match(line)
        && !regex!(r"(?i)out.of.order|-PDF").is_match(line)
}

impl Row {
    pub fn parse(line: &str) -> Option<Self> {
        let found = regex!(concat!(
            r"\[ ?(?:\*? ?(?<stream>\d+)|SUM)\](?:\[(?<role>[TR]X-[CS])\])? ?",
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
        if regex!(r"^ \S+ ms\b").is_match(rest) {
            let loss = regex!(r"^ ([\d.]+) ms (\d+) ?/ ?(\d+) \(\S+%\)").captures(rest)?;
            counts.jitter_ns = Some(scaled(&loss[1], 1.0)? * 1e6);
            counts.set_loss(loss[2].parse().ok()?, loss[3].parse().ok()?)?;
        }
        let marks =
            [("sender", Mark::Sender), ("receiver", Mark::Receiver), ("(omitted)", Mark::Omitted)];
        Some(Self {
            stream: found.name("stream").map(|id| id.as_str().parse()).transpose().ok()?,
            reverse: found.name("role").map(|role| matches!(role.as_str(), "RX-C" | "TX-S")),
            start_seconds,
            counts,
            number: rest.split_whitespace().next().and_then(|word| word.parse().ok()),
            mark: marks.into_iter().find(|(word, _)| rest.contains(word)).map(|(_, mark)| mark),
        })
    }

    /// Only a UDP receiver's figures, or a summary's, have jitter and loss.
    pub fn has_loss(&self) -> bool {
        self.counts.lost.is_some()
    }
}
