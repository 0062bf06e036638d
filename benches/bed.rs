//! Two private hosts on a veth pair, and programs that run in them.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;
use xdpbench::host::net::network::Network;
use xdpbench::sys::netlink::link::Link;

/// The addresses that `xdp-trafficgen xsk-udp` always uses.
pub const NEAR: &str = "10.10.10.16";
pub const FAR: &str = "10.10.10.32";
pub const FAR_MAC: &str = "02:00:00:00:00:32";
const NEAR_MAC: &str = "02:00:00:00:00:16";

/// What `scripts/setup` has fetched.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("xdpbench")
}

/// The folder of the xdpbench that was built with this program.
pub fn built() -> Result<PathBuf> {
    env::current_exe()?.ancestors().nth(2).map(Path::to_owned).context("finding xdpbench")
}

pub struct Host(Network);

impl Host {
    pub fn new() -> Result<Self> {
        let network = Network::private().context("the benchmarks need root")?;
        let host = Self(network);
        host.run(
            "sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; ip link set lo up'",
        )?;
        Ok(host)
    }

    fn join(&self, other: &Self, queues: u32) -> Result<()> {
        let there = other.0.namespace.as_ref().context("no namespace")?.as_fd();
        Ok(self.0.netlink.add_veth(["eth0"; 2], there, queues, 1500)?)
    }

    /// Starts a command line, with xdpbench, this program and the peers first on its PATH.
    pub fn spawn(&self, line: &str) -> Result<Process> {
        let (built, peers) = (built()?, cache().join("peers/run"));
        let path = format!(
            "{0}:{0}/examples:{1}:{2}:/usr/sbin",
            built.display(),
            peers.display(),
            env::var("PATH")?
        );
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=3", "900"])
            .args(shlex::split(line).context("quotes")?)
            .env("PATH", path);
        command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let child = self.0.enter(|| Ok(command.spawn()))??;
        Ok(Process { line: line.to_owned(), child, stdout, stderr })
    }

    /// The standard output of a command that has to succeed.
    pub fn run(&self, line: &str) -> Result<String> {
        self.spawn(line)?.finish()
    }

    /// The number at a JSON pointer in a command's output.
    pub fn figure(&self, line: &str, pointer: &str) -> Result<f64> {
        let document: Value = serde_json::from_str(&self.run(line)?)?;
        document
            .pointer(pointer)
            .and_then(Value::as_f64)
            .with_context(|| format!("no {pointer} from `{line}`"))
    }

    /// The metric of an xdpbench command's first run.
    pub fn metric(&self, line: &str) -> Result<f64> {
        self.figure(&format!("{line} --json"), "/runs/0/metric/value")
    }

    /// Starts a server, and waits until it listens on `port`.
    pub fn serve(&self, line: &str, port: u16) -> Result<Process> {
        let server = self.spawn(line)?;
        server.until("its port", || {
            Ok(!self.run(&format!("ss -Hltun sport = {port}"))?.is_empty())
        })?;
        Ok(server)
    }

    pub fn eth0(&self) -> Result<Link> {
        let links = self.0.netlink.links()?;
        links.into_iter().find(|link| link.name == "eth0").context("no eth0")
    }

    /// The kernel's count of frames that arrived on eth0, and when it was read.
    pub fn arrivals(&self) -> Result<(f64, Instant)> {
        Ok((self.eth0()?.counters.rx_packets as f64, Instant::now()))
    }

    /// The kernel's count of the UDP datagrams that programs have read.
    pub fn datagrams_read(&self) -> Result<f64> {
        let snmp = self.0.enter(|| Ok(fs::read_to_string("/proc/thread-self/net/snmp")))??;
        number_after(&snmp, "\nUdp: ")
    }

    /// Frames a second that arrive on eth0 over `window`.
    pub fn arrival_rate(&self, window: Duration) -> Result<f64> {
        let (before, from) = self.arrivals()?;
        sleep(window);
        let (after, to) = self.arrivals()?;
        Ok((after - before) / (to - from).as_secs_f64())
    }

    /// Waits until `sender`'s traffic flows.
    pub fn await_traffic(&self, sender: &Process) -> Result<()> {
        let (before, _) = self.arrivals()?;
        sender.until("traffic", || Ok(self.arrivals()?.0 > before + 200.0))
    }

    /// Has somebody else's native XDP program drop all that arrives.
    pub fn drop_everything(&self) -> Result<Process> {
        let dropper = self.spawn("xdp-bench drop eth0 --interval 100")?;
        dropper.until("its program", || Ok(self.eth0()?.xdp.is_some()))?;
        Ok(dropper)
    }
}

pub struct Pair {
    pub near: Host,
    pub far: Host,
}

impl Pair {
    pub fn new() -> Result<Self> {
        Self::with_queues(1)
    }

    pub fn with_queues(queues: u32) -> Result<Self> {
        let (near, far) = (Host::new()?, Host::new()?);
        near.join(&far, queues)?;
        Self::configure(near, far)
    }

    /// With a third host between them, whose ports are `near` and `far`.
    pub fn bridged() -> Result<(Self, Host)> {
        let (near, far, bridge) = (Host::new()?, Host::new()?, Host::new()?);
        bridge.run("ip link add bridge up type bridge")?;
        for (host, port) in [(&near, "near"), (&far, "far")] {
            host.join(&bridge, 1)?;
            bridge.run(&format!("ip link set eth0 name {port} master bridge up"))?;
        }
        Ok((Self::configure(near, far)?, bridge))
    }

    fn configure(near: Host, far: Host) -> Result<Self> {
        for (host, (own, own_mac), (other, other_mac)) in
            [(&near, (NEAR, NEAR_MAC), (FAR, FAR_MAC)), (&far, (FAR, FAR_MAC), (NEAR, NEAR_MAC))]
        {
            host.run(&format!(
                "sh -ec 'ip link set eth0 address {own_mac} up; ip address add {own}/24 dev eth0
                ip neighbour add {other} lladdr {other_mac} dev eth0'"
            ))?;
        }
        near.0.await_carrier(&near.eth0()?)?;
        far.0.await_carrier(&far.eth0()?)?;
        Ok(Self { near, far })
    }
}

/// Interrupted and awaited when dropped.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let started = Instant::now();
        while !holds()? {
            if started.elapsed() > Duration::from_secs(20) {
                bail!("gave up on {what} of `{}`:\n{}", self.line, self.said()?);
            }
            sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// All that it has printed so far.
    pub fn said(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.stdout)? + &fs::read_to_string(&self.stderr)?)
    }

    /// The program's folder in /proc. Our child is the `timeout` that runs it.
    pub fn folder(&self) -> Result<PathBuf> {
        let children =
            Command::new("pgrep").args(["--parent", &self.child.id().to_string()]).output()?;
        Ok(Path::new("/proc").join(String::from_utf8(children.stdout)?.trim()))
    }

    /// A figure of its status, such as `VmRSS:` in KiB.
    pub fn status(&self, label: &str) -> Result<f64> {
        number_after(&fs::read_to_string(self.folder()?.join("status"))?, label)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.folder()?.join("fd"))?.count())
    }

    pub fn finish(mut self) -> Result<String> {
        ensure!(self.child.wait()?.success(), "`{}` failed:\n{}", self.line, self.said()?);
        Ok(fs::read_to_string(&self.stdout)?)
    }

    /// To the program and all that it started: `timeout` leads a process group of its own.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    pub fn interrupt(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            let _ = self.signal(Signal::CONT);
            kill_process(Pid::from_child(&self.child), Signal::INT)?;
            self.child.wait()?;
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.interrupt();
    }
}

/// The first number that follows the last `label` in `text`.
pub fn number_after(text: &str, label: &str) -> Result<f64> {
    let (_, rest) = text.rsplit_once(label).with_context(|| format!("no {label:?} in:\n{text}"))?;
    let words = rest.split(|c: char| !c.is_ascii_digit() && !".,".contains(c));
    words
        .filter_map(|word| word.replace(',', "").parse().ok())
        .next()
        .with_context(|| format!("no number after {label:?}"))
}

/// With `is_busy`, two programs that each take a core for most of a second, and leave it for as long.
pub fn spells(is_busy: bool) -> Result<Vec<Process>> {
    const SPELLS: &str = "bash -c 'while :; do timeout 0.$((RANDOM % 5 + 5)) sh -c \"while :; do :; \
                          done\"; sleep 0.$((RANDOM % 5 + 5)); done'";
    (0..if is_busy { 2 } else { 0 }).map(|_| Host::new()?.spawn(SPELLS)).collect()
}
