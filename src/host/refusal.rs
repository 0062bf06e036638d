//! Turns the kernel's refusals of AF_XDP and BPF into a cause and a remedy.

use super::device::Device;
use super::privileges::{self, Capability};
use super::xdp_limits;
use crate::error::Error;
use crate::sys::netlink::link::Link;
use crate::sys::xsk::{Config, Mode};
use crate::sys::{CallError, Errno};

pub const MORE_LOCKED_MEMORY: &str =
    "raise the limit (ulimit -l unlimited), or run with CAP_IPC_LOCK, as sudo gives";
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
    denied("XDP programs", &privileges::FOR_PROGRAMS, error)
}

pub fn of_live_frames(error: CallError) -> Error {
    let refusal = denied("live frames", &privileges::FOR_PROGRAMS, error);
    match error.call {
        "bpf(BPF_PROG_RUN)" => {
            refusal.remedy("they need Linux 5.18 and its consent; xdp-copy needs neither")
        }
        _ => refusal,
    }
}

pub fn no_zero_copy(device: &Device) -> Error {
    Error::new(format!(
        "{}'s driver, {}, has no zero-copy AF_XDP",
        device.name(),
        device.driver_name()
    ))
    .remedy("xdp-copy works with any driver")
}

pub fn of_other_program(link: &Link) -> Option<Error> {
    let (name, program) = (&link.name, link.xdp?);
    let mode = if program.is_native { "xdp" } else { "xdpgeneric" };
    Some(
        Error::new(format!(
            "{name} already has an XDP program (id {}), which is never replaced",
            program.id
        ))
        .remedy(format!(
            "stop its owner or detach it (ip link set {name} {mode} off), or use --engine mmsg"
        )),
    )
}

/// Why a queue could not be opened.
pub fn of_queue(device: &Device, config: &Config, error: CallError) -> Error {
    let (name, queue) = (device.name(), config.queue);
    match (error.call, error.errno) {
        ("socket(AF_XDP)", Errno::MFILE) => {
            Error::new(error.to_string()).remedy("raise the limit of open files: ulimit -n")
        }
        ("socket(AF_XDP)" | "XDP_USE_NEED_WAKEUP", _) => of_sockets(error),
        ("XDP_UMEM_REG", Errno::NOBUFS | Errno::NOMEM) => {
            let wanted = config.umem_bytes() >> 10;
            Error::new(format!(
                "too little locked memory for the {wanted} KiB of {name}'s queue {queue} ({error})"
            ))
            .remedy(MORE_LOCKED_MEMORY)
        }
        ("bind", Errno::BUSY) => {
            Error::new(format!("queue {queue} of {name} has another AF_XDP socket"))
                .remedy("stop the program that holds it (ss --xdp -p), or choose other --queues")
        }
        ("bind", Errno::OPNOTSUPP) if config.mode == Mode::ZeroCopy => no_zero_copy(device),
        _ => Error::new(format!(
            "{} refused AF_XDP on queue {queue} of {name} in {:?} mode ({error})",
            device.driver_name(),
            config.mode
        ))
        .remedy(format!("see what is in the way: xdpbench doctor --iface {name}")),
    }
}

/// Why the driver did not take a program.
pub fn of_native_attach(device: &Device, error: CallError) -> Error {
    let (name, driver) = (device.name(), device.driver_name());
    xdp_limits::obstacles(device).into_iter().next().unwrap_or_else(|| match error.errno {
        Errno::OPNOTSUPP => Error::new(format!("{name}'s driver, {driver}, has no native XDP")),
        Errno::NOSPC if driver == "veth" => {
            Error::new(format!("{name} has fewer RX queues than its peer has TX queues"))
                .remedy("give both ends the same number: ethtool -L")
        }
        Errno::RANGE if driver == "veth" => {
            Error::new(format!("the MTU of {name}'s peer is too large for XDP"))
                .remedy("set it to 3498 or less")
        }
        Errno::PERM => of_programs(error),
        _ => Error::new(format!("{driver} refused a native XDP program on {name} ({error})"))
            .remedy("BPF links need Linux 5.9; dmesg may have the driver's reason"),
    })
}
