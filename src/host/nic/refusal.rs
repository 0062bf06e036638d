//! Turns the kernel's refusals of AF_XDP and BPF into a cause and a remedy.

use super::device::Device;
use super::drivers::Xdp;
use super::xdp_limits;
use crate::host::machine::privileges::{self, Capability};
use crate::sys::netlink::link::{AttachedProgram, Link};
use crate::sys::xsk::{Config, Mode};
use crate::sys::{CallError, Errno, SetupCall, bpf};
use results::error::Error;

pub const MORE_LOCKED_MEMORY: &str = "raise the limit (ulimit -l unlimited), or run with CAP_IPC_LOCK, by sudo or a container's --cap-add";
const USE_SOCKETS: &str = "--engine mmsg needs neither AF_XDP nor BPF";

fn denied(what: &str, needed: &[Capability], error: CallError) -> Error {
    match (error.errno, privileges::missing(needed)) {
        (Errno::PERM | Errno::ACCESS, Some(missing)) => {
            Error::new(format!("{what} need {missing} ({error})")).remedy(privileges::how_to_gain())
        }
        (Errno::PERM | Errno::ACCESS, None) => {
            Error::new(format!("the kernel or a container's policy forbids {what} ({error})"))
                .remedy(USE_SOCKETS)
        }
        _ => {
            Error::new(format!("this kernel does not support {what} ({error})")).remedy(USE_SOCKETS)
        }
    }
}

pub fn of_sockets(error: CallError) -> Error {
    denied("AF_XDP sockets", &[Capability::NetRaw], error)
}

pub fn of_programs(error: CallError) -> Error {
    let is_capable = privileges::missing(&privileges::FOR_PROGRAMS).is_none();
    if is_capable && error.errno == Errno::PERM && bpf::memory_limit().is_some() {
        let cause = format!("before Linux 5.11, XDP programs count as locked memory ({error})");
        return Error::new(cause).remedy("raise the limit (ulimit -l unlimited), or run with sudo");
    }
    denied("XDP programs", &privileges::FOR_PROGRAMS, error)
}

pub fn of_live_frames(error: CallError) -> Error {
    let refusal = denied("live frames", &privileges::FOR_PROGRAMS, error);
    match error.setup_call() {
        Some(SetupCall::RunProgram) => refusal
            .remedy("they need Linux 5.18 and permission for BPF_PROG_RUN; xdp-copy needs neither"),
        _ => refusal,
    }
}

pub fn of_driver(device: &Device, what: &str) -> Error {
    Error::new(format!("{}'s driver, {}, {what}", device.name(), device.driver_name()))
}

pub fn no_zero_copy(device: &Device) -> Error {
    of_driver(device, "has no zero-copy AF_XDP").remedy("xdp-copy works with any driver")
}

pub fn of_other_program(link: &Link) -> Option<Error> {
    let name = &link.name;
    let AttachedProgram { id, is_native } = link.xdp?;
    let mode = if is_native { "xdp" } else { "xdpgeneric" };
    let cause = format!("{name} already has an XDP program (id {id}), which is never replaced");
    Some(Error::new(cause).remedy(format!(
        "stop its owner or detach it (ip link set {name} {mode} off), or use --engine mmsg"
    )))
}

/// Why a queue could not be opened.
pub fn of_queue(device: &Device, config: &Config, error: CallError) -> Error {
    let name = device.name();
    let queue = config.queue;
    let is_zero_copy = config.mode == Mode::ZeroCopy;
    match (error.setup_call(), error.errno) {
        (Some(SetupCall::XdpSocket), Errno::MFILE) => {
            Error::new(error.to_string()).remedy("raise the limit of open files: ulimit -n")
        }
        (Some(SetupCall::XdpSocket | SetupCall::NeedWakeup), _) => of_sockets(error),
        (Some(SetupCall::RegisterUmem), Errno::NOBUFS | Errno::NOMEM) => {
            let wanted = config.umem_bytes() >> 10;
            Error::new(format!(
                "too little locked memory for the {wanted} KiB of {name}'s queue {queue} ({error})"
            ))
            .remedy(MORE_LOCKED_MEMORY)
        }
        (Some(SetupCall::XdpBind), Errno::BUSY) => {
            Error::new(format!("queue {queue} of {name} has another AF_XDP socket"))
                .remedy("stop the program that holds it (ss --xdp -p), or choose other --queues")
        }
        (Some(SetupCall::XdpBind), Errno::OPNOTSUPP) if is_zero_copy => no_zero_copy(device),
        _ if is_zero_copy && let Some(known) = xdp_limits::missing_virtio_feature(device) => known,
        // `virtnet_xsk_pool_enable` maps a static header, which KASLR puts in vmalloc space there.
        (Some(SetupCall::XdpBind), Errno::NOMEM)
            if is_zero_copy
                && cfg!(target_arch = "aarch64")
                && device.virtio_features.is_some() =>
        {
            Error::new("on arm64, this kernel's virtio_net cannot set up DMA for zero-copy")
                .remedy("use xdp-copy")
        }
        _ => {
            let mode = if is_zero_copy { "zero-copy" } else { "copy" };
            let driver = device.driver_name();
            Error::new(format!(
                "{driver} refused AF_XDP on queue {queue} of {name} in {mode} mode ({error})"
            ))
            .remedy("dmesg may have the driver's reason")
        }
    }
}

pub fn no_native_xdp(device: &Device) -> Error {
    let what = match device.driver().xdp.value {
        Xdp::NoRedirect => "cannot redirect in native XDP",
        Xdp::Native | Xdp::ZeroCopy => "has no native XDP on this kernel or this device",
        Xdp::None | Xdp::Unknown => "has no native XDP",
    };
    of_driver(device, what)
}

/// Why the driver did not take a program.
pub fn of_native_attach(device: &Device, error: CallError) -> Error {
    let name = device.name();
    let driver = device.driver_name();
    if xdp_limits::has_native_xdp(device) == Some(false) {
        return no_native_xdp(device);
    }
    // An older version of a driver may not take the multi-buffer program.
    let known = xdp_limits::obstacles(device).into_iter().next();
    known.or_else(|| xdp_limits::mtu_obstacle(device)).unwrap_or_else(|| match error.errno {
        Errno::OPNOTSUPP if device.xdp.is_none() => no_native_xdp(device),
        Errno::PERM => of_programs(error),
        _ => {
            let unknown = "dmesg may have the driver's reason; BPF links need Linux 5.9";
            Error::new(format!("{driver} refused a native XDP program on {name} ({error})"))
                .remedy(device.driver().other_refusals.value.unwrap_or(unknown))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    #[test]
    fn the_remedy_depends_on_the_call_that_failed() {
        let device = described::device("ice");
        let config = Config::minimal(2, 0, Mode::Copy);
        let remedy =
            |call: SetupCall, errno| of_queue(&device, &config, call.failed(errno)).remedy.unwrap();
        assert!(remedy(SetupCall::XdpSocket, Errno::MFILE).contains("ulimit -n"));
        assert!(remedy(SetupCall::XdpBind, Errno::BUSY).contains("ss --xdp"));
        assert!(remedy(SetupCall::XdpBind, Errno::NOMEM).contains("dmesg"));
        assert_eq!(remedy(SetupCall::RegisterUmem, Errno::NOMEM), MORE_LOCKED_MEMORY);
        assert_eq!(remedy(SetupCall::NeedWakeup, Errno::NOSYS), USE_SOCKETS);
    }
}
