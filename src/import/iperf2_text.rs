//! What iperf2 prints under one banner: a client's test, or all the tests that a server saw.

use super::counts::{self, Counts};
use super::pattern::regex;
use super::row::{Row, is_row};
use super::transfer::{Asked, Flaw, Tool, Transfer};

const DEFAULT_PORT: &str = "5001";

pub struct Session {
    common: Transfer,
    at_server: bool,
    /// The port in the banner, which recent releases may print after the first connections.
    port: Option<String>,
    streams: Vec<Stream>,
    /// The index of the current test. Connections that are made before any has printed a row belong
    /// to the same test.
    tests: usize,
}

#[derive(Default)]
struct Stream {
    id: u32,
    test: usize,
    line: usize,
    host: Option<String>,
    reverse: bool,
    sending: bool,
    rows: Vec<Row>,
    datagrams_sent: Option<u64>,
    server_report: Option<Counts>,
    unreadable_line: Option<usize>,
}

impl Session {
    /// The session that `line` starts, if it is a banner.
    pub fn start(line: &str, number: usize) -> Option<Self> {
        let banner = regex!(r"(Client connecting to \S+|Server listening on) (TCP|UDP) port (\d+)");
        let found = banner.captures(line)?;
        let tool = Tool::Iperf2;
        let udp = &found[2] == "UDP";
        Some(Self {
            common: Transfer { tool, udp, line: number, rounded: true, ..Transfer::default() },
            at_server: found[1].starts_with("Server"),
            port: Some(found[3].to_owned()),
            streams: Vec::new(),
            tests: 0,
        })
    }

    /// The session that `line` starts without a banner, if it reports a connection.
    pub fn headless(line: &str, number: usize) -> Option<Self> {
        let (local_port, _) = connection(line)?;
        Some(Self {
            common: Transfer {
                tool: Tool::Iperf2,
                line: number,
                rounded: true,
                ..Transfer::default()
            },
            at_server: local_port == DEFAULT_PORT,
            port: None,
            streams: Vec::new(),
            tests: 0,
        })
    }

    pub fn set_context(&mut self, asked: Option<Asked>) {
        self.common.asked = asked;
    }

    /// Whether the banner of `next` is this session's: a late one, or the second of `-d` or `-r`.
    pub fn absorbs(&mut self, next: &Self) -> bool {
        if self.port.is_none() && !self.has_rows() {
            self.port = next.port.clone();
            self.common.udp = next.common.udp;
            return true;
        }
        if !self.at_server || next.at_server {
            return false;
        }
        let Some(last) = self.streams.last() else {
            self.at_server = false;
            return true;
        };
        last.rows.is_empty() || self.port != next.port
    }

    pub fn has_rows(&self) -> bool {
        self.streams.iter().any(|stream| !stream.rows.is_empty())
    }

    /// Returns whether the line was iperf2's.
    pub fn read(&mut self, line: &str, number: usize) -> bool {
        if let Some(found) = regex!(r"(?:Sending|Receiving) (\d+) byte datagrams").captures(line) {
            // A server states its buffer's size, not the datagrams'.
            self.common.length = found[1].parse().ok().filter(|_| !self.at_server);
            return true;
        }
        let id = regex!(r"\[ ?\*? ?(\d+)\]").captures(line).and_then(|found| found[1].parse().ok());
        let Some(id) = id else {
            return regex!(r"^\[|^-+$|(?:window|buffer) size:|^TOS |^WARNING|^Waiting for")
                .is_match(line);
        };
        self.common.udp |= line.contains(" datagrams") || regex!(r" ms \d+ ?/").is_match(line);
        if let Some((local_port, host)) = connection(line) {
            let accepted = local_port == self.port.as_deref().unwrap_or(DEFAULT_PORT);
            let dials_back = self.at_server && !accepted;
            let sending = dials_back || accepted == line.contains("(reverse)");
            self.connect(id, number, Some(host.to_owned()), sending);
            return true;
        }
        if is_row(line) && self.streams.iter().all(|stream| stream.id != id) {
            self.connect(id, number, None, !self.at_server);
        }
        if let Some(stream) = self.streams.iter_mut().rfind(|stream| stream.id == id) {
            stream.read(line, number);
        }
        true
    }

    fn connect(&mut self, id: u32, line: usize, host: Option<String>, sending: bool) {
        let follows_rows = self.streams.last().is_some_and(|last| !last.rows.is_empty());
        self.tests += usize::from(follows_rows && host.is_some());
        let test = self.tests;
        let reverse = sending == self.at_server;
        self.streams.push(Stream { id, test, line, host, reverse, sending, ..Stream::default() });
    }

    pub fn finish(self) -> Vec<Vec<Transfer>> {
        let tests = self.streams.chunk_by(|a, b| a.test == b.test).map(|streams| {
            let (reverse, forward): (Vec<_>, Vec<_>) = streams.iter().partition(|s| s.reverse);
            let bidirectional = !reverse.is_empty() && !forward.is_empty();
            let directions = [forward, reverse].into_iter().filter_map(|s| self.direction(&s));
            directions.map(|transfer| Transfer { bidirectional, ..transfer }).collect()
        });
        tests.collect()
    }

    fn direction(&self, streams: &[&Stream]) -> Option<Transfer> {
        let first = streams.first()?;
        let of_all = |counts: fn(&Stream) -> Option<Counts>| {
            Counts::total(streams.iter().map(|stream| counts(stream)).collect::<Option<Vec<_>>>()?)
        };
        let (sender, receiver) = if first.sending {
            (of_all(Stream::total), of_all(|stream| stream.server_report))
        } else {
            (None, of_all(Stream::total))
        };
        let rows = streams.iter().flat_map(|stream| stream.intervals());
        let rows = rows.map(|row| (row.start_seconds, row.counts));
        Some(Transfer {
            line: first.line,
            reverse: first.reverse,
            host: first.host.clone(),
            streams: streams.len().try_into().ok(),
            sender,
            receiver,
            intervals: counts::intervals(rows, first.sending),
            flaw: streams
                .iter()
                .find_map(|stream| stream.unreadable_line)
                .map(Flaw::UnreadableLine),
            ..self.common.clone()
        })
    }
}

/// The local port and the remote host.
fn connection(line: &str) -> Option<(&str, &str)> {
    let found = regex!(r"\] local \S+ port (\d+) connected with (\S+)").captures(line)?;
    Some((found.get(1)?.as_str(), found.get(2)?.as_str()))
}

impl Stream {
    fn read(&mut self, line: &str, number: usize) {
        if let Some(found) = regex!(r"Sent (\d+) datagrams").captures(line) {
            self.datagrams_sent = found[1].parse().ok();
        } else if is_row(line) {
            match Row::parse(line) {
                Some(row) if self.sending && row.has_loss() => {
                    self.server_report = Some(row.counts);
                }
                Some(row) => self.rows.push(row),
                None => self.unreadable_line = Some(number),
            }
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
