//! Attaches the receive program and opens an AF_XDP socket on each queue.

use std::sync::Arc;

use super::program::Program;
use super::receive::XdpReceiver;
use super::setup;
use crate::engine::opened::{EngineInfo, OpenEngine};
use crate::engine::receiver::Receiver;
use crate::engine::socket::listen;
use crate::engine::spec::{Listen, OpenSpec, ReceiveSpec};
use crate::host::machine::privileges;
use crate::host::nic::device::Device;
use crate::host::nic::refusal;
use crate::host::nic::xdp_limits::{self, HEADROOM};
use crate::sys::xsk::{self, Mode, RxConfig};
use abi::MAX_QUEUES;
use results::error::{Error, Result};
use results::record::NoteCode;

const DEFAULT_BATCH: u32 = 64;
const MAX_BATCH: u32 = 1024;
/// A worker's buffers. A quarter of this loses 2% while the worker waits for its core.
const WORKER_BYTES: usize = 16 << 20;
const MIN_BUFFERS: u32 = 256;
/// Ethernet, a VLAN tag, IPv6 and UDP.
const LONGEST_HEADERS: usize = 66;

pub fn open(spec: &OpenSpec<'_>, mode: Mode, opened: &mut OpenEngine) -> Result<()> {
    let Some(receive) = &spec.receive else { return Ok(()) };
    let Listen { device: Some(upper), longest, shared_with_sender, .. } = receive.listen else {
        return Err(Error::new("AF_XDP listens on one interface").remedy("name it with --iface"));
    };
    let OpenEngine { info, receivers, resources, fallback, .. } = opened;
    let batch = info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH);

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

        let mut program = Program::attach(spec.network, device, mode == Mode::Copy, info)?;
        program.set_filter(&spec.filter(receive.listen, max_frame, info))?;
        resources.delays.push(program.redirector().delays.clone());
        resources.verdicts.push(program.redirector().verdicts.clone());
        // Handed over now, so that after an error it is dropped after its sockets.
        let program = Arc::new(program);
        resources.guards.push(Box::new(program.clone()));

        // Attaching may have reset the link and changed the number of queues.
        let device = spec.network.await_carrier(&device.link)?;
        let queues = queues(receive, &device)?;
        let sockets = queues.len() * lower.len();
        let buffers = buffers(&device, mode, chunk, sockets_per_worker, sockets, info);
        let tx = setup::tx_config(setup::frames_in_flight(&device, 0), longest_frame);
        let tx = shared_with_sender.then_some(tx);
        let rx = RxConfig { buffers, wanted: true };
        for queue in queues {
            let (tx, rx) = setup::open_queue(&device, queue, mode, chunk, tx, rx)?;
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
            resources.xdp_sockets.push(rx.socket.clone());
            let mut receiver = XdpReceiver::new(rx, queue, batch, spec.options.busy_poll);
            receiver.cuts_batches = info.is_generic() && spec.adopted.is_none();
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
        Ok(sockets) => *fallback = Some(resources.fallback(&sockets, spec.adopted.is_some())?),
        Err(why) => {
            let message =
                format!("packets that the XDP program does not see cannot be counted: {why}");
            info.note(NoteCode::NoFallbackSocket, message);
        }
    }
    Ok(())
}

fn queues(spec: &ReceiveSpec<'_>, device: &Device) -> Result<Vec<u32>> {
    let count = device.rx_queues().min(MAX_QUEUES as u32);
    let queues = spec.queues.map_or_else(|| (0..count).collect(), <[u32]>::to_vec);
    setup::check_queues(device, &queues, count)?;
    Ok(queues)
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
