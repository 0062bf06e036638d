//! Opens an AF_XDP queue for each sending worker.

use rustix::process::Resource;

use super::program::Program;
use super::send::XdpSender;
use super::setup::{self, VETH_FRAMES};
use super::yielding::QdiscWatch;
use crate::engine::opened::{EngineInfo, OpenEngine};
use crate::engine::socket::{connect, listen};
use crate::engine::spec::OpenSpec;
use crate::host::machine::privileges;
use crate::host::nic::device::Device;
use crate::host::nic::drivers::ZeroCopyRule;
use crate::host::nic::xdp_limits;
use crate::measure::pacer::share;
use crate::packet::flow_stamper::FlowCursor;
use crate::sys::socket::SEND_BUFFER_FORCE;
use crate::sys::xsk::{Mode, RxConfig, TxQueue};
use results::error::{Error, Result};

const MAX_BATCH: u32 = 1024;
const ZERO_COPY_BATCH: u32 = 64;
/// What the kernel charges a socket for an skb, beyond its data.
const SKB_OVERHEAD: usize = 1024;

pub fn open(spec: &OpenSpec<'_>, mode: Mode, opened: &mut OpenEngine) -> Result<()> {
    let Some(send) = &spec.send else { return Ok(()) };
    let network = spec.network;
    let info = &mut opened.info;
    let (device, templates) = setup::frames_to_send(network, send)?;
    setup::check_mode(&device, mode)?;
    let chunk = xdp_limits::chunk_size(&device, mode == Mode::ZeroCopy);
    let bytes: Vec<&[u8]> = templates.iter().map(|template| &template.bytes[..]).collect();
    let longest = bytes.iter().map(|frame| frame.len()).max().unwrap_or(chunk);
    setup::check_fits(longest, chunk)?;
    let queues = Vec::from_iter(send.workers.iter().map(|worker| worker.queue));
    setup::check_queues(&device, &queues, device.tx_queues())?;

    let program = match mode {
        Mode::ZeroCopy => Program::ensure_native(network, &device, info)?,
        Mode::Copy => network.without_idle_programs(&device.link).map(|_| None)?,
    };
    network.await_carrier(&device.link)?;

    let (batch, frames) = batch_and_frames(&device, mode, spec.options.batch, info);
    let tx = setup::tx_config(frames, longest);
    let stride = TxQueue::stride(longest);
    let rx = RxConfig {
        buffers: if mode == Mode::Copy { 0 } else { setup::hardware_buffers(&device) },
        wanted: false,
    };
    privileges::raise_limit(Resource::Memlock);
    let watch = QdiscWatch::start(network, &device)?;
    let open = |queue| {
        let (tx, _) = setup::open_queue(&device, queue, mode, chunk, Some(tx), rx)?;
        if let Some(program) = &program {
            program.add_zero_copy_queue(queue);
        }
        tx.ok_or_else(|| Error::new("the queue has no TX ring"))
    };
    let may_use_upper_queues = mode == Mode::ZeroCopy
        && device.xdp.is_none()
        && device.driver().zero_copy_rule.value == Some(ZeroCopyRule::UpperQueuesOnOldKernels);

    let mut senders = Vec::new();
    let mut first_flow = 0;
    for (index, worker) in send.workers.iter().enumerate() {
        let mut queue = match network.attachments.take_spare_tx(&device, worker.queue, mode)? {
            Some(spare) => spare,
            None if may_use_upper_queues => open(worker.queue)
                .or_else(|error| open(worker.queue + device.tx_queues()).map_err(|_| error))?,
            None => open(worker.queue)?,
        };
        // In copy mode each frame in flight is an skb, charged to the socket.
        let buffer_bytes = tx.ring_size as usize * (stride + SKB_OVERHEAD);
        let _ = SEND_BUFFER_FORCE.set(&queue.socket, buffer_bytes as i32);
        if spec.options.busy_poll {
            listen::enable_busy_poll(&queue.socket, batch)?;
        }
        queue.build_pools(&bytes, frames as usize);
        setup::describe(queue.info, spec.options.busy_poll, info);
        info.setup.tx_budget = queue.budget;
        info.setup.frames = Some(queue.frames() as u32);
        let streams = worker.streams.clone();
        let mut sender = XdpSender::new(queue, &templates, streams, batch, spec.options.busy_poll);
        if let Some(flows) = send.flows {
            // The workers start apart, so that as many packets as flows use each flow once.
            sender.flows = Some(FlowCursor::new(flows, first_flow % flows.count));
            first_flow += share(Some(flows.count.into()), index, send.workers.len()) as u32;
        }
        senders.push(watch.guard(sender));
    }
    info.setup.frame_stride_bytes = Some(stride as u32);
    info.counted_by("AF_XDP completions, less the frames that the kernel reported dropped");
    info.tx_device = Some(network.await_carrier(&device.link)?);
    opened.senders = senders;
    opened.resources.guards.push(Box::new((watch, program, connect::hold_source_ports(send))));
    Ok(())
}

/// The frames of one call, and those that a worker may have in flight.
fn batch_and_frames(
    device: &Device,
    mode: Mode,
    asked: Option<u32>,
    info: &mut EngineInfo,
) -> (u32, u32) {
    let limit = setup::frame_limit(device, mode);
    let default = if mode == Mode::Copy { VETH_FRAMES } else { ZERO_COPY_BATCH };
    let batch = info.choose_batch(asked, default, MAX_BATCH.min(limit));
    (batch, setup::frames_in_flight(device, batch).min(limit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine;
    use crate::host::described;

    #[test]
    fn a_zero_copy_flood_leaves_half_of_enas_ring_to_the_host() {
        let sizes = |device: &Device, tx_ring_size, mode, batch| {
            let device = Device { tx_ring_size, ..device.clone() };
            batch_and_frames(&device, mode, batch, &mut OpenEngine::new(Engine::XdpZerocopy).info)
        };
        for ena in ["2.13.0g", "2.14.1g", "2.17.0g"].map(described::ena) {
            assert_eq!(sizes(&ena, Some(1024), Mode::ZeroCopy, None), (64, 512));
            assert_eq!(sizes(&ena, Some(512), Mode::ZeroCopy, Some(1024)), (256, 256));
            assert_eq!(sizes(&ena, None, Mode::ZeroCopy, None), (64, 128));
            assert_eq!(sizes(&ena, Some(1024), Mode::Copy, None), (240, 2048));
        }
        assert_eq!(sizes(&described::device("ice"), Some(256), Mode::ZeroCopy, None), (64, 2048));
    }
}
