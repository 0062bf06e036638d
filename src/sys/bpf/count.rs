//! The counting program and its maps.

use aya::maps::{Array, HashMap, MapData, PerCpuHashMap, PerCpuValues};
use bytemuck::{Pod, Zeroable};

use super::delays::DelayRecorder;
use super::redirect::VerdictCounters;
use super::{Buffers, Object, Plain, XdpProgram, command, cpus, failed};
use crate::sys::CallResult;
use abi::Filter;
use abi::counted::{
    ALL_RUNS, CountOptions, RUN_BITS, RunCounts, RunSlot, StreamCounts, StreamId, StreamSlot,
};

const MIN_STREAMS: u32 = 256;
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
    run_slots: Array<MapData, Plain<RunSlot>>,
    stream_slots: Array<MapData, Plain<StreamSlot>>,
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
    /// The table of streams is allocated whole, and takes 40 MB unless `streams` bounds it.
    pub fn load(buffers: Buffers, filter: &Filter, streams: Option<u32>) -> CallResult<Self> {
        // A stream takes an entry for each queue or CPU that it reaches.
        let entries = streams.unwrap_or(MAX_STREAMS).saturating_mul(cpus()?);
        let mut object = Object::load(&[
            ("RUN_SLOTS", cpus()?),
            // Few NICs have more queues than there are CPUs, and a stream needs no slot.
            ("STREAM_SLOTS", cpus()?),
            ("RUNS", MAX_RUNS),
            ("STREAMS", entries.clamp(MIN_STREAMS, MAX_STREAMS)),
        ])?;
        let mut counter = Self {
            program: object.xdp_program("xdpbench_count", buffers)?,
            options: CountOptions::default(),
            delays: DelayRecorder::of(&mut object),
            options_map: object.map("OPTIONS")?,
            verdicts: VerdictCounters::of(&mut object)?,
            run_slots: object.map("RUN_SLOTS")?,
            stream_slots: object.map("STREAM_SLOTS")?,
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
        let slots = slots_of(&self.run_slots, run, |slot| slot.key)?;
        let mut all = Vec::from_iter(slots.into_iter().map(|(cpu, slot)| (cpu, slot.counts)));
        for key in self.keys(run)? {
            let of_each = self.runs.get(&key, 0).map_err(failed(READING))?;
            all.extend((0..).zip(of_each.iter().map(|counts| counts.0)));
        }
        all.retain(|(_, counts)| counts.pauses.first_arrival_ns != 0);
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
        for (queue, slot) in slots_of(&self.stream_slots, run, |slot| slot.key)? {
            counted.streams.push((StreamId { key: slot.key, queue: queue.into() }, slot.counts));
            self.stream_slots
                .set(queue, Plain(StreamSlot::zeroed()), 0)
                .map_err(failed(WRITING))?;
        }
        for (cpu, _) in slots_of(&self.run_slots, run, |slot| slot.key)? {
            self.run_slots.set(cpu, Plain(RunSlot::zeroed()), 0).map_err(failed(WRITING))?;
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

/// The slots that hold a part of `run`, with their indices.
fn slots_of<S: Pod>(
    slots: &Array<MapData, Plain<S>>,
    run: u64,
    key: fn(&S) -> u64,
) -> CallResult<Vec<(u32, S)>> {
    let all: Vec<_> = slots.iter().collect::<Result<_, _>>().map_err(failed(READING))?;
    let is_of_run = |key| key != 0 && (run == ALL_RUNS || key & RUN_BITS == run);
    Ok((0..)
        .zip(all.into_iter().map(|slot| slot.0))
        .filter(|(_, slot)| is_of_run(key(slot)))
        .collect())
}
