//! What depends on both the engine and the device: placement, segmentation, and what to try next.

use super::kind::Engine;
use crate::host::machine::privileges::Capability;
use crate::host::net::path::Path;
use crate::host::nic::device::Device;
use crate::host::nic::drivers::XdpTransmit;
use crate::host::nic::xdp_limits::{
    can_send_live_frames, has_zero_copy, missing_virtio_feature, zero_copy_obstacle,
};
use crate::sys::bpf::Buffers;
use crate::sys::bpf::live::LiveFrames;
use crate::sys::{CallError, Errno};
use results::error::Error;
use results::record::{Note, NoteCode};

/// The number that a sending worker's CPU has to stay below.
pub fn cpu_limit(engine: Engine, device: &Device) -> Option<u32> {
    let cpu_is_queue = device.driver().xdp_transmit.value == XdpTransmit::CpuIsQueue;
    (engine == Engine::XdpLive && cpu_is_queue).then(|| device.tx_queues())
}

/// Whether anything cuts `gso`'s large datagrams into packets, and a note unless that is certain.
pub fn segmentation(device: &Device) -> (Option<bool>, Option<Note>) {
    let name = device.name();
    if !device.has_feature("tx-udp-segmentation") {
        (Some(true), None)
    } else if device.link.is_loopback || device.link.is_kind("veth") {
        let message = format!(
            "{name} passes each batch on whole, so these are datagrams, not packets, and cannot \
             be ranked beside them"
        );
        (Some(false), Some(Note::new(NoteCode::NotSegmented, message)))
    } else if device.link.kind.is_some() || device.info.name == "virtio_net" {
        let message = format!(
            "{name} leaves segmentation to a lower layer, so only a receiver can tell whether \
             these became packets"
        );
        (None, Some(Note::new(NoteCode::SegmentationUnknown, message)))
    } else if device.is_emulated {
        let message = format!(
            "QEMU's {name} offers UDP segmentation, but sends each batch as one fragmented datagram; \
             run: ethtool -K {name} tx-udp-segmentation off"
        );
        (Some(false), Some(Note::new(NoteCode::NotSegmented, message)))
    } else {
        (Some(true), None)
    }
}

pub fn send_error(engine: Engine, device: &Device, error: CallError) -> Error {
    let name = device.name();
    if engine != Engine::XdpLive || error.errno != Errno::OPNOTSUPP {
        return Error::new(format!("sending on {name} failed ({error})"))
            .remedy("check the link and the route, or try another --engine");
    }
    let remedy = if device.link.is_kind("veth") {
        "on veth, the far end needs a native XDP program, such as rx's"
    } else {
        "xdp-copy works with any driver"
    };
    Error::new(format!("{name} cannot send XDP frames ({error})")).remedy(remedy)
}

/// The flag for an engine that sends faster than `engine` and can work on `device`.
pub fn faster_engine(
    engine: Engine,
    device: &Device,
    path: &Path,
    has_flows: bool,
) -> Option<&'static str> {
    let can_live = || can_send_live_frames(device) && LiveFrames::load(Buffers::Single).is_ok();
    Some(match engine {
        Engine::Send | Engine::Mmsg if device.link.mac.is_none() => "--engine gso",
        Engine::Send | Engine::Mmsg => "--engine gso or xdp-copy",
        Engine::XdpCopy if can_zero_copy(device) => "--engine xdp-zerocopy",
        Engine::XdpCopy if has_flows => return None,
        Engine::XdpCopy if can_live() => "--engine xdp-live, which makes no skb",
        Engine::XdpCopy if path.ends_on_this_host => return None,
        Engine::XdpCopy if path.has_no_destination => "--engine gso with --to",
        Engine::XdpCopy => "--engine gso",
        Engine::Gso | Engine::XdpLive | Engine::XdpZerocopy | Engine::XdpCount => return None,
    })
}

/// The engine that `auto` will probably get, as far as that shows without opening one.
pub fn likely_engine(device: &Device) -> Engine {
    if device.link.mac.is_none() || !Capability::NetRaw.is_held() {
        Engine::PORTABLE
    } else if can_zero_copy(device) {
        Engine::XdpZerocopy
    } else {
        Engine::XdpCopy
    }
}

fn can_zero_copy(device: &Device) -> bool {
    has_zero_copy(device) == Some(true)
        && zero_copy_obstacle(device).is_none()
        && missing_virtio_feature(device).is_none()
}

/// Whether the driver sends the engine's frames from NAPI, and so not within the worker's calls.
pub fn sends_in_interrupts(engine: Engine) -> bool {
    engine == Engine::XdpZerocopy
}
