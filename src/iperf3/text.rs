//! iperf3's terminal output.

use std::net::SocketAddr;
use std::time::SystemTime;

use super::test::{
    CpuUse, Figures, Iperf3Test, ServerOutput, StreamEnds, TestDirection, TestSettings,
};
use results::text::printable;

const RULE: &str = "- - - - - - - - - - - - - - - - - - - - - - - - -\n";
const BANNER: &str = "-----------------------------------------------------------";

/// `-f`: one of `kmgt` for bits, or of `KMGT` for bytes. With `a` and `A` the prefix suits the
/// value.
#[derive(Debug, Clone, Copy)]
pub struct RateUnit(pub char);

impl RateUnit {
    fn format(self, bytes: f64) -> String {
        let (value, base, name) = if self.0.is_uppercase() {
            (bytes, 1024_f64, "Bytes")
        } else {
            (8.0 * bytes, 1000.0, "bits")
        };
        let suited = || (1..=4).take_while(|&power| value >= base.powi(power)).count();
        let power = "kmgt".find(self.0.to_ascii_lowercase()).map_or_else(suited, |index| index + 1);
        let value = value / base.powi(power as i32);
        let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
        format!("{value:4.decimals$} {}{name}", ["", "K", "M", "G", "T"][power])
    }
}

pub fn listening(port: u16) -> String {
    format!("{BANNER}\nServer listening on {port}\n{BANNER}\n")
}

pub struct Text<'a> {
    pub test: &'a Iperf3Test,
    pub unit: RateUnit,
    pub is_verbose: bool,
}

impl Text<'_> {
    /// The lines, if `-V` was given.
    fn verbose(&self, lines: String) -> String {
        if self.is_verbose { lines } else { String::new() }
    }

    pub fn connecting(&self) -> String {
        let Iperf3Test { host, port, .. } = self.test;
        let time = httpdate::fmt_http_date(self.test.started.unwrap_or_else(SystemTime::now));
        let time = self.verbose(format!("Time: {time}\n"));
        if self.test.at_server {
            return format!("{time}Accepted connection from {host}, port {port}\n");
        }
        let mut text = format!("{time}Connecting to host {host}, port {port}\n");
        if self.test.settings.reverse {
            text += &format!("Reverse mode, remote host {host} is sending\n");
        }
        text
    }

    pub fn streams(&self) -> String {
        let streams = self.test.directions.iter().flat_map(|direction| &direction.streams);
        let end = |address: &SocketAddr| format!("{} port {}", address.ip(), address.port());
        let lines = streams.map(|StreamEnds { socket, local, remote }| {
            format!("[{socket:3}] local {} connected to {}\n", end(local), end(remote))
        });
        let before = self.verbose(agreed(self.test));
        let after = self.verbose(starting(self.test));
        [before, lines.collect(), after].concat()
    }

    pub fn interval(&self, index: usize) -> String {
        let Iperf3Test { settings, directions, .. } = self.test;
        let mut text = match (index, settings.is_udp, directions.as_slice()) {
            (1.., ..) if settings.parallel > 1 => RULE.into(),
            (1.., ..) => String::new(),
            (0, true, [only]) if only.is_sent => self.heading("         Total Datagrams"),
            (0, true, _) => self.heading("         Jitter    Lost/Total Datagrams"),
            (0, false, [only]) if !only.is_sent => self.heading(""),
            (0, false, _) => self.heading("         Retr  Cwnd"),
        };
        for direction in directions {
            let Some(interval) = direction.intervals.get(index) else { continue };
            let mark = if interval.is_omitted { "(omitted)" } else { "" };
            for (id, figures) in with_sum(direction, &interval.streams) {
                let rest = match (figures.retransmits, figures.tcp) {
                    _ if settings.is_udp && !direction.is_sent => loss(&figures),
                    _ if settings.is_udp && settings.bidirectional => {
                        format!("            {}  ", figures.packets)
                    }
                    _ if settings.is_udp => format!("  {}  ", figures.packets),
                    (Some(count), Some(tcp)) => {
                        let window = RateUnit('A').format(tcp.cwnd_bytes as f64);
                        format!("  {count:3}   {window}       ")
                    }
                    _ => retransmits(&figures),
                };
                text += &self.row(&id, direction, &figures, &(rest + mark));
            }
        }
        text
    }

    /// Nothing if no data has flowed.
    pub fn summary(&self) -> String {
        let Iperf3Test { settings, directions, at_server, .. } = self.test;
        if directions.iter().all(|direction| direction.own.is_empty()) {
            return String::new();
        }
        let printed = directions.iter().filter(|direction| direction.is_sent || !at_server);
        let mut senders = printed.flat_map(|direction| direction.totals()[0]);
        let mut text = RULE.to_owned()
            + &self.verbose("Test Complete. Summary Results:\n".into())
            + &self.heading(match settings.is_udp {
                true => "         Jitter    Lost/Total Datagrams",
                false if senders.any(|sent| sent.retransmits.is_some()) => "         Retr",
                false => "",
            });
        let rest = if settings.is_udp { loss } else { retransmits };
        for direction in directions {
            let [sent, received] =
                direction.printed_totals().map(|streams| with_sum(direction, &streams));
            for ((id, sent), (_, received)) in sent.iter().zip(&received) {
                // A server prints only its own end.
                if !at_server || direction.is_sent {
                    text += &self.row(id, direction, sent, &(rest(sent) + "sender"));
                }
                if !at_server || !direction.is_sent {
                    text += &self.row(id, direction, received, &(rest(received) + "receiver"));
                }
            }
        }
        text += &self.verbose(ending(self.test));
        match &self.test.server_output {
            Some(ServerOutput::Text(output)) => {
                text += "\nServer output:\n";
                text.extend(output.lines().map(|line| printable(line) + "\n"));
            }
            Some(ServerOutput::Json(output)) => {
                text += &format!("\nServer JSON output:\n{output:#}\n");
            }
            None => {}
        }
        if !at_server && self.test.failure.is_none() {
            text += "\niperf Done.\n";
        }
        text
    }

    pub fn whole(&self) -> String {
        let intervals = (0..self.test.interval_count()).map(|index| self.interval(index)).collect();
        [self.connecting(), self.streams(), intervals, self.summary()].concat()
    }

    fn heading(&self, rest: &str) -> String {
        let role = if self.test.settings.bidirectional { "[Role]" } else { "" };
        format!("[ ID]{role} Interval           Transfer     Bitrate{rest}\n")
    }

    fn row(&self, id: &str, direction: &TestDirection, figures: &Figures, rest: &str) -> String {
        let verb = if direction.is_sent { "TX" } else { "RX" };
        let end = if self.test.at_server { 'S' } else { 'C' };
        let role = if self.test.settings.bidirectional { &format!("[{verb}-{end}]") } else { "" };
        let transfer = RateUnit('A').format(figures.bytes as f64);
        let rate = self.unit.format(figures.bits_per_second() / 8.0);
        format!(
            "[{id:>3}]{role} {:6.2}-{:<6.2} sec  {transfer}  {rate}/sec{rest}\n",
            figures.start, figures.end
        )
    }
}

/// Each stream by its ID, and their sum if there are several.
fn with_sum(direction: &TestDirection, figures: &[Figures]) -> Vec<(String, Figures)> {
    let ids = direction.streams.iter().map(|stream| stream.socket.to_string());
    let sum = (figures.len() > 1).then(|| ("SUM".into(), Figures::sum(figures)));
    ids.zip(figures.iter().copied()).chain(sum).collect()
}

fn loss(figures: &Figures) -> String {
    let Figures { lost, packets, .. } = figures;
    let two_digits: f64 = format!("{:.1e}", figures.lost_percent()).parse().unwrap_or_default();
    format!("  {:5.3} ms  {lost}/{packets} ({two_digits}%)  ", 1e3 * figures.jitter_seconds)
}

fn retransmits(figures: &Figures) -> String {
    let count = figures.retransmits.map(|count| count.to_string()).unwrap_or_default();
    format!("  {count:>3}             ")
}

/// What was agreed on the control connection.
fn agreed(test: &Iperf3Test) -> String {
    let settings = &test.settings;
    let mut text = format!("      Cookie: {}\n", printable(&test.cookie));
    match (settings.is_udp, settings.mss) {
        (true, _) => {}
        (false, 0) => text += &format!("      TCP MSS: {} (default)\n", test.control_mss),
        (false, mss) => text += &format!("      TCP MSS: {mss}\n"),
    }
    if settings.bitrate > 0 {
        text += &format!("      Target Bitrate: {}\n", settings.bitrate);
    }
    text
}

fn starting(test: &Iperf3Test) -> String {
    let TestSettings { parallel, length, omit_seconds, seconds, tos, .. } = test.settings;
    let limit = match (test.settings.bytes, test.settings.blocks) {
        (0, 0) => format!("{seconds} second test"),
        (0, blocks) => format!("{blocks} blocks to send"),
        (bytes, _) => format!("{bytes} bytes to send"),
    };
    format!(
        "Starting Test: protocol: {}, {parallel} streams, {length} byte blocks, omitting {omit_seconds} seconds, {limit}, tos {tos}\n",
        test.settings.protocol(),
    )
}

/// Both ends' CPU use and congestion control, once the other end has reported.
fn ending(test: &Iperf3Test) -> String {
    let Some(first) = test.directions.first().filter(|first| !first.remote.is_empty()) else {
        return String::new();
    };
    let usage = |is_sender: bool, cpu: CpuUse| {
        let role = if is_sender { "sender" } else { "receiver" };
        format!("{role} {:.1}% ({:.1}%u/{:.1}%s)", cpu.total, cpu.user, cpu.system)
    };
    let mut text = format!(
        "CPU Utilization: local/{}, remote/{}\n",
        usage(first.is_sent, test.cpu),
        usage(!first.is_sent, test.remote_cpu)
    );
    for (end, name) in ["snd", "rcv"].into_iter().zip(test.congestions(first)) {
        if let Some(name) = name {
            text += &format!("{end}_tcp_congestion {}\n", printable(name));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_go_by_1024_and_bits_by_1000() {
        let shown = ['A', 'a', 'm', 'K', 'g'].map(|unit| RateUnit(unit).format(250_000.0));
        assert_eq!(shown, [" 244 KBytes", "2.00 Mbits", "2.00 Mbits", " 244 KBytes", "0.00 Gbits"]);
        assert_eq!(RateUnit('A').format(0.0), "0.00 Bytes");
    }

    #[test]
    fn loss_has_two_digits() {
        let figures =
            Figures { lost: 153, packets: 7808, jitter_seconds: 11e-6, ..Figures::default() };
        assert_eq!(loss(&figures), "  0.011 ms  153/7808 (2%)  ");
    }
}
