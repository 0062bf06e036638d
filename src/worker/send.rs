//! The send step, and the loop that repeats it at a pace.

use std::thread;

use super::meter::{Blocked, Waiting};
use crate::engine::sending::{Burst, Sent, Transmit};
use crate::measure::pacer::Pacer;
use crate::packet::stamp::{Key, Stamp};
use crate::sys::{CallError, CallResult, clock};

/// A sleeping worker looks this often whether it is to stop.
pub(super) const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// A device that takes nothing for this long has stopped.
pub const STUCK_NS: u64 = 5_000_000_000;
/// At the end, frames in flight get this long after the last one that left.
const SETTLE_NS: u64 = 300_000_000;
const SETTLE_PAUSE_NS: u64 = 20_000;

/// Deals packets out to streams and lengths, and numbers them.
pub struct SendStep {
    /// Each stream's next stamp.
    streams: Vec<Stamp>,
    stream: usize,
    /// How many packets of each length a stream sends before it is the next stream's turn.
    turn: Vec<u32>,
    size: usize,
    sent_of_size: u32,
}

impl SendStep {
    pub fn new(keys: impl Iterator<Item = Key>, turn: Vec<u32>) -> Self {
        let streams = keys.map(|key| Stamp { key, sequence: 0, sent_ns: 0 }).collect();
        Self { streams, stream: 0, turn, size: 0, sent_of_size: 0 }
    }

    /// Offers up to `most` packets, and returns how many the engine took.
    #[inline]
    pub fn send(&mut self, engine: &mut dyn Transmit, most: u32, now_ns: u64) -> CallResult<u32> {
        let next = &mut self.streams[self.stream];
        next.sent_ns = now_ns as u32;
        let before_wrap = (u32::MAX - next.sequence).saturating_add(1);
        let count = most.min(before_wrap).min(self.turn[self.size] - self.sent_of_size);
        let taken =
            engine.send(&Burst { stream: self.stream, size: self.size, first: *next, count })?;
        next.sequence = next.sequence.wrapping_add(taken);

        self.sent_of_size += taken;
        // With one length, any burst is a turn. That keeps the streams interleaved at low rates.
        if self.sent_of_size == self.turn[self.size] || (self.turn.len() == 1 && taken > 0) {
            self.sent_of_size = 0;
            self.size += 1;
        }
        if self.size == self.turn.len() {
            self.size = 0;
            self.stream = if self.stream + 1 == self.streams.len() { 0 } else { self.stream + 1 };
        }
        Ok(taken)
    }
}

/// One worker's part of a load.
pub struct Job {
    pub step: SendStep,
    pub pacer: Option<Pacer>,
    pub count: u64,
    pub start_ns: u64,
    pub deadline_ns: u64,
    /// When the last packet's time is up, if the count is reached at a set rate.
    pub paced_end_ns: u64,
    /// Another worker needs the same CPU, so waiting must not spin.
    pub shares_cpu: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Call(CallError),
    Stuck,
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub sent: Sent,
    /// Taken by the engine. More than were sent or dropped, if some never came back.
    pub offered: u64,
    pub end_ns: u64,
    /// Spent waiting for the pacer.
    pub waited_ns: u64,
    /// Spent waiting for the device.
    pub blocked_ns: u64,
    /// What both kinds of waiting used of the CPU.
    pub waiting: Waiting,
    pub fault: Option<Fault>,
}

/// Sends until the job is done or `proceed`, which is shown the counts so far, says no.
pub fn run(
    engine: &mut dyn Transmit,
    mut job: Job,
    mut proceed: impl FnMut(Sent) -> bool,
) -> Report {
    let before = engine.sent();
    let mut report = Report::default();
    let sending = send_all(engine, &mut job, &mut report, |sent| proceed(sent - before));
    let settling = settle(engine, &mut report);
    report.fault = sending.and(settling).err();
    report.sent = engine.sent() - before;
    report
}

fn send_all(
    engine: &mut dyn Transmit,
    job: &mut Job,
    report: &mut Report,
    mut proceed: impl FnMut(Sent) -> bool,
) -> Result<(), Fault> {
    let batch = engine.batch();
    let mut now = report.waiting.until(job.start_ns, job.shares_cpu);
    let (mut credit, mut refused_ns) = (0, 0);
    let mut blocked = Blocked::default();
    report.end_ns = now;
    while now < job.deadline_ns {
        let sent = engine.sent();
        if !proceed(sent) {
            break;
        }
        let remaining = job.count - report.offered;
        if remaining == 0 && now >= job.paced_end_ns {
            break;
        }
        if credit == 0 {
            credit = job.pacer.as_mut().map_or(batch, |pacer| pacer.take(now, batch));
        }
        let most = remaining.min(credit.min(batch).into()) as u32;
        let began = now;
        if most == 0 {
            engine.flush()?;
            let next_due = job
                .pacer
                .as_ref()
                .filter(|_| remaining > 0)
                .map_or(job.paced_end_ns, Pacer::next_due_ns);
            now = report
                .waiting
                .until(next_due.min(job.deadline_ns).min(now + LONGEST_SLEEP_NS), job.shares_cpu);
            blocked.end(&mut report.waiting);
            report.waited_ns += now - began;
            refused_ns = 0;
            report.end_ns = now.min(job.deadline_ns);
            continue;
        }
        let taken = job.step.send(engine, most, now)?;
        credit -= taken;
        report.offered += u64::from(taken);
        if taken == 0 {
            thread::yield_now(); // what frees the device may need this core
            let after = engine.sent();
            blocked.turn(&mut report.waiting, after.syscalls, after.packets > sent.packets);
        }
        now = clock::now_ns();
        report.end_ns = now;
        if taken > 0 {
            refused_ns = 0;
            blocked.end(&mut report.waiting);
        } else if refused_ns < STUCK_NS {
            // A longer turn was spent stopped or preempted, which is not the device's doing.
            refused_ns += (now - began).min(LONGEST_SLEEP_NS);
            report.blocked_ns += now - began;
        } else {
            return Err(Fault::Stuck);
        }
    }
    Ok(())
}

/// Waits for what is in flight. The run lasts until the last of it has left.
fn settle(engine: &mut dyn Transmit, report: &mut Report) -> Result<(), Fault> {
    let started = clock::now_ns();
    let (mut in_flight, mut last_progress) = (engine.in_flight()?, started);
    while in_flight > 0 {
        engine.flush()?;
        let (left, now) = (engine.in_flight()?, clock::now_ns());
        if left < in_flight {
            (in_flight, last_progress) = (left, now);
            report.end_ns = now;
        } else if now - last_progress > SETTLE_NS || now - started > STUCK_NS {
            break;
        } else {
            report.waiting.until(now + SETTLE_PAUSE_NS, true);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::stamp::Kind;
    use crate::sys::usage::ThreadUsage;

    /// Takes five packets a call at most, and keeps each burst's stream, size, first number and count.
    #[derive(Default)]
    struct Recorder(Vec<(usize, usize, u32, u32)>);

    impl Transmit for Recorder {
        fn send(&mut self, burst: &Burst) -> CallResult<u32> {
            self.0.push((burst.stream, burst.size, burst.first.sequence, burst.count.min(5)));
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
        driver_ns: u64,
    }

    impl Transmit for SlowNic {
        fn send(&mut self, burst: &Burst) -> CallResult<u32> {
            self.turn = (self.turn + 1) % 500;
            if self.turn == 0 {
                let before = ThreadUsage::now().cpu_ns;
                while ThreadUsage::now().cpu_ns < before + 1_000_000 {}
                self.driver_ns += ThreadUsage::now().cpu_ns - before;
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
        let job = Job {
            step: SendStep::new(keys(1), vec![5]),
            pacer: None,
            count: 250,
            start_ns: 0,
            deadline_ns: u64::MAX,
            paced_end_ns: 0,
            shares_cpu: true,
        };
        let (mut nic, before) = (SlowNic::default(), ThreadUsage::now().cpu_ns);
        let report = run(&mut nic, job, |_| true);
        let other_ns = ThreadUsage::now().cpu_ns - before - nic.driver_ns;
        let share = report.waiting.mixed_ns as f64 / other_ns as f64;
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
        assert_eq!(bursts(SendStep::new(keys(2), vec![7, 4, 1]), 5), expected);
    }

    #[test]
    fn a_burst_ends_where_the_sequence_number_wraps() {
        let mut step = SendStep::new(keys(1), vec![64]);
        step.streams[0].sequence = u32::MAX - 2;
        assert_eq!(bursts(step, 2), [(0, 0, u32::MAX - 2, 3), (0, 0, 0, 5)]);
    }
}
