//! The worker pool: one pinned thread per CPU, which runs one job per stage.
//!
//! The pool owns what every workload would otherwise repeat: pinning, a common start time, live
//! counters, stopping, and each worker's CPU time. A workload supplies its loop as a [`Task`].

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use core_affinity::CoreId;

use super::counters::{Counts, SharedCounts};
use super::idle::IdleTime;
use super::meter::{CpuMeter, Effort, Usage};
use crate::host::machine::contention::PinnedThread;
use crate::sys::clock;
use results::error::{Context, Error, Result};

/// Time for every worker to wake up, so that all start together.
const START_LEAD: Duration = Duration::from_micros(300);

/// What one worker owns, and its loop.
pub trait Task: Send + 'static {
    /// One stage's share of the work. It is built beforehand, so that the loop need not allocate.
    type Job: Send + 'static;
    type Output: Send + 'static;

    /// Returns when the job is done, or soon after [`WorkerContext::should_stop`].
    fn run(&mut self, job: Self::Job, cx: &mut WorkerContext<'_>) -> Self::Output;

    /// The running totals that the cost of a job is worked out from.
    fn effort(&self) -> Effort;
}

/// A worker's view of its pool.
pub struct WorkerContext<'a> {
    /// When the job began. It is the same for all workers.
    pub start_ns: u64,
    pub meter: &'a mut CpuMeter,
    shared: &'a PoolState,
    index: usize,
}

#[derive(Default)]
struct PoolState {
    should_stop: AtomicBool,
    is_closing: AtomicBool,
    has_fault: AtomicBool,
    busy_workers: AtomicUsize,
    workers: Box<[SharedCounts]>,
    streams: Box<[SharedCounts]>,
}

/// Dropping the pool stops its workers, and waits until their tasks are dropped.
pub struct WorkerPool<T: Task> {
    shared: Arc<PoolState>,
    workers: Vec<WorkerThread<T>>,
    is_running: bool,
    results: Vec<JobResult<T::Output>>,
}

/// What a job returned, with its CPU and what it used of that.
type JobResult<O> = (O, (u32, Usage));

struct WorkerThread<T: Task> {
    jobs: mpsc::SyncSender<Dispatch<T::Job>>,
    results: mpsc::Receiver<JobResult<T::Output>>,
    thread: JoinHandle<()>,
    pinned: PinnedThread,
}

struct Dispatch<J> {
    job: J,
    start_ns: u64,
    /// Unparked when the job ends.
    sampler: Thread,
}

impl<T: Task> WorkerPool<T> {
    /// Pins one worker to each task's CPU. `streams` is the number of per-stream counters.
    pub fn spawn(name: &str, tasks: Vec<(u32, T)>, streams: usize) -> Result<Self> {
        let counters = |count| (0..count).map(|_| SharedCounts::default()).collect();
        let (workers, streams) = (counters(tasks.len()), counters(streams));
        let shared = Arc::new(PoolState { workers, streams, ..PoolState::default() });
        let mut pool = Self { shared, workers: Vec::new(), is_running: false, results: Vec::new() };
        for (cpu, task) in tasks {
            pool.add_worker(name, cpu, task)?;
        }
        Ok(pool)
    }

    fn add_worker(&mut self, name: &str, cpu: u32, mut task: T) -> Result<()> {
        let (index, shared) = (self.workers.len(), self.shared.clone());
        let (jobs, inbox) = mpsc::sync_channel::<Dispatch<T::Job>>(1);
        let (outbox, results) = mpsc::sync_channel(1);
        let (report_pinned, is_pinned) = mpsc::sync_channel(1);
        let body = move || {
            let pinned = core_affinity::set_for_current(CoreId { id: cpu as usize });
            // The default timer slack would wake a sleeping worker 50 µs late.
            let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
            let mut meter = CpuMeter::open();
            let _ = report_pinned.send(pinned.then(|| PinnedThread::current(cpu)));

            for Dispatch { job, start_ns, sampler } in inbox {
                IdleTime::default().wait_until(start_ns, false);
                let before = meter.read(task.effort());
                let mut cx = WorkerContext { start_ns, meter: &mut meter, shared: &shared, index };
                let output = task.run(job, &mut cx);
                let usage = meter.read(task.effort()).since(&before);
                shared.busy_workers.fetch_sub(1, Ordering::Release);
                let _ = outbox.send((output, (cpu, usage)));
                sampler.unpark();
            }
        };
        let builder = thread::Builder::new().name(format!("xdpbench-{name}{cpu}"));
        let thread = builder.spawn(body).context("starting a worker")?;
        if let Ok(Some(pinned)) = is_pinned.recv() {
            self.workers.push(WorkerThread { jobs, results, thread, pinned });
            return Ok(());
        }
        drop(jobs);
        let _ = thread.join();
        Err(Error::new(format!("cannot pin a worker to CPU {cpu}")).remedy("choose other --cpus"))
    }

    /// Gives each worker its job, and returns at the moment when they begin.
    pub fn start(&mut self, jobs: Vec<T::Job>) -> Result<u64> {
        if self.is_running || jobs.len() != self.workers.len() {
            return Err(Error::new("the workers are not ready for these jobs"));
        }
        let shared = &self.shared;
        shared.should_stop.store(false, Ordering::Relaxed);
        shared.has_fault.store(false, Ordering::Relaxed);
        shared.busy_workers.store(jobs.len(), Ordering::Relaxed);
        for counters in shared.workers.iter().chain(&shared.streams) {
            counters.store(Counts::default());
        }
        self.results.clear();
        self.is_running = true;

        let start_ns = clock::now_ns() + START_LEAD.as_nanos() as u64;
        for (worker, job) in self.workers.iter().zip(jobs) {
            let dispatch = Dispatch { job, start_ns, sampler: thread::current() };
            worker.jobs.send(dispatch).map_err(|_| worker_ended())?;
        }
        thread::sleep(Duration::from_nanos(start_ns.saturating_sub(clock::now_ns())));
        Ok(start_ns)
    }

    pub fn threads(&self) -> impl Iterator<Item = PinnedThread> {
        self.workers.iter().map(|worker| worker.pinned)
    }

    /// The sum of what the workers have published.
    pub fn counts(&self) -> Counts {
        self.worker_counts().sum()
    }

    pub fn worker_counts(&self) -> impl Iterator<Item = Counts> {
        self.shared.workers.iter().map(SharedCounts::load)
    }

    pub fn stream_counts(&self) -> Vec<Counts> {
        self.shared.streams.iter().map(SharedCounts::load).collect()
    }

    /// Whether every job has ended, or one has failed.
    pub fn is_over(&self) -> bool {
        self.shared.busy_workers.load(Ordering::Acquire) == 0
            || self.shared.has_fault.load(Ordering::Relaxed)
    }

    /// Asks the workers to stop, and waits for their results. It can be called again.
    pub fn stop(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_running) {
            self.shared.should_stop.store(true, Ordering::Relaxed);
            for worker in &self.workers {
                self.results.push(worker.results.recv().map_err(|_| worker_ended())?);
            }
        }
        Ok(())
    }

    /// What each worker returned, once the pool has stopped.
    pub fn outputs(&self) -> impl Iterator<Item = &T::Output> {
        self.results.iter().map(|(output, _)| output)
    }

    /// Each worker's CPU and what its job used of it, once the pool has stopped.
    pub fn usage(&self) -> Vec<(u32, Usage)> {
        self.results.iter().map(|&(_, usage)| usage).collect()
    }
}

impl<T: Task> Drop for WorkerPool<T> {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.shared.should_stop.store(true, Ordering::Relaxed);
        // Closing a worker's job channel ends its thread. All are closed before the first join.
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        for thread in threads {
            let _ = thread.join();
        }
    }
}

impl WorkerContext<'_> {
    #[inline]
    pub fn should_stop(&self) -> bool {
        self.shared.should_stop.load(Ordering::Relaxed)
    }

    /// Whether the pool is being dropped, so that nobody waits for an orderly end.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.shared.is_closing.load(Ordering::Relaxed)
    }

    /// Whether any worker of the pool has reported a fault.
    #[inline]
    pub fn has_fault(&self) -> bool {
        self.shared.has_fault.load(Ordering::Relaxed)
    }

    pub fn report_fault(&self) {
        self.shared.has_fault.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn publish(&self, counts: Counts) {
        self.shared.workers[self.index].store(counts);
    }

    /// Does nothing if the pool has no counters for that stream.
    #[inline]
    pub fn publish_stream(&self, stream: usize, counts: Counts) {
        if let Some(counters) = self.shared.streams.get(stream) {
            counters.store(counts);
        }
    }
}

/// Deals `items` to `workers` in turn.
pub fn deal<T>(items: impl IntoIterator<Item = T>, workers: usize) -> Vec<Vec<T>> {
    let mut shares: Vec<_> = (0..workers).map(|_| Vec::new()).collect();
    for (index, item) in items.into_iter().enumerate() {
        shares[index % workers].push(item);
    }
    shares
}

fn worker_ended() -> Error {
    Error::new("a worker ended without its result")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::usable_cpu;

    /// Publishes its job as a packet count, waits to be stopped, and returns how many jobs it has
    /// had.
    struct Counting(u32);

    impl Task for Counting {
        type Job = u64;
        type Output = u32;

        fn run(&mut self, packets: u64, cx: &mut WorkerContext<'_>) -> u32 {
            cx.publish(Counts { packets, ..Counts::default() });
            while !cx.should_stop() {
                thread::sleep(Duration::from_millis(1));
            }
            self.0 += 1;
            self.0
        }

        fn effort(&self) -> Effort {
            Effort::default()
        }
    }

    #[test]
    fn tasks_outlive_their_jobs_and_counters_do_not() {
        let tasks = vec![(usable_cpu(), Counting(0)), (usable_cpu(), Counting(10))];
        let mut pool = WorkerPool::spawn("test", tasks, 0).unwrap();
        for (jobs, packets, outputs) in [([3, 4], 7, [1, 11]), ([1, 0], 1, [2, 12])] {
            pool.start(jobs.into()).unwrap();
            assert!(!pool.is_over() && pool.start(jobs.into()).is_err());
            pool.stop().unwrap();
            pool.stop().unwrap();
            assert!(pool.is_over());
            assert_eq!(pool.counts().packets, packets);
            assert!(pool.outputs().eq(&outputs));
        }
    }

    #[test]
    fn a_cpu_that_is_not_there_is_an_error() {
        let error = WorkerPool::spawn("test", vec![(1000, Counting(0))], 0).err().unwrap();
        assert_eq!(error.cause, "cannot pin a worker to CPU 1000");
    }
}
