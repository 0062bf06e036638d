//! One test as iperf3 prints it, at the client or the server.

use std::collections::HashSet;

use super::connection::Connection;
use super::counts::{self, Counts};
use super::row::{Mark, Row, is_row, tags};
use super::transfer::{Asked, Transfer, cut_short, unreadable};
use crate::text::regex;

#[derive(Default)]
pub struct Test {
    pub common: Transfer,
    has_banner: bool,
    connections: u32,
    /// Up to release 3.1 the rate column is "Bandwidth", and UDP has one unmarked summary row.
    old_style: bool,
    past_intervals: bool,
    intervals: Vec<Row>,
    summary: Vec<Row>,
    /// The stream, direction and end of each summary row.
    summarised: HashSet<Place>,
    /// The client said "iperf Done."
    pub done: bool,
}

type Place = (Option<u32>, Option<bool>, Option<Mark>);

fn place(row: &Row) -> Place {
    (row.stream, row.reverse, row.mark)
}

impl Test {
    /// The test that `line` starts, if it starts one.
    pub fn start(line: &str, number: usize) -> Option<Self> {
        let accepted = line.split_once("Accepted connection from ");
        let (_, rest) = accepted.or_else(|| line.split_once("Connecting to host "))?;
        let host = rest.split(' ').next()?.strip_suffix(',')?;
        let mut test = Self::headless(number);
        test.has_banner = true;
        test.common.at_server = Some(accepted.is_some());
        test.common.host = Some(host.to_owned());
        Some(test)
    }

    /// A test whose first lines were not pasted.
    pub fn headless(line: usize) -> Self {
        Self { common: Transfer { line, rounded: true, ..Transfer::default() }, ..Self::default() }
    }

    pub fn set_context(&mut self, asked: Option<Asked>, version: Option<String>) {
        if let Some(asked) = &asked {
            self.common.at_server.get_or_insert(false);
            self.common.reverse = asked.reverse;
        }
        self.common.asked = asked;
        self.common.version = version;
    }

    pub fn is_finished_client(&self) -> bool {
        self.has_summary() && !self.common.is_at_server()
    }

    /// Whether no row has been read yet. `-V` prints many kinds of line before the first.
    pub fn is_starting(&self) -> bool {
        self.intervals.is_empty() && !self.has_summary() && self.common.flaw.is_none()
    }

    fn has_summary(&self) -> bool {
        !self.summary.is_empty()
    }

    /// Whether `line` cannot follow this test's rows, and so is another test's.
    pub fn starts_next_test(&self, line: &str) -> bool {
        if line.contains("] local ") {
            return self.has_summary() || !self.intervals.is_empty();
        }
        self.has_summary()
            && Row::parse(line).is_some_and(|row| {
                self.summarised.contains(&place(&row))
                    || (row.mark.is_none() && !self.is_old_summary(&row))
            })
    }

    /// Returns whether the line was iperf3's.
    pub fn read(&mut self, line: &str, number: usize) -> bool {
        if is_row(line) {
            match Row::parse(line) {
                Some(row) => self.add(row),
                None => self.common.flaw = Some(unreadable(number)),
            }
        } else if line.contains("] Interval") {
            // A header after the summary is the next test's.
            if !self.has_summary() {
                self.old_style = line.contains("Bandwidth");
                self.common.udp |= line.contains("Datagrams");
                self.past_intervals |= !self.intervals.is_empty();
            }
        } else if line.contains("- - - -") {
            self.past_intervals |= self.intervals.is_empty();
        } else if let Some(connection) = Connection::parse(line) {
            self.connect(connection);
        } else if line.contains("] Sent ") {
            self.take_last_row_as_summary();
        } else if line.contains("statistics not available") {
            self.common.at_server.get_or_insert(true);
        } else if line.contains("Reverse mode, remote host") {
            self.common.reverse = true;
        } else if line.contains("Starting Test: ") {
            let found = regex!(r" (\d+) byte blocks").captures(line);
            self.common.length = found.and_then(|found| found[1].parse().ok());
            self.common.udp |= line.contains("protocol: UDP");
        } else if let Some(found) =
            regex!(r"iperf3: ((?:error|interrupt|the \w+ has).*)").captures(line)
        {
            // A server that is stopped between tests has finished the last one.
            if !(self.common.is_at_server()
                && self.has_summary()
                && line.contains("the server has"))
            {
                self.common.flaw = Some(cut_short(&found[1]));
            }
        } else {
            return tags(line).next().is_some()
                || regex!(r"^\[|CPU Util|_tcp_congestion|Test Complete").is_match(line);
        }
        true
    }

    fn connect(&mut self, connection: Connection) {
        let at_server = *self.common.at_server.get_or_insert(connection.looks_accepted());
        self.connections += 1;
        self.common.origin.get_or_insert_with(|| connection.origin(at_server));
        self.common.host = Some(connection.remote_host);
    }

    fn is_old_summary(&self, row: &Row) -> bool {
        self.old_style && self.past_intervals && row.has_loss() && row.start_seconds == 0.0
    }

    fn add(&mut self, row: Row) {
        self.common.udp |= row.has_loss();
        if let Some(at_server) = row.at_server {
            self.common.at_server.get_or_insert(at_server);
        }
        match row.mark {
            Some(Mark::Omitted) => self.common.omits = true,
            None if !self.is_old_summary(&row) => self.intervals.push(row),
            _ => {
                self.summarised.insert(place(&row));
                self.summary.push(row);
            }
        }
    }

    /// An old client says how many datagrams it sent after each summary row, which tells that row
    /// from an interval even when the header is missing.
    fn take_last_row_as_summary(&mut self) {
        self.common.at_server.get_or_insert(false);
        self.old_style = true;
        self.past_intervals = true;
        if !self.has_summary()
            && let Some(row) = self.intervals.pop()
        {
            self.add(row);
        }
    }

    pub fn finish(mut self) -> Vec<Transfer> {
        if self.done {
            self.common.at_server.get_or_insert(false);
        }
        if self.intervals.iter().chain(&self.summary).any(|row| row.reverse.is_some()) {
            return vec![self.direction(Some(false)), self.direction(Some(true))];
        }
        vec![self.direction(None)]
    }

    fn direction(&self, tag: Option<bool>) -> Transfer {
        let mut transfer = self.common.clone();
        transfer.bidirectional = tag.is_some();
        let streams = self.streams(tag);
        transfer.streams = (streams > 0).then_some(streams);

        let total = |mark| self.total(tag, mark, streams);
        let sender = total(Some(Mark::Sender));
        let receiver = total(Some(Mark::Receiver));
        let sends = self.sends(sender);
        transfer.at_server = transfer.at_server.or_else(|| is_server(sends, sender, receiver));
        let at_server = transfer.is_at_server();
        transfer.reverse = tag.unwrap_or_else(|| match sends {
            _ if at_server => sends.unwrap_or(has_bytes(sender) && !has_bytes(receiver)),
            Some(sends) if !self.has_banner && transfer.at_server.is_some() => !sends,
            _ => transfer.reverse,
        });
        let sending = match transfer.at_server {
            Some(at_server) => at_server == transfer.reverse,
            None => sends.unwrap_or(true),
        };

        match total(None) {
            Some(both) => transfer.set_single_summary(both),
            None => {
                transfer.sender = sender.map(Counts::as_sent);
                transfer.receiver = receiver;
            }
        }
        self.drop_unreported_end(&mut transfer, sending);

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

    /// The streams in one direction, or 0 if the log has only sums.
    fn streams(&self, tag: Option<bool>) -> u32 {
        let rows = self.intervals.iter().chain(&self.summary).filter(|row| row.reverse == tag);
        let ids: HashSet<u32> = rows.filter_map(|row| row.stream).collect();
        let connected = self.connections / if tag.is_some() { 2 } else { 1 };
        connected.max(ids.len() as u32)
    }

    /// Whether the end that printed the intervals sent the data, if their columns show it.
    fn sends(&self, sender: Option<Counts>) -> Option<bool> {
        let row = self.intervals.first()?;
        if self.common.udp {
            return Some(!row.has_loss());
        }
        // A TCP sender has a column of retransmits, unless its system does not count them.
        let counts_retransmits = sender.is_some_and(|sender| sender.retransmits.is_some());
        (row.number.is_some() || counts_retransmits).then_some(row.number.is_some())
    }

    /// Since 3.1 a server never learns the client's figures, nor does a client that is stopped:
    /// both print zeros. After "iperf Done." zeros are real.
    fn drop_unreported_end(&self, transfer: &mut Transfer, sending: bool) {
        let lacks_receiver = transfer.sender.is_some() && transfer.receiver.is_none();
        let far_end = if sending { &mut transfer.receiver } else { &mut transfer.sender };
        if transfer.at_server == Some(true) {
            far_end.take_if(|counts| self.common.udp || counts.is_zero());
        } else if !self.done && far_end.is_some_and(|counts| counts.is_zero()) {
            *far_end = None;
            transfer.flaw.get_or_insert(cut_short("the far end never reported"));
        } else if lacks_receiver && transfer.at_server == Some(false) {
            transfer.flaw.get_or_insert(cut_short("half of its summary is missing"));
        }
    }

    /// The `[SUM]` row, which several streams always have, or else the stream's own.
    fn total(&self, tag: Option<bool>, mark: Option<Mark>, streams: u32) -> Option<Counts> {
        let rows = || self.summary.iter().filter(|row| row.reverse == tag && row.mark == mark);
        let sum = rows().find(|row| row.stream.is_none());
        let row = sum.or_else(|| rows().next().filter(|_| streams <= 1))?;
        let retransmits = row.number.filter(|_| mark == Some(Mark::Sender));
        Some(Counts { retransmits, ..row.counts })
    }
}

fn has_bytes(end: Option<Counts>) -> bool {
    end.is_some_and(|counts| !counts.is_zero())
}

/// Which end printed a table that has no banner, if its summary shows it: only a client has the
/// figures of both.
fn is_server(
    sends: Option<bool>,
    sender: Option<Counts>,
    receiver: Option<Counts>,
) -> Option<bool> {
    match (has_bytes(sender), has_bytes(receiver)) {
        (true, true) => Some(false),
        (false, true) => (sends != Some(true)).then_some(true),
        _ => None,
    }
}
