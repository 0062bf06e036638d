//! Perf events: one thread's hardware counters, and samples of the kernel on one CPU.
#![expect(unsafe_code, reason = "an ioctl that perf-event2 lacks")]

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use perf_event::data::Record;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Counter, SampleFlag, Sampler};

use super::{Call, CallResult};

/// The sample ring holds 0.4 s of deep call chains, and is within a user's per-CPU lock limit.
const RING_BYTES: usize = 256 << 10;
/// Addresses from here up are markers in a call chain: PERF_CONTEXT_MAX.
const FIRST_MARKER: u64 = -4095_i64 as u64;
/// Setting a period discards what has passed of the last, so it is not done more often.
const PERIOD_TIME: Duration = Duration::from_millis(50);
const PERF_EVENT_IOC_PERIOD: libc::Ioctl = libc::_IOW::<u64>(b'$' as u32, 4);

/// The cycles and instructions of the thread that opened it, in user code and in the kernel.
pub struct ThreadCounters([Counter; 2]);

impl ThreadCounters {
    /// `None` if the CPU has no counters, or counting in the kernel is not permitted.
    pub fn open() -> Option<Self> {
        // A pinned counter counts all the time or cannot be read, so it is never an estimate.
        let open =
            |event| Builder::new(event).include_kernel().pinned(true).enabled(true).build().ok();
        Some(Self([open(Hardware::CPU_CYCLES)?, open(Hardware::INSTRUCTIONS)?]))
    }

    pub fn read(&mut self) -> Option<[u64; 2]> {
        let [cycles, instructions] = &mut self.0;
        Some([cycles.read().ok()?, instructions.read().ok()?])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SampledEvent {
    Cycles,
    CpuClock,
    /// The clock of a guest in which it counts instructions. User code is sampled too.
    InstructionClock,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sampling {
    #[default]
    Time,
    Instructions,
}

impl SampledEvent {
    /// A paced sender repeats itself, and a guest that counts instructions does so exactly. A fixed
    /// period would sample only a few places of their loops.
    fn random_period(self) -> u64 {
        let usual = self.usual_period();
        fastrand::u64(usual - usual / 4..=usual + usual / 4)
    }

    /// For about 2,000 samples per second.
    fn usual_period(self) -> u64 {
        match self {
            Self::Cycles => 1_500_000,
            Self::CpuClock => 500_000,
            // Several times what taking a sample costs.
            Self::InstructionClock => 100_000,
        }
    }
}

pub struct KernelSampler {
    ring: Sampler,
    event: SampledEvent,
    /// The present period, and when it was set.
    period: (u64, Instant),
    /// Samples lost to a full ring, plus the times that the kernel throttled sampling.
    pub gaps: u64,
}

impl KernelSampler {
    pub fn open(event: SampledEvent, cpu: u32) -> CallResult<Self> {
        let mut builder = match event {
            SampledEvent::Cycles => Builder::new(Hardware::CPU_CYCLES),
            SampledEvent::CpuClock | SampledEvent::InstructionClock => {
                Builder::new(Software::CPU_CLOCK)
            }
        };
        let counts_instructions = event == SampledEvent::InstructionClock;
        builder.any_pid().one_cpu(cpu as usize).include_kernel();
        builder.exclude_user(!counts_instructions).exclude_idle(counts_instructions);
        // The weight is unused. The parser refuses a sample that ends with an empty call chain.
        builder.sample(SampleFlag::TID | SampleFlag::CALLCHAIN | SampleFlag::WEIGHT);
        builder.exclude_callchain_user(true);
        let period = (event.random_period(), Instant::now());
        let counter = builder.sample_period(period.0).build().call("perf_event_open")?;
        Ok(Self {
            ring: counter.sampled(RING_BYTES).call("mmap(perf event)")?,
            event,
            period,
            gaps: 0,
        })
    }

    pub fn enable(&mut self) -> CallResult<()> {
        self.ring.enable().call("PERF_EVENT_IOC_ENABLE")
    }

    /// Gives `visit` each sample's kernel addresses, innermost first and none in user code, whether
    /// it is of one of this process's threads other than the main one, and its period. It then
    /// draws a new period.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u64], bool, u64)) {
        let own = Some(std::process::id());
        while let Some(record) = self.ring.next_record() {
            match record.parse_record() {
                Ok(Record::Sample(sample)) => {
                    let chain = sample.callchain().unwrap_or_default();
                    let markers = chain.iter().take_while(|&&address| address >= FIRST_MARKER);
                    visit(
                        &chain[markers.count()..],
                        sample.pid() == own && sample.tid() != own,
                        self.period.0,
                    );
                }
                Ok(Record::Lost(lost)) => self.gaps += lost.lost,
                Ok(Record::Throttle(_)) | Err(_) => self.gaps += 1,
                Ok(_) => {}
            }
        }
        if self.period.1.elapsed() >= PERIOD_TIME {
            self.set_period(self.event.random_period());
        }
    }

    fn set_period(&mut self, period: u64) {
        // SAFETY: the request reads one u64. If it fails, the period stays as it was.
        if unsafe { libc::ioctl(self.ring.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const period) }
            == 0
        {
            self.period = (period, Instant::now());
        }
    }
}
