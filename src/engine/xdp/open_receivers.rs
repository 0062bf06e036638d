//! Attaches the receive program and opens an AF_XDP socket on each queue.

use std::sync::Mutex;

use super::XdpReceiver;
use super::program::Program;
use crate::engine::receiving::{Meter, Missed, ReceiveSpec, Receiver, Receivers};
use crate::engine::socket::{self, FallbackMeter, FallbackReceiver, Shared};
use crate::engine::{self, EngineInfo};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::xdp_limits::{self, HEADROOM};
use crate::host::{privileges, refusal};
use crate::packet::abi::{Filter, MAX_QUEUES};
use crate::record::{Note, NoteCode};
use crate::sys::CallResult;
use crate::sys::socket::prefer_busy_poll;
use crate::sys::xsk::{self, Config, Mode, RxConfig};

const DEFAULT_BATCH: u32 = 64;
const MAX_BATCH: u32 = 1024;
/// A worker's buffers. A quarter of this loses 2% while the worker waits for its core.
const WORKER_BYTES: usize = 16 << 20;
const MIN_BUFFERS: u32 = 256;
/// Ethernet, a VLAN tag, IPv6 and UDP.
const LONGEST_HEADERS: usize = 66;

#[derive(Default)]
struct XdpMeter {
    sockets: Vec<xsk::Socket>,
    /// After the sockets, as a program's last user waits for their release.
    programs: Vec<Program>,
    fallback: Option<FallbackMeter>,
}

impl Meter for XdpMeter {
    fn read(&self) -> CallResult<Missed> {
        let mut missed = self.fallback.as_ref().map(Meter::read).transpose()?.unwrap_or_default();
        for socket in &self.sockets {
            missed.overrun += socket.statistics()?.rx_dropped;
        }
        for program in &self.programs {
            let verdicts = program.redirector().verdicts()?;
            missed.foreign += verdicts.foreign;
            missed.unserved += verdicts.unserved;
            missed.oversize += verdicts.oversize;
        }
        Ok(missed)
    }
}

pub fn open_receivers(
    spec: &ReceiveSpec<'_>,
    mode: Mode,
    obtained: &mut EngineInfo,
) -> Result<Receivers> {
    open(spec, mode, None, obtained)
}

/// For another protocol's streams, whose payloads lack our marker, and whose ports `sockets` hold.
pub fn open_adopted_receivers(
    spec: &ReceiveSpec<'_>,
    mode: Mode,
    sockets: &[Shared],
    obtained: &mut EngineInfo,
) -> Result<Receivers> {
    open(spec, mode, Some(sockets), obtained)
}

fn open(
    spec: &ReceiveSpec<'_>,
    mode: Mode,
    adopted: Option<&[Shared]>,
    obtained: &mut EngineInfo,
) -> Result<Receivers> {
    let upper = spec.device.ok_or_else(|| {
        Error::new("AF_XDP listens on one interface").remedy("name it with --iface")
    })?;
    let batch = engine::batch(spec.batch, DEFAULT_BATCH, MAX_BATCH, obtained);
    // Declared first, so that after an error it is dropped last.
    let mut meter = XdpMeter::default();
    let (mut all, mut devices, mut spare) = (Vec::new(), Vec::new(), Vec::new());
    let lower = super::lower_devices(spec.network, upper)?.devices;
    let sockets_a_worker =
        lower.iter().map(Device::rx_queues).sum::<u32>().div_ceil(spec.workers as u32);

    for device in &lower {
        super::check_mode(device, mode)?;
        let chunk = xdp_limits::chunk_size(device, mode == Mode::ZeroCopy);
        let longest = spec.longest.map_or(chunk - HEADROOM, |payload| payload + LONGEST_HEADERS);
        super::check_fits(longest, chunk - HEADROOM)?;
        queues(spec, device)?;
        let mut filter = Filter {
            takes_unmarked: adopted.is_some().into(),
            ..Filter::new((chunk - HEADROOM) as u32)
        };
        spec.ports.iter().for_each(|&port| filter.add_port(port));
        let program = Program::attach(spec.network, device, mode == Mode::Copy, obtained)?;
        let program = meter.programs.push_mut(program);
        program.set_filter(&filter)?;
        // Attaching may have reset the link and changed the number of queues.
        let device = spec.network.await_carrier(&device.link)?;
        let queues = queues(spec, &device)?;
        let sockets = queues.len() * lower.len();
        let buffers = buffers(&device, mode, chunk, sockets_a_worker, sockets, obtained);
        let tx = super::tx_config(super::frames_in_flight(&device, 0), longest);

        for queue in queues {
            let config = Config {
                device: device.link.index,
                queue,
                mode,
                chunk,
                tx: spec.shared_with_sender.then_some(tx),
                rx: RxConfig { buffers, wanted: true },
                numa_node: device.numa_node,
            };
            let (tx, rx) = super::open_queue(&device, &config)?;
            let rx = rx.ok_or_else(|| Error::new("the queue has no RX ring"))?;
            if mode == Mode::ZeroCopy {
                program.add_zero_copy_queue(queue);
            }
            if spec.busy_poll {
                prefer_busy_poll(&rx.socket, batch).map_err(super::busy_poll_refused)?;
            }
            program.redirector().add_socket(queue, &rx.socket)?;
            super::describe(rx.info, spec.busy_poll, obtained);
            spare.extend(tx.map(|tx| (config.device, queue, tx)));
            meter.sockets.push(rx.socket.clone());
            all.push(Receiver::Xdp(XdpReceiver::new(rx, queue, batch, spec.busy_poll)));
        }
        devices.push(spec.network.await_carrier(&device.link)?);
        obtained.setup.frames = Some(buffers);
        obtained.setup.frame_stride_bytes = Some(chunk as u32);
    }

    let sockets = adopted.map_or_else(|| socket::bind_ports(spec, 1), |them| Ok(them.to_vec()));
    let fallback = match sockets {
        Ok(sockets) => {
            let (receiver, counts) = FallbackReceiver::new(sockets, adopted.is_some())?;
            meter.fallback = Some(counts);
            Some(Receiver::Fallback(receiver))
        }
        Err(why) => {
            let message =
                format!("packets that the XDP program does not see cannot be counted: {why}");
            obtained.notes.push(Note::new(NoteCode::NoFallbackSocket, message));
            None
        }
    };
    obtained.setup.prefetch = Some(xsk::PREFETCHES);
    obtained.setup.counted_by = Some("stamps read from AF_XDP rings".into());
    Ok(Receivers { all, fallback, spare: Mutex::new(spare), meter: Box::new(meter), devices })
}

fn queues(spec: &ReceiveSpec<'_>, device: &Device) -> Result<Vec<u32>> {
    let count = device.rx_queues().min(MAX_QUEUES as u32);
    match spec.queues {
        None => Ok((0..count).collect()),
        Some(queues) => match queues.iter().find(|&&queue| queue >= count) {
            Some(&queue) => Err(super::no_such_queue(device, queue, count)),
            None => Ok(queues.to_vec()),
        },
    }
}

/// The buffers for each of `sockets`: a worker's share, within the locked-memory limit.
fn buffers(
    device: &Device,
    mode: Mode,
    chunk: usize,
    sockets_a_worker: u32,
    sockets: usize,
    obtained: &mut EngineInfo,
) -> u32 {
    let floor_power = |count: usize| 1_u32 << count.clamp(1, 1 << 20).ilog2();
    let least = if mode == Mode::ZeroCopy { super::hardware_buffers(device) } else { MIN_BUFFERS };
    let wanted = floor_power(WORKER_BYTES / chunk / sockets_a_worker.max(1) as usize).max(least);
    let Some(limit) = privileges::lockable_bytes() else { return wanted };
    // The limit covers all of the user's processes, so half is left for a sender.
    let granted = floor_power(limit as usize / 2 / chunk / sockets.max(1)).clamp(least, wanted);
    if granted < wanted {
        let message = format!(
            "locked memory allows {granted} of {wanted} receive buffers a queue, so bursts may be lost; {}",
            refusal::MORE_LOCKED_MEMORY
        );
        obtained.notes.push(Note::new(NoteCode::FewBuffers, message));
    }
    granted
}
