//! The engines that write and read whole frames: `xdp-copy`, `xdp-zerocopy` and `xdp-live`.

mod live;
mod open_receivers;
mod open_senders;
mod receive;
mod send;

use std::sync::Mutex;

pub use self::live::{SLACK_NS as LIVE_SLACK_NS, open_live};
pub use self::open_receivers::{open_receivers, open_unmarked_receivers};
pub use self::open_senders::open_senders;
pub use self::receive::XdpReceiver;
pub use self::send::XdpSender;
use super::Obtained;
use super::sending::SendSpec;
use crate::error::{Error, Result};
use crate::host::device::{Carriers, Device};
use crate::host::network::Network;
use crate::host::refusal;
use crate::packet::frame::{Headers, Template};
use crate::sys::bpf::{AttachMode, Attachment, XdpProgram};
use crate::sys::xsk::{self, Config, Grants, Mode, RxConfig, RxQueue, TxConfig, TxQueue};
use crate::sys::{CallError, Errno};

/// What the kernel keeps free in front of a received frame.
const HEADROOM: usize = 256;
/// Ethernet and one VLAN tag.
const LINK_HEADER_LEN: usize = 18;
const DEFAULT_TTL: u8 = 64;

/// The sending halves of a receiver's queues, each with its device and queue number.
pub type SpareQueues = Mutex<Vec<(u32, u32, TxQueue)>>;

/// The size of a buffer on `device`: 2048 where that holds any frame.
fn chunk_size(device: &Device) -> usize {
    let is_enough = device.link.mtu as usize + LINK_HEADER_LEN + HEADROOM <= 2048;
    if is_enough && device.driver.name != "ena" { 2048 } else { 4096 }
}

/// The devices beneath `upper`, if whole frames can be sent on them.
fn carriers(network: &Network, upper: &Device) -> Result<Carriers> {
    if upper.link.mac.is_none() {
        return Err(Error::new(format!("{} is not an Ethernet device", upper.name()))
            .remedy("the socket engines work on it"));
    }
    Carriers::of(network, upper)
}

/// The device to send on, and a frame for each length.
fn frames_to_send(spec: &SendSpec<'_>) -> Result<(Device, Vec<Template>)> {
    let path = spec.path;
    let Carriers { mut devices, vlan } = carriers(spec.network, &path.device)?;
    if vlan.is_some() && path.wishes.vlan.is_some() {
        return Err(Error::new(format!("{} tags its frames already", path.device.name()))
            .remedy("leave out --vlan, or name the parent interface"));
    }
    let headers = Headers {
        source_mac: path.device.link.mac.unwrap_or_default(),
        destination_mac: path.next_hop.unwrap_or_default(),
        vlan: vlan.or(path.wishes.vlan),
        source: path.source,
        destination: path.destination.ip(),
        dscp: path.wishes.dscp.unwrap_or(0),
        ttl: path.wishes.ttl.unwrap_or(DEFAULT_TTL),
    };
    let templates = spec.lengths.iter().map(|&length| Template::new(&headers, length));
    Ok((devices.swap_remove(0), templates.collect::<Result<_>>()?))
}

fn check_fits(frame_len: usize, most: usize) -> Result<()> {
    if frame_len <= most {
        return Ok(());
    }
    Err(Error::new(format!("a frame of {frame_len} bytes does not fit an XDP buffer of {most}"))
        .remedy("use a smaller -l, or --engine mmsg"))
}

/// Refuses what is sure to fail, before attaching a program resets the link for nothing.
fn check_mode(device: &Device, mode: Mode) -> Result<()> {
    xsk::probe().map_err(refusal::of_sockets)?;
    let has_zero_copy = || match device.xdp {
        Some(features) => features.zero_copy,
        None => {
            let tx = Some(TxConfig { bytes: 4096, ring_size: 64 });
            let rx = RxConfig { buffers: 0, wanted: false };
            let config = Config { device: device.link.index, queue: 0, mode, chunk: 4096, tx, rx };
            device.link.kind.is_none()
                && !matches!(xsk::open(&config), Err(CallError { errno: Errno::OPNOTSUPP, .. }))
        }
    };
    if mode == Mode::ZeroCopy && !has_zero_copy() {
        Err(refusal::no_zero_copy(device))
    } else {
        Ok(())
    }
}

/// Sees to it that the driver runs some program. Another's will do, and is left alone.
fn ensure_native_program(
    device: &Device,
    load: impl FnOnce() -> Result<XdpProgram>,
) -> Result<Option<Attachment>> {
    if device.link.xdp.is_some_and(|program| program.is_native) {
        return Ok(None);
    }
    refusal::of_other_program(&device.link).map_or(Ok(()), Err)?;
    let attached = load()?.attach(device.link.index, AttachMode::Native);
    attached.map(Some).map_err(|error| refusal::of_native_attach(device, error))
}

/// Enough buffers to fill the hardware's receive ring twice, which zero-copy needs to keep receiving.
fn hardware_buffers(device: &Device) -> u32 {
    device.rx_ring_size.map_or(4096, |size| (2 * size).next_power_of_two())
}

fn open_queue(device: &Device, config: &Config) -> Result<(Option<TxQueue>, Option<RxQueue>)> {
    xsk::open(config).map_err(|error| refusal::of_queue(device, config, error))
}

fn no_such_queue(device: &Device, queue: u32, count: u32) -> Error {
    let name = device.name();
    Error::new(format!(
        "each AF_XDP worker needs its own queue, and {name} has {count}, so no queue {queue}"
    ))
    .remedy(format!(
        "use fewer workers or other --queues, or add queues: {}",
        device.set_queues_command(queue + 1)
    ))
}

pub(super) fn busy_poll_refused(error: CallError) -> Error {
    Error::new(format!("busy polling was refused ({error})"))
        .remedy("it needs Linux 5.11 and CAP_NET_ADMIN; leave out --busy-poll")
}

fn describe(grants: Grants, busy_poll: bool, obtained: &mut Obtained) {
    let setup = &mut obtained.setup;
    setup.bind_mode = Some(if grants.mode == Mode::Copy { "copy" } else { "zerocopy" }.into());
    setup.need_wakeup = Some(true);
    setup.huge_pages = Some(grants.huge_pages);
    setup.busy_poll = Some(busy_poll);
}
