//! One row of the table that iperf2 and iperf3 both print.

use super::counts::Counts;
use super::invocation::scaled;
use crate::text::{contains_any, regex};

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
        && !contains_any(line, &["-PDF", "datagrams received", "OUT OF ORDER"])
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The stream, start, seconds, bytes and bits per second.
    #[test]
    fn bytes_are_binary_and_bits_are_decimal() {
        for (line, expected) in [
            (
                "[ 5] 1.00-3.00 sec 1.50 MBytes 6.29 Mbits/sec",
                (Some(5), 1.0, 2.0, 1_572_864, 6.29e6),
            ),
            ("[SUM] 0.0- 1.0 sec 2 KBytes 2 KBytes/sec", (None, 0.0, 1.0, 2048, 16_384.0)),
            ("[ *1] 0.0-4.0 sec 500 Bytes 0.00 Gbits/sec", (Some(1), 0.0, 4.0, 500, 1000.0)),
        ] {
            let Row { stream, start_seconds, counts, .. } = Row::parse(line).unwrap();
            let Counts { seconds, bytes, bitrate, .. } = counts;
            assert_eq!((stream, start_seconds, seconds, bytes.unwrap(), bitrate), expected);
        }
    }

    /// The datagrams received and lost, the jitter, and the bare number.
    #[test]
    fn the_columns_after_the_rate() {
        for (rest, expected, mark) in [
            ("91", (None, None, None, Some(91)), None),
            ("3 sender", (None, None, None, Some(3)), Some(Mark::Sender)),
            (
                "0.250 ms 5/100 (5%) receiver",
                (Some(95), Some(5), Some(250e3), None),
                Some(Mark::Receiver),
            ),
            ("0.250 ms -2/ 100 (-2%)", (Some(102), None, Some(250e3), None), None),
            ("0.250 ms 101/100 (1e+02%)", (None, None, Some(250e3), None), None),
            ("0.000 ms Unknown/100 (omitted)", (None, None, Some(0.0), None), Some(Mark::Omitted)),
        ] {
            let row =
                Row::parse(&format!("[ 5] 0.00-1.00 sec 1 KBytes 8 Kbits/sec {rest}")).unwrap();
            let Counts { packets, lost, jitter_ns, .. } = row.counts;
            assert_eq!((packets, lost, jitter_ns, row.number), expected, "{rest}");
            assert!(row.mark == mark, "{rest}");
        }
    }

    #[test]
    fn a_role_gives_the_direction_and_the_end() {
        for (role, reverse, at_server) in [
            ("TX-C", false, false),
            ("RX-C", true, false),
            ("TX-S", true, true),
            ("RX-S", false, true),
        ] {
            let row =
                Row::parse(&format!("[ 5][{role}] 0.00-1.00 sec 1 KBytes 8 Kbits/sec")).unwrap();
            assert_eq!((row.reverse, row.at_server), (Some(reverse), Some(at_server)), "{role}");
        }
    }

    #[test]
    fn a_damaged_row_is_a_row_that_cannot_be_read() {
        for (line, is_meant_as_row) in [
            ("[ 5] 0.00-1.00 sec 1.50 MBy", true),
            ("[ 5] 0,00-1,00 sec 1 KBytes 8 Kbits/sec", true),
            ("[ 5] 0.00-1.00 sec 1 KBytes 8 Kbits/sec 0.250 ms 5/1", true),
            ("[ 3] 0.0-10.0 sec 4 datagrams received out-of-order", false),
            ("[ ID] Interval Transfer Bitrate", false),
        ] {
            assert_eq!(
                (is_row(line), Row::parse(line).is_some()),
                (is_meant_as_row, false),
                "{line}"
            );
        }
    }

    #[test]
    fn a_process_id_is_no_tag() {
        assert_eq!(Vec::from_iter(tags("iperf3[12]: [ 5] [SUM-2] [x] [] [ ID]")), [12, 17, 32]);
    }
}
