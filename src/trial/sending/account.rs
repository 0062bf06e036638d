//! What the workers' reports and the device's counters say was sent.

use std::time::Duration;

use super::{Flight, Sender};
use crate::engine::Engine;
use crate::error::Error;
use crate::host::counters;
use crate::measure::units::grouped;
use crate::record::NoteCode;
use crate::sys::netlink::link::Link;
use crate::sys::{Errno, clock, signal};
use crate::trial::ends::{Counts, Outcome};
use crate::worker::send::{Fault, Report};

impl Sender {
    /// A socket is not told of every drop: not of those after a lost carrier or a silent neighbour,
    /// nor of which segments of a large datagram. So the device's own count is the upper bound.
    /// `lag` is how late that count may be, and `None` reads it just once.
    pub(super) fn bounded_by_device(
        &self,
        claimed: Counts,
        before: &Link,
        lag: Option<Duration>,
    ) -> Counts {
        if !self.is_bounded_by_device {
            return claimed;
        }
        // A device that takes large datagrams whole may count each as one packet.
        let is_uncut =
            self.engine == Engine::Gso && self.engines.device.has_feature("tx-udp-segmentation");
        let batch = self.opened.end.setup.as_ref().and_then(|setup| setup.batch);
        let most_a_frame = u64::from(batch.filter(|_| is_uncut).unwrap_or(1));
        let read = || {
            let link = self.network.netlink.link(before.index).ok()??;
            Some(link.counters.tx_packets.checked_sub(before.counters.tx_packets)? * most_a_frame)
        };
        let accepted = match lag {
            None => read(),
            Some(_) if before.is_virtual() => {
                let is_whole = |count: &u64| *count >= claimed.packets;
                signal::retry_uninterruptible(Duration::from_millis(20), || read().filter(is_whole))
                    .or_else(read)
            }
            Some(lag) => {
                let read = || read().unwrap_or(u64::MAX);
                counters::await_refresh(lag, claimed.packets, read, counters::sleep)
            }
        };
        let accepted = accepted.filter(|&accepted| accepted != u64::MAX);
        let offered = claimed.packets + claimed.dropped;
        let most = if self.engine == Engine::Gso && !is_uncut { offered } else { claimed.packets };
        let packets = accepted.map_or(claimed.packets, |accepted| accepted.min(most));
        if packets == claimed.packets {
            return claimed;
        }
        let bytes = (packets as f64 * self.plan.payload.mean(self.path.destination.ip())) as u64;
        Counts { packets, bytes, dropped: offered - packets, ..claimed }
    }

    /// Fills in the figures from the workers' reports.
    pub(super) fn account(&self, flight: &Flight, reports: &[Report], outcome: &mut Outcome) {
        let of = |report: &Report| Counts {
            packets: report.sent.packets,
            bytes: report.sent.bytes,
            dropped: report.sent.dropped,
            ..Counts::default()
        };
        let claimed = reports.iter().map(of).fold(Counts::default(), |sum, counts| sum + counts);
        let nics = self.network.lower_devices(&self.engines.device).map(|found| found.devices);
        let lag = nics.iter().flatten().map(|nic| nic.driver().tx_packets_lag.value).max();
        let counts = self.bounded_by_device(claimed, &flight.link, Some(lag.unwrap_or_default()));
        let end_ns = reports.iter().map(|report| report.end_ns).max().unwrap_or(0);
        let seconds = clock::seconds(end_ns.saturating_sub(flight.start_ns).max(1));

        let seconds = flight.load.seconds_of((counts.packets + counts.dropped) as f64, seconds);
        let end = &mut outcome.end;
        (end.packets, end.bytes, end.dropped) =
            (Some(counts.packets), Some(counts.bytes), Some(counts.dropped));
        for (worker, report) in end.workers.iter_mut().zip(reports) {
            // The device's count cannot be split between several workers.
            worker.packets = if reports.len() == 1 {
                Some(counts.packets)
            } else {
                (counts == claimed).then_some(report.sent.packets)
            };
        }
        end.set_seconds(seconds);
        if let (Some(setup), Some(lane)) = (&mut end.setup, self.engines.lanes.first()) {
            setup.batch = Some(lane.batch());
        }
        let trouble = flight.counters.rise(&self.network).errors;
        if !self.engine.is_socket() {
            // Some drivers free a frame and report success.
            outcome.nic_drops = trouble.get("link.tx_dropped").saturating_sub(counts.dropped);
        }
        end.counters = trouble.0;

        let name = &flight.link.name;
        if counts.packets < claimed.packets {
            let missing = grouped(claimed.packets - counts.packets);
            outcome.note(NoteCode::CountedByDevice, format!("{missing} packets that the socket took never reached {name}, by its tx_packets, and count as dropped"));
        }
        let unconfirmed = reports
            .iter()
            .map(|report| report.offered)
            .sum::<u64>()
            .saturating_sub(claimed.packets + claimed.dropped);
        if unconfirmed > 0 {
            outcome.note(NoteCode::Unconfirmed, format!("{name} never completed the last {unconfirmed} frames, so they count as neither sent nor dropped"));
        }
        if reports.iter().any(|report| report.sent.rejections > 0) {
            outcome.note(
                NoteCode::Rejected,
                format!(
                    "{} answered with ICMP errors: is a receiver listening there?",
                    self.path.destination
                ),
            );
        }
    }

    pub(super) fn explain(&self, fault: Fault) -> Error {
        let name = self.engines.device.name();
        match fault {
            Fault::Stuck => Error::new(format!("{name} stopped taking packets"))
                .remedy("check its link and dmesg, or try another --engine"),
            Fault::Call(error)
                if error.errno == Errno::OPNOTSUPP && self.engine == Engine::XdpLive =>
            {
                let remedy = if self.engines.device.link.is_kind("veth") {
                    "on veth, the far end needs a native XDP program, such as rx's"
                } else {
                    "xdp-copy works with any driver"
                };
                Error::new(format!("{name} cannot send XDP frames ({error})")).remedy(remedy)
            }
            Fault::Call(error) => Error::new(format!("sending on {name} failed ({error})"))
                .remedy("check the link and the route, or try another --engine"),
        }
    }
}
