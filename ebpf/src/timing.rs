//! Times packets as they reach the driver, so that no wait in a receive ring passes for delay.

use aya_ebpf::btf_maps::{Array, PerCpuArray};
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::btf_map;

use abi::Filter;
use abi::counted::RUN_BITS;
use abi::delays::{DelayOptions, Delays, TIMED};

#[btf_map]
static DELAY_OPTIONS: Array<DelayOptions, 1> = Array::new();
#[btf_map]
static DELAYS: PerCpuArray<Delays, 1> = PerCpuArray::new();

#[inline(always)]
pub fn record_delay(key: u64, sent_ns: u32, filter: &Filter) -> Option<()> {
    if filter.may_time == 0 {
        return None;
    }
    let options = DELAY_OPTIONS.get(0).filter(|options| options.run != 0)?;
    if sent_ns & TIMED != 0 && key & RUN_BITS == options.run {
        let arrived_ns = now_ns().wrapping_add(options.clock_offset_ns) as u32;
        // SAFETY: the entry is this CPU's own, and XDP programs do not nest.
        unsafe { &mut *DELAYS.get_ptr_mut(0)? }.record(arrived_ns.wrapping_sub(sent_ns));
    }
    Some(())
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { bpf_ktime_get_ns() }
}
