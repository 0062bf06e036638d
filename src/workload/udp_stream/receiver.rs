//! The receiving endpoint: one stage's count, on a pool of receiving workers.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::in_kernel::{self, InKernel};
use super::receive_loop::{Subscription, SubscriptionState};
use super::rx_pool::RxPool;
use crate::engine::reader::RxDrops;
use crate::host::machine::contention::PinnedThread;
use crate::host::net::counters::CounterBaseline;
use crate::host::net::network::Network;
use crate::host::net::rss;
use crate::host::nic::interrupts;
use crate::measure::latency::Latencies;
use crate::measure::lateness::Lateness;
use crate::measure::settlement::{self, Settlement};
use crate::measure::tally::Tally;
use crate::plan::{Stage, StageKind};
use crate::sys::bpf::delays::DelayRecorder;
use crate::sys::{CallResult, clock};
use crate::worker::counters::Counts;
use crate::workload::endpoint::{
    Endpoint, EndpointReport, LedgerDrops, Progress, Stopped, not_started,
};
use crate::workload::monitor::Monitor;
use crate::workload::rx_drops::{DropBaseline, note_stack_packets};
use abi::stamp::{Key, Kind};
use results::error::{Error, Result};
use results::record::{End, Note, NoteCode, Worker};
use results::units::nanoseconds;

/// The most streams that a worker tracks when it counts every run that arrives.
const ANY_RUN_STREAMS: usize = 65_536;
/// Arrival times are read once per batch, so a shorter span gives no usable rate.
const MIN_SPAN_NS: u64 = 5_000_000;
/// How long to wait for a NIC's counters when the sender's count is not known. A peer that does not
/// send that count does not expect a long wait either.
const SHORT_COUNTER_WAIT: Duration = Duration::from_secs(2);
/// Fewer frames may be a device's own, such as those of ARP.
const MIN_UNRECOGNISED: u64 = 10;
/// The figures that the kernel and the workers keep for the port as a whole.
const SHARED_KEYS: [&str; 4] = ["cost", "counters", "dropped", "foreign"];

pub struct ReceiverSpec {
    pub pool: Arc<RxPool>,
    /// The sender's number of streams. `None` counts every run that arrives, as `rx` does.
    pub streams: Option<u32>,
    /// The IP version decides how RSS spreads the streams.
    pub is_ipv4: bool,
    /// The sender is on this host, and marks packets for their one-way delay.
    pub times_packets: bool,
}

impl ReceiverSpec {
    pub fn new(pool: Arc<RxPool>, streams: Option<u32>, is_ipv4: bool) -> Self {
        Self { pool, streams, is_ipv4, times_packets: false }
    }
}

pub struct UdpReceiver {
    running: Option<ReceivingStage>,
    spec: ReceiverSpec,
    network: Arc<Network>,
    opened: EndpointReport,
    has_warmed_up: bool,
}

/// A count that is under way. Dropping it cancels its subscriptions.
struct ReceivingStage {
    pool: Arc<RxPool>,
    /// The count's number in its pool, if no other was under way when it began.
    exclusive_number: Option<u64>,
    start_ns: u64,
    packet_limit: Option<u64>,
    monitor: Monitor,
    in_kernel: Option<InKernel>,
    nic_counters: CounterBaseline,
    drops_before: DropBaseline,
    /// One per worker.
    subscriptions: Vec<Arc<SubscriptionState>>,
    returns: Vec<mpsc::Receiver<Box<Subscription>>>,
    collected: Option<Collected>,
}

/// What a count came to when its workers stopped counting.
struct Collected {
    /// So far with the workers, their CPU time and any failure.
    report: EndpointReport,
    totals: Settlement,
    longest_stall_ns: u64,
    first_stall_ns: u64,
    drops: RxDrops,
}

impl UdpReceiver {
    pub fn new(spec: ReceiverSpec, network: &Arc<Network>) -> Self {
        let mut opened = EndpointReport::new(&spec.pool.info, spec.pool.placement.clone());
        if spec.pool.resources.kernel_count.is_some() {
            opened.end.workers.clear();
        }
        Self { running: None, spec, network: network.clone(), opened, has_warmed_up: false }
    }

    fn add_notes(&self, totals: &Settlement, drops: RxDrops, report: &mut EndpointReport) {
        let pool = &self.spec.pool;
        let single_queue = |nic| rss::single_queue(&self.network, nic, self.spec.is_ipv4);
        if totals.streams > 1
            && let Some(why) = pool.nics.iter().find_map(single_queue)
        {
            report.note(NoteCode::SingleRxQueue, why);
        }
        if totals.duplicates + totals.outside_window > 0
            && pool.info.setup.may_duplicate == Some(true)
            && let Some(nic) = pool.nics.first()
        {
            let message = format!(
                "{} can deliver buffers twice in zero-copy once it has run out of them, so the \
                 duplicates, the reordering and as much loss may be its own; receive with xdp-copy \
                 or xdp-count",
                nic.driver_name()
            );
            report.note(NoteCode::DriverDuplicates, message);
        }
        if report.cpu.is_none() {
            let message = "there is no cost, as the workers counted another test too";
            report.note(NoteCode::CostShared, message);
        }

        let what = "packets were dropped because the receiver was too slow; give it more workers \
                    or a faster engine";
        report.note_count(NoteCode::ReceiverOverrun, drops.overrun, what);
        let what = "packets on the port were not this test's, and are counted separately";
        report.note_count(NoteCode::Foreign, drops.foreign, what);
        let what = "packets arrived on a queue that has no AF_XDP socket, and went to the stack; \
                    leave out --queues";
        report.note_count(NoteCode::UnservedQueue, drops.unserved, what);
        let what = "packets were too long for an AF_XDP buffer, and went to the stack; receive \
                    with mmsg";
        report.note_count(NoteCode::Oversize, drops.oversize, what);
        note_stack_packets(report, drops);
        let what = "packets came too late to be told from duplicates, and count as lost";
        report.note_count(NoteCode::OutsideWindow, totals.outside_window, what);
        let what = "packets were of streams that the table had no room for, and are counted \
                    separately";
        report.note_count(NoteCode::Untracked, totals.untracked, what);
        // A late join is no news after a warm-up, or where the sender's count decides the loss.
        if self.spec.streams.is_none() && !self.has_warmed_up {
            let what = "streams were under way already, so their earlier packets are not counted \
                        as lost";
            report.note_count(NoteCode::JoinedLate, totals.joined_streams, what);
        }
        let what = "streams arrived on several queues, and reordering between those is not seen";
        report.note_count(NoteCode::SplitStreams, totals.split_streams, what);
    }
}

impl Endpoint for UdpReceiver {
    fn opened(&self) -> &EndpointReport {
        &self.opened
    }

    fn start(&mut self, stage: &Stage) -> Result<()> {
        let pool = &self.spec.pool;
        let (run, capacity, packet_limit) = match self.spec.streams {
            Some(streams) => {
                ((!pool.has_adopted_sockets).then_some(stage.run), streams as usize, None)
            }
            None => (None, ANY_RUN_STREAMS, stage.limit.count),
        };
        let is_warmup = stage.kind == StageKind::Warmup && run.is_some();
        let kind = if is_warmup { Kind::Warmup } else { Kind::Data };
        let subscribe = |worker: &Worker| {
            let on_each_queue = capacity * (worker.queues.len() + 1);
            let mut tally = Tally::new(run, on_each_queue.min(ANY_RUN_STREAMS), packet_limit);
            tally.kind = kind;
            let (reply_to, returned) = mpsc::sync_channel(1);
            (Subscription::new(tally, reply_to), returned)
        };
        let (subscriptions, returns): (Vec<_>, _) = pool.placement.iter().map(subscribe).unzip();
        let has_threaded_napi = pool.info.setup.threaded_napi == Some(true);
        let monitor = Monitor::start(&self.network, &pool.info.rx_devices, has_threaded_napi)?;
        let start_ns = clock::now_ns();
        let key = run.map(|run| Key::new(kind, 0, run));
        let in_kernel = InKernel::begin(&pool.resources, key, packet_limit)?;
        if let Some(key) = key.filter(|_| self.spec.times_packets) {
            pool.resources.delays.iter().try_for_each(|recorder| recorder.begin(key.0))?;
        }
        self.running = Some(ReceivingStage {
            monitor,
            in_kernel,
            nic_counters: CounterBaseline::take(&self.network, &pool.nics),
            drops_before: DropBaseline::take(&pool.resources, &self.network)?,
            pool: pool.clone(),
            exclusive_number: pool.begin_count(),
            start_ns,
            packet_limit,
            subscriptions: subscriptions.iter().map(|each| each.state.clone()).collect(),
            returns,
            collected: None,
        });
        pool.subscribe(subscriptions)
    }

    fn progress(&mut self) -> Result<Progress> {
        let running = self.running.as_mut().ok_or_else(not_started)?;
        let drops =
            running.with_foreign(running.drops_before.rise_so_far(&running.pool.resources)?);
        // The drops end the sender's wait for late packets, so they must be this test's own.
        let dropped = if running.is_exclusive() { drops.overrun } else { 0 };
        let mut counts =
            Counts { dropped, foreign: drops.foreign, ..running.worker_counts().sum() };
        if let Some(in_kernel) = &running.in_kernel {
            counts = counts + in_kernel.counts()?;
        }
        let is_over = running.packet_limit.is_some_and(|limit| counts.packets >= limit)
            || running.pool.fault.get().is_some()
            || running.monitor.has_failed();
        Ok(Progress { counts: Some(counts), is_over })
    }

    fn core_packets(&self) -> Vec<(usize, u64)> {
        let Some(running) = &self.running else { return Vec::new() };
        match &running.in_kernel {
            Some(in_kernel) => in_kernel.core_packets().unwrap_or_default(),
            None => self.opened.by_core(running.worker_counts().map(|counts| counts.packets)),
        }
    }

    fn stream_counts(&self) -> Vec<Counts> {
        self.spec.pool.workers.lock().stream_counts()
    }

    fn threads(&self) -> Vec<PinnedThread> {
        let napi = self.running.iter().flat_map(|running| running.monitor.napi_threads());
        self.spec.pool.workers.lock().threads().chain(napi).collect()
    }

    fn stop(&mut self) -> Result<Stopped> {
        let running = self.running.as_mut().ok_or_else(not_started)?;
        let collected = running.collect(&self.opened)?;
        let failure = running.collected.insert(collected).report.failure.clone();
        Ok(Stopped { sending_seconds: None, failure })
    }

    fn finish(&mut self, sent: Option<u64>) -> Result<EndpointReport> {
        let mut running = self.running.take().ok_or_else(not_started)?;
        let Collected { mut report, totals, longest_stall_ns, first_stall_ns, mut drops } =
            running.collect(&self.opened)?;
        let end_ns = clock::now_ns();
        let pool = &self.spec.pool;

        let lost = sent.map_or(totals.lost, |sent| sent.saturating_sub(totals.packets));
        if sent.is_some() {
            // The stack counts the wrong checksums of the host's other traffic too.
            let others = if running.is_exclusive() { drops.overrun } else { 0 };
            drops.bad_checksums = drops.bad_checksums.min(lost.saturating_sub(others));
        }
        let unexplained = lost.saturating_sub(drops.overrun + drops.bad_checksums);
        let program = drops.lost_to_stack().min(sent.map_or(u64::MAX, |_| unexplained));
        let unexplained = unexplained.saturating_sub(program);
        let timeout = if sent.is_some() { Duration::MAX } else { SHORT_COUNTER_WAIT };
        let rise = running.nic_counters.settled_rise(&self.network, unexplained, timeout);

        report.drops = LedgerDrops {
            // A NIC's counters include the host's other traffic, and some repeat the ring's drops.
            nic: rise.receive_drops.min(sent.map_or(u64::MAX, |_| unexplained)),
            program,
            socket: drops.socket_overrun,
        };
        report.end.counters = rise.errors.0;
        report.end.throttled_seconds = running.monitor.throttled_seconds();
        let strangers = rise.received_frames.saturating_sub(totals.packets + drops.bad_checksums);
        // Only a test's own port has no other traffic to speak of.
        if self.spec.times_packets
            && unexplained >= MIN_UNRECOGNISED
            && 2 * strangers.min(lost) > unexplained + drops.overrun * 2
        {
            let how = match 2 * drops.foreign > unexplained {
                true => "for another MAC address, or with another payload, as in a tunnel",
                false => "but not as plain UDP, as in a tunnel",
            };
            let what = format!("frames arrived {how}, and count as lost");
            report.note_count(NoteCode::NotRecognised, strangers.min(unexplained), &what);
        }
        if self.spec.times_packets {
            let delays = pool.resources.delays.iter().map(DelayRecorder::end);
            report.latency = Latencies::one_way(&delays.collect::<CallResult<Vec<_>>>()?.concat())?;
        }
        record_totals(&totals, drops, &mut report.end);
        // The XDP program does not measure jitter.
        report.end.jitter_ns = totals.jitter_ns.filter(|_| !report.runs_in_interrupts);
        let least_ns = match self.spec.streams {
            Some(_) => Some(totals.active_ns + first_stall_ns),
            None => totals.sending_ns,
        };
        if let Some(seconds) =
            least_ns.and_then(|least_ns| arrival_seconds(&totals, least_ns, longest_stall_ns))
        {
            // With a sender, the stage held all of it, whatever the last gap is taken to be.
            let stage_seconds = sent.map(|_| clock::seconds(end_ns - running.start_ns));
            report.end.set_seconds(stage_seconds.map_or(seconds, |most| most.min(seconds)));
        }
        if longest_stall_ns > 0 {
            let message = format!(
                "a worker did not run for {}, so packets were read late and the rate may be low",
                nanoseconds(longest_stall_ns as f64)
            );
            report.note(NoteCode::ReceiverStalled, message);
        }
        if let [nic] = &pool.nics[..] {
            interrupts::record_driver_cpus(&mut report.end, nic, false);
        }

        self.add_notes(&totals, drops, &mut report);
        if !running.is_exclusive() {
            report.end.shared = SHARED_KEYS.map(String::from).into();
            let message = "other tests used it at the same time: packets and loss are this test's \
                           alone, but its drops, counters and cost are of all";
            report.note(NoteCode::SharedReceiver, message);
        }
        self.has_warmed_up = true;
        Ok(report)
    }
}

impl ReceivingStage {
    fn is_exclusive(&self) -> bool {
        self.exclusive_number == Some(self.pool.counts_begun.load(Ordering::SeqCst))
    }

    fn worker_counts(&self) -> impl Iterator<Item = Counts> {
        self.subscriptions.iter().map(|state| state.counts.load())
    }

    /// Adds what the workers found to be foreign to what the kernel did.
    fn with_foreign(&self, drops: RxDrops) -> RxDrops {
        RxDrops { foreign: drops.foreign + self.worker_counts().sum::<Counts>().foreign, ..drops }
    }

    fn cancel(&self) {
        for subscription in &self.subscriptions {
            subscription.is_cancelled.store(true, Ordering::Relaxed);
        }
    }

    /// Gets the tallies back from the workers, unless an earlier stop has done that.
    fn collect(&mut self, opened: &EndpointReport) -> Result<Collected> {
        if let Some(collected) = self.collected.take() {
            return Ok(collected);
        }
        self.cancel();
        let returned: Result<Vec<_>, _> = self.returns.iter().map(mpsc::Receiver::recv).collect();
        let returned = returned
            .map_err(|_| Error::new("a receiving worker has ended, and its count is lost"))?;
        let usages: Option<Vec<_>> = returned.iter().map(|each| each.usage).collect();

        let fault = self.pool.fault.get().map(|fault| {
            let error =
                Error::new(format!("receiving failed ({fault})")).remedy("try another engine");
            Note::new(NoteCode::ReceiveFailed, error)
        });
        let kernel = self.in_kernel.as_mut().map(InKernel::end).transpose()?;
        let mut report = opened.clone();
        let on_cpus = |usages| self.pool.cpus().into_iter().zip(usages).collect();
        report.cpu = usages.map(|usages| self.monitor.cpu_accounting(on_cpus(usages)));
        for (worker, counts) in report.end.workers.iter_mut().zip(self.worker_counts()) {
            worker.packets = Some(counts.packets);
        }
        if let Some(kernel) = &kernel {
            in_kernel::replace_workers(&mut report, kernel);
        }
        let kernel_tallies = kernel.iter().flatten().map(|of_cpu| &of_cpu.tally);
        let tallies = returned.iter().map(|subscription| &subscription.tally).chain(kernel_tallies);
        let counted =
            || returned.iter().map(Box::as_ref).filter(|each| each.tally.totals.packets > 0);
        report.end.late_seconds =
            Lateness::last_ns_of(counted().map(|each| each.lateness)).map(clock::seconds);
        let first_stall_ns = wait_before_first_read(counted(), |each| each.first_stall_ns);
        let mut totals = settlement::settle(tallies, self.start_ns);
        // Only the stamps of one run are of one clock.
        if first_stall_ns == 0 && returned.iter().all(|each| each.tally.run.is_some()) {
            totals.active_ns += wait_before_first_read(counted(), |each| each.lateness.first_ns());
        }
        Ok(Collected {
            longest_stall_ns: counted().map(|each| each.longest_stall_ns).max().unwrap_or(0),
            first_stall_ns,
            totals,
            drops: self.with_foreign(self.drops_before.rise(&self.pool.resources)?),
            report: EndpointReport { failure: self.monitor.failure().or(fault), ..report },
        })
    }
}

impl Drop for ReceivingStage {
    fn drop(&mut self) {
        self.cancel();
        self.pool.counts_ended.fetch_add(1, Ordering::SeqCst);
    }
}

fn record_totals(totals: &Settlement, drops: RxDrops, end: &mut End) {
    end.packets = Some(totals.packets);
    end.bytes = Some(totals.bytes);
    end.streams = Some(totals.streams);
    end.lost = Some(totals.lost);
    end.reordered = Some(totals.reordered);
    end.duplicates = Some(totals.duplicates);
    end.outside_window = Some(totals.outside_window);
    end.untracked = Some(totals.untracked);
    end.dropped = Some(drops.overrun);
    end.foreign = Some(drops.foreign);
    end.via_stack = Some(drops.via_stack.min(totals.packets)).filter(|&packets| packets > 0);
}

/// How long before any worker read a packet the first may have arrived. A stall after that is
/// within the span of the arrivals already.
fn wait_before_first_read<'a>(
    subscriptions: impl Iterator<Item = &'a Subscription>,
    wait_ns: fn(&Subscription) -> u64,
) -> u64 {
    let first_reads = subscriptions.filter_map(|subscription| {
        let read_ns = subscription.tally.streams.iter().map(|stream| stream.first_ns).min()?;
        Some((read_ns, read_ns.saturating_sub(wait_ns(subscription))))
    });
    let earliest = first_reads.reduce(|one, other| (one.0.min(other.0), one.1.min(other.1)));
    earliest.map_or(0, |(read_ns, arrival_ns)| read_ns - arrival_ns)
}

/// The time that the packets took, which is known to be `least_ns` or more.
fn arrival_seconds(totals: &Settlement, least_ns: u64, stall_ns: u64) -> Option<f64> {
    // From the first arrival to the last, there is one gap fewer than there are packets.
    let gap_ns =
        totals.active_ns.saturating_sub(stall_ns) / totals.packets.saturating_sub(1).max(1);
    let ns = least_ns.max(totals.active_ns + gap_ns);
    (least_ns.max(totals.active_ns) >= MIN_SPAN_NS).then(|| clock::seconds(ns))
}
