//! Attaches the receive program and opens an AF_XDP socket on each queue.

use super::program::Program;
use super::receive::XdpReceiver;
use super::setup;
use crate::engine::opened::{EngineInfo, OpenEngine};
use crate::engine::reader::{DropCounters, RxDrops};
use crate::engine::receiver::Receiver;
use crate::engine::socket::fallback::{FallbackDrops, FallbackReceiver};
use crate::engine::socket::listen;
use crate::engine::spec::{Listen, OpenSpec, ReceiveSpec};
use crate::host::machine::privileges;
use crate::host::nic::device::Device;
use crate::host::nic::refusal;
use crate::host::nic::xdp_limits::{self, HEADROOM};
use crate::sys::CallResult;
use abi::MAX_QUEUES;
use results::error::{Error, Result};
use results::record::NoteCode;

use crate::sys::xsk::{self, Config, Mode, RxConfig};

const DEFAULT_BATCH: u32 = 64;
const MAX_BATCH: u32 = 1024;
/// A worker's buffers. A quarter of this loses 2% while the worker waits for its core.
const WORKER_BYTES: usize = 16 << 20;
const MIN_BUFFERS: u32 = 256;
/// Ethernet, a VLAN tag, IPv6 and UDP.
const LONGEST_HEADERS: usize = 66;

#[derive(Default)]
struct XdpDrops {
    sockets: Vec<xsk::Socket>,
    /// After the sockets, as a program's last user waits for their release.
    programs: Vec<Program>,
    fallback: Option<FallbackDrops>,
}

impl DropCounters for XdpDrops {
    fn read(&self) -> CallResult<RxDrops> {
        let mut drops = match &self.fallback {
            Some(fallback) => fallback.read()?,
            None => RxDrops::default(),
        };
        for socket in &self.sockets {
            drops.overrun += socket.statistics()?.rx_dropped;
        }
        for program in &self.programs {
            let verdicts = program.redirector().verdicts()?;
            drops.foreign += verdicts.foreign;
            drops.unserved += verdicts.unserved;
            drops.oversize += verdicts.oversize;
            drops.bad_checksums += verdicts.bad_checksums;
        }
        Ok(drops)
    }
}

pub fn open(
    spec: &OpenSpec<'_>,
    receive: &ReceiveSpec<'_>,
    mode: Mode,
    opened: &mut OpenEngine,
) -> Result<()> {
    let Listen { device: Some(upper), longest, shared_with_sender, .. } = receive.listen else {
        return Err(Error::new("AF_XDP listens on one interface").remedy("name it with --iface"));
    };
    let info = &mut opened.info;
    let batch = info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH);
    // Declared first, so that after an error the programs are dropped after the sockets.
    let mut drops = XdpDrops::default();
    let mut receivers = Vec::new();

    let lower = setup::lower_devices(spec.network, upper)?.devices;
    let all_queues: u32 = lower.iter().map(Device::rx_queues).sum();
    let sockets_per_worker = all_queues.div_ceil(receive.workers as u32);
    for device in &lower {
        setup::check_mode(device, mode)?;
        let chunk = xdp_limits::chunk_size(device, mode == Mode::ZeroCopy);
        let max_frame = chunk - HEADROOM;
        let longest_frame = longest.map_or(max_frame, |payload| payload + LONGEST_HEADERS);
        setup::check_fits(longest_frame, max_frame)?;
        queues(receive, device)?;

        let program = Program::attach(spec.network, device, mode == Mode::Copy, info)?;
        let program = drops.programs.push_mut(program);
        program.set_filter(&spec.filter(receive.listen, max_frame, info))?;
        opened.resources.delays.push(program.redirector().delays.clone());

        // Attaching may have reset the link and changed the number of queues.
        let device = spec.network.await_carrier(&device.link)?;
        let queues = queues(receive, &device)?;
        let sockets = queues.len() * lower.len();
        let buffers = buffers(&device, mode, chunk, sockets_per_worker, sockets, info);
        let tx = setup::tx_config(setup::frames_in_flight(&device, 0), longest_frame);
        let cuts_batches = info.is_generic() && spec.adopted.is_none();
        for queue in queues {
            let config = Config {
                device: device.link.index,
                queue,
                mode,
                chunk,
                tx: shared_with_sender.then_some(tx),
                rx: RxConfig { buffers, wanted: true },
                numa_node: device.numa_node,
            };
            let (tx, rx) = setup::open_queue(&device, &config)?;
            let rx = rx.ok_or_else(|| Error::new("the queue has no RX ring"))?;
            if mode == Mode::ZeroCopy {
                program.add_zero_copy_queue(queue);
            }
            if let Some(tx) = tx {
                program.add_spare_tx(queue, tx);
            }
            if spec.options.busy_poll {
                listen::enable_busy_poll(&rx.socket, batch)?;
            }
            program.redirector().add_socket(queue, &rx.socket)?;
            setup::describe(rx.info, spec.options.busy_poll, info);
            drops.sockets.push(rx.socket.clone());
            let mut receiver = XdpReceiver::new(rx, queue, batch, spec.options.busy_poll);
            receiver.cuts_batches = cuts_batches;
            receivers.push(Receiver::Xdp(receiver));
        }
        info.rx_devices.push(spec.network.await_carrier(&device.link)?);
        info.max_payload = Some(max_frame - LONGEST_HEADERS);
        info.setup.frames = Some(buffers);
        info.setup.frame_stride_bytes = Some(chunk as u32);
    }
    info.setup.verifies_checksums = Some(spec.options.verifies_checksums());
    info.setup.prefetch = Some(xsk::PREFETCHES);
    info.counted_by("stamps read from AF_XDP rings");

    let fallback_sockets = match spec.adopted {
        Some(adopted) => Ok(adopted.sockets.clone()),
        None => listen::bind_ports(receive.listen, 1),
    };
    match fallback_sockets {
        Ok(sockets) => {
            let (receiver, counters) = FallbackReceiver::new(sockets, spec.adopted.is_some())?;
            drops.fallback = Some(counters);
            opened.fallback = Some(Receiver::Fallback(receiver));
        }
        Err(why) => {
            let message =
                format!("packets that the XDP program does not see cannot be counted: {why}");
            info.note(NoteCode::NoFallbackSocket, message);
        }
    }
    opened.receivers = receivers;
    opened.resources.drop_counters = Some(Box::new(drops));
    Ok(())
}

fn queues(spec: &ReceiveSpec<'_>, device: &Device) -> Result<Vec<u32>> {
    let count = device.rx_queues().min(MAX_QUEUES as u32);
    match spec.queues {
        None => Ok((0..count).collect()),
        Some(queues) => match queues.iter().find(|&&queue| queue >= count) {
            Some(&queue) => Err(setup::no_such_queue(device, queue, count)),
            None => Ok(queues.to_vec()),
        },
    }
}

/// The buffers for each of `sockets`: a worker's share, within the locked-memory limit.
fn buffers(
    device: &Device,
    mode: Mode,
    chunk: usize,
    sockets_per_worker: u32,
    sockets: usize,
    info: &mut EngineInfo,
) -> u32 {
    let floor_power = |count: usize| 1_u32 << count.clamp(1, 1 << 20).ilog2();
    let least = if mode == Mode::ZeroCopy { setup::hardware_buffers(device) } else { MIN_BUFFERS };
    let wanted = floor_power(WORKER_BYTES / chunk / sockets_per_worker.max(1) as usize).max(least);
    let Some(limit) = privileges::lockable_bytes() else { return wanted };
    // The limit covers all of the user's processes, so half is left for a sender.
    let granted = floor_power(limit as usize / 2 / chunk / sockets.max(1)).clamp(least, wanted);
    if granted < wanted {
        let message = format!(
            "locked memory allows {granted} of {wanted} receive buffers per queue, so bursts may be lost; {}",
            refusal::MORE_LOCKED_MEMORY
        );
        info.note(NoteCode::FewBuffers, message);
    }
    granted
}
