//! A NIC's settings that cost XDP much of its rate, each with the command that changes it. They would
//! outlive a crash, so they are only advised.

use super::device::{Deferral, Device};
use super::drivers::Rule;
use results::error::Error;
use results::units::nanoseconds;

/// mlx5 then copies short frames into its descriptors (`mlx5e_xdp_get_inline_state`). That saves the
/// bus, which only many queues fill, and costs the CPU.
const INLINING_FLAG: &str = "xdp_tx_mpwqe";
const FEW_SENDERS: usize = 4;
const MANY_SENDERS: usize = 16;
/// With more queues, each has so little to do that its interrupts are most of its cost.
const MANY_QUEUES: u32 = 16;
const ADVISED: Deferral = Deferral { polls: 2, timeout_ns: 20_000 };
/// A ring of 1024 slots fills in this time at 10 Mpps.
const LONG_TIMEOUT_NS: u64 = 100_000;

/// For `workers` that send without skbs.
pub fn for_sending(device: &Device, workers: usize) -> Option<Error> {
    let is_on = *device.private_flags.get(INLINING_FLAG)?;
    let (state, which, wanted) = match (is_on, workers) {
        (true, ..=FEW_SENDERS) => ("on", format!("up to {FEW_SENDERS}"), "off"),
        (false, MANY_SENDERS..) => ("off", format!("{MANY_SENDERS} or more"), "on"),
        _ => return None,
    };
    let cause =
        format!("{INLINING_FLAG} is {state}, which can halve the rate of {which} sending workers");
    let command = format!("ethtool --set-priv-flags {} {INLINING_FLAG} {wanted}", device.name());
    Some(Error::new(cause).remedy(format!("run: {command}")))
}

/// Deferral takes both settings (`napi_complete_done`). A worker that polls needs a long timeout.
pub fn deferral(device: &Device, busy_poll: bool) -> Option<Error> {
    let Deferral { polls, timeout_ns } = device.deferral?;
    let cause = match polls > 0 && timeout_ns > 0 {
        true if timeout_ns >= LONG_TIMEOUT_NS && !busy_poll => format!(
            "NAPI defers interrupts for {}, in which a flood fills the ring",
            nanoseconds(timeout_ns as f64)
        ),
        false if device.rx_queues() > MANY_QUEUES => format!(
            "NAPI defers no interrupts, which with {} queues can double the CPU time",
            device.rx_queues()
        ),
        _ => return None,
    };
    let set = |value, file| format!("echo {value} >/sys/class/net/{}/{file}", device.name());
    let commands =
        [set(ADVISED.polls, "napi_defer_hard_irqs"), set(ADVISED.timeout_ns, "gro_flush_timeout")];
    Some(Error::new(cause).remedy(format!("run: {}", commands.join("; "))))
}

/// Where the driver allows it beside a program. Zero-copy queues never split.
pub fn header_split(device: &Device) -> Option<Error> {
    let refusals = [Rule::NoHeaderSplit, Rule::NoHardwareGro];
    let is_allowed = !device.driver().rules.iter().any(|rule| refusals.contains(&rule.value));
    (device.rx_buffers.splits_headers && is_allowed).then(|| {
        Error::new("header split is on, so the XDP program has to copy what it reads")
            .remedy(format!("run: ethtool -G {} tcp-data-split off", device.name()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    #[test]
    fn mlx5_is_to_inline_frames_only_for_many_workers() {
        let advice = |is_on, workers| {
            let private_flags = [(INLINING_FLAG.into(), is_on)].into();
            for_sending(&Device { private_flags, ..described::mlx5(&[]) }, workers)?.remedy
        };
        let command = "run: ethtool --set-priv-flags eth0 xdp_tx_mpwqe";
        assert_eq!([advice(true, 4), advice(false, 4)], [Some(format!("{command} off")), None]);
        assert_eq!([advice(false, 16), advice(true, 16)], [Some(format!("{command} on")), None]);
        assert_eq!(for_sending(&described::device("ice"), 1), None);
    }

    #[test]
    fn deferral_is_advised_for_many_queues_and_a_long_one_is_not() {
        let is_advised = |queues, polls, timeout_ns, busy_poll| {
            let mut device = described::device("ice");
            device.deferral = Some(Deferral { polls, timeout_ns });
            device.channels.as_mut().unwrap().combined = queues;
            deferral(&device, busy_poll).is_some()
        };
        assert!(is_advised(48, 0, 0, false) && is_advised(48, 2, 0, false));
        assert!(!is_advised(16, 0, 0, false) && !is_advised(48, 2, 20_000, false));
        assert!(is_advised(8, 2, 200_000, false) && !is_advised(8, 2, 200_000, true));
    }

    #[test]
    fn header_split_is_advised_against_where_it_is_no_obstacle() {
        let is_advised = |driver| {
            let mut device = described::device(driver);
            device.rx_buffers.splits_headers = true;
            header_split(&device).is_some()
        };
        assert_eq!(["idpf", "ice", "gve", "mlx5_core"].map(is_advised), [true, true, false, false]);
    }
}
