//! What was really sent, by the workers' reports and the device's counters, and what limited it.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::send_loop::SendReport;
use crate::engine::{Engine, advice};
use crate::host::counters::{self, CounterBaseline};
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::measure::units::grouped;
use crate::plan::Stage;
use crate::record::{End, Note, NoteCode};
use crate::sys::signal;
use crate::worker::counters::Counts;
use crate::workload::endpoint::EndpointReport;
use crate::workload::shortfall::{Shortfall, TOLERANCE};

/// How long the last packets get to pass a virtual device's qdisc.
const VIRTUAL_DEVICE_LAG: Duration = Duration::from_millis(20);

/// Holds a sender's own counts against its device's.
///
/// A socket is not told of every drop: not of those after a lost carrier or an unanswered neighbour
/// probe, nor of which segments of a large datagram were dropped. So `tx_packets` is its upper
/// bound.
pub struct Accountant {
    network: Arc<Network>,
    engine: Engine,
    /// As it was at the start of the stage.
    device: Device,
    error_counters: CounterBaseline,
    is_bounded: bool,
    mean_length: f64,
}

impl Accountant {
    pub fn start(
        network: &Arc<Network>,
        engine: Engine,
        device: &Device,
        is_bounded: bool,
        mean_length: f64,
    ) -> Self {
        Self {
            network: network.clone(),
            engine,
            device: device.clone(),
            error_counters: CounterBaseline::take(network, slice::from_ref(device)),
            is_bounded,
            mean_length,
        }
    }

    /// The workers' running counts, corrected where that needs no wait. `tx_packets` is current
    /// only on a veth with no qdisc; other drivers refresh it from a timer.
    pub fn so_far(&self, claimed: Counts, batch: u32) -> Counts {
        let link = &self.device.link;
        if self.is_bounded && link.is_kind("veth") && link.qdisc.as_deref() == Some("noqueue") {
            self.bound(claimed, self.accepted(batch))
        } else {
            claimed
        }
    }

    /// Writes the final figures into `report`.
    pub fn fill_in(
        &self,
        report: &mut EndpointReport,
        workers: &[SendReport],
        stage: &Stage,
        seconds: f64,
    ) {
        let of_worker = |worker: &SendReport| Counts {
            packets: worker.sent.packets,
            bytes: worker.sent.bytes,
            dropped: worker.sent.dropped,
            ..Counts::default()
        };
        let claimed: Counts = workers.iter().map(of_worker).sum();
        let batch = workers.first().map_or(1, |worker| worker.batch);
        let counts = match self.is_bounded {
            true => self.bound(claimed, self.await_accepted(claimed.packets, batch)),
            false => claimed,
        };

        let end = &mut report.end;
        end.packets = Some(counts.packets);
        end.bytes = Some(counts.bytes);
        end.dropped = Some(counts.dropped);
        // The device's count cannot be split between several workers.
        if let [only] = &mut end.workers[..] {
            only.packets = Some(counts.packets);
        } else if counts == claimed {
            for (record, worker) in end.workers.iter_mut().zip(workers) {
                record.packets = Some(worker.sent.packets);
            }
        }
        end.set_seconds(stage.seconds_of((counts.packets + counts.dropped) as f64, seconds));
        let setup = end.setup.get_or_insert_default();
        setup.batch = Some(batch);
        if self.engine.capabilities().segments {
            let (segmented, note) = advice::segmentation(&self.device);
            setup.segmented = segmented;
            report.notes.extend(note);
        }

        let errors = self.error_counters.rise(&self.network).errors;
        if !self.engine.uses_stack() {
            // Some drivers free a frame that they cannot send, and report success.
            report.drops.nic = errors.get("link.tx_dropped").saturating_sub(counts.dropped);
        }
        report.end.counters = errors.0;

        let name = self.device.name();
        if counts.packets < claimed.packets {
            let message = format!(
                "{} packets that the socket took never reached {name}, by its tx_packets, and \
                 count as dropped",
                grouped(claimed.packets - counts.packets)
            );
            report.note(NoteCode::CountedByDevice, message);
        }
        let offered: u64 = workers.iter().map(|worker| worker.offered).sum();
        let unconfirmed = offered.saturating_sub(claimed.packets + claimed.dropped);
        if unconfirmed > 0 {
            let message = format!(
                "{name} never completed the last {unconfirmed} frames, so they count as neither \
                 sent nor dropped"
            );
            report.note(NoteCode::Unconfirmed, message);
        }
    }

    /// Whether the device takes large datagrams whole, and so may count each as one packet.
    fn counts_datagrams(&self) -> bool {
        self.engine.capabilities().segments && self.device.has_feature("tx-udp-segmentation")
    }

    /// The most packets that the device can have accepted since the start.
    fn accepted(&self, batch: u32) -> Option<u64> {
        let before = &self.device.link;
        let now = self.network.netlink.link(before.index).ok()??;
        let rise = now.counters.tx_packets.checked_sub(before.counters.tx_packets)?;
        Some(if self.counts_datagrams() { rise * u64::from(batch) } else { rise })
    }

    /// As [`Self::accepted`], once the counter has reached `claimed` or has had time to.
    fn await_accepted(&self, claimed: u64, batch: u32) -> Option<u64> {
        let read = || self.accepted(batch);
        if self.device.link.is_virtual() {
            let complete = || read().filter(|&accepted| accepted >= claimed);
            return signal::retry_uninterruptible(VIRTUAL_DEVICE_LAG, complete).or_else(read);
        }
        let nics = self.network.lower_devices(&self.device).map(|found| found.devices);
        let lag = nics.iter().flatten().map(|nic| nic.driver().tx_packets_lag.value).max();
        let read = || read().unwrap_or(u64::MAX);
        counters::await_refresh(lag.unwrap_or_default(), claimed, read, counters::sleep)
            .filter(|&accepted| accepted != u64::MAX)
    }

    fn bound(&self, claimed: Counts, accepted: Option<u64>) -> Counts {
        let offered = claimed.packets + claimed.dropped;
        // When the kernel cuts a datagram, a call that failed may still have sent its first
        // segments.
        let is_cut_here = self.engine.capabilities().segments && !self.counts_datagrams();
        let most = if is_cut_here { offered } else { claimed.packets };
        match accepted.map(|accepted| accepted.min(most)) {
            Some(packets) if packets != claimed.packets => Counts {
                packets,
                bytes: (packets as f64 * self.mean_length) as u64,
                dropped: offered - packets,
                ..claimed
            },
            _ => claimed,
        }
    }
}

/// Says what kept a sender from its rate, and what to try, or else that it dropped packets.
pub fn explain_rate(
    stage: &Stage,
    end: &End,
    workers: &[SendReport],
    engine: Engine,
    device: &Device,
    path: &Path,
) -> Option<Note> {
    let (packets, dropped, seconds) = (end.packets?, end.dropped?, end.seconds?);
    let name = device.name();
    let drops = format!(
        "{} packets were dropped on the way to {name}, by its driver, its qdisc or the firewall",
        grouped(dropped)
    );
    let Some(shortfall) = Shortfall::of(stage, packets as f64, stage.burst, seconds) else {
        return (dropped > 0).then(|| Note::new(NoteCode::SenderDropped, drops));
    };

    let share_of_time = |ns: fn(&SendReport) -> u64| {
        workers.iter().map(ns).sum::<u64>() as f64 / (seconds * 1e9 * workers.len() as f64)
    };
    let why = if dropped as f64 > TOLERANCE * packets as f64 {
        format!("{drops}; ask for less, or give it more queues")
    } else if share_of_time(|worker| worker.blocked_ns) > 0.25 {
        format!(
            "{name} took packets no faster; the limit is the NIC, its link or a shaper, so try \
             more --workers, for more queues"
        )
    } else if share_of_time(|worker| worker.paced_ns) > 0.1 {
        "the workers were stalled or descheduled, and a stall is not made up for with a flood; \
         try --cpus that nothing else uses"
            .into()
    } else {
        let needs_queues =
            engine.capabilities().binds_queues && device.tx_queues() as usize <= workers.len();
        let more = if needs_queues { "queues and --workers" } else { "--workers" };
        let faster = advice::faster_engine(engine, device, path).map(|flag| format!(", or {flag}"));
        format!("the workers' CPUs were the limit; try more {more}{}", faster.unwrap_or_default())
    };
    Some(shortfall.note("pps", &why))
}
