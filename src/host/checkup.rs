//! What this host and a NIC can do, and what is in the way. It sends nothing and changes nothing.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::device::{Carriers, Device};
use super::network::Network;
use super::privileges::{self, Capability};
use super::{refusal, xdp_limits};
use crate::error::{Error, Result};
use crate::sys::bpf::XdpProgram;
use crate::sys::bpf::live::LiveFrames;
use crate::sys::socket::UDP_SEGMENT;
use crate::sys::xsk;

/// What one receiving worker would like to lock.
const WANTED_LOCKED_MIB: u64 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Ok,
    /// Some engine or speed is out of reach.
    Limited,
    /// AF_XDP, or any test at all, will not run.
    Problem,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub iface: Option<String>,
    pub name: &'static str,
    pub status: Health,
    pub finding: String,
    pub remedy: Option<String>,
}

impl Check {
    /// `outcome` is what was found either way, and `severity` what a failure means.
    fn new(name: &'static str, severity: Health, outcome: Result<String>) -> Self {
        let (status, finding, remedy) = match outcome {
            Ok(finding) => (Health::Ok, finding, None),
            Err(error) => (severity, error.cause, error.remedy),
        };
        Self { iface: None, name, status, finding, remedy }
    }
}

pub fn of_host() -> Vec<Check> {
    let works = |what: &str| format!("{what} available");
    let sockets = xsk::probe().map(|()| works("AF_XDP sockets are")).map_err(refusal::of_sockets);
    let programs =
        XdpProgram::pass().map(|_| works("XDP programs are")).map_err(refusal::of_programs);
    let live = LiveFrames::load().map(|_| works("xdp-live is")).map_err(refusal::of_live_frames);
    vec![
        Check::new("privileges", Health::Problem, capabilities()),
        Check::new("locked memory", Health::Limited, locked_memory()),
        Check::new("AF_XDP", Health::Problem, sockets),
        Check::new("BPF", Health::Problem, programs),
        Check::new("live frames", Health::Limited, live),
        Check::new("UDP GSO", Health::Limited, segmentation()),
    ]
}

fn capabilities() -> Result<String> {
    match privileges::missing(&[&[Capability::NetRaw][..], &privileges::FOR_PROGRAMS].concat()) {
        None => Ok("all that the XDP engines need".into()),
        Some(missing) => Err(Error::new(format!("without {missing}, only the socket engines run"))
            .remedy(privileges::how_to_gain())),
    }
}

fn locked_memory() -> Result<String> {
    match privileges::lockable_bytes().map(|bytes| bytes >> 10) {
        None => Ok("unlimited".into()),
        Some(kib) if kib >> 10 >= WANTED_LOCKED_MIB => Ok(format!("{kib} KiB")),
        Some(kib) => Err(Error::new(format!(
            "{kib} KiB may be locked, and a receiving worker does best with {WANTED_LOCKED_MIB} MiB"
        ))
        .remedy(refusal::MORE_LOCKED_MEMORY)),
    }
}

fn segmentation() -> Result<String> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None);
    let works = socket.is_ok_and(|socket| UDP_SEGMENT.set(socket, 16).is_ok());
    works
        .then(|| "gso is available".into())
        .ok_or_else(|| Error::new("this kernel has no UDP_SEGMENT").remedy("gso needs Linux 4.18"))
}

pub fn of_interface(network: &Network, upper: &Device) -> Result<Vec<Check>> {
    let named = |device: &Device, check| Check { iface: Some(device.name().to_owned()), ..check };
    let mut checks = vec![named(upper, Check::new("link", Health::Problem, link(upper)))];
    for device in Carriers::of(network, upper)?.devices {
        let mut found = vec![
            Check::new("driver", Health::Limited, native(&device)),
            Check::new("zero-copy", Health::Limited, zero_copy(&device)),
            Check::new("queues", Health::Limited, queues(&device)),
            Check::new(
                "XDP program",
                Health::Problem,
                refusal::of_other_program(&device.link).map_or(Ok("none is attached".into()), Err),
            ),
        ];
        let mut obstacles: Vec<_> = xdp_limits::obstacles(&device).into_iter().map(Err).collect();
        if obstacles.is_empty() {
            obstacles
                .push(Ok(format!("nothing known stands in XDP's way at MTU {}", device.link.mtu)));
        }
        found.extend(
            obstacles
                .into_iter()
                .map(|outcome| Check::new("MTU and offloads", Health::Limited, outcome)),
        );
        checks.extend(found.into_iter().map(|check| named(&device, check)));
    }
    Ok(checks)
}

fn link(device: &Device) -> Result<String> {
    let name = device.name();
    match (device.link.is_up, device.link.has_carrier) {
        (true, true) => Ok("up, with carrier".into()),
        (true, false) => Err(Error::new("no carrier")
            .remedy(format!("check the cable and the far end: ip link show {name}"))),
        (false, _) => Err(Error::new("down").remedy(format!("run: ip link set {name} up"))),
    }
}

fn native(device: &Device) -> Result<String> {
    let driver = device.driver_name();
    match device.xdp {
        Some(features) if features.native => Ok(format!("{driver} has native XDP")),
        Some(_) => Err(Error::new(format!("{driver} has no native XDP"))
            .remedy("rx will use the slower generic mode")),
        None => Ok(format!("{driver}; a kernel before 6.3 shows native XDP only when it is tried")),
    }
}

fn zero_copy(device: &Device) -> Result<String> {
    match device.xdp {
        Some(features) if features.zero_copy => Ok(format!("{} has it", device.driver_name())),
        Some(_) => Err(refusal::no_zero_copy(device)),
        None => Ok("a kernel before 6.3 shows it only when it is tried".into()),
    }
}

fn queues(device: &Device) -> Result<String> {
    let (rx, tx) = (device.rx_queues(), device.tx_queues());
    let finding = format!("{rx} RX and {tx} TX, for one AF_XDP worker each");
    let most = device.channels.map_or(0, |channels| channels.max_combined.max(channels.max_tx));
    let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    match most.min(cpus) {
        useful if tx == 1 && useful > 1 => Err(Error::new(finding)
            .remedy(format!("for more, run: {}", device.set_queues_command(useful)))),
        _ => Ok(finding),
    }
}
