//! The stack's counters for the calling thread's network namespace.

use super::read;

pub fn tcp_and_icmp_sent() -> u64 {
    let [table, list] = ["snmp", "snmp6"]
        .map(|name| read(format!("/proc/thread-self/net/{name}")).unwrap_or_default());
    // Each protocol has a row of names, and then a row of values.
    let in_table = |protocol: &str, name: &str| {
        let mut rows = table.lines().filter_map(|line| line.strip_prefix(protocol));
        let mut columns = rows.next()?.split(' ').zip(rows.next()?.split(' '));
        columns.find(|&(key, _)| key == name).map(|(_, value)| value)
    };
    let values = [
        in_table("Tcp: ", "OutSegs"),
        in_table("Tcp: ", "RetransSegs"),
        in_table("Icmp: ", "OutMsgs"),
        list.lines().find_map(|line| line.strip_prefix("Icmp6OutMsgs")),
    ];
    values.into_iter().filter_map(|value| value?.trim().parse::<u64>().ok()).sum()
}
