//! Counts stamped UDP on the test's ports, and drops it. All else goes to the stack.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuHashMap};
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_jiffies64};
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;

use crate::frame::{Datagram, Frame};
use crate::receive::{FILTER, MAX_BUFFER_LEN, VERDICTS, refusal, stamp};
use crate::timing::{now_ns, record_delay};
use abi::counted::{
    ALL_RUNS, CountOptions, RUN_BITS, RunCounts, RunSlot, StreamCounts, StreamId, StreamSlot,
};
use abi::pauses::Pauses;
use abi::sequence::ORIGIN;
use abi::{Filter, HELLO, MARKER, MAX_CHECKED_LEN, STAMP_LEN, Verdicts};

#[btf_map]
static OPTIONS: Array<CountOptions, 1> = Array::new();
/// The loader sizes these four.
#[btf_map]
static RUN_SLOTS: Array<RunSlot, 1> = Array::new();
#[btf_map]
static STREAM_SLOTS: Array<StreamSlot, 1> = Array::new();
#[btf_map]
static RUNS: PerCpuHashMap<u64, RunCounts, 1> = PerCpuHashMap::new();
#[btf_map]
static STREAMS: HashMap<StreamId, StreamCounts, 1> = HashMap::new();
/// All zeros. A stream's counts are too large for the stack.
#[btf_map]
static NEW_STREAM: Array<StreamCounts, 1> = Array::new();

/// The longest payload that is searched for a second stamp.
const MAX_SEARCHED_LEN: usize = 1536;

#[xdp]
fn xdpbench_count(frame: XdpContext) -> u32 {
    count(Frame::<false>(&frame)).unwrap_or(XDP_PASS)
}

/// For an MTU at which a frame may span several buffers.
#[xdp(frags)]
fn xdpbench_count_mb(frame: XdpContext) -> u32 {
    count(Frame::<true>(&frame)).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn count<const MULTI_BUFFER: bool>(frame: Frame<'_, MULTI_BUFFER>) -> Option<u32> {
    // SAFETY: the entry is this CPU's own, and XDP programs do not nest.
    let verdicts = unsafe { &mut *VERDICTS.get_ptr_mut(0)? };
    // One packet in 64 is timed, at a place in its batch that keeps changing.
    let is_timed = (verdicts.taken ^ verdicts.taken >> 6).is_multiple_of(64);
    let began_ns = if is_timed { now_ns() } else { 0 };

    let filter = FILTER.get(0)?;
    let admitted = match frame.shortest_datagram() {
        Some(datagram) => admit(frame, &datagram, filter, verdicts),
        None => admit(frame, &frame.datagram()?, filter, verdicts),
    };
    let [key, tail, payload_len] = match admitted {
        Ok(admitted) => admitted,
        Err(action) => return Some(action as u32),
    };
    let options = OPTIONS.get(0)?;
    verdicts.taken += 1;
    record_delay(key, tail as u32, filter);

    let kind = (key >> 48) as u16;
    let run_key = key & RUN_BITS;
    if options.closed_run == run_key || options.closed_run == ALL_RUNS {
        return Some(XDP_DROP);
    }
    // SAFETY: the helper takes nothing.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let Some(run) = find_run(cpu, run_key, options, kind == MARKER) else {
        verdicts.foreign += u64::from(kind < HELLO);
        return Some(XDP_DROP);
    };
    if run.packets < options.limit {
        let queue = if filter.is_generic == 0 { frame.0.rx_queue_index() } else { cpu };
        count_packet(run, &StreamId { key, queue: queue.into() }, tail, payload_len, options);
    }
    if is_timed {
        run.timed_ns += now_ns() - began_ns;
        run.timed_packets += 1;
    }
    Some(XDP_DROP)
}

/// The stamp's two words and the payload's length, or the action for a packet that is not to be counted.
#[inline(always)]
fn admit<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    datagram: &Datagram,
    filter: &Filter,
    verdicts: &mut Verdicts,
) -> Result<[u64; 3], u64> {
    if !filter.has_port(datagram.port()) {
        return Err(XDP_PASS.into());
    }
    let stamp = stamp(frame, datagram, filter, verdicts).ok_or(u64::from(XDP_PASS))?;
    let max_len = if MULTI_BUFFER { MAX_CHECKED_LEN } else { MAX_BUFFER_LEN };
    refusal(frame, datagram, stamp, filter, verdicts, max_len)
        .map_or(Ok(()), |action| Err(u64::from(action)))?;
    let payload_len = datagram.payload_len();
    // The multi-buffer program never runs in generic mode.
    if !MULTI_BUFFER && filter.is_generic != 0 && may_be_batch(frame, datagram.payload, payload_len)
    {
        return Err(XDP_PASS.into());
    }
    Ok([u64::from_be(stamp[0]), u64::from_be(stamp[1]), payload_len as u64])
}

#[inline(always)]
fn count_packet(
    run: &mut RunCounts,
    id: &StreamId,
    tail: u64,
    payload_len: u64,
    options: &CountOptions,
) {
    let number = (tail >> 32) as u32;
    let sent_ns = tail as u32;
    // The clock is read once for each of the sender's batches, and at least once per timer tick.
    // SAFETY: the helper takes nothing.
    let jiffies = unsafe { bpf_jiffies64() };
    if run.packets == 0 {
        run.pauses = Pauses::new(sent_ns, now_ns());
    } else if jiffies != run.jiffies || u64::from(sent_ns) != run.pauses.last_sent_ns {
        run.pauses.add(sent_ns, now_ns(), run.packets);
    }
    run.jiffies = jiffies;

    let Some(stream) = find_stream(id, number, run.pauses.last_arrival_ns, options) else {
        run.untracked += 1;
        return;
    };
    if stream.last_ns < run.pauses.last_arrival_ns {
        stream.last_ns = run.pauses.last_arrival_ns;
    }
    if stream.record(number, run) {
        run.packets += 1;
        run.bytes += payload_len;
    }
}

#[inline(always)]
fn find_run(
    cpu: u32,
    key: u64,
    options: &CountOptions,
    is_data: bool,
) -> Option<&'static mut RunCounts> {
    // SAFETY: both entries are this CPU's own, and user space frees one only after closing its run.
    let slot = unsafe { &mut *RUN_SLOTS.get_ptr_mut(cpu)? };
    if slot.key == key {
        return Some(&mut slot.counts);
    }
    let run = RUNS.get_ptr_mut(key).or_else(|| {
        if options.takes_any_run != 0 && is_data {
            let _ = RUNS.insert(key, RunCounts::default(), BPF_NOEXIST.into());
        }
        RUNS.get_ptr_mut(key)
    });
    // SAFETY: as above.
    let run = unsafe { &mut *run? };
    if !options.may_take(slot.key) || run.pauses.first_arrival_ns != 0 {
        return Some(run);
    }
    slot.key = key;
    Some(&mut slot.counts)
}

#[inline(always)]
fn find_stream(
    id: &StreamId,
    number: u32,
    now_ns: u64,
    options: &CountOptions,
) -> Option<&'static mut StreamCounts> {
    // SAFETY: only this CPU has the queue now, and user space frees an entry only after closing its run.
    let slot = STREAM_SLOTS.get_ptr_mut(id.queue as u32).map(|slot| unsafe { &mut *slot });
    // SAFETY: as above.
    let find = || STREAMS.get_ptr_mut(id).map(|stream| unsafe { &mut *stream });
    let slot = match slot {
        Some(slot) if slot.key == id.key => return Some(&mut slot.counts),
        other => other,
    };
    let stream = match (find(), slot) {
        (Some(stream), _) => return Some(stream),
        (None, Some(slot)) if options.may_take(slot.key) => {
            slot.key = id.key;
            &mut slot.counts
        }
        _ => {
            STREAMS.insert(id, NEW_STREAM.get(0)?, BPF_NOEXIST.into()).ok()?;
            find()?
        }
    };
    stream.sequence.lowest = ORIGIN + u64::from(number);
    stream.sequence.next = stream.sequence.lowest;
    stream.first_ns = now_ns;
    Some(stream)
}

/// Generic XDP runs before a batch from `gso` on the same machine is segmented. Payloads are
/// zero behind the stamp, so anything else there may be the next stamp.
#[inline(always)]
fn may_be_batch<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    payload: usize,
    payload_len: usize,
) -> bool {
    if payload_len < 2 * STAMP_LEN {
        return false;
    }
    for offset in (STAMP_LEN..MAX_SEARCHED_LEN).step_by(8) {
        // LLVM would otherwise count from before the frame, which the verifier refuses.
        match frame.read(core::hint::black_box(payload + offset)) {
            Some(bytes) if u64::from_ne_bytes(bytes) != 0 => return true,
            Some(_) => {}
            None => return false,
        }
    }
    true
}
