//! The kernel's and the driver's counters of packets that a device dropped.

use std::collections::BTreeMap;
use std::time::Duration;

use super::network::Network;
use crate::host::nic::device::Device;
use crate::host::nic::drivers::Driver;
use crate::host::read;
use results::analysis::cause::PAUSE_WORDS;
use results::record::{ENA_TABLE_ROOM, KERNEL_TABLE_ROOM};

/// Substrings of the names of drivers' error counters. The full names change between versions.
const ERROR_WORDS: [&str; 15] = [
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
    "no_dma",
    "no_space",
    "out_of_buffer",
    "rx OOB",
];

/// Substrings of names that match [`ERROR_WORDS`] but count caches, polls or lookups, not packets.
const IGNORED_WORDS: [&str; 8] = [
    "bp_missed",
    "busy_poll",
    "cache",
    "fdir_miss",
    "filter_miss",
    "lpc_",
    "missed_irqs",
    "recycle",
];

const RX_PACKETS: &str = "link.rx_packets";

/// The uncertainty of a driver's refresh: its values may be this old, and it may be this late.
const REFRESH_MARGIN: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Counters by name. Those that the kernel keeps for every device start with `link.`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counters(pub BTreeMap<String, u64>);

impl Counters {
    /// Empty if the device is gone.
    fn read(network: &Network, device: &Device) -> Self {
        // ethtool goes first, as it makes some drivers refresh the link's statistics too.
        let mut all = network.ethtool.statistics(device.name()).unwrap_or_default();
        if let Ok(Some(link)) = network.netlink.link(device.link.index) {
            let qdisc = network.netlink.qdisc_statistics(link.index).unwrap_or_default();
            let of_link = [
                (RX_PACKETS, link.counters.rx_packets),
                ("link.rx_dropped", link.counters.rx_dropped),
                ("link.tx_dropped", link.counters.tx_dropped),
                ("link.rx_over_errors", link.counters.rx_over_errors),
                ("link.rx_fifo_errors", link.counters.rx_fifo_errors),
                ("link.rx_missed_errors", link.counters.rx_missed_errors),
                ("link.qdisc_drops", qdisc.drops.into()),
            ];
            all.extend(of_link.map(|(name, value)| (name.to_owned(), value)));
        }
        Self(all)
    }

    /// How far each error counter rose.
    fn errors_since(&self, before: &Self) -> Self {
        let risen = self.0.iter().filter_map(|(name, &now)| {
            Some((name.clone(), now.checked_sub(*before.0.get(name)?)?))
        });
        let is_error = |name: &str| {
            let has = |word: &&str| name.contains(word);
            ERROR_WORDS.iter().chain(&PAUSE_WORDS).any(has) && !IGNORED_WORDS.iter().any(has)
        };
        Self(risen.filter(|(name, rise)| *rise > 0 && is_error(name)).collect())
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// The packets that reached the NIC and found no buffer.
    fn receive_drops(&self, driver: &Driver) -> u64 {
        let total = |pattern: &str| -> u64 {
            self.0.iter().filter(|(name, _)| matches(pattern, name)).map(|(_, rise)| rise).sum()
        };
        let value = |term: &&str| match term.split_once(" - ") {
            // A smaller whole is of a version that does not include the part.
            Some((whole, part)) => total(whole).checked_sub(total(part)).unwrap_or(total(whole)),
            None => total(term),
        };
        driver.drops.value.iter().filter_map(|stage| stage.iter().map(value).max()).sum()
    }
}

/// `*` in `pattern` stands for a queue's number.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, suffix)) = pattern.split_once('*') else { return pattern == name };
    let queue = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    queue.is_some_and(|queue| queue.parse::<u32>().is_ok())
}

/// The counters of some devices at the start of a trial.
pub struct CounterBaseline(Vec<(Device, Counters)>);

/// How far the counters have risen since the baseline, summed over the devices.
#[derive(Debug, Default)]
pub struct CounterRise {
    pub errors: Counters,
    pub receive_drops: u64,
    /// Of any kind.
    pub received_frames: u64,
}

impl CounterBaseline {
    pub fn take(network: &Network, devices: &[Device]) -> Self {
        Self(devices.iter().map(|nic| (nic.clone(), Counters::read(network, nic))).collect())
    }

    pub fn rise(&self, network: &Network) -> CounterRise {
        let mut rise = CounterRise::default();
        for (device, before) in &self.0 {
            let now = Counters::read(network, device);
            let errors = now.errors_since(before);
            rise.received_frames += now.get(RX_PACKETS).saturating_sub(before.get(RX_PACKETS));
            rise.receive_drops += errors.receive_drops(device.driver());
            for (name, count) in errors.0 {
                *rise.errors.0.entry(name).or_default() += count;
            }
        }
        rise
    }

    /// As [`Self::rise`], but first waits up to `max_wait` for lagging drop counters to account for
    /// `missing` packets or to be refreshed. Otherwise this trial's drops would show in the next.
    pub fn settled_rise(&self, network: &Network, missing: u64, max_wait: Duration) -> CounterRise {
        let lag = self.0.iter().map(|(device, _)| device.driver().drops_lag.value).max();
        if let Some(lag) = lag.filter(|lag| !lag.is_zero()) {
            let drops = || self.rise(network).receive_drops;
            await_refresh(lag.min(max_wait), missing, drops, sleeper(network));
        }
        self.rise(network)
    }
}

/// The room in the kernel's table of connections and in the NIC's, as far as there are such.
pub fn table_room(network: &Network, device: &Device) -> impl Iterator<Item = (String, u64)> {
    let sysctl =
        |name| read(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"))?.parse::<u64>().ok();
    let of_kernel = network.enter(|| Ok(sysctl("max").zip(sysctl("count")))).ok().flatten();
    let of_kernel =
        of_kernel.map(|(most, used)| (KERNEL_TABLE_ROOM.into(), most.saturating_sub(used)));
    of_kernel.into_iter().chain(Counters::read(network, device).0.remove_entry(ENA_TABLE_ROOM))
}

/// Sleeps for all of `time`, and returns false if a stop has been requested.
pub fn sleeper(network: &Network) -> impl Fn(Duration) -> bool {
    |time| {
        std::thread::sleep(time);
        !network.cancel.is_requested()
    }
}

/// The final value of a counter that the driver refreshes every `lag`, after the last packet.
///
/// The value is final once it reaches `expected`, when it changes, or when `lag` has passed. `None`
/// if `sleep` returned false before that.
pub fn await_refresh(
    lag: Duration,
    expected: u64,
    mut read: impl FnMut() -> u64,
    mut sleep: impl FnMut(Duration) -> bool,
) -> Option<u64> {
    let mut value = read();
    let mut waited = Duration::ZERO;
    while value < expected && waited < lag + 2 * REFRESH_MARGIN {
        let pause = POLL_INTERVAL.max(lag / 100);
        if !sleep(pause) && waited >= REFRESH_MARGIN + lag.min(REFRESH_MARGIN) {
            return None;
        }
        waited += pause;
        let before = std::mem::replace(&mut value, read());
        if value != before && waited > REFRESH_MARGIN + pause {
            break;
        }
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    /// The counters rise from 0 to these values.
    fn rise(values: &[(&str, u64)]) -> Counters {
        let all = |scale: u64| {
            Counters(values.iter().map(|&(name, value)| (name.into(), scale * value)).collect())
        };
        all(1).errors_since(&all(0))
    }

    #[test]
    fn only_errors_that_rose_are_shown() {
        let shown = rise(&[
            ("pps_allowance_exceeded", 800),
            ("queue_0_tx_cnt", 5000),
            ("queue_0_rx_lpc_full", 9),
            ("rx_cache_busy", 9),
            ("rx_no_dma_resources", 7),
            ("rx_pp_recycle_ring_full", 9),
            ("tx_busy", 0),
        ]);
        assert!(shown.0.keys().eq(["pps_allowance_exceeded", "rx_no_dma_resources"]));
    }

    /// In each case the NIC dropped 100 packets.
    #[test]
    fn each_drivers_own_counters_give_its_drops_once() {
        let cases: [(&str, &[(&str, u64)]); 15] = [
            (
                "bnxt_en",
                &[
                    ("[0]: rx_discards", 60),
                    ("[11]: rx_discards", 40),
                    ("link.rx_missed_errors", 100),
                ],
            ),
            ("ena", &[("link.rx_dropped", 100), ("pps_allowance_exceeded", 900)]),
            (
                "ena",
                &[
                    ("link.rx_dropped", 9100),
                    ("queue_0_rx_xdp_drop", 4000),
                    ("queue_1_rx_xdp_drop", 5000),
                ],
            ),
            ("ena", &[("link.rx_dropped", 100), ("queue_0_rx_xdp_drop", 9000)]),
            (
                "gve",
                &[
                    ("rx_no_buffers_posted[0]", 50),
                    ("rx_no_buffers_posted[1]", 20),
                    ("rx_queue_drop_cnt[0]", 70),
                    ("rx_xdp_alloc_fails[1]", 30),
                    ("rx_xdp_redirect_errors[1]", 45),
                ],
            ),
            (
                "i40e",
                &[
                    ("rx_missed_errors", 90),
                    ("port.rx_discards", 10),
                    ("link.rx_missed_errors", 90),
                ],
            ),
            ("iavf", &[("rx_discards", 100), ("link.rx_dropped", 100)]),
            ("ice", &[("rx_dropped", 80), ("rx_dropped.nic", 20), ("link.rx_dropped", 80)]),
            ("idpf", &[("link.rx_dropped", 100)]),
            (
                "igb",
                &[
                    ("rx_fifo_errors", 100),
                    ("rx_missed_errors", 30),
                    ("rx_queue_0_drops", 70),
                    ("rx_no_buffer_count", 500),
                ],
            ),
            (
                "ixgbe",
                &[
                    ("rx_no_dma_resources", 75),
                    ("rx_missed_errors", 25),
                    ("link.rx_missed_errors", 25),
                ],
            ),
            ("mana", &[("hc_rx_discards_no_wqe", 100), ("link.rx_missed_errors", 100)]),
            ("mlx4_en", &[("rx_dropped", 100), ("rx0_dropped", 10)]),
            (
                "mlx5_core",
                &[
                    ("rx_out_of_buffer", 70),
                    ("rx_discards_phy", 30),
                    ("rx_prio0_discards", 30),
                    ("link.rx_missed_errors", 70),
                ],
            ),
            (
                "newnic",
                &[
                    ("link.rx_missed_errors", 100),
                    ("link.rx_fifo_errors", 100),
                    ("link.rx_dropped", 5),
                ],
            ),
        ];
        for (driver, values) in cases {
            assert_eq!(
                rise(values).receive_drops(described::device(driver).driver()),
                100,
                "{driver}"
            );
        }
    }
}
