//! The program on the `kfree_skb` tracepoint, and its maps.

use aya::maps::{Array, MapData, PerCpuHashMap, PerCpuValues};

use super::{Object, Plain, failed};
use crate::sys::CallResult;
use abi::DropFilter;

/// Several times as many as the kernel has.
const MAX_REASONS: u32 = 512;
const STEP: &str = "counting at the kfree_skb tracepoint";

pub struct DropTracer {
    layout: DropFilter,
    filter: Array<MapData, Plain<DropFilter>>,
    drops: PerCpuHashMap<MapData, u32, u64>,
    /// Owns the tracepoint's link.
    _object: Object,
}

impl DropTracer {
    /// `layout` has the offsets within an skb. Nothing is counted yet.
    pub fn attach(layout: DropFilter) -> CallResult<Self> {
        let mut object = Object::load(&[("DROPS", MAX_REASONS)])?;
        object.attach_to_tracepoint("xdpbench_dropped", "kfree_skb")?;
        let filter = object.map("DROP_FILTER")?;
        Ok(Self { layout, filter, drops: object.map("DROPS")?, _object: object })
    }

    /// `run` is the stamps' key with stream 0.
    pub fn begin(&mut self, run: u64) -> CallResult<()> {
        self.filter.set(0, Plain(DropFilter { run, ..self.layout }), 0).map_err(failed(STEP))
    }

    /// Stops counting, and takes each reason's number and its packets.
    pub fn end(&mut self) -> CallResult<Vec<(u32, u64)>> {
        self.begin(0)?;
        let total =
            |(reason, of_each_cpu): (u32, PerCpuValues<u64>)| (reason, of_each_cpu.iter().sum());
        let drops: Result<Vec<_>, _> = self.drops.iter().map(|entry| entry.map(total)).collect();
        let drops = drops.map_err(failed(STEP))?;
        for (reason, _) in &drops {
            self.drops.remove(reason).map_err(failed(STEP))?;
        }
        Ok(drops)
    }
}
