//! The stack's counters for the calling thread's network namespace.

use std::collections::BTreeMap;

use crate::host::{fields, read};

/// Datagrams that the stack dropped, to whatever port.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReceiveErrors {
    pub checksums: u64,
    /// A socket's buffer, or all of UDP's memory, was full.
    pub no_room: u64,
}

impl ReceiveErrors {
    pub fn read() -> Self {
        let counters = read_tables(&["snmp", "netstat"]);
        let checksums = ["IpExtInCsumErrors", "UdpInCsumErrors", "Udp6InCsumErrors"];
        let no_room = ["UdpRcvbufErrors", "UdpMemErrors", "Udp6RcvbufErrors", "Udp6MemErrors"];
        Self { checksums: sum(&counters, &checksums), no_room: sum(&counters, &no_room) }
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
    sum(&read_tables(&["snmp"]), &["TcpOutSegs", "TcpRetransSegs", "IcmpOutMsgs", "Icmp6OutMsgs"])
}

/// The values in `tables` and in IPv6's table, by the names that `nstat` gives them.
fn read_tables(tables: &[&str]) -> BTreeMap<String, String> {
    let text = |name: &str| read(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    let mut counters = BTreeMap::new();
    for table in tables.iter().map(|name| text(name)) {
        // Each protocol has a row of names, and then a row of values.
        let mut rows = fields(&table);
        while let Some(((protocol, names), (_, values))) = rows.next().zip(rows.next()) {
            let names = names.split(' ').map(|name| format!("{protocol}{name}"));
            counters.extend(names.zip(values.split(' ').map(String::from)));
        }
    }
    for (name, value) in text("snmp6").lines().filter_map(|line| line.split_once('\t')) {
        counters.insert(name.trim().into(), value.trim().into());
    }
    counters
}

fn sum(counters: &BTreeMap<String, String>, names: &[&str]) -> u64 {
    names.iter().filter_map(|&name| counters.get(name)?.parse::<u64>().ok()).sum()
}
