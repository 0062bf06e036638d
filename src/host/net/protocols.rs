//! The stack's counters for the calling thread's network namespace.

use crate::host::read;

/// Datagrams that the stack dropped, to whatever port.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReceiveErrors {
    pub checksums: u64,
    /// A socket's buffer, or all of UDP's memory, was full.
    pub no_room: u64,
}

impl ReceiveErrors {
    pub fn read() -> Self {
        let counters = Counters::read(&["snmp", "netstat"]);
        Self {
            checksums: counters.sum(&["IpExtInCsumErrors", "UdpInCsumErrors", "Udp6InCsumErrors"]),
            no_room: counters.sum(&[
                "UdpRcvbufErrors",
                "UdpMemErrors",
                "Udp6RcvbufErrors",
                "Udp6MemErrors",
            ]),
        }
    }

    #[must_use]
    pub fn since(self, before: Self) -> Self {
        Self {
            checksums: self.checksums.saturating_sub(before.checksums),
            no_room: self.no_room.saturating_sub(before.no_room),
        }
    }
}

pub fn tcp_and_icmp_sent() -> u64 {
    Counters::read(&["snmp"]).sum(&["TcpOutSegs", "TcpRetransSegs", "IcmpOutMsgs", "Icmp6OutMsgs"])
}

/// By the names that `nstat` gives them.
struct Counters(Vec<(String, u64)>);

impl Counters {
    /// Those of `tables`, and IPv6's.
    fn read(tables: &[&str]) -> Self {
        let text = |name: &str| read(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
        let mut counters = Vec::new();
        let mut add =
            |name, value: &str| counters.extend(value.trim().parse().map(|value| (name, value)));
        for table in tables.iter().map(|name| text(name)) {
            // Each protocol has a row of names, and then a row of values.
            let mut rows = table.lines().filter_map(|line| line.split_once(": "));
            while let Some(((protocol, names), (_, values))) = rows.next().zip(rows.next()) {
                for (name, value) in names.split(' ').zip(values.split(' ')) {
                    add(format!("{protocol}{name}"), value);
                }
            }
        }
        for (name, value) in text("snmp6").lines().filter_map(|line| line.split_once('\t')) {
            add(name.trim().into(), value);
        }
        Self(counters)
    }

    fn sum(&self, names: &[&str]) -> u64 {
        self.0
            .iter()
            .filter(|(name, _)| names.contains(&name.as_str()))
            .map(|(_, value)| value)
            .sum()
    }
}
