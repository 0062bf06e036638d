//! What was really sent, by the workers' reports and the device's counters.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::send_loop::SendReport;
use crate::cancel;
use crate::engine::{Engine, advice};
use crate::host::net::counters::{self, CounterBaseline};
use crate::host::net::network::Network;
use crate::host::net::protocols;
use crate::host::nic::device::Device;
use crate::sys::netlink::link::LinkCounters;
use crate::worker::counters::Counts;
use crate::workload::endpoint::EndpointReport;
use results::error::Result;
use results::record::NoteCode;

/// How long the last packets get to pass a virtual device's qdisc.
const VIRTUAL_DEVICE_LAG: Duration = Duration::from_millis(20);

/// A veth counts a packet only once its peer's NAPI has run (`veth_xmit`), which a busy CPU delays.
const VETH_RING_LAG: Duration = Duration::from_secs(2);

/// ARP has no counter. A run has about one request and one answer.
const NEIGHBOUR_PACKETS: u64 = 2;

/// Where a sender's packets leave. It holds the sender's own counts against its device's.
pub struct EgressDevice {
    pub network: Arc<Network>,
    pub engine: Engine,
    /// As it was at the start of the stage.
    pub device: Device,
    /// Sockets send every stream by `device`, so its `tx_packets` is their count's upper bound.
    ///
    /// A socket is not told of every drop: not of those after a lost carrier or an unanswered
    /// neighbour probe, nor of which segments of a large datagram were dropped.
    pub is_bounded: bool,
    /// The packets pass a shaping qdisc on the device.
    pub is_shaped: bool,
    /// `None` if the payloads differ in length.
    pub length: Option<u64>,
}

/// The host's counters at the start of a stage.
pub struct EgressBaseline {
    errors: CounterBaseline,
    other_packets: u64,
}

impl EgressDevice {
    pub fn start(&mut self) -> Result<EgressBaseline> {
        // An XDP program at the far end of a veth changes this end's offloads, so they are read
        // again.
        self.device = self.network.await_carrier(&self.device.link)?;
        let errors = CounterBaseline::take(&self.network, slice::from_ref(&self.device));
        Ok(EgressBaseline { errors, other_packets: other_packets(&self.network) })
    }

    /// The workers' running counts, corrected where that needs no wait. `tx_packets` is current
    /// only on a veth with no qdisc; other drivers refresh it from a timer.
    pub fn so_far(&self, claimed: Counts, batch: u32) -> Counts {
        if self.is_bounded && self.is_plain_veth() {
            self.bound(claimed, 0, self.accepted(batch))
        } else {
            claimed
        }
    }

    /// Writes the final counts into `report`.
    pub fn fill_in(
        &self,
        report: &mut EndpointReport,
        workers: &[SendReport],
        before: &EgressBaseline,
    ) {
        let claimed: Counts = workers.iter().map(|worker| Counts::from(worker.sent)).sum();
        let batch = workers.first().map_or(1, |worker| worker.batch);
        let maybe_sent = workers.iter().map(|worker| worker.sent.maybe_sent).sum();
        let accepted = self.is_bounded.then(|| self.await_accepted(claimed, batch));
        let errors = before.errors.rise(&self.network).errors;
        let mut counts = claimed;
        if let Some(accepted) = accepted {
            counts = self.bound(claimed, maybe_sent, accepted);
            // While another CPU holds the qdisc, `__dev_xmit_skb` reports success before it knows.
            let has_silent_drops = errors.get("link.qdisc_drops") > claimed.dropped;
            // A qdisc that cuts large datagrams may drop some segments of a call that succeeds.
            let qdisc = self.device.link.qdisc.as_deref();
            let may_drop_segments = self.engine.capabilities().segments
                && matches!(qdisc, Some("tbf" | "cake" | "netem" | "taprio"));
            if counts != claimed || has_silent_drops || may_drop_segments {
                let others = other_packets(&self.network).saturating_sub(before.other_packets);
                let least = accepted.unwrap_or(u64::MAX).saturating_sub(others + NEIGHBOUR_PACKETS);
                report.uncertain_packets = counts.packets.saturating_sub(least);
            }
        }

        // What the qdisc has neither sent nor dropped, it still holds.
        let mut queued = 0;
        if workers.iter().any(|worker| worker.left_queued) {
            let known = claimed.dropped.max(errors.get("link.qdisc_drops"));
            queued = counts.dropped.saturating_sub(known);
            counts.dropped -= queued;
        }

        let end = &mut report.end;
        end.packets = Some(counts.packets);
        // The device does not say which lengths it dropped.
        end.bytes = (counts == claimed || self.length.is_some()).then_some(counts.bytes);
        end.dropped = Some(counts.dropped);
        // The device's count cannot be split between several workers.
        if let [only] = &mut end.workers[..] {
            only.packets = Some(counts.packets);
        } else if counts == claimed {
            for (record, worker) in end.workers.iter_mut().zip(workers) {
                record.packets = Some(worker.sent.packets);
            }
        }
        let setup = end.setup.get_or_insert_default();
        setup.batch = Some(batch);
        if self.engine.capabilities().segments {
            let (segmented, note) = advice::segmentation(&self.device);
            setup.segmented = segmented;
            report.notes.extend(note);
        }

        if !self.engine.uses_stack() {
            // Some drivers free a frame that they cannot send, and report success.
            report.drops.nic = errors.get("link.tx_dropped").saturating_sub(counts.dropped);
        }
        report.end.counters = errors.0;

        let name = self.device.name();
        let what = format!(
            "packets that the socket took never reached {name}, by its tx_packets, and count as \
             dropped"
        );
        let missing = claimed.packets.saturating_sub(counts.packets + queued);
        report.note_count(NoteCode::CountedByDevice, missing, &what);
        let offered: u64 = workers.iter().map(|worker| worker.offered).sum();
        let unconfirmed = offered.saturating_sub(claimed.packets + claimed.dropped) + queued;
        if unconfirmed > 0 {
            let message = format!(
                "{name} never completed the last {unconfirmed} frames, so they count as neither \
                 sent nor dropped"
            );
            report.note(NoteCode::Unconfirmed, message);
        }
    }

    fn is_plain_veth(&self) -> bool {
        self.device.link.is_kind("veth") && self.device.link.qdisc.as_deref() == Some("noqueue")
    }

    /// Whether the device takes large datagrams whole, and so may count each as one packet.
    fn counts_datagrams(&self) -> bool {
        self.engine.capabilities().segments && self.device.has_feature("tx-udp-segmentation")
    }

    fn rise(&self, counter: fn(&LinkCounters) -> u64) -> Option<u64> {
        let before = &self.device.link;
        let now = self.network.netlink.link(before.index).ok()??;
        counter(&now.counters).checked_sub(counter(&before.counters))
    }

    /// The most packets that the device can have accepted since the start.
    fn accepted(&self, batch: u32) -> Option<u64> {
        let rise = self.rise(|counters| counters.tx_packets)?;
        Some(if self.counts_datagrams() { rise * u64::from(batch) } else { rise })
    }

    /// As [`Self::accepted`], once the counter has reached `claimed` or has had time to.
    fn await_accepted(&self, claimed: Counts, batch: u32) -> Option<u64> {
        let read = || self.accepted(batch);
        if self.device.link.is_virtual() {
            let lag = if self.is_plain_veth() { VETH_RING_LAG } else { VIRTUAL_DEVICE_LAG };
            let complete = || {
                let drops = self.rise(|counters| counters.tx_dropped)?;
                let unreported = drops.saturating_sub(claimed.dropped);
                read().filter(|accepted| accepted + unreported >= claimed.packets)
            };
            return cancel::retry(lag, complete).or_else(read);
        }
        let nics = self.network.lower_devices(&self.device).map(|found| found.devices);
        let lag = nics.iter().flatten().map(|nic| nic.driver().tx_packets_lag.value).max();
        let read = || read().unwrap_or(u64::MAX);
        let sleep = counters::sleeper(&self.network);
        counters::await_refresh(lag.unwrap_or_default(), claimed.packets, read, sleep)
            .filter(|&accepted| accepted != u64::MAX)
    }

    fn bound(&self, claimed: Counts, maybe_sent: u64, accepted: Option<u64>) -> Counts {
        let most = claimed.packets + if self.counts_datagrams() { 0 } else { maybe_sent };
        match accepted.map(|accepted| accepted.min(most)) {
            Some(packets) if packets != claimed.packets => Counts {
                packets,
                bytes: self.length.map_or(claimed.bytes, |length| packets * length),
                dropped: claimed.packets + claimed.dropped - packets,
                ..claimed
            },
            _ => claimed,
        }
    }
}

/// The TCP and ICMP packets that the host has sent, those of the control connection among them.
fn other_packets(network: &Network) -> u64 {
    network.enter(|| Ok(protocols::tcp_and_icmp_sent())).unwrap_or(0)
}
