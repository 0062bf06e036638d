//! Attaches the receive program and opens an AF_XDP socket on each queue.

use std::sync::Mutex;

use super::{HEADROOM, LINK_HEADER_LEN, XdpReceiver};
use crate::engine::receiving::{Meter, Missed, ReceiveSpec, Receiver, Receivers};
use crate::engine::{self, Obtained};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::{privileges, refusal};
use crate::packet::abi::{Filter, MAX_QUEUES};
use crate::record::Note;
use crate::sys::bpf::redirect::Redirector;
use crate::sys::bpf::{AttachMode, Attachment};
use crate::sys::xsk::{self, Config, Mode, RxConfig, TxConfig};
use crate::sys::{CallResult, socket};

const DEFAULT_BATCH: u32 = 64;
const MAX_BATCH: u32 = 1024;
/// A worker's buffers. A quarter of this loses 2% while the worker waits for its core.
const WORKER_BYTES: usize = 16 << 20;
const MIN_BUFFERS: u32 = 256;
const SPARE_TX: TxConfig = TxConfig { bytes: 1 << 20, ring_size: 128 };
/// IPv6 and UDP.
const LONGEST_HEADERS: usize = 48;

#[derive(Default)]
struct XdpMeter {
    // First, so that the programs are detached before the sockets close.
    programs: Vec<(Attachment, Redirector)>,
    sockets: Vec<xsk::Socket>,
}

impl Meter for XdpMeter {
    fn read(&self) -> CallResult<Missed> {
        let mut missed = Missed::default();
        for socket in &self.sockets {
            missed.overrun += socket.statistics()?.rx_dropped;
        }
        for (_, redirector) in &self.programs {
            let verdicts = redirector.verdicts()?;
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
    obtained: &mut Obtained,
) -> Result<Receivers> {
    open(spec, mode, false, obtained)
}

/// Also takes the payloads on the ports that lack our marker.
pub fn open_unmarked_receivers(
    spec: &ReceiveSpec<'_>,
    mode: Mode,
    obtained: &mut Obtained,
) -> Result<Receivers> {
    open(spec, mode, true, obtained)
}

fn open(
    spec: &ReceiveSpec<'_>,
    mode: Mode,
    takes_unmarked: bool,
    obtained: &mut Obtained,
) -> Result<Receivers> {
    let upper = spec.device.ok_or_else(|| {
        Error::new("AF_XDP listens on one interface").remedy("name it with --iface")
    })?;
    let batch = engine::batch(spec.batch, DEFAULT_BATCH, MAX_BATCH, obtained);
    let (mut all, mut devices, mut spare, mut meter) =
        (Vec::new(), Vec::new(), Vec::new(), XdpMeter::default());
    let carriers = super::carriers(spec.network, upper)?.devices;
    let sockets_a_worker =
        carriers.iter().map(Device::rx_queues).sum::<u32>().div_ceil(spec.workers as u32);

    for device in &carriers {
        super::check_mode(device, mode)?;
        let chunk = super::chunk_size(device);
        spec.longest.iter().try_for_each(|longest| {
            super::check_fits(longest + LONGEST_HEADERS + LINK_HEADER_LEN, chunk - HEADROOM)
        })?;
        queues(spec, device)?;
        let mut filter = Filter {
            takes_unmarked: takes_unmarked.into(),
            ..Filter::new((chunk - HEADROOM) as u32)
        };
        spec.ports.iter().for_each(|&port| filter.add_port(port));
        let (attachment, mut redirector) = attach(&filter, device, mode, obtained)?;
        // Attaching may have reset the link and changed the number of queues.
        let device = spec.network.await_carrier(&device.link)?;
        let queues = queues(spec, &device)?;
        let buffers = buffers(
            &device,
            mode,
            chunk,
            sockets_a_worker,
            queues.len() * carriers.len(),
            obtained,
        );

        for queue in queues {
            let tx = spec.shared_with_sender.then_some(SPARE_TX);
            let config = Config {
                device: device.link.index,
                queue,
                mode,
                chunk,
                tx,
                rx: RxConfig { buffers, wanted: true },
            };
            let (tx, rx) = super::open_queue(&device, &config)?;
            let rx = rx.ok_or_else(|| Error::new("the queue has no RX ring"))?;
            if spec.busy_poll {
                socket::prefer_busy_poll(&rx.socket, batch).map_err(super::busy_poll_refused)?;
            }
            redirector.add_socket(queue, &rx.socket)?;
            super::describe(rx.grants, spec.busy_poll, obtained);
            spare.extend(tx.map(|tx| (config.device, queue, tx)));
            meter.sockets.push(rx.socket.clone());
            all.push(Receiver::Xdp(XdpReceiver::new(rx, queue, batch, spec.busy_poll)));
        }
        meter.programs.push((attachment, redirector));
        devices.push(spec.network.await_carrier(&device.link)?);
        (obtained.setup.frames, obtained.setup.frame_stride_bytes) =
            (Some(buffers), Some(chunk as u32));
    }
    obtained.setup.prefetch = Some(xsk::PREFETCHES);
    obtained.setup.counted_by = Some("stamps read from AF_XDP rings".into());
    Ok(Receivers { all, meter: Box::new(meter), devices, spare: Mutex::new(spare) })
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

/// Natively if the driver will, else generically, which zero-copy cannot use.
fn attach(
    filter: &Filter,
    device: &Device,
    mode: Mode,
    obtained: &mut Obtained,
) -> Result<(Attachment, Redirector)> {
    refusal::of_other_program(&device.link).map_or(Ok(()), Err)?;
    let redirector = Redirector::load(filter).map_err(refusal::of_programs)?;
    let attach = |mode| redirector.program.attach(device.link.index, mode);
    let attachment = attach(AttachMode::Native).or_else(|error| {
        let why = refusal::of_native_attach(device, error);
        obtained.notes.push(Note::new(
            "generic-xdp",
            format!("the program runs in generic mode, which is slower: {why}"),
        ));
        if mode == Mode::ZeroCopy { Err(why) } else { attach(AttachMode::Generic).map_err(|_| why) }
    })?;
    obtained.setup.attach_mode =
        Some(if attachment.mode == AttachMode::Native { "native" } else { "generic" }.into());
    Ok((attachment, redirector))
}

/// The buffers for each of `sockets`: a worker's share, within the locked-memory limit.
fn buffers(
    device: &Device,
    mode: Mode,
    chunk: usize,
    sockets_a_worker: u32,
    sockets: usize,
    obtained: &mut Obtained,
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
        obtained.notes.push(Note::new("few-buffers", message));
    }
    granted
}
