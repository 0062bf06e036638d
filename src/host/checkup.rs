//! The checks of `doctor`: what this host and a NIC support. They send and change nothing.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::machine::privileges::{self, Capability};
use super::machine::quota::CpuQuota;
use super::net::network::Network;
use super::net::rss;
use super::nic::device::{Device, HARDWARE_GRO, LRO};
use super::nic::drivers::Rule;
use super::nic::{refusal, tuning, xdp_limits};
use crate::sys::bpf::Buffers;
use crate::sys::bpf::live::LiveFrames;
use crate::sys::bpf::redirect::Redirector;
use crate::sys::socket::UDP_SEGMENT;
use crate::sys::xsk;
use results::error::{Error, Result};

/// The locked memory that one receiving worker needs for its full number of buffers.
const WANTED_LOCKED_MIB: u64 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Ok,
    /// Some engine is unavailable, or will be slower than it could be.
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
    let sockets = xsk::probe().map_err(refusal::of_sockets);
    let programs = Redirector::load(Buffers::Single).map(drop).map_err(refusal::of_programs);
    let live = LiveFrames::load(Buffers::Single).map(drop).map_err(refusal::of_live_frames);
    let available = |what| move |()| format!("{what} available");
    let container =
        privileges::container().map(|name| Check::new("container", Health::Ok, Ok(name)));
    let checks = [
        capabilities(sockets.is_ok(), programs.is_ok()),
        Check::new("locked memory", Health::Limited, locked_memory()),
        Check::new("AF_XDP", Health::Problem, sockets.map(available("AF_XDP sockets are"))),
        Check::new("BPF", Health::Problem, programs.map(available("XDP programs are"))),
        Check::new("live frames", Health::Limited, live.map(available("xdp-live is"))),
        Check::new("UDP GSO", Health::Limited, segmentation()),
    ];
    let quota = CpuQuota::current()
        .map(|quota| Check::new("CPU quota", Health::Limited, cpu_quota(&quota)));
    container.into_iter().chain(quota).chain(checks).collect()
}

/// A sender and a receiver each fill a core.
fn cpu_quota(quota: &CpuQuota) -> Result<String> {
    if quota.share >= 2.0 {
        return Ok(format!(
            "{}, so more than {:.0} workers are stopped at times",
            quota.in_words(),
            quota.share.floor()
        ));
    }
    Err(Error::new(format!("{}, so the workers are stopped at times", quota.in_words()))
        .remedy("raise the container's CPU limit to a whole core for each worker"))
}

/// What runs is told from what the kernel allowed: AF_XDP sends in copy mode without a program.
fn capabilities(has_sockets: bool, has_programs: bool) -> Check {
    let (severity, consequence) = match (has_sockets, has_programs) {
        (true, true) => (Health::Limited, "an XDP program may not attach"),
        (true, false) => (Health::Limited, "xdp-copy sends, but only the socket engines receive"),
        (false, true) => (Health::Problem, "xdp-copy and xdp-zerocopy do not run"),
        (false, false) => (Health::Problem, "only the socket engines run"),
    };
    let needed = [&[Capability::NetRaw][..], &privileges::FOR_PROGRAMS].concat();
    let outcome = match privileges::missing(&needed) {
        None => Ok("all that the XDP engines need".into()),
        Some(missing) => Err(Error::new(format!("without {missing}, {consequence}"))
            .remedy(privileges::how_to_gain())),
    };
    Check::new("privileges", severity, outcome)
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
    for device in network.lower_devices(upper)?.devices {
        let mut found = of_device(&device);
        if let Some(error) = rss::single_queue(network, &device, true) {
            found.push(Check::new("RSS", Health::Limited, Err(error)));
        }
        checks.extend(found.into_iter().map(|check| named(&device, check)));
    }
    Ok(checks)
}

fn of_device(device: &Device) -> Vec<Check> {
    let program =
        refusal::of_other_program(&device.link).map_or(Ok("none is attached".into()), Err);
    let mut checks = vec![
        Check::new("driver", Health::Limited, native(device)),
        Check::new("zero-copy", Health::Limited, zero_copy(device)),
        Check::new("queues", Health::Limited, queues(device)),
        Check::new("XDP program", Health::Problem, program),
    ];
    let mut settings: Vec<_> = xdp_limits::obstacles(device).into_iter().map(Err).collect();
    if settings.is_empty() {
        settings.push(Ok(format!("no known obstacle to XDP at MTU {}", device.link.mtu)));
    }
    let check = |outcome| Check::new("MTU and offloads", Health::Limited, outcome);
    checks.extend(settings.into_iter().map(check));
    let advice = [
        tuning::for_sending(device, 1),
        tuning::deferral(device, false),
        tuning::header_split(device),
    ];
    let check = |advice| Check::new("tuning", Health::Limited, Err(advice));
    checks.extend(advice.into_iter().flatten().map(check));
    checks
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
    match xdp_limits::has_native_xdp(device) {
        Some(true) => Ok(format!("{driver} has native XDP")),
        Some(false) if device.has_feature(LRO) || device.has_feature(HARDWARE_GRO) => {
            Err(refusal::no_native_xdp(device).remedy(
                "rx will use the slower generic mode, and have LRO and hardware GRO off meanwhile",
            ))
        }
        Some(false) => {
            Err(refusal::no_native_xdp(device).remedy("rx will use the slower generic mode"))
        }
        None => Ok(format!("{driver}; a kernel before 6.3 shows native XDP only when it is tried")),
    }
}

fn zero_copy(device: &Device) -> Result<String> {
    let is_supported = xdp_limits::has_zero_copy(device);
    if is_supported == Some(false) {
        return Err(refusal::no_zero_copy(device));
    }
    let obstacle = xdp_limits::zero_copy_obstacle(device);
    if let Some(obstacle) = obstacle.or_else(|| xdp_limits::missing_virtio_feature(device)) {
        return Err(obstacle);
    }
    Ok(match is_supported {
        Some(_) => format!("{} has it", device.driver_name()),
        None => "a kernel before 6.3 shows it only when it is tried".into(),
    })
}

fn queues(device: &Device) -> Result<String> {
    let rx = device.rx_queues();
    let tx = device.tx_queues();
    let finding = format!("{rx} RX and {tx} TX, for one AF_XDP worker each");
    let mut max_queues =
        device.channels.map_or(0, |channels| channels.max_combined.max(channels.max_tx));
    if device.driver().rules.iter().any(|rule| rule.value == Rule::HalfTheQueues) {
        max_queues /= 2;
    }
    let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    match max_queues.min(cpus) {
        useful if tx == 1 && useful > 1 => Err(Error::new(finding)
            .remedy(format!("for more, run: {}", device.set_queues_command(useful)))),
        _ => Ok(finding),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;

    /// Applies the commands that `doctor` advises until there are none. Returns those commands, and
    /// the remaining findings.
    fn follow_advice(mut device: Device) -> (Vec<String>, Vec<String>) {
        let mut commands = Vec::new();
        loop {
            let mut checks = of_device(&device);
            checks.retain(|check| check.status != Health::Ok);
            let command =
                |check: &Check| Some(check.remedy.as_ref()?.strip_prefix("run: ")?.to_owned());
            let Some(command) = checks.iter().find_map(command) else {
                return (commands, checks.into_iter().map(|check| check.finding).collect());
            };
            assert!(!commands.contains(&command), "`{command}` did not help");
            device = described::after(device, &command);
            commands.push(command);
        }
    }

    #[test]
    fn mainline_ena_has_native_xdp_though_it_boots_without_the_feature_bits() {
        let ena = described::ena("6.8.0-1021-aws");
        assert_eq!(native(&ena).unwrap(), "ena has native XDP");
        let (commands, left) = follow_advice(ena);
        assert_eq!(commands, ["ip link set eth0 mtu 3498", "ethtool -L eth0 combined 4"]);
        assert_eq!(left, ["eth0's driver, ena, has no zero-copy AF_XDP"]);
    }

    #[test]
    fn amazons_ena_keeps_its_queues_and_needs_a_smaller_mtu_only_for_zero_copy() {
        let ena = described::ena("2.17.0g");
        assert!(xdp_limits::obstacles(&ena).is_empty());
        assert_eq!(follow_advice(ena), (vec!["ip link set eth0 mtu 3498".into()], vec![]));
        assert_eq!(follow_advice(described::ena("2.13.3g")).0[1], "ethtool -L eth0 combined 4");
    }

    #[test]
    fn gve_is_told_of_every_setting_and_of_a_vpc_mtu_that_rules_out_zero_copy() {
        let expected = [
            "ethtool -K eth0 rx-gro-hw off",
            "ethtool -G eth0 rx-buf-len 2048",
            "ethtool -L eth0 rx 4 tx 4",
        ];
        assert_eq!(
            follow_advice(described::gve(1460)),
            (expected.map(String::from).into(), vec![])
        );
        let (commands, left) = follow_advice(described::gve(8896));
        assert_eq!(commands, expected);
        assert!(
            matches!(&left[..], [why] if why.contains("largest possible MTU, 8896")),
            "{left:?}"
        );
        assert_eq!(xdp_limits::chunk_size(&described::gve(1460), true), 2048);
        assert_eq!(xdp_limits::chunk_size(&described::gve(2000), true), 4096);
    }

    #[test]
    fn a_gve_queue_format_without_xdp_gets_no_advice_to_halve_the_queues() {
        let mut gve = described::gve(1460);
        gve.xdp = Some(crate::sys::netlink::netdev::XdpFeatures::from_bits(0));
        let (commands, left) = follow_advice(gve);
        assert!(commands.is_empty() && left[0].contains("no native XDP"), "{commands:?} {left:?}");
    }

    #[test]
    fn the_gve_of_linux_6_1_gets_no_advice_and_googles_own_does() {
        let advice = |version: &str| {
            let mut gve = Device { xdp: None, ..described::gve(1460) };
            gve.info.version = version.into();
            xdp_limits::obstacles(&gve).len()
        };
        assert_eq!([advice("1.0.0"), advice("1.4.5")], [0, 3]);
    }

    #[test]
    fn mlx5_has_zero_copy_though_an_offload_hides_it() {
        assert_eq!(follow_advice(described::mlx5(&[])), (vec![], vec![]));
        let mlx5 = described::mlx5(&[HARDWARE_GRO]);
        assert_eq!(zero_copy(&mlx5).unwrap(), "mlx5_core has it");
        assert!(xdp_limits::obstacles(&mlx5)[0].cause.contains("tcp-data-split off"));
        assert_eq!(follow_advice(mlx5), (vec!["ethtool -K eth0 rx-gro-hw off".into()], vec![]));
    }

    #[test]
    fn lro_virtual_functions_separate_queues_and_header_split_each_get_their_command() {
        let mut ixgbe = described::device("ixgbe");
        ixgbe.features.push(crate::host::nic::device::LRO.into());
        ixgbe.has_vfs = true;
        assert_eq!(
            follow_advice(ixgbe).0[..2],
            ["ethtool -K eth0 lro off", "echo 0 >/sys/class/net/eth0/device/sriov_numvfs"]
        );

        let mut bnxt = described::device("bnxt_en");
        let channels = bnxt.channels.as_mut().unwrap();
        channels.combined = 0;
        channels.rx = 4;
        channels.tx = 6;
        assert_eq!(follow_advice(bnxt).0[0], "ethtool -L eth0 rx 0 tx 0 combined 4");

        let mut gve = described::gve(1460);
        gve.rx_buffers.splits_headers = true;
        assert_eq!(follow_advice(gve).0[1], "ethtool -G eth0 tcp-data-split off");
    }

    #[test]
    fn ixgbevf_gets_generic_xdp_though_it_runs_programs() {
        let mut ixgbevf = described::device("ixgbevf");
        ixgbevf.xdp = Some(crate::sys::netlink::netdev::XdpFeatures::from_bits(0b11));
        assert_eq!(xdp_limits::has_native_xdp(&ixgbevf), Some(false));
        assert!(!xdp_limits::can_send_live_frames(&ixgbevf));
    }

    #[test]
    fn the_smaller_chunk_is_used_only_as_far_as_the_kernel_takes_it() {
        let chunk = |driver, mtu| {
            let mut device = described::device(driver);
            device.link.mtu = mtu;
            xdp_limits::chunk_size(&device, true)
        };
        assert_eq!([chunk("ice", 1766), chunk("ice", 1767)], [2048, 4096]);
        assert_eq!(["igb", "igc", "ixgbe", "newnic"].map(|driver| chunk(driver, 1500)), [4096; 4]);
    }
}
