//! One test as iperf3 prints it, at the client or the server.

use super::counts::{self, Counts};
use super::pattern::regex;
use super::row::{Mark, Row, is_row};
use super::transfer::{Asked, Flaw, Transfer};

#[derive(Default)]
pub struct Test {
    common: Transfer,
    at_server: bool,
    connections: u32,
    /// Release 3.1 calls its rate column "Bandwidth", and has one unmarked summary row for UDP.
    old_style: bool,
    past_intervals: bool,
    intervals: Vec<Row>,
    summary: Vec<Row>,
    /// The client said "iperf Done."
    pub done: bool,
}

impl Test {
    /// The test that `line` starts, if it starts one.
    pub fn start(line: &str, number: usize) -> Option<Self> {
        let found =
            regex!(r"(Connecting to host|Accepted connection from) (\S+), port").captures(line)?;
        let mut test = Self::headless(number);
        test.at_server = found[1].starts_with("Accepted");
        test.common.host = Some(found[2].to_owned());
        Some(test)
    }

    /// A test whose first lines were not pasted.
    pub fn headless(line: usize) -> Self {
        Self { common: Transfer { line, rounded: true, ..Transfer::default() }, ..Self::default() }
    }

    pub fn set_context(&mut self, asked: Option<Asked>, version: Option<String>) {
        self.common.asked = asked.filter(|_| !self.at_server);
        self.common.version = version;
    }

    /// Whether no row has been read yet. `-V` prints many kinds of line before the first.
    pub fn is_starting(&self) -> bool {
        self.intervals.is_empty() && !self.has_summary() && self.common.flaw.is_none()
    }

    fn has_summary(&self) -> bool {
        !self.summary.is_empty()
    }

    /// Whether `line` is a row that this test's summary already has, and so another test's.
    pub fn starts_next_test(&self, line: &str) -> bool {
        self.has_summary()
            && Row::parse(line).is_some_and(|row| {
                let place = |row: &Row| (row.stream, row.reverse, row.mark);
                self.summary.iter().any(|known| place(known) == place(&row))
                    || (row.mark.is_none() && !self.old_style)
            })
    }

    /// Returns whether the line was iperf3's.
    pub fn read(&mut self, line: &str, number: usize) -> bool {
        if is_row(line) {
            match Row::parse(line) {
                Some(row) => self.add(row),
                None => self.common.flaw = Some(Flaw::UnreadableLine(number)),
            }
        } else if line.contains("] Interval") {
            self.old_style = line.contains("Bandwidth");
            self.common.udp |= line.contains("Datagrams");
            self.past_intervals |= !self.intervals.is_empty();
        } else if line.contains("- - - -") {
            self.past_intervals |= self.intervals.is_empty();
        } else if let Some(found) = regex!(r"\] local .* connected to (\S+)").captures(line) {
            self.connections += 1;
            self.common.host = Some(found[1].to_owned());
        } else if line.contains("Reverse mode, remote host") {
            self.common.reverse = true;
        } else if let Some(found) = regex!(r"Starting Test: .* (\d+) byte blocks").captures(line) {
            self.common.length = found[1].parse().ok();
        } else if let Some(found) =
            regex!(r"iperf3: ((?:error|interrupt|the \w+ has).*)").captures(line)
        {
            // A server that is stopped between tests has finished the last one.
            if !(self.at_server && self.has_summary() && line.contains("the server has")) {
                self.common.flaw = Some(Flaw::CutShort(found[1].to_owned()));
            }
        } else {
            return regex!(r"^\[|^CPU Util|_tcp_congestion|^Test Complete").is_match(line);
        }
        true
    }

    fn add(&mut self, row: Row) {
        self.common.udp |= row.has_loss();
        let is_old_summary =
            self.old_style && self.past_intervals && row.has_loss() && row.start_seconds == 0.0;
        match row.mark {
            Some(Mark::Omitted) => {}
            None if !is_old_summary => self.intervals.push(row),
            _ => self.summary.push(row),
        }
    }

    pub fn finish(self) -> Vec<Transfer> {
        if self.intervals.iter().chain(&self.summary).any(|row| row.reverse.is_some()) {
            return vec![self.direction(Some(false)), self.direction(Some(true))];
        }
        vec![self.direction(None)]
    }

    fn direction(&self, tag: Option<bool>) -> Transfer {
        let mut transfer = self.common.clone();
        transfer.bidirectional = tag.is_some();
        let streams = self.connections / if transfer.bidirectional { 2 } else { 1 };
        transfer.streams = (streams > 0).then_some(streams);

        let total = |mark| self.total(tag, mark, streams);
        let sender = total(Some(Mark::Sender));
        let receiver = total(Some(Mark::Receiver));
        let server_sends = || {
            sender.is_some_and(|sender| !sender.is_zero())
                || (transfer.udp && self.intervals.first().is_some_and(|row| !row.has_loss()))
        };
        transfer.reverse = tag.unwrap_or(transfer.reverse || (self.at_server && server_sends()));
        let sending = self.at_server == transfer.reverse;

        match total(None) {
            // The one row of 3.1 has the sender's bytes and the receiver's loss.
            Some(both) => {
                transfer.sender = Some(both.as_sent());
                transfer.receiver = Some(Counts { bytes: None, ..both });
            }
            None => {
                transfer.sender = sender.map(Counts::as_sent);
                transfer.receiver = receiver;
            }
        }
        // A server never learns the client's figures, nor does a client that is stopped: both
        // print zeros. After "iperf Done." zeros are real.
        let far_end = if sending { &mut transfer.receiver } else { &mut transfer.sender };
        if self.at_server {
            *far_end = None;
        } else if !self.done && far_end.is_some_and(|counts| counts.is_zero()) {
            *far_end = None;
            transfer.flaw.get_or_insert(Flaw::CutShort("the far end never reported".into()));
        } else if transfer.sender.is_some() != transfer.receiver.is_some() {
            transfer.flaw.get_or_insert(Flaw::CutShort("half of its summary is missing".into()));
        }

        let has_sums = self.intervals.iter().any(|row| row.stream.is_none());
        let rows = self.intervals.iter();
        let rows = rows.filter(|row| row.reverse == tag && row.stream.is_none() == has_sums);
        let counted = rows.map(|row| {
            let packets = row.counts.packets.or(row.number.filter(|_| transfer.udp));
            (row.start_seconds, Counts { packets, ..row.counts })
        });
        transfer.intervals = counts::intervals(counted, sending);
        transfer
    }

    /// The `[SUM]` row, which several streams always have, or else the stream's own.
    fn total(&self, tag: Option<bool>, mark: Option<Mark>, streams: u32) -> Option<Counts> {
        let counts = |row: &Row| {
            let retransmits = row.number.filter(|_| mark == Some(Mark::Sender));
            Counts { retransmits, ..row.counts }
        };
        let rows: Vec<&Row> =
            self.summary.iter().filter(|row| row.reverse == tag && row.mark == mark).collect();
        match rows.iter().find(|row| row.stream.is_none()) {
            Some(sum) => Some(counts(sum)),
            None if streams > 1 => None,
            None => Counts::total(rows.into_iter().map(counts)),
        }
    }
}
