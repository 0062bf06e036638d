//! The kernel's and the driver's counters of packets that went astray at a device.

use std::collections::BTreeMap;

use super::network::Network;
use crate::sys::netlink::link::Link;

/// Parts of the names that drivers give to counters of trouble. The names move between versions.
const SIGNS_OF_TROUBLE: [&str; 13] = [
    "alloc_err",
    "alloc_fail",
    "busy",
    "discard",
    "drop",
    "empty_rx_ring",
    "error",
    "exceeded",
    "full",
    "miss",
    "no_buffer",
    "no_space",
    "out_of_buffer",
];

/// Counters of packets that reached the NIC and found no buffer. Several may count the same packet.
const RECEIVE_OVERRUNS: [&str; 8] = [
    "link.rx_missed_errors",
    "link.rx_over_errors",
    "link.rx_fifo_errors",
    "hc_rx_discards_no_wqe",
    "rx_discards_phy",
    "rx_missed_errors",
    "rx_no_buffers_posted",
    "rx_out_of_buffer",
];

/// Counters by name. Those that the kernel keeps for every device start with `link.`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counters(pub BTreeMap<String, u64>);

impl Counters {
    /// Summed over `links`. Of a device that is gone, nothing.
    pub fn read<'a>(network: &Network, links: impl IntoIterator<Item = &'a Link>) -> Self {
        let mut all = BTreeMap::new();
        for link in links.into_iter().filter_map(|link| network.netlink.link(link.index).ok()?) {
            let of_link = [
                ("link.rx_dropped", link.counters.rx_dropped),
                ("link.tx_dropped", link.counters.tx_dropped),
                ("link.rx_over_errors", link.counters.rx_over_errors),
                ("link.rx_fifo_errors", link.counters.rx_fifo_errors),
                ("link.rx_missed_errors", link.counters.rx_missed_errors),
                ("link.qdisc_drops", network.netlink.qdisc_drops(link.index).unwrap_or(0).into()),
            ];
            let of_driver = network.ethtool.statistics(&link.name).unwrap_or_default();
            for (name, value) in
                of_link.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(of_driver)
            {
                *all.entry(name).or_default() += value;
            }
        }
        Self(all)
    }

    /// How far each counter of trouble rose.
    #[must_use]
    pub fn trouble_since(&self, before: &Self) -> Self {
        let risen = self.0.iter().filter_map(|(name, &now)| {
            Some((name.clone(), now.checked_sub(*before.0.get(name)?)?))
        });
        let is_trouble = |name: &str| SIGNS_OF_TROUBLE.iter().any(|sign| name.contains(sign));
        Self(risen.filter(|(name, rise)| *rise > 0 && is_trouble(name)).collect())
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The packets that the NIC could not hand over: the largest such counter, as they overlap.
    pub fn receive_overruns(&self) -> u64 {
        RECEIVE_OVERRUNS.iter().map(|name| self.get(name)).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(values: [u64; 5]) -> Counters {
        let names = [
            "pps_allowance_exceeded",
            "queue_0_tx_cnt",
            "link.rx_over_errors",
            "rx_missed_errors",
            "tx_busy",
        ];
        Counters(names.map(String::from).into_iter().zip(values).collect())
    }

    #[test]
    fn only_trouble_that_rose_is_shown_and_only_real_drops_are_loss() {
        let trouble = counters([900, 5000, 17, 7, 0]).trouble_since(&counters([100, 0, 10, 0, 3]));
        let expected =
            [("link.rx_over_errors", 7), ("pps_allowance_exceeded", 800), ("rx_missed_errors", 7)];
        assert_eq!(trouble.0, expected.map(|(name, rise)| (name.to_owned(), rise)).into());
        assert_eq!(trouble.receive_overruns(), 7);
    }
}
