//! Opens an AF_XDP queue for each sending lane.

use std::sync::PoisonError;

use rustix::process::Resource;

use super::XdpSender;
use crate::engine::sending::{SendSpec, Senders, Transmit};
use crate::engine::{self, Obtained};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::{privileges, refusal};
use crate::sys::bpf::XdpProgram;
use crate::sys::socket::{self, SEND_BUFFER_FORCE};
use crate::sys::xsk::{Config, Mode, RxConfig, TxConfig, TxQueue};

const MAX_BATCH: u32 = 1024;
/// A veth's ring has 256 slots and frees them 16 at a time. With no more than this in flight it
/// never has to drop a frame.
const VETH_FRAMES: u32 = 240;
/// More than a hardware ring, which may report completions only now and then.
const NIC_FRAMES: u32 = 2048;

pub fn open_senders(spec: &SendSpec<'_>, mode: Mode, obtained: &mut Obtained) -> Result<Senders> {
    let (device, templates) = super::frames_to_send(spec)?;
    super::check_mode(&device, mode)?;
    let chunk = super::chunk_size(&device);
    let stride = templates.iter().map(XdpSender::stride).max().unwrap_or(chunk);
    templates.iter().try_for_each(|template| super::check_fits(template.bytes.len(), chunk))?;
    if let Some(lane) = spec.lanes.iter().find(|lane| lane.queue >= device.tx_queues()) {
        return Err(super::no_such_queue(&device, lane.queue, device.tx_queues()));
    }

    let mut program = None;
    if mode == Mode::ZeroCopy {
        program = super::ensure_native_program(&device, || {
            XdpProgram::pass().map_err(refusal::of_programs)
        })?;
        obtained.setup.attach_mode = Some("native".into());
        spec.network.await_carrier(&device.link)?;
    }

    let batch = engine::batch(
        spec.batch,
        if mode == Mode::Copy { VETH_FRAMES } else { 64 },
        MAX_BATCH,
        obtained,
    );
    let frames = if device.link.is_kind("veth") { VETH_FRAMES.max(batch) } else { NIC_FRAMES };
    let ring_size = frames.next_power_of_two();
    let tx = Some(TxConfig { bytes: frames as usize * stride, ring_size });
    let rx = RxConfig {
        buffers: if mode == Mode::Copy { 0 } else { super::hardware_buffers(&device) },
        wanted: false,
    };
    privileges::raise_limit(Resource::Memlock);

    let mut lanes = Vec::<Box<dyn Transmit>>::new();
    for lane in spec.lanes {
        let config = Config { device: device.link.index, queue: lane.queue, mode, chunk, tx, rx };
        let queue = take_queue(spec, &device, &config)?;
        // In copy mode each frame in flight is an skb, charged to the socket.
        let _ = SEND_BUFFER_FORCE.set(&queue.socket, (ring_size as usize * (stride + 1024)) as i32);
        if spec.busy_poll {
            socket::prefer_busy_poll(&queue.socket, batch).map_err(super::busy_poll_refused)?;
        }
        super::describe(queue.grants, spec.busy_poll, obtained);
        obtained.setup.tx_budget = queue.budget;
        let sender = XdpSender::new(queue, &templates, lane.streams.clone(), batch, spec.busy_poll);
        obtained.setup.frames = Some(sender.frames());
        lanes.push(Box::new(sender));
    }
    obtained.setup.frame_stride_bytes = Some(stride as u32);
    obtained.setup.counted_by =
        Some("AF_XDP completions, less the frames that the kernel reported dropped".into());
    let device = spec.network.await_carrier(&device.link)?;
    Ok(Senders { lanes, device, sockets: Vec::new(), _program: Some(Box::new(program)) })
}

/// The queue's sending half: from our own receiver if that holds the queue, else newly opened.
fn take_queue(spec: &SendSpec<'_>, device: &Device, config: &Config) -> Result<TxQueue> {
    if let Some(spare) = spec.spare {
        let mut spare = spare.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) =
            spare.iter().position(|held| (held.0, held.1) == (config.device, config.queue))
        {
            if spare[index].2.grants.mode != config.mode {
                return Err(Error::new(format!(
                    "the receiver holds {}'s queues in the other mode",
                    device.name()
                ))
                .remedy("name the same AF_XDP engine for both directions"));
            }
            return Ok(spare.swap_remove(index).2);
        }
    }
    super::open_queue(device, config)?.0.ok_or_else(|| Error::new("the queue has no TX ring"))
}
