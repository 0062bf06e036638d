//! The checks and sizes that opening AF_XDP senders, receivers and live frames have in common.

use crate::engine::opened::EngineInfo;
use crate::engine::spec::SendSpec;
use crate::host::net::network::Network;
use crate::host::nic::device::{Device, LowerDevices};
use crate::host::nic::drivers::ZeroCopyRule;
use crate::host::nic::{refusal, xdp_limits};
use crate::packet::frame::{Headers, Template};
use crate::packet::range;
use crate::sys::xsk::{self, Config, Mode, QueueInfo, RxConfig, RxQueue, TxConfig, TxQueue};
use crate::sys::{CallError, Errno};
use results::error::{Error, Result};
use results::record::BindMode;

/// A veth's ring has 256 slots and frees them 16 at a time. With no more than this in flight it
/// never has to drop a frame.
pub const VETH_FRAMES: u32 = 240;
/// More than a hardware ring, which may report completions only now and then.
const NIC_FRAMES: u32 = 2048;
/// ENA_MIN_RING_SIZE
const SMALLEST_TX_RING: u32 = 256;
const DEFAULT_TTL: u8 = 64;

/// The frames that a sender on `device` may have in flight.
pub fn frames_in_flight(device: &Device, batch: u32) -> u32 {
    if device.link.is_kind("veth") { VETH_FRAMES.max(batch) } else { NIC_FRAMES }
}

/// The most frames that leave room in the TX ring, for a driver that would otherwise drop the
/// host's own packets. No backlog forms there, so yielding to the qdisc does not help.
pub fn frame_limit(device: &Device, mode: Mode) -> u32 {
    match (mode, device.driver().zero_copy_rule.value) {
        (Mode::ZeroCopy, Some(ZeroCopyRule::FullRingDropsStack)) => {
            device.tx_ring_size.unwrap_or(SMALLEST_TX_RING) / 2
        }
        _ => u32::MAX,
    }
}

pub fn tx_config(frames: u32, longest_frame: usize) -> TxConfig {
    let bytes = frames as usize * TxQueue::stride(longest_frame);
    TxConfig { bytes, ring_size: frames.next_power_of_two() }
}

/// The devices beneath `upper`, if whole frames can be sent on them.
pub fn lower_devices(network: &Network, upper: &Device) -> Result<LowerDevices> {
    if upper.link.mac.is_none() {
        return Err(Error::new(format!("{} is not an Ethernet device", upper.name()))
            .remedy("the socket engines work on it"));
    }
    network.lower_devices(upper)
}

/// The device to send on, and a frame for each length.
pub fn frames_to_send(network: &Network, spec: &SendSpec<'_>) -> Result<(Device, Vec<Template>)> {
    let path = spec.path;
    let LowerDevices { mut devices, vlan } = lower_devices(network, &path.device)?;
    if vlan.is_some() && path.options.vlan.is_some() {
        return Err(Error::new(format!("{} tags its frames already", path.device.name()))
            .remedy("leave out --vlan, or name the parent interface"));
    }
    // Each flow's addresses are added to the checksums of a frame that has none.
    let blank = spec.flows.map(|flows| range::to_address(0, flows.is_ipv4));
    let headers = Headers {
        source_mac: path.device.link.mac.unwrap_or_default(),
        destination_mac: path.next_hop.unwrap_or_default(),
        vlan: vlan.or(path.options.vlan),
        source: blank.unwrap_or(path.source),
        destination: blank.unwrap_or(path.destination.ip()),
        dscp: path.options.dscp.unwrap_or(0),
        ttl: path.options.ttl.unwrap_or(DEFAULT_TTL),
    };
    let templates = spec.lengths.iter().map(|&length| Template::new(&headers, length));
    Ok((devices.swap_remove(0), templates.collect::<Result<_>>()?))
}

pub fn check_fits(frame_len: usize, most: usize) -> Result<()> {
    if frame_len <= most {
        return Ok(());
    }
    Err(Error::new(format!("a frame of {frame_len} bytes does not fit an XDP buffer of {most}"))
        .remedy("use a smaller -l, or --engine mmsg"))
}

/// Refuses what is sure to fail, before attaching a program resets the link for nothing.
pub fn check_mode(device: &Device, mode: Mode) -> Result<()> {
    xsk::probe().map_err(refusal::of_sockets)?;
    if mode == Mode::Copy {
        return Ok(());
    }
    let is_known = xdp_limits::has_zero_copy(device);
    if is_known == Some(false) {
        return Err(refusal::no_zero_copy(device));
    }
    xdp_limits::zero_copy_obstacle(device).map_or(Ok(()), Err)?;
    // An old kernel tells only by a bind. That restarts some devices, so it comes last, and not
    // where a program is attached already.
    if is_known.is_none() && device.link.xdp.is_none() {
        xdp_limits::obstacles(device).into_iter().next().map_or(Ok(()), Err)?;
        let probe = xsk::open(&Config::minimal(device.link.index, 0, mode));
        if matches!(probe, Err(CallError { errno: Errno::OPNOTSUPP, .. })) {
            return Err(refusal::no_zero_copy(device));
        }
    }
    Ok(())
}

/// Enough buffers to fill the hardware's receive ring twice, which zero-copy needs to keep
/// receiving.
pub fn hardware_buffers(device: &Device) -> u32 {
    device.rx_ring_size.map_or(4096, |size| (2 * size).next_power_of_two())
}

pub fn open_queue(
    device: &Device,
    queue: u32,
    mode: Mode,
    chunk: usize,
    tx: Option<TxConfig>,
    rx: RxConfig,
) -> Result<(Option<TxQueue>, Option<RxQueue>)> {
    let numa_node = device.numa_node;
    let config = Config { device: device.link.index, queue, mode, chunk, tx, rx, numa_node };
    xsk::open(&config).map_err(|error| refusal::of_queue(device, &config, error))
}

/// Refuses a queue that is not among the device's `count`.
pub fn check_queues(device: &Device, queues: &[u32], count: u32) -> Result<()> {
    let Some(queue) = queues.iter().find(|&&queue| queue >= count) else { return Ok(()) };
    let name = device.name();
    let command = device.set_queues_command(queue + 1);
    Err(Error::new(format!(
        "each AF_XDP worker needs its own queue, and {name} has {count}, so no queue {queue}"
    ))
    .remedy(format!("use fewer workers or other --queues, or add queues: {command}")))
}

pub fn describe(queue: QueueInfo, busy_poll: bool, info: &mut EngineInfo) {
    let setup = &mut info.setup;
    setup.bind_mode =
        Some(if queue.mode == Mode::Copy { BindMode::Copy } else { BindMode::ZeroCopy });
    setup.need_wakeup = Some(true);
    setup.huge_pages = Some(queue.huge_pages);
    setup.numa_node = queue.numa_node;
    setup.busy_poll = Some(busy_poll);
}
