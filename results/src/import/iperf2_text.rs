//! What iperf2 prints under one banner: a client's test, or all the tests that a server saw.

use std::collections::HashMap;

use super::connection::Connection;
use super::counts::{self, Counts};
use super::row::{LONGEST_INTERVAL_SECONDS, Row, is_row};
use super::transfer::{Tool, Transfer, cut_short, unreadable};
use crate::record::{Note, NoteCode};
use crate::text::regex;

/// Sums of figures with three digits agree within this share.
const SUM_TOLERANCE: f64 = 0.02;

#[derive(Default)]
pub struct Session {
    pub common: Transfer,
    /// The port in the banner, which recent releases may print after the first connections.
    port: Option<u16>,
    /// Connections that are made before any has printed a row belong to the same test.
    tests: Vec<Test>,
    /// The test and the stream that each id last stood for.
    places: HashMap<StreamId, (usize, usize)>,
    pub has_rows: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StreamId {
    number: u32,
    /// The server-to-client half of a `--full-duplex` connection, whose rows have a star.
    is_return: bool,
}

#[derive(Default)]
struct Test {
    line: usize,
    streams: Vec<Stream>,
    /// The `[SUM]` rows.
    sum: Stream,
    has_rows: bool,
}

#[derive(Default)]
struct Stream {
    /// `None` if that line was not pasted.
    connection: Option<Connection>,
    accepted: bool,
    sending: bool,
    rows: Vec<Row>,
    datagrams_sent: Option<u64>,
    server_report: Option<Counts>,
    unreadable_line: Option<usize>,
}

impl Session {
    /// The session that `line` starts, if it is a banner.
    pub fn start(line: &str, number: usize) -> Option<Self> {
        if !line.contains("P port ") {
            return None;
        }
        let banner = regex!(r"(Client connecting to \S+|Server listening on) (TCP|UDP) port (\d+)");
        let found = banner.captures(line)?;
        let mut session = Self::headless(number);
        session.common.udp = &found[2] == "UDP";
        session.common.at_server = Some(found[1].starts_with("Server"));
        session.port = found[3].parse().ok();
        Some(session)
    }

    /// A session whose banner was not pasted, or is still to come.
    pub fn headless(line: usize) -> Self {
        let common = Transfer { tool: Tool::Iperf2, line, rounded: true, ..Transfer::default() };
        Self { common, ..Self::default() }
    }

    pub fn test_count(&self) -> usize {
        self.tests.len()
    }

    /// Whether the banner of `next` is this session's: a late one, or the second of `-d` or `-r`.
    pub fn absorbs(&mut self, next: &Self) -> bool {
        if self.port.is_none() && !self.has_rows {
            self.port = next.port;
            self.common.udp = next.common.udp;
            self.common.at_server = next.common.at_server;
            return true;
        }
        if !self.common.is_at_server() || next.common.is_at_server() {
            return false;
        }
        let Some(last) = self.tests.last() else {
            self.common.at_server = Some(false);
            return true;
        };
        !last.has_rows || (self.port.is_some() && self.port != next.port)
    }

    /// Moves connections that came after this session's rows to `next`, whose banner they preceded.
    pub fn hand_over(&mut self, next: &mut Self) -> bool {
        let is_early = |test: &mut Test| {
            let mut connections = test.streams.iter().flat_map(|stream| &stream.connection);
            let is_to_next = connections.all(|to| Some(to.remote_port) == next.port);
            self.has_rows && !test.has_rows && is_to_next && !next.common.is_at_server()
        };
        let Some(test) = self.tests.pop_if(is_early) else { return false };
        let moved = self.places.extract_if(|_, (test, _)| *test == self.tests.len());
        next.places.extend(moved.map(|(id, (_, stream))| (id, (0, stream))));
        next.tests.push(test);
        true
    }

    /// Returns whether the line was iperf2's.
    pub fn read(&mut self, line: &str, number: usize) -> bool {
        if let Some(found) = regex!(r"(?:Sending|Receiving) (\d+) byte datagrams").captures(line) {
            // A server states its buffer's size, not the datagrams'.
            self.common.length = found[1].parse().ok().filter(|_| !self.common.is_at_server());
            return true;
        }
        if line.contains("Bounce-back test") || line.contains(" BB cnt=") {
            let why = "it is iperf2's --bounceback, a latency test, which is not read";
            self.common.flaw = Some(Note::new(NoteCode::Unreadable, why));
            return true;
        }
        let Some(tag) = regex!(r"\[ ?(?:(\*)? ?(\d+)|SUM(?:-\d+)?)\]").captures(line) else {
            return regex!(r"^\[|^-+$|(?:window|buffer) size:|^TOS |^WARNING|^Waiting for")
                .is_match(line);
        };
        let has_loss = line.contains(" ms ") && regex!(r" ms \d+ ?/").is_match(line);
        self.common.udp |= has_loss || line.contains(" datagrams");
        let id = tag.get(2).and_then(|digits| digits.as_str().parse().ok());
        if let Some((id, connection)) = id.zip(Connection::parse(line)) {
            self.connect(id, connection, line, number);
            return true;
        }
        if line.contains("Server Report") {
            self.common.at_server.get_or_insert(false);
        } else if has_loss && !self.has_rows && self.common.asked.is_none() {
            self.common.at_server.get_or_insert(true);
        }
        let is_starred = tag.get(1).is_some();
        if is_row(line) {
            self.read_row(id, is_starred, line, number);
        } else if let Some(found) = regex!(r"Sent (\d+) datagrams").captures(line)
            && let Some((test, stream)) = id.and_then(|id| self.place(id, is_starred))
        {
            let stream = &mut self.tests[test].streams[stream];
            stream.datagrams_sent = found[1].parse().ok();
            stream.sending = true;
        }
        true
    }

    fn connect(&mut self, id: u32, connection: Connection, line: &str, number: usize) {
        let accepted =
            self.port.map_or(connection.looks_accepted(), |port| port == connection.local_port);
        if self.port.is_none() && self.tests.last().is_none_or(|test| test.has_rows) {
            self.common.at_server.get_or_insert(accepted);
        }
        let dials_back = self.common.is_at_server() && !accepted;
        let sending = dials_back || accepted == line.contains("(reverse)");
        if self.tests.last().is_none_or(|test| test.has_rows) {
            self.start_test(number);
        }
        let stream = |sending| Stream {
            connection: Some(connection.clone()),
            accepted,
            sending,
            ..Stream::default()
        };
        self.add_stream(StreamId { number: id, is_return: false }, stream(sending));
        let return_id = StreamId { number: id, is_return: true };
        if line.contains("(full-duplex)") {
            self.add_stream(return_id, stream(!sending));
        } else {
            self.places.remove(&return_id);
        }
    }

    fn start_test(&mut self, line: usize) {
        let sum = Stream { sending: !self.common.is_at_server(), ..Stream::default() };
        self.tests.push(Test { line, sum, ..Test::default() });
    }

    /// Adds a stream to the last test, and returns its place.
    fn add_stream(&mut self, id: StreamId, stream: Stream) -> (usize, usize) {
        let test = self.tests.len() - 1;
        let place = (test, self.tests[test].streams.len());
        self.tests[test].streams.push(stream);
        self.places.insert(id, place);
        place
    }

    fn place(&self, number: u32, is_starred: bool) -> Option<(usize, usize)> {
        let find = |is_return| self.places.get(&StreamId { number, is_return }).copied();
        // On a connection that is not full duplex, the star makes no other stream.
        let is_connected = |&(test, stream): &(usize, usize)| {
            self.tests[test].streams[stream].connection.is_some()
        };
        find(is_starred).or_else(|| find(false).filter(is_connected))
    }

    fn read_row(&mut self, id: Option<u32>, is_starred: bool, line: &str, number: usize) {
        let row = Row::parse(line);
        let place = id.map(|id| self.place_of_row(id, is_starred, row.as_ref(), number));
        let test = place.map_or_else(|| self.test_of_sum(row.as_ref(), number), |(test, _)| test);
        self.has_rows = true;
        let test = &mut self.tests[test];
        test.has_rows = true;
        let stream = place.map_or(&mut test.sum, |(_, index)| &mut test.streams[index]);
        match row {
            Some(row) if id.is_some() && stream.sending && row.has_loss() => {
                stream.server_report = Some(row.counts);
            }
            Some(row) => stream.rows.push(row),
            // A server that received nothing to time reports a rate of 0/0.
            None if stream.sending && line.contains("nan ") && !stream.rows.is_empty() => {}
            None => stream.unreadable_line = Some(number),
        }
    }

    /// Without the lines that report connections, only the rows show where the next test begins.
    fn place_of_row(
        &mut self,
        id: u32,
        is_starred: bool,
        row: Option<&Row>,
        line: usize,
    ) -> (usize, usize) {
        let mut is_repeated = false;
        if let Some((test, index)) = self.place(id, is_starred) {
            let stream = &self.tests[test].streams[index];
            let is_current = test + 1 == self.tests.len();
            is_repeated = is_current && row.is_some_and(|row| stream.ends_before(row));
            if stream.connection.is_some() || (is_current && !is_repeated) {
                return (test, index);
            }
        }
        if is_repeated || self.tests.last().is_none_or(Test::takes_no_more_streams) {
            self.start_test(line);
        }
        // A star marks the rows of `--reverse`.
        let stream =
            Stream { sending: self.common.is_at_server() == is_starred, ..Stream::default() };
        self.add_stream(StreamId { number: id, is_return: is_starred }, stream)
    }

    fn test_of_sum(&mut self, row: Option<&Row>, line: usize) -> usize {
        let is_over = |test: &Test| {
            test.streams.last().is_none_or(|stream| stream.connection.is_none())
                && row.is_some_and(|row| test.sum.ends_before(row))
        };
        if self.tests.last().is_none_or(is_over) {
            self.start_test(line);
        }
        self.tests.len() - 1
    }

    /// The directions of each test.
    pub fn finish(self) -> impl Iterator<Item = Vec<Transfer>> {
        self.tests.into_iter().map(move |test| test.transfers(&self.common))
    }
}

impl Test {
    /// Every stream has printed a row before the first `[SUM]`, second row or server report.
    fn takes_no_more_streams(&self) -> bool {
        let is_past_first_row =
            |stream: &Stream| stream.rows.len() > 1 || stream.server_report.is_some();
        !self.sum.rows.is_empty() || self.streams.last().is_some_and(is_past_first_row)
    }

    fn transfers(&self, common: &Transfer) -> Vec<Transfer> {
        if self.streams.is_empty() {
            // `--sum-only`
            return vec![Transfer { streams: None, ..self.direction(&[&self.sum], None, common) }];
        }
        let (reverse, forward): (Vec<_>, Vec<_>) =
            self.streams.iter().partition(|stream| stream.sending == common.is_at_server());
        let bidirectional = !reverse.is_empty() && !forward.is_empty();
        // The `[SUM]` of a test in both directions adds them up.
        let sum = Some(&self.sum).filter(|_| !bidirectional);
        let directions = [forward, reverse].into_iter().filter(|streams| !streams.is_empty());
        let transfers = directions.map(|streams| self.direction(&streams, sum, common));
        transfers.map(|transfer| Transfer { bidirectional, ..transfer }).collect()
    }

    /// `streams` is not empty.
    fn direction(&self, streams: &[&Stream], sum: Option<&Stream>, common: &Transfer) -> Transfer {
        let first = streams[0];
        let of_all = |counts: fn(&Stream) -> Option<Counts>| {
            Counts::total(streams.iter().map(|stream| counts(stream)).collect::<Option<Vec<_>>>()?)
        };
        let printed = sum.and_then(Stream::total);
        let own = prefer_printed(printed, of_all(Stream::total));
        let (sender, receiver) =
            if first.sending { (own, of_all(|stream| stream.server_report)) } else { (None, own) };

        let bad_line = streams.iter().chain(&sum).find_map(|stream| stream.unreadable_line);
        let is_ambiguous = streams.len() > 1 && first.connection.is_none() && printed.is_none();
        let ambiguity = "with no [SUM] row, its rows may be of one test or of several";
        let flaw = bad_line.map(unreadable).or(is_ambiguous.then(|| cut_short(ambiguity)));
        let rows = streams.iter().flat_map(|stream| stream.intervals());
        let rows = rows.map(|row| (row.start_seconds, row.counts));
        let origin = |stream: &&Stream| Some(stream.connection.as_ref()?.origin(stream.accepted));
        Transfer {
            line: self.line,
            reverse: first.sending == common.is_at_server(),
            host: first.connection.as_ref().map(|peer| peer.remote_host.clone()),
            origin: streams.iter().filter_map(origin).min(),
            streams: streams.len().try_into().ok(),
            sender,
            receiver,
            intervals: counts::intervals(rows, first.sending),
            flaw: common.flaw.clone().or(flaw),
            ..common.clone()
        }
    }
}

/// The `[SUM]` row, in preference to the streams' rows `added` up: streams that end at different
/// times have rates that do not add.
fn prefer_printed(printed: Option<Counts>, added: Option<Counts>) -> Option<Counts> {
    let (Some(printed), Some(added)) = (printed, added) else { return printed.or(added) };
    let share = printed.bytes.unwrap_or(0) as f64 / added.bytes.unwrap_or(0) as f64;
    if share < 1.0 - SUM_TOLERANCE {
        // This is the sum of the first interval, or of only some streams.
        Some(added)
    } else if share > 1.0 + SUM_TOLERANCE || printed.packets.is_some() {
        Some(Counts { jitter_ns: added.jitter_ns, ..printed })
    } else {
        Some(Counts { seconds: printed.seconds, bitrate: printed.bitrate, ..added })
    }
}

impl Stream {
    /// Whether `row` cannot follow this stream's rows in one test.
    fn ends_before(&self, row: &Row) -> bool {
        if row.start_seconds > 0.0 {
            return false;
        }
        if self.sending && row.has_loss() {
            return self.server_report.is_some();
        }
        match &self.rows[..] {
            [] => false,
            [only] if only.start_seconds == 0.0 => only.counts.seconds > LONGEST_INTERVAL_SECONDS,
            [.., last] => last.start_seconds == 0.0 || row.counts.seconds < last.start_seconds,
        }
    }

    /// Nothing marks the summary: it is the last row, if that covers the test from its start.
    fn total(&self) -> Option<Counts> {
        let counts = self.rows.last().filter(|row| row.start_seconds == 0.0)?.counts;
        // Recent releases claim one datagram more than they sent.
        let seen_by_server = self.server_report.and_then(|report| report.as_sent().packets);
        let sent =
            self.datagrams_sent.map(|n| n.saturating_sub(1).max(seen_by_server.unwrap_or(0)));
        Some(Counts { packets: sent.or(counts.packets), ..counts })
    }

    fn intervals(&self) -> &[Row] {
        &self.rows[..self.rows.len() - usize::from(self.total().is_some())]
    }
}
