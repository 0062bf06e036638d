//! Opens an AF_XDP queue for each sending lane.

use std::sync::PoisonError;

use rustix::process::Resource;

use super::program::Program;
use super::yielding::QdiscWatch;
use super::{VETH_FRAMES, XdpSender};
use crate::engine::sending::{SendSpec, Senders, Transmit};
use crate::engine::{self, EngineInfo, socket};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::drivers::ZeroCopyRule;
use crate::host::{privileges, xdp_limits};
use crate::sys::socket::{SEND_BUFFER_FORCE, prefer_busy_poll};
use crate::sys::xsk::{Config, Mode, RxConfig, TxQueue};

const MAX_BATCH: u32 = 1024;

pub fn open_senders(spec: &SendSpec<'_>, mode: Mode, obtained: &mut EngineInfo) -> Result<Senders> {
    let (device, templates) = super::frames_to_send(spec)?;
    super::check_mode(&device, mode)?;
    let chunk = xdp_limits::chunk_size(&device, mode == Mode::ZeroCopy);
    let bytes: Vec<&[u8]> = templates.iter().map(|template| &template.bytes[..]).collect();
    let longest = bytes.iter().map(|frame| frame.len()).max().unwrap_or(chunk);
    super::check_fits(longest, chunk)?;
    if let Some(lane) = spec.lanes.iter().find(|lane| lane.queue >= device.tx_queues()) {
        return Err(super::no_such_queue(&device, lane.queue, device.tx_queues()));
    }

    let program = match mode {
        Mode::ZeroCopy => Program::ensure_native(spec.network, &device, obtained)?,
        Mode::Copy => spec.network.without_idle_programs(&device.link).map(|_| None)?,
    };
    spec.network.await_carrier(&device.link)?;

    let default_batch = if mode == Mode::Copy { VETH_FRAMES } else { 64 };
    let batch = engine::batch(spec.batch, default_batch, MAX_BATCH, obtained);
    let frames = super::frames_in_flight(&device, batch);
    let (tx, stride) = (super::tx_config(frames, longest), TxQueue::stride(longest));
    let rx = RxConfig {
        buffers: if mode == Mode::Copy { 0 } else { super::hardware_buffers(&device) },
        wanted: false,
    };
    privileges::raise_limit(Resource::Memlock);

    let watch = QdiscWatch::start(spec.network, &device)?;
    let mut lanes = Vec::<Box<dyn Transmit>>::new();
    for lane in spec.lanes {
        let config = Config {
            device: device.link.index,
            queue: lane.queue,
            mode,
            chunk,
            tx: Some(tx),
            rx,
            numa_node: device.numa_node,
        };
        let mut queue = match take_spare(spec, &device, &config)? {
            Some(queue) => queue,
            None => open_queue(&device, &config, program.as_ref())?,
        };
        // In copy mode each frame in flight is an skb, charged to the socket.
        let _ =
            SEND_BUFFER_FORCE.set(&queue.socket, (tx.ring_size as usize * (stride + 1024)) as i32);
        if spec.busy_poll {
            prefer_busy_poll(&queue.socket, batch).map_err(super::busy_poll_refused)?;
        }
        queue.build_pools(&bytes, frames as usize);
        super::describe(queue.info, spec.busy_poll, obtained);
        obtained.setup.tx_budget = queue.budget;
        obtained.setup.frames = Some(queue.frames() as u32);
        let sender = XdpSender::new(queue, &templates, lane.streams.clone(), batch, spec.busy_poll);
        lanes.push(watch.guard(sender));
    }
    obtained.setup.frame_stride_bytes = Some(stride as u32);
    obtained.setup.counted_by =
        Some("AF_XDP completions, less the frames that the kernel reported dropped".into());
    let device = spec.network.await_carrier(&device.link)?;
    let held = Box::new((watch, program, socket::hold_source_port(spec)));
    Ok(Senders { lanes, device, sockets: Vec::new(), _held: Some(held) })
}

/// The queue's sending half, if our own receiver holds the queue.
fn take_spare(spec: &SendSpec<'_>, device: &Device, config: &Config) -> Result<Option<TxQueue>> {
    let Some(spare) = spec.spare else { return Ok(None) };
    let mut spare = spare.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(index) =
        spare.iter().position(|held| (held.0, held.1) == (config.device, config.queue))
    else {
        return Ok(None);
    };
    if spare[index].2.info.mode != config.mode {
        let name = device.name();
        return Err(Error::new(format!("the receiver holds {name}'s queues in the other mode"))
            .remedy("name the same AF_XDP engine for both directions"));
    }
    Ok(Some(spare.swap_remove(index).2))
}

fn open_queue(device: &Device, config: &Config, program: Option<&Program>) -> Result<TxQueue> {
    let open = |queue| {
        let (tx, _) = super::open_queue(device, &Config { queue, ..*config })?;
        if let Some(program) = program {
            program.add_zero_copy_queue(queue);
        }
        tx.ok_or_else(|| Error::new("the queue has no TX ring"))
    };
    let may_have_twin = config.mode == Mode::ZeroCopy
        && device.xdp.is_none()
        && device.driver().zero_copy_rule.value == Some(ZeroCopyRule::UpperQueuesOnOldKernels);
    match open(config.queue) {
        Err(error) if may_have_twin => open(config.queue + device.tx_queues()).map_err(|_| error),
        outcome => outcome,
    }
}
