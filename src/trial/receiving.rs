//! The receiving end on this host: one trial's count, on a listener's workers.

use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::apart;
use super::cost::Baseline;
use super::ends::{Counts, Outcome, Participant, Progress, not_started};
use super::listener::Listener;
use super::plan::Load;
use crate::engine::receiving::Missed;
use crate::error::{Error, Result};
use crate::host::counters::CounterBaseline;
use crate::host::{interrupts, rss};
use crate::measure::settlement::{self, Settlement};
use crate::measure::tally::Tally;
use crate::record::NoteCode;
use crate::sys::clock;
use crate::sys::netlink::link::Link;
use crate::worker::receive::{Loan, Terms};

/// The streams that a worker keeps apart when it counts every run that comes.
const ANY_RUN_STREAMS: usize = 65_536;
/// Arrival times are read once a batch, so a shorter span gives no rate worth stating.
const SHORTEST_SPAN_NS: u64 = 5_000_000;
/// How long to wait for a NIC's counters when the sender's count is not known. A peer that does not
/// send it does not expect a long wait either.
const SHORT_COUNTER_WAIT: Duration = Duration::from_secs(2);

pub struct Counter {
    listener: Arc<Listener>,
    /// How many streams the load has. `None` counts any run, as `rx` does.
    streams: Option<u32>,
    is_ipv4: bool,
    flight: Option<Flight>,
}

/// A count that is under way.
struct Flight {
    start_ns: u64,
    limit: Option<u64>,
    links: Vec<Link>,
    counters: CounterBaseline,
    /// The packets that the sender confirmed.
    expected: Option<u64>,
    missed: Missed,
    baseline: Baseline,
    terms: Vec<Arc<Terms>>,
    returned: mpsc::Receiver<Box<Loan>>,
}

impl Counter {
    pub fn new(listener: Arc<Listener>, streams: Option<u32>) -> Self {
        Self { listener, streams, is_ipv4: true, flight: None }
    }

    /// For packets from `sender`, whose IP version decides how RSS spreads them.
    #[must_use]
    pub fn with_sender(self, sender: IpAddr) -> Self {
        Self { is_ipv4: sender.is_ipv4(), ..self }
    }

    /// What has reached the port and no tally, by the kernel's counters and the workers'.
    fn missed(&self) -> Result<Missed> {
        let missed = self.listener.meter.read()?;
        let foreign: u64 =
            self.listener.workers.iter().map(|worker| worker.status.foreign.load()[0]).sum();
        Ok(Missed { foreign: missed.foreign + foreign, ..missed })
    }

    fn trouble(&self, flight: &Flight) -> Option<(NoteCode, Error)> {
        let of_link =
            flight.links.iter().find_map(|link| self.listener.network.link_error_since(link));
        let fault = self.listener.workers.iter().find_map(|worker| worker.status.fault.get());
        let of_worker = fault.map(|fault| {
            Error::new(format!("receiving failed ({fault})")).remedy("try another engine")
        });
        of_link
            .map(|error| (NoteCode::LinkLost, error))
            .or(of_worker.map(|error| (NoteCode::ReceiveFailed, error)))
    }
}

impl Participant for Counter {
    fn opened(&self) -> &Outcome {
        &self.listener.opened
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        let Listener { network, devices, nics, workers, .. } = &*self.listener;
        let links = devices
            .iter()
            .map(|device| Ok(network.await_carrier(&device.link)?.link))
            .collect::<Result<Vec<_>>>()?;
        let (counters, missed) = (CounterBaseline::take(network, nics), self.missed()?);
        let (run, capacity, limit) = match self.streams {
            Some(streams) => (Some(load.run), streams as usize, None),
            None => (None, ANY_RUN_STREAMS, load.count),
        };
        let (home, returned) = mpsc::sync_channel(workers.len());
        let mut flight = Flight {
            start_ns: clock::now_ns(),
            baseline: Baseline::take(network, &links, &self.listener.opened.end),
            limit,
            links,
            counters,
            expected: None,
            missed,
            terms: Vec::new(),
            returned,
        };
        for worker in workers {
            let loan = Loan::new(Tally::new(run, capacity, limit), home.clone());
            flight.terms.push(loan.terms.clone());
            worker
                .loans
                .send(Box::new(loan))
                .map_err(|_| Error::new("a receiving worker has ended"))?;
        }
        self.flight = Some(flight);
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress> {
        let flight = self.flight.as_ref().ok_or_else(not_started)?;
        let missed = self.missed()? - flight.missed;
        let of =
            |[packets, bytes, gaps]: [u64; 3]| Counts { packets, bytes, gaps, ..Counts::default() };
        let apart =
            Counts { dropped: missed.overrun, foreign: missed.foreign, ..Counts::default() };
        let counts = flight.terms.iter().fold(apart, |sum, terms| sum + of(terms.counts.load()));
        let is_over = flight.limit.is_some_and(|limit| counts.packets >= limit)
            || self.trouble(flight).is_some();
        Ok(Progress { counts: Some(counts), is_over })
    }

    fn expect(&mut self, packets: u64) {
        self.flight.iter_mut().for_each(|flight| flight.expected = Some(packets));
    }

    fn finish(&mut self) -> Result<Outcome> {
        let flight = self.flight.take().ok_or_else(not_started)?;
        flight.recall();
        let loans: Vec<_> = flight.returned.iter().take(flight.terms.len()).collect();
        if loans.len() < flight.terms.len() {
            return Err(Error::new("a receiving worker has ended, and its count with it"));
        }
        // The loans come home in any order.
        let usage = |terms| loans.iter().find(|loan| Arc::ptr_eq(&loan.terms, terms))?.usage;
        let usages: Option<Vec<_>> = flight.terms.iter().map(usage).collect();
        let spent = usages.map(|usages| flight.baseline.spent(&self.opened().end, usages));
        let settled = settlement::settle(loans.iter().map(|loan| &loan.tally), flight.start_ns);
        let missed = self.missed()? - flight.missed;
        // The link is judged now, as the wait for the counters is no part of the trial.
        let fault = self.trouble(&flight);

        let Listener { network, nics, .. } = &*self.listener;
        let lost =
            flight.expected.map_or(settled.lost, |sent| sent.saturating_sub(settled.packets));
        let missing = lost.saturating_sub(missed.overrun + missed.lost_to_stack());
        let most = if flight.expected.is_some() { Duration::MAX } else { SHORT_COUNTER_WAIT };
        let rise = flight.counters.settled_rise(network, missing, most);

        let mut outcome = self.opened().clone();
        // The counters also have the host's other traffic, and some repeat the ring's drops.
        outcome.nic_drops = rise.receive_drops.min(flight.expected.map_or(u64::MAX, |_| missing));
        outcome.unserved = missed.lost_to_stack();
        outcome.socket_drops = missed.fallback_overrun;
        if let [nic] = &nics[..] {
            interrupts::record_driver_cpus(&mut outcome.end, nic, false);
        }
        if settled.streams > 1 {
            let crowded = nics.iter().find_map(|nic| rss::single_queue(network, nic, self.is_ipv4));
            crowded.into_iter().for_each(|why| outcome.note(NoteCode::SingleRxQueue, why));
        }
        if spent.is_none() {
            outcome.note(
                NoteCode::CostShared,
                "there is no cost, as the workers counted another test too",
            );
        }
        outcome.spent = spent;
        outcome.end.counters = rise.errors.0;
        for (worker, terms) in outcome.end.workers.iter_mut().zip(&flight.terms) {
            worker.packets = Some(terms.counts.load()[0]);
        }
        record(&settled, missed, &mut outcome);
        if let Some((code, error)) = fault {
            outcome.fail(code, &error);
        }
        Ok(outcome)
    }
}

impl Flight {
    fn recall(&self) {
        self.terms.iter().for_each(|terms| terms.recalled.store(true, Ordering::Relaxed));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.recall();
    }
}

fn record(settled: &Settlement, missed: Missed, outcome: &mut Outcome) {
    let end = &mut outcome.end;
    (end.packets, end.bytes, end.streams) =
        (Some(settled.packets), Some(settled.bytes), Some(settled.streams));
    (end.lost, end.reordered, end.duplicates) =
        (Some(settled.lost), Some(settled.reordered), Some(settled.duplicates));
    (end.dropped, end.foreign, end.jitter_ns) =
        (Some(missed.overrun), Some(missed.foreign), settled.jitter_ns);
    (end.outside_window, end.untracked) = (Some(settled.outside_window), Some(settled.untracked));
    end.via_stack = Some(missed.via_stack.min(settled.packets)).filter(|&packets| packets > 0);
    if settled.active_ns >= SHORTEST_SPAN_NS {
        // From the first arrival to the last there is one gap fewer than there are packets.
        let packets = settled.packets as f64;
        end.set_seconds(clock::seconds(settled.active_ns) * packets / (packets - 1.0).max(1.0));
    }

    outcome.notes.extend(apart::notes(missed, settled));
}
