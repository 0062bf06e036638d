//! The counting program and its maps.

use aya::maps::{Array, HashMap, MapData, PerCpuHashMap, PerCpuValues};

use super::delays::DelayRecorder;
use super::redirect::VerdictCounters;
use super::{Buffers, Object, Plain, XdpProgram, command, cpus, failed};
use crate::sys::CallResult;
use abi::Filter;
use abi::counted::{ALL_RUNS, CountOptions, RUN_BITS, RunCounts, StreamCounts, StreamId};

const MAX_STREAMS: u32 = 65_536;
const MAX_RUNS: u32 = 1024;
const READING: &str = "reading the program's counts";
const WRITING: &str = "setting up the program's counts";

/// The counting program of one device. A run is named by its stamps' key with stream 0, or is
/// [`ALL_RUNS`].
pub struct Counter {
    pub program: XdpProgram,
    pub delays: DelayRecorder,
    /// `foreign` includes the packets of runs that were not being counted.
    pub verdicts: VerdictCounters,
    options: CountOptions,
    options_map: Array<MapData, Plain<CountOptions>>,
    runs: PerCpuHashMap<MapData, u64, Plain<RunCounts>>,
    streams: HashMap<MapData, Plain<StreamId>, Plain<StreamCounts>>,
}

/// All that was counted of a run.
pub struct Counted {
    /// With the CPU that counted.
    pub runs: Vec<(u32, RunCounts)>,
    pub streams: Vec<(StreamId, StreamCounts)>,
}

impl Counter {
    pub fn load(buffers: Buffers, filter: &Filter) -> CallResult<Self> {
        let mut object = Object::load(&[("RUNS", MAX_RUNS), ("STREAMS", MAX_STREAMS)])?;
        let mut counter = Self {
            program: object.xdp_program("xdpbench_count", buffers)?,
            options: CountOptions::default(),
            delays: DelayRecorder::of(&mut object),
            options_map: object.map("OPTIONS")?,
            verdicts: VerdictCounters::of(&mut object)?,
            runs: object.map("RUNS")?,
            streams: object.map("STREAMS")?,
        };
        let mut filters: Array<_, Plain<Filter>> = object.map("FILTER")?;
        filters.set(0, Plain(*filter), 0).map_err(failed(WRITING))?;
        counter.close(0)?;
        Ok(counter)
    }

    /// Each CPU counts up to `limit` packets.
    pub fn begin(&mut self, run: u64, limit: u64) -> CallResult<()> {
        if run != ALL_RUNS {
            let zeros = vec![Plain(RunCounts::default()); cpus()? as usize];
            let zeros = PerCpuValues::try_from(zeros).map_err(failed(WRITING))?;
            self.runs.insert(run, zeros, 0).map_err(failed(WRITING))?;
        }
        self.options.limit = limit;
        self.options.takes_any_run = (run == ALL_RUNS).into();
        self.close(0)
    }

    /// The counts of each CPU that has seen the run.
    pub fn counts(&self, run: u64) -> CallResult<Vec<(u32, RunCounts)>> {
        let mut all = Vec::new();
        for key in self.keys(run)? {
            let of_each = self.runs.get(&key, 0).map_err(failed(READING))?;
            let has_seen = |(_, counts): &(u32, RunCounts)| counts.pauses.first_arrival_ns != 0;
            all.extend((0..).zip(of_each.iter().map(|counts| counts.0)).filter(has_seen));
        }
        Ok(all)
    }

    /// Stops counting the run, and takes it out of the maps.
    pub fn end(&mut self, run: u64) -> CallResult<Counted> {
        self.close(run)?;
        command::await_running_programs()?;
        let mut counted = Counted { runs: self.counts(run)?, streams: Vec::new() };
        for entry in self.streams.iter() {
            let (Plain(id), Plain(counts)) = entry.map_err(failed(READING))?;
            if run == ALL_RUNS || id.key & RUN_BITS == run {
                counted.streams.push((id, counts));
            }
        }
        for (id, _) in &counted.streams {
            self.streams.remove(&Plain(*id)).map_err(failed(WRITING))?;
        }
        for key in self.keys(run)? {
            self.runs.remove(&key).map_err(failed(WRITING))?;
        }
        Ok(counted)
    }

    fn close(&mut self, run: u64) -> CallResult<()> {
        self.options.closed_run = run;
        self.options_map.set(0, Plain(self.options), 0).map_err(failed(WRITING))
    }

    fn keys(&self, run: u64) -> CallResult<Vec<u64>> {
        match run {
            ALL_RUNS => self.runs.keys().collect::<Result<_, _>>().map_err(failed(READING)),
            _ => Ok(vec![run]),
        }
    }
}
