//! Test hosts, and the links between them.
//!
//! A host is a network namespace without a name, and its programs die with the test's thread, so
//! nothing outlives a test however it ends. No host has a link to the machine.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::Value;
use xdpbench::sys::namespace::Namespace;

use crate::process::{Finished, Json, Process, eventually};

pub const PORT: u16 = 5301;
/// An nftables match that leaves out the packets that open a flow, and their answers.
pub const NOT_HELLO: &str = "@th,64,16 != 0xb5db";
pub const HELLO: &str = "@th,64,16 == 0xb5db";
/// The far host of a [`Pair`].
pub const FAR: &str = "10.0.0.2";
pub const FAR_V6: &str = "fd00::2";
pub const FAR_MAC: &str = "02:00:00:00:00:02";
/// The engines that both send and receive on veth.
pub const ENGINES: [&str; 4] = ["send", "mmsg", "gso", "xdp-copy"];
/// In front of a command, leaves it no more capabilities than an ordinary user has.
pub const UNPRIVILEGED: &str = "setpriv --bounding-set=-all --inh-caps=-all";

/// In front of a command, runs it ahead of all ordinary work, so that a busy machine does not change
/// its rates and times. Only for a few thousand packets per second, as it would starve the rest.
///
/// A virtual CPU may still stop for 20 ms. A search repeats such a trial, and the lower bound of a
/// single run allows for one.
pub const PUNCTUAL: &str = "chrt --rr 2";
/// The same for a command of many trials. It repeats those that were stalled, so it gives way to
/// single runs: each of its set-ups would take a CPU from them for a whole time slice.
pub const TRIALS: &str = "chrt --rr 1";
/// Such a command may spend several times its usual time on repeats.
pub const TRIALS_TIMEOUT: Duration = Duration::from_secs(300);

/// Held by tests that fill a core, so that only one of them runs at a time. The others mostly wait.
pub fn lock_cpus() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held by tests that run many [`TRIALS`], which would stall each other's.
pub fn lock_trials() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A busy hypervisor takes milliseconds to wake an idle CPU, which stalls every paced sender. So a
/// thread spins on each until the tests end, and gives way to any other work.
fn keep_cpus_awake() {
    let spin = |id| {
        core_affinity::set_for_current(core_affinity::CoreId { id });
        let own = rustix::thread::gettid().as_raw_pid().to_string();
        assert!(
            Command::new("chrt").args(["--idle", "--pid", "0", &own]).status().unwrap().success()
        );
        loop {
            thread::yield_now();
        }
    };
    for id in cpus() {
        thread::spawn(move || spin(id));
    }
}

/// Two CPUs that the tests may use.
pub fn cpus() -> [usize; 2] {
    let ids: Vec<_> = core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).collect();
    *ids.first_chunk().expect("these tests need two CPUs")
}

/// A folder that `scripts/setup test` has filled.
pub fn cached(name: &str) -> PathBuf {
    let home = || env::home_dir().unwrap().join(".cache");
    let folder =
        env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("xdpbench").join(name);
    assert!(folder.exists(), "{} is missing: run scripts/setup test", folder.display());
    folder
}

/// A cgroup with a CPU quota. Its processes must have ended before it is dropped.
pub struct Quota(PathBuf);

impl Quota {
    pub fn new(quota_us: u32, period_us: u32) -> Self {
        let version_1 = Path::new("/sys/fs/cgroup/cpu");
        let (mount, files) = match version_1.join("cpu.cfs_quota_us").exists() {
            true => (
                version_1,
                vec![
                    ("cpu.cfs_period_us", period_us.to_string()),
                    ("cpu.cfs_quota_us", quota_us.to_string()),
                ],
            ),
            false => {
                (Path::new("/sys/fs/cgroup"), vec![("cpu.max", format!("{quota_us} {period_us}"))])
            }
        };
        let quota = Self(mount.join(format!("xdpbench-test-{}", fastrand::u64(..))));
        fs::create_dir(&quota.0).unwrap();
        files.iter().for_each(|(file, value)| fs::write(quota.0.join(file), value).unwrap());
        quota
    }

    /// In front of a command, runs it in the cgroup.
    pub fn launcher(&self) -> String {
        format!("sh -c 'echo $$ >{}/cgroup.procs; exec \"$@\"' -", self.0.display())
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

pub struct Host(Namespace);

impl Host {
    /// A host with only `lo`, which sends no router solicitations or multicast reports.
    pub fn new() -> Self {
        static AWAKE: Once = Once::new();
        AWAKE.call_once(keep_cpus_awake);
        let host = Self(Namespace::create().expect("these tests need root"));
        host.sysctl("ipv6/conf/default/addr_gen_mode", "1");
        host.sysctl("ipv6/conf/default/router_solicitations", "0");
        host.sysctl("ipv6/conf/default/accept_dad", "0");
        let rule = filter_command("output", "icmpv6 type mld2-listener-report drop");
        host.ok(&format!("sh -ec \"{rule}; ip link set lo up\""));
        host
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_fd().as_raw_fd())
    }

    /// Runs `work` on a thread in the namespace. The sockets that it opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.enter(work).unwrap()
    }

    /// Starts a command line, split as a shell would. `xdpbench` is the one under test.
    pub fn spawn(&self, line: &str) -> Process {
        let built = Path::new(env!("CARGO_BIN_EXE_xdpbench")).parent().unwrap().display();
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig=KILL", "nsenter", &format!("--net={}", self.path())])
            .args(shlex::split(line).unwrap())
            .env("PATH", format!("{built}:{}:/usr/sbin:/sbin", env::var("PATH").unwrap()));
        Process::spawn(&mut command, line)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.spawn(line).finish()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).exits(0)
    }

    /// The one run of a `tx` that succeeds.
    #[track_caller]
    pub fn tx(&self, flags: &str) -> Value {
        self.ok(&format!("xdpbench tx --json {flags}")).only_run()
    }

    /// The one run of a [`PUNCTUAL`] command that succeeds. `cargo xtask test` runs the tests named
    /// `timed_*` alone, as another test's set-up or polling would stall them for 30 ms and more.
    #[track_caller]
    pub fn timed(&self, command: &str) -> Value {
        let test = thread::current();
        assert!(test.name().unwrap().contains("::timed_"), "name this test timed_*");
        self.ok(&format!("{PUNCTUAL} xdpbench {command} --json")).only_run()
    }

    /// A command of many [`TRIALS`] that succeeds.
    #[track_caller]
    pub fn trials(&self, command: &str) -> Finished {
        let process = self.spawn(&format!("{TRIALS} xdpbench {command} --json"));
        process.finish_within(TRIALS_TIMEOUT).exits(0)
    }

    /// Starts `rx` on eth0, and waits until it listens. [`Process::drain`] ends it.
    #[track_caller]
    pub fn listen(&self, flags: &str) -> Process {
        self.spawn(&format!(
            "xdpbench rx --iface eth0 -t 300 --json-stream --interval 30ms {flags}"
        ))
        .wait_for_stderr("listening")
    }

    /// A tcpdump that is ready to describe the next `count` frames to arrive on eth0.
    pub fn capture(&self, count: u32) -> Process {
        self.spawn(&format!(
            "tcpdump -i eth0 -Q in -nn -e -vv -s 1600 -Z root --immediate-mode -c {count}"
        ))
        .wait_for_stderr("listening on")
    }

    /// A kernel socket on [`PORT`] for both IP versions, with room for 100,000 small packets.
    pub fn udp_socket(&self) -> UdpSocket {
        let socket = self.enter(|| UdpSocket::bind(("::", PORT))).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 64 << 20).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        socket
    }

    /// Sets a file under /proc/sys/net.
    pub fn sysctl(&self, name: &str, value: &str) {
        self.enter(|| fs::write(format!("/proc/sys/net/{name}"), value)).unwrap();
    }

    /// Adds an nftables rule at a hook such as `input`.
    pub fn filter(&self, hook: &str, rule: &str) {
        self.ok(&filter_command(hook, rule));
    }

    /// The packets seen by the rules that have a `counter`.
    pub fn filtered(&self) -> u64 {
        let rules = self.ok("nft list ruleset").stdout;
        let counters = rules.split("counter packets ").skip(1);
        counters.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Counts and drops the test's UDP, so that no ICMP error answers it.
    pub fn count_and_drop_udp(&self) {
        self.filter("input", &format!("udp dport {PORT} {NOT_HELLO} counter drop"));
    }

    /// Drops the forwarded UDP that exceeds `pps`, after a burst of `bucket` packets.
    pub fn police(&self, pps: u32, bucket: u32) {
        let limit = format!("limit rate over {pps}/second burst {bucket} packets");
        self.filter("forward", &format!("meta l4proto udp {limit} drop"));
    }

    /// eth0, as `ip` describes it.
    pub fn link(&self) -> Value {
        self.ok("ip -json -stats link show eth0").json()[0].take()
    }

    pub fn frames_in(&self) -> u64 {
        self.link().count("/stats64/rx/packets")
    }

    pub fn frames_out(&self) -> u64 {
        self.link().count("/stats64/tx/packets")
    }

    /// An IPv4 counter of /proc/net/snmp, such as `Udp`'s `NoPorts`.
    pub fn counter(&self, protocol: &str, name: &str) -> u64 {
        let snmp = self.enter(|| fs::read_to_string("/proc/thread-self/net/snmp")).unwrap();
        let mut rows =
            snmp.lines().filter_map(|line| line.strip_prefix(protocol)?.strip_prefix(": "));
        let mut pairs = rows.next().unwrap().split(' ').zip(rows.next().unwrap().split(' '));
        pairs.find(|&(key, _)| key == name).unwrap().1.parse().unwrap()
    }
}

fn filter_command(hook: &str, rule: &str) -> String {
    let chain = format!("chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}");
    format!("nft 'table inet test {{ {chain}; }}'")
}

/// Joins two hosts on 10.0.`net`.0/24 and fd00:`net`::/64, the first as .1 and the second as .2.
///
/// As on a wire, checksums are real and large datagrams are segmented. Neighbours are static.
pub fn join(ends: [(&Host, &str); 2], net: u8, queues: u32) {
    let [(first, name), (second, peer)] = ends;
    let mac = |id| format!("02:00:00:00:{net:02}:{id:02}");
    let [one, two] =
        [1, 2].map(|id| format!("address {} numtxqueues {queues} numrxqueues {queues}", mac(id)));
    let there = second.path();
    first.ok(&format!("ip link add {name} {one} type veth peer name {peer} {two} netns {there}"));
    for ((host, name), (own, other)) in ends.into_iter().zip([(1, 2), (2, 1)]) {
        let known = format!("lladdr {} dev {name}", mac(other));
        host.ok(&format!(
            "sh -ec 'ethtool -K {name} tx off tx-udp-segmentation off
            ip -batch - <<END
            link set {name} up
            address add 10.0.{net}.{own}/24 dev {name}
            address add fd00:{net}::{own}/64 dev {name} nodad
            neighbour add 10.0.{net}.{other} {known}
            neighbour add fd00:{net}::{other} {known}\nEND'"
        ));
    }
    // The kernel starts a link's queue some time after its carrier comes.
    for (host, name) in ends {
        let state = || host.ok(&format!("ip -json link show {name}")).json()[0]["operstate"].take();
        eventually(|| (state() == "UP").then_some(())).expect("the link comes up");
    }
}

/// Two hosts whose `eth0` are the ends of a veth pair.
pub struct Pair {
    pub near: Host,
    pub far: Host,
}

impl Pair {
    pub fn new() -> Self {
        Self::with_queues(1)
    }

    pub fn with_queues(queues: u32) -> Self {
        let near = Host::new();
        let far = Host::new();
        join([(&near, "eth0"), (&far, "eth0")], 0, queues);
        Self { near, far }
    }

    pub fn with_mtu(mtu: u32) -> Self {
        let pair = Self::new();
        for host in [&pair.near, &pair.far] {
            host.ok(&format!("ip link set eth0 mtu {mtu}"));
        }
        pair
    }
}

/// Hosts whose `eth0` are 10.0.0.1, .2 and so on, on a bridge in the first host.
pub fn switched<const N: usize>() -> [Host; N] {
    let hosts = [(); N].map(|()| Host::new());
    hosts[0].ok("sh -ec 'ip link add eth0 up type bridge; ip address add 10.0.0.1/24 dev eth0'");
    for (host, id) in hosts[1..].iter().zip(2..) {
        hosts[0].ok(&format!(
            "ip link add port{id} up master eth0 type veth peer name eth0 netns {}",
            host.path()
        ));
        host.ok(&format!("sh -ec 'ip link set eth0 up; ip address add 10.0.0.{id}/24 dev eth0'"));
    }
    hosts
}

/// Two hosts with a router between them.
pub struct Routed {
    pub near: Host,
    pub router: Host,
    pub far: Host,
}

impl Routed {
    pub const FAR: &str = "10.0.1.2";
    pub const FAR_V6: &str = "fd00:1::2";

    pub fn new() -> Self {
        let Pair { near, far: router } = Pair::new();
        let far = Host::new();
        router.sysctl("ipv4/ip_forward", "1");
        router.sysctl("ipv6/conf/all/forwarding", "1");
        join([(&router, "eth1"), (&far, "eth0")], 1, 1);
        near.ok("ip route add 10.0.1.0/24 via 10.0.0.2");
        near.ok("ip route add fd00:1::/64 via fd00::2");
        far.ok("ip route add 10.0.0.0/24 via 10.0.1.1");
        far.ok("ip route add fd00::/64 via fd00:1::1");
        Self { near, router, far }
    }
}
