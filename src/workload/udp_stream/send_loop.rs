//! The send step, and the loop that repeats it at a set rate.

use std::thread;

use super::slices::SliceRequests;
use crate::engine::Engine;
use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::measure::pacer::Pacer;
use crate::packet::payload::Format;
use crate::plan::Limit;
use crate::sys::usage::ThreadUsage;
use crate::sys::{CallError, CallResult, clock, reference};
use crate::worker::counters::Counts;
use crate::worker::idle::{DeviceFull, IdleTime};
use crate::worker::meter::Effort;
use crate::worker::pool::{Task, WorkerContext};
use crate::workload::endpoint::SentSlice;
use abi::delays::TIMED;
use abi::stamp::Key;

/// A sleeping worker checks this often whether it is to stop.
pub const MAX_SLEEP_NS: u64 = 20_000_000;
/// A device that takes nothing for this long has stopped.
const STUCK_NS: u64 = 5_000_000_000;
/// At the end, frames in flight get this long after the last completion.
const COMPLETION_TIMEOUT_NS: u64 = 300_000_000;
const COMPLETION_POLL_NS: u64 = 20_000;
/// A worker sends a packet to be timed at most this often, as each takes a call of its own.
const TIMED_PER_SECOND: f64 = 10_000.0;
/// Where calls are expensive, this share of them at most.
const TIMED_SHARE_OF_CALLS: f64 = 0.1;

/// Numbers packets, and assigns them to streams and lengths.
pub struct SendStep {
    format: Format,
    streams: Vec<StreamNumbers>,
    /// The stream whose turn it is.
    stream: usize,
    /// How many packets of each length a stream sends in one turn.
    mix: Vec<u32>,
    /// The length whose turn it is.
    size: usize,
    sent_of_size: u32,
    /// The engine took only a part of the last burst.
    was_cut_short: bool,
}

struct StreamNumbers {
    key: Key,
    next_number: u64,
}

impl SendStep {
    pub fn new(format: Format, keys: impl IntoIterator<Item = Key>, mix: Vec<u32>) -> Self {
        let stream = |key| StreamNumbers { key, next_number: format.first_number() };
        let streams = keys.into_iter().map(stream).collect();
        Self { format, streams, stream: 0, mix, size: 0, sent_of_size: 0, was_cut_short: false }
    }

    #[must_use]
    pub fn skipping(mut self, numbers: u32) -> Self {
        self.streams.iter_mut().for_each(|stream| stream.next_number += u64::from(numbers));
        self
    }

    /// Offers up to `most` packets, and returns how many the engine took.
    #[inline]
    pub fn send(&mut self, engine: &mut dyn Transmit, most: u32, now_ns: u64) -> CallResult<u32> {
        let stream = &mut self.streams[self.stream];
        let left_of_size = self.mix[self.size] - self.sent_of_size;
        let before_wrap = (u32::MAX - stream.next_number as u32).saturating_add(1);
        let count = most.min(before_wrap).min(left_of_size);
        let taken = engine.send(&Burst {
            stream: self.stream,
            size: self.size,
            first: self.format.header(stream.key, stream.next_number, now_ns),
            count,
        })?;
        self.was_cut_short = taken < count;
        stream.next_number += u64::from(taken);

        // With a single length, every burst ends the turn, so streams interleave at low rates too.
        if taken == left_of_size || (self.mix.len() == 1 && taken > 0) {
            self.sent_of_size = 0;
            self.size += 1;
            if self.size == self.mix.len() {
                self.size = 0;
                self.stream =
                    if self.stream + 1 == self.streams.len() { 0 } else { self.stream + 1 };
            }
        } else {
            self.sent_of_size += taken;
        }
        Ok(taken)
    }
}

/// The sender's side of one-way latency.
///
/// The packets of a batch share one reading of the clock, and the later ones wait for the earlier.
/// So only packets that are sent alone, straight after a reading, are marked to be timed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Timer {
    interval_ns: u64,
    due_ns: u64,
    timed: u64,
    /// Sums over the timed packets: their calls' time, and the frames that were in flight.
    call_ns: u64,
    frames_ahead: u64,
}

impl Timer {
    pub fn new(engine: Engine) -> Self {
        let calls = engine.capabilities().paced_calls_per_second;
        let per_second = calls.map_or(TIMED_PER_SECOND, |calls| TIMED_SHARE_OF_CALLS * calls);
        Self { interval_ns: (1e9 / per_second) as u64, ..Self::default() }
    }

    /// Has `step` offer `most` packets, or one that is to be timed. `taken` is what `engine` has
    /// taken since it was opened.
    #[inline]
    fn send(
        &mut self,
        step: &mut SendStep,
        engine: &mut dyn Transmit,
        most: u32,
        now_ns: u64,
        taken: u64,
    ) -> CallResult<u32> {
        if now_ns < self.due_ns {
            return step.send(engine, most, now_ns & !u64::from(TIMED));
        }
        engine.flush()?;
        let sent = engine.sent();
        let began_ns = clock::now_ns();
        let count = step.send(engine, 1, began_ns | u64::from(TIMED))?;
        if count > 0 {
            self.due_ns = now_ns + self.interval_ns;
            self.timed += 1;
            self.call_ns += clock::now_ns() - began_ns;
            self.frames_ahead += taken.saturating_sub(sent.packets + sent.dropped);
        }
        Ok(count)
    }

    /// How long after its time a timed packet may have left, on average, if each frame before it
    /// in the ring takes `frame_ns`.
    pub fn resolution_ns(&self, frame_ns: f64) -> Option<f64> {
        let sum_ns = self.call_ns as f64 + self.frames_ahead as f64 * frame_ns;
        (self.timed > 0).then(|| sum_ns / self.timed as f64)
    }
}

/// One worker's share of a stage.
pub(super) struct SendJob {
    pub step: SendStep,
    /// Its times count from the start of the stage.
    pub pacer: Option<Pacer>,
    /// How long the whole stage's count takes at its rate. The worker does not end before.
    pub min_time_ns: u64,
    pub limit: Limit,
    /// A call or a delay in waking that takes longer than this was a stall.
    pub longest_call_ns: u64,
    pub max_stalled_ns: u64,
    /// Other threads need the same CPU, so waiting must not spin.
    pub shares_cpu: bool,
    /// The packets wait in a shaping qdisc of this host, which will send them however slow it is.
    pub is_shaped: bool,
    pub timer: Option<Timer>,
    pub slices: Option<SliceRequests>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum SendFault {
    Call(CallError),
    Stuck,
}

impl From<CallError> for SendFault {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct SendReport {
    pub sent: Sent,
    /// Taken by the engine. More than were sent or dropped, if some never completed.
    pub offered: u64,
    pub batch: u32,
    pub end_ns: u64,
    /// Time spent waiting for the pacer.
    pub paced_ns: u64,
    /// Time spent waiting for the device.
    pub blocked_ns: u64,
    pub stalled_ns: u64,
    /// The calls that took packets, and those of them that took fewer than were offered.
    pub calls: u64,
    pub short_calls: u64,
    /// How often the worker slept other than for the pacer, as a full socket makes it.
    pub blocked_sleeps: u64,
    /// The worker was stopped before its limit.
    pub was_stopped: bool,
    /// Packets were still in the shaper when the worker gave up waiting.
    pub left_queued: bool,
    pub fault: Option<SendFault>,
    pub timer: Option<Timer>,
}

pub(super) struct SendTask {
    engine: Box<dyn Transmit>,
    idle: IdleTime,
}

impl Task for SendTask {
    type Job = SendJob;
    type Output = SendReport;

    fn run(&mut self, mut job: SendJob, cx: &mut WorkerContext<'_>) -> SendReport {
        let before = self.engine.sent();
        let mut report = SendReport::default();
        let other_sleeps = |task: &Self| ThreadUsage::now().sleeps.wrapping_sub(task.idle.sleeps);
        let sleeps_before = other_sleeps(self);
        let sending = match job.slices.take() {
            None => self.send_all(&mut job, &mut report, cx),
            Some(requests) => self.send_slices(&requests, &mut job, &mut report, cx),
        };
        report.blocked_sleeps = other_sleeps(self).wrapping_sub(sleeps_before);
        let completing = self.await_completions(&job, &mut report, cx);
        report.fault = sending.and(completing).err();
        if report.fault.is_some() {
            cx.report_fault();
        }
        report.sent = self.engine.sent() - before;
        report.batch = self.engine.batch();
        report.timer = job.timer;
        report
    }

    fn effort(&self) -> Effort {
        Effort { syscalls: self.engine.sent().syscalls, idle: self.idle }
    }
}

impl SendTask {
    pub fn new(engine: Box<dyn Transmit>) -> Self {
        Self { engine, idle: IdleTime::default() }
    }

    fn send_slices(
        &mut self,
        requests: &SliceRequests,
        job: &mut SendJob,
        report: &mut SendReport,
        cx: &mut WorkerContext<'_>,
    ) -> Result<(), SendFault> {
        while let Ok(time) = self.idle.during(|| requests.times.recv()) {
            let before = self.engine.sent().packets;
            (job.limit.time, cx.start_ns) = (Some(time), clock::now_ns());
            self.send_all(job, report, cx)?;
            self.await_completions(job, report, cx)?;
            let packets = self.engine.sent().packets - before;
            let (start_ns, end_ns) = (cx.start_ns, report.end_ns);
            // A core that has just woken up is slower, so the reference loop comes after the slice.
            let slice =
                || SentSlice { packets, start_ns, end_ns, reference_ns: reference::loop_ns() };
            let _ = self.idle.during(|| requests.sent.send(slice()));
        }
        Ok(())
    }

    fn send_all(
        &mut self,
        job: &mut SendJob,
        report: &mut SendReport,
        cx: &mut WorkerContext<'_>,
    ) -> Result<(), SendFault> {
        let engine = &mut *self.engine;
        let batch = engine.longest_burst();
        let before = engine.sent();
        let count = job.limit.count.unwrap_or(u64::MAX);
        let mut deadline_ns = job.limit.deadline_ns(cx.start_ns);
        let earliest_end_ns = cx.start_ns.saturating_add(job.min_time_ns);

        let (longest_ns, max_stalled_ns) = (job.longest_call_ns, job.max_stalled_ns);
        // Counts a stall, and returns whether it ends the stage.
        let has_stalled_out = |report: &mut SendReport, ns: u64| {
            ns > longest_ns && {
                report.stalled_ns += ns;
                report.stalled_ns > max_stalled_ns
            }
        };

        // Packets that the pacer has released and the engine has not yet taken.
        let mut credit = 0;
        let mut refused_ns = 0;
        let mut device_full = DeviceFull::default();
        let mut now = clock::now_ns();
        report.end_ns = now;
        has_stalled_out(report, now.saturating_sub(cx.start_ns));
        while now < deadline_ns {
            cx.meter.user_time.begin();
            let sent = engine.sent();
            cx.publish((sent - before).into());
            if cx.should_stop() || cx.has_fault() {
                report.was_stopped = true;
                break;
            }
            let remaining = count - report.offered;
            if remaining == 0 && now >= earliest_end_ns {
                break;
            }
            if credit == 0 {
                credit =
                    job.pacer.as_mut().map_or(batch, |pacer| pacer.take(now - cx.start_ns, batch));
            }
            let most = remaining.min(credit.min(batch).into()) as u32;
            let began = now;

            if most == 0 {
                cx.meter.user_time.end(false);
                engine.flush()?;
                let due_ns = match &job.pacer {
                    Some(pacer) if remaining > 0 => cx.start_ns.saturating_add(pacer.next_due_ns()),
                    _ => earliest_end_ns,
                };
                let wake_ns = due_ns.min(deadline_ns).min(now + MAX_SLEEP_NS);
                now = self.idle.wait_until(wake_ns, job.shares_cpu);
                device_full.end(&mut self.idle);
                refused_ns = 0;
                report.paced_ns += now - began;
                report.end_ns = now.min(deadline_ns);
                if has_stalled_out(report, now.saturating_sub(wake_ns.max(began))) {
                    break;
                }
                continue;
            }

            let stream = job.step.stream;
            let taken = match &mut job.timer {
                None => job.step.send(engine, most, now)?,
                Some(timer) => {
                    let taken = before.packets + before.dropped + report.offered;
                    timer.send(&mut job.step, engine, most, now, taken)?
                }
            };
            cx.meter.user_time.end(taken > 0);
            if taken > 0 {
                credit -= taken;
                report.calls += 1;
                report.short_calls += u64::from(job.step.was_cut_short);
                report.offered += u64::from(taken);
                let packets = job.step.streams[stream].next_number - job.step.format.first_number();
                cx.publish_stream(stream, Counts { packets, ..Counts::default() });
                device_full.end(&mut self.idle);
                refused_ns = 0;
            } else {
                thread::yield_now(); // the softirq or thread that frees the device may need this core
                let after = engine.sent();
                device_full.attempted(&mut self.idle, after.syscalls, after.packets > sent.packets);
            }
            now = clock::now_ns();
            report.end_ns = now;
            if has_stalled_out(report, now - began) {
                deadline_ns = now;
            }
            if taken == 0 {
                // The rest of a longer attempt was spent preempted, which is not the device's
                // doing.
                refused_ns += (now - began).min(MAX_SLEEP_NS);
                report.blocked_ns += now - began;
                if refused_ns > STUCK_NS {
                    return Err(SendFault::Stuck);
                }
            }
        }
        Ok(())
    }

    /// Waits for the frames in flight. The stage lasts until the last of them has left.
    fn await_completions(
        &mut self,
        job: &SendJob,
        report: &mut SendReport,
        cx: &WorkerContext<'_>,
    ) -> Result<(), SendFault> {
        let started = clock::now_ns();
        let mut last_progress = started;
        let mut in_flight = self.engine.in_flight()?;
        while in_flight > 0 {
            self.engine.flush()?;
            let left = self.engine.in_flight()?;
            let now = clock::now_ns();
            // The socket's buffer bounds a shaper's queue, and so the wait for it.
            let is_patient = job.is_shaped && !cx.should_stop();
            let timeout_ns = if is_patient { STUCK_NS } else { COMPLETION_TIMEOUT_NS };
            if left < in_flight {
                in_flight = left;
                last_progress = now;
                report.end_ns = now;
            } else if now - last_progress > timeout_ns || (now - started > STUCK_NS && !is_patient)
            {
                break;
            } else {
                // Polling slows down in a long wait, to a thousandth of it.
                let pause_ns = COMPLETION_POLL_NS.max((now - started) / 1000);
                self.idle.wait_until(now + pause_ns, true);
            }
        }
        report.left_queued = job.is_shaped && in_flight > 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;
    use crate::packet::iperf3::Counter;
    use crate::worker::pool::WorkerPool;
    use crate::worker::usable_cpu;
    use abi::stamp::Kind;

    /// Takes at most five packets per call, and keeps each burst's stream, size, first number and
    /// count.
    #[derive(Default)]
    struct Recorder(Vec<(usize, usize, u32, u32)>);

    impl Transmit for Recorder {
        fn send(&mut self, burst: &Burst) -> CallResult<u32> {
            let number = (burst.first.tail >> 32) as u32;
            self.0.push((burst.stream, burst.size, number, burst.count.min(5)));
            Ok(burst.count.min(5))
        }

        fn sent(&self) -> Sent {
            Sent::default()
        }

        fn batch(&self) -> u32 {
            5
        }
    }

    /// Takes a batch, is full for many turns, and then has the driver run inside the kick.
    #[derive(Default)]
    struct SlowNic {
        turn: u32,
        sent: Sent,
        driver_ns: Arc<AtomicU64>,
    }

    impl Transmit for SlowNic {
        fn send(&mut self, burst: &Burst) -> CallResult<u32> {
            self.turn = (self.turn + 1) % 500;
            if self.turn == 0 {
                let before = ThreadUsage::now().cpu_ns;
                while ThreadUsage::now().cpu_ns < before + 1_000_000 {}
                self.driver_ns.fetch_add(ThreadUsage::now().cpu_ns - before, Ordering::Relaxed);
                self.sent.packets += 5;
            }
            Ok(if self.turn == 1 { burst.count } else { 0 })
        }

        fn sent(&self) -> Sent {
            self.sent
        }

        fn batch(&self) -> u32 {
            5
        }
    }

    #[test]
    fn the_drivers_work_at_a_full_ring_is_cost_and_the_rest_is_waiting() {
        let nic = SlowNic::default();
        let driver_ns = nic.driver_ns.clone();
        let mut pool =
            WorkerPool::spawn("test", vec![(usable_cpu(), SendTask::new(Box::new(nic)))], 0)
                .unwrap();
        let step = SendStep::new(Format::Stamp, keys(1), vec![5]);
        let limit = Limit { time: None, count: Some(250) };
        pool.start(vec![SendJob {
            step,
            pacer: None,
            min_time_ns: 0,
            limit,
            shares_cpu: true,
            is_shaped: false,
            longest_call_ns: u64::MAX,
            max_stalled_ns: u64::MAX,
            timer: None,
            slices: None,
        }])
        .unwrap();
        while !pool.is_over() {
            thread::park();
        }
        pool.stop().unwrap();

        let (_, usage) = pool.usage()[0];
        let idle_ns = usage.gross_ns - usage.user_ns - usage.kernel_ns;
        let share = idle_ns / (usage.gross_ns - driver_ns.load(Ordering::Relaxed) as f64);
        assert!((0.5..1.05).contains(&share), "{share} of the time outside the driver is waiting");
    }

    fn bursts(mut step: SendStep, calls: usize) -> Vec<(usize, usize, u32, u32)> {
        let mut recorder = Recorder::default();
        for _ in 0..calls {
            step.send(&mut recorder, 64, 0).unwrap();
        }
        recorder.0
    }

    fn keys(count: u16) -> impl Iterator<Item = Key> {
        (0..count).map(|stream| Key::new(Kind::Data, stream, 1))
    }

    #[test]
    fn each_stream_gets_the_whole_mix_in_turn() {
        let expected = [(0, 0, 0, 5), (0, 0, 5, 2), (0, 1, 7, 4), (0, 2, 11, 1), (1, 0, 0, 5)];
        assert_eq!(bursts(SendStep::new(Format::Stamp, keys(2), vec![7, 4, 1]), 5), expected);
    }

    #[test]
    fn iperf3s_numbers_start_at_one() {
        let step = SendStep::new(Format::Iperf3(Counter::Narrow), keys(1), vec![64]);
        assert_eq!(bursts(step, 2), [(0, 0, 1, 5), (0, 0, 6, 5)]);
    }

    #[test]
    fn a_burst_ends_where_the_sequence_number_wraps() {
        let mut step = SendStep::new(Format::Stamp, keys(1), vec![64]);
        step.streams[0].next_number = u64::from(u32::MAX) - 2;
        assert_eq!(bursts(step, 2), [(0, 0, u32::MAX - 2, 3), (0, 0, 0, 5)]);
    }
}
