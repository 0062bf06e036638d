//! Two private network namespaces joined by a veth pair, or by a third that forwards between two
//! pairs. They are removed when the process ends.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Mode, OFlags};
use rustix::thread::{CpuSet, Pid};

use super::napi;
use super::network::Network;
use crate::host::machine::privileges::{self, Capability};
use crate::host::nic::refusal;
use crate::sys::bpf::{AttachMode, Attachment, XdpProgram};
use crate::sys::namespace::{self, Namespace};
use crate::sys::netlink::link::Link;
use crate::sys::{Call, CallResult};
use results::error::{Context, Error, Result};

pub const NAME: &str = "veth0";
const NEAR: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
/// The far end, or on a routed path the router.
const NEXT_HOP: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2));
/// The router's other side, and the far end behind it.
const FAR_GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 0, 1));
const ROUTED_FAR: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 0, 2));
const PREFIX_LEN: u8 = 30;
const NEEDED: [Capability; 2] = [Capability::SysAdmin, Capability::NetAdmin];

/// How entering a user namespace went, if that was tried.
static USER_NAMESPACE: OnceLock<CallResult<()>> = OnceLock::new();

/// How the namespace between the ends forwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Forwarding {
    Route,
    Bridge,
    XdpRedirect,
}

pub struct VethPair {
    pub near: Arc<Network>,
    pub far: Arc<Network>,
    pub far_address: IpAddr,
    /// It lasts as long as this value does.
    pub forwarder: Option<Forwarder>,
}

pub struct Forwarder {
    _program: Option<Attachment>,
    pub network: Network,
}

impl VethPair {
    /// Without root, tries a user namespace. The process must still have one thread.
    pub fn gain_permission() {
        if privileges::missing(&NEEDED).is_some() {
            // AppArmor can allow the user namespace, and then deny every use of its capabilities.
            let gained = namespace::enter_new_user_namespace().and_then(|()| Namespace::create());
            let _ = USER_NAMESPACE.set(gained.map(drop));
        }
    }

    pub fn check_allowed() -> Result<()> {
        let cause = match (USER_NAMESPACE.get(), privileges::missing(&NEEDED)) {
            (Some(Err(error)), _) => format!(
                "a private veth pair needs root, as user namespaces are forbidden here ({error})"
            ),
            (_, Some(missing)) => format!("a private veth pair needs root ({missing})"),
            _ => return Ok(()),
        };
        Err(Error::new(cause).remedy(
            "run with sudo to add it, and with it the AF_XDP engines; a container needs \
             --cap-add SYS_ADMIN --cap-add NET_ADMIN",
        ))
    }

    /// Prepares the calling thread, which is in a private namespace, to start the user's commands.
    pub fn prepare_for_commands() -> Result<()> {
        let mounted = namespace::show_own_sysfs();
        if !matches!(USER_NAMESPACE.get(), Some(Ok(()))) {
            return mounted.context("giving the command its own /sys");
        }
        // Only here are our capabilities safe to pass on: they give no power over the host or its /sys.
        Ok(namespace::pass_on_capabilities()?)
    }

    pub fn create(forwarding: Option<Forwarding>, queues: u32, mtu: u32) -> Result<Self> {
        Self::check_allowed()?;
        let near = Arc::new(quiet_network()?);
        let far = Arc::new(quiet_network()?);
        let mut pair = Self { near, far, far_address: NEXT_HOP, forwarder: None };
        let Some(forwarding) = forwarding else {
            let [near, far] = join([(&pair.near, NAME), (&pair.far, NAME)], queues, mtu)?;
            make_neighbours((&pair.near, &near, NEAR), (&pair.far, &far, NEXT_HOP))?;
            return Ok(pair);
        };
        let middle = quiet_network()?;
        let [near, ingress] = join([(&pair.near, NAME), (&middle, "in")], queues, mtu)?;
        let [egress, far] = join([(&middle, "out"), (&pair.far, NAME)], queues, mtu)?;
        let mut program = None;
        match forwarding {
            Forwarding::Route => {
                // A new namespace takes its IPv4 settings from the host.
                set(&middle, "ipv4/ip_forward", "1")?;
                set(&middle, "ipv4/conf/all/rp_filter", "0")?;
                set(&middle, "ipv4/conf/in/rp_filter", "0")?;
                make_neighbours((&pair.near, &near, NEAR), (&middle, &ingress, NEXT_HOP))?;
                make_neighbours((&middle, &egress, FAR_GATEWAY), (&pair.far, &far, ROUTED_FAR))?;
                pair.near.netlink.add_default_route(NEXT_HOP)?;
                middle.netlink.add_default_route(ROUTED_FAR)?;
                pair.far.netlink.add_default_route(FAR_GATEWAY)?;
                pair.far_address = ROUTED_FAR;
            }
            Forwarding::Bridge => {
                middle.netlink.add_bridge("bridge").map_err(|error| {
                    Error::from(error).remedy("the kernel needs its bridge module")
                })?;
                let bridge = middle.device_named("bridge")?.link.index;
                for port in [&ingress, &egress] {
                    middle.await_carrier(port)?;
                    middle.netlink.set_master(port.index, bridge)?;
                }
                // The far end never sends, so the bridge would flood.
                middle.netlink.add_bridge_entry(egress.index, far.mac.unwrap_or_default())?;
            }
            Forwarding::XdpRedirect => {
                let forward = XdpProgram::forwarding(egress.index).map_err(|error| {
                    refusal::of_programs(error).remedy("run with sudo, or choose another --path")
                })?;
                program = Some(middle.enter(|| {
                    forward.attach(ingress.index, AttachMode::Native).map_err(|error| {
                        Error::new(format!("veth refuses the forwarding program ({error})"))
                            .remedy("use a smaller -l")
                    })
                })?);
            }
        }
        if forwarding != Forwarding::Route {
            make_neighbours((&pair.near, &near, NEAR), (&pair.far, &far, NEXT_HOP))?;
        }
        middle.await_carrier(&egress)?;
        pair.forwarder = Some(Forwarder { _program: program, network: middle });
        Ok(pair)
    }

    /// Writes one of the far device's files in sysfs.
    fn set_far(&self, file: &str, value: &str, what: &'static str) -> CallResult<()> {
        let Some(namespace) = &self.far.namespace else { return Ok(()) };
        let (path, flags) = (format!("class/net/{NAME}/{file}"), OFlags::WRONLY | OFlags::CLOEXEC);
        let file = rustix::fs::openat(namespace.sysfs()?, path, flags, Mode::empty()).call(what)?;
        rustix::io::write(file, value.as_bytes()).call(what).map(drop)
    }

    /// Has `cpu` do the far end's receive work, in its softirq.
    pub fn steer_far_to(&self, cpu: u32) -> Result<()> {
        let mask = format!("{:x}{}", 1_u32 << (cpu % 32), ",00000000".repeat(cpu as usize / 32));
        self.set_far("queues/rx-0/rps_cpus", &mask, "rps_cpus").map_err(|error| {
            Error::new(format!("the receive work cannot be steered to the reader's CPU ({error})"))
                .remedy("run with sudo, on a kernel with CONFIG_RPS")
        })
    }

    /// Moves the far end's receive work from the sender's softirq to threads on `cpus`, and returns
    /// the ids of those that could be found. An XDP program must be attached there first.
    pub fn thread_far_napi(&self, cpus: &[u32]) -> Result<Vec<u32>> {
        self.set_far("threaded", "1", "threaded NAPI")?;

        // Before Linux 6.8, or inside a PID namespace, the threads cannot be found and stay
        // unpinned.
        let index = self.far.device_named(NAME)?.link.index;
        let mut threads = self.far.netdev.napi_threads(index);
        threads.retain(|&thread| napi::serves(thread, NAME));
        for (&thread, &cpu) in threads.iter().zip(cpus.iter().cycle()) {
            let mut only = CpuSet::new();
            only.set(cpu as usize);
            if let Some(thread) = Pid::from_raw(thread as i32) {
                rustix::thread::sched_setaffinity(Some(thread), &only)
                    .call("pinning a NAPI thread")?;
            }
        }
        Ok(threads)
    }
}

/// A private namespace that has only `lo`.
pub fn private_lo() -> Result<Network> {
    VethPair::check_allowed()?;
    let network = quiet_network()?;
    network.netlink.set_up(network.device_named("lo")?.link.index)?;
    Ok(network)
}

/// Without IPv6, so that the devices' counters show only our packets.
fn quiet_network() -> Result<Network> {
    let network = Network::private()?;
    let _ = set(&network, "ipv6/conf/default/disable_ipv6", "1");
    Ok(network)
}

fn set(network: &Network, sysctl: &str, value: &str) -> Result<()> {
    let path = format!("/proc/sys/net/{sysctl}");
    network.enter(|| std::fs::write(&path, value).context(&path))
}

/// Makes a veth pair whose ends have these namespaces and names, and brings it up.
fn join(ends: [(&Network, &str); 2], queues: u32, mtu: u32) -> Result<[Link; 2]> {
    if let Some(namespace) = &ends[1].0.namespace {
        ends[0].0.netlink.add_veth(ends.map(|(_, name)| name), namespace.as_fd(), queues, mtu)?;
    }
    let [first, second] = ends.map(|(network, name)| {
        let link = network.device_named(name)?.link;
        network.netlink.set_up(link.index)?;
        Ok::<_, Error>(link)
    });
    Ok([first?, second?])
}

/// Gives both ends their addresses, and tells the first the second's MAC address.
fn make_neighbours(
    first: (&Network, &Link, IpAddr),
    second: (&Network, &Link, IpAddr),
) -> Result<()> {
    for (network, link, address) in [first, second] {
        network.netlink.add_address(link.index, address, PREFIX_LEN)?;
    }
    let (network, link, _) = first;
    let (_, neighbour, address) = second;
    Ok(network.netlink.add_neighbour(link.index, address, neighbour.mac.unwrap_or_default())?)
}
