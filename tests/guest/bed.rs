//! The test bed: a guest with xdpbench in it, whose script records named outputs for the test.
//!
//! The script runs under `set -eu`, with the functions of `bed.sh` and `traffic.sh`. `far COMMAND`
//! runs a program in the far end's namespace.

use std::collections::BTreeMap;
use std::ops::Index;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use serde_json::Value;
use xdpbench::boot::{Boot, Guest, Kernel, Nic, Outcome};

/// A program, not a function, so that `start` and `timeout` can signal what it runs.
const FAR: &str = "#!/bin/sh\nexec /usr/local/bin/ip netns exec far \"$@\"\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Linux {
    V5_10,
    V6_1,
    V6_12,
    V7,
}

impl Linux {
    pub fn series(self) -> &'static str {
        ["5.10", "6.1", "6.12", "7"][self as usize]
    }

    pub fn folder(self) -> PathBuf {
        cached(&format!("kernels/{}", self.series()))
    }

    pub fn kernel(self) -> &'static Kernel {
        static OPENED: [OnceLock<Kernel>; 4] = [const { OnceLock::new() }; 4];
        OPENED[self as usize].get_or_init(|| Kernel::open(&[self.folder()]).unwrap())
    }
}

pub fn cached(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let folder = cache.join("xdpbench").join(name);
    let complete = folder.join(".complete").exists();
    assert!(complete, "{} is missing; run scripts/setup test", folder.display());
    folder
}

/// What an xdpbench command that boots its own guests, or none, prints with `--json`.
#[track_caller]
pub fn on_this_host(arguments: &str) -> Value {
    let qemu =
        env::var_os("XDPBENCH_QEMU").unwrap_or(cached("qemu").join("qemu-system-x86_64").into());
    let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
    let output = command
        .env("XDPBENCH_QEMU", qemu)
        .args(arguments.split(' '))
        .arg("--json")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub struct Bed {
    /// For a test to adjust: CPUs, modules, more programs, the deadline.
    pub guest: Guest<'static>,
    wiring: String,
}

impl Bed {
    /// One CPU, `xdpbench`, `ip` and `ethtool`, and no interface but `lo`.
    pub fn new(linux: Linux) -> Self {
        let chosen_qemu = env::var_os("XDPBENCH_QEMU").is_some();
        let guest = Guest {
            programs: [env!("CARGO_BIN_EXE_xdpbench"), "ip", "ethtool"].map(PathBuf::from).into(),
            files: vec![("/usr/local/bin/far".into(), FAR.into())],
            qemu: (!chosen_qemu).then(|| cached("qemu").join("qemu-system-x86_64")),
            deadline: Duration::from_secs(240),
            ..Guest::new(linux.kernel())
        };
        Self { guest, wiring: String::new() }
    }

    /// `eth0` (10.10.10.16/24) is joined to `eth0` in the namespace `far` (10.10.10.32/24). Both
    /// have carrier and no IPv6, and have sent nothing. The monitor calls them `nic0` and `nic1`.
    pub fn nics(linux: Linux, model: Nic) -> Self {
        let mut bed = Self { wiring: "join nic0 nic1".into(), ..Self::new(linux) };
        bed.guest.nic_pairs.push(model);
        bed
    }

    /// The same over a veth pair with this many queues.
    pub fn veth(linux: Linux, queues: u32) -> Self {
        let queues = format!("numtxqueues {queues} numrxqueues {queues}");
        let wiring = format!("ip link add v0 {queues} type veth peer name v1 {queues}; join v0 v1");
        let mut bed = Self { wiring, ..Self::new(linux) };
        bed.guest.modules.push("veth".into());
        bed
    }

    /// Fails the test unless the script runs to its end and exits with 0.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outputs {
        let parts = [include_str!("bed.sh"), include_str!("traffic.sh"), &self.wiring, script];
        let boot = self.boot(&parts.join("\n"));
        assert!(
            boot.outcome == Outcome::Exited(0),
            "{:?}\n--- recorded\n{}\n--- printed\n{}\n--- console\n{}",
            boot.outcome,
            String::from_utf8_lossy(&boot.stdout),
            String::from_utf8_lossy(&boot.stderr),
            boot.console_tail(),
        );
        Outputs::parse(&boot.stdout)
    }

    /// Runs a bare script, with no wiring and no `bed.sh`, however it ends.
    #[track_caller]
    pub fn boot(&self, script: &str) -> Boot {
        self.guest.run(script).unwrap()
    }
}

/// What the script recorded, by name.
pub struct Outputs(BTreeMap<String, Output>);

#[derive(Debug)]
pub struct Output {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
}

impl Outputs {
    pub fn parse(mut stream: &[u8]) -> Self {
        let mut outputs = BTreeMap::new();
        while let Some(newline) = stream.iter().position(|&byte| byte == b'\n') {
            let mut take = |length: usize| {
                String::from_utf8_lossy(stream.split_off(..length).unwrap()).into_owned()
            };
            let header = take(newline + 1);
            let [name, status, stdout, stderr] = header.split_whitespace().collect::<Vec<_>>()[..]
            else {
                panic!("{header:?} is not the header of an output");
            };
            let output = Output {
                status: status.parse().unwrap(),
                stdout: take(stdout.parse().unwrap()),
                stderr: take(stderr.parse().unwrap()),
            };
            assert!(outputs.insert(name.to_owned(), output).is_none(), "{name} was recorded twice");
        }
        Self(outputs)
    }
}

/// A boot is too slow to repeat for a closer look, so a failed test shows all that was printed.
impl Drop for Outputs {
    #[expect(clippy::print_stderr, reason = "the test harness captures it")]
    fn drop(&mut self) {
        for (name, output) in self.0.iter().filter(|_| thread::panicking()) {
            // A result's figures are on standard error too, and shorter.
            let stdout = if output.stdout.starts_with('{') { "" } else { &output.stdout };
            eprint!("--- {name}: exit status {}\n{stdout}{}", output.status, output.stderr);
        }
    }
}

impl Index<&str> for Outputs {
    type Output = Output;

    #[track_caller]
    fn index(&self, name: &str) -> &Output {
        assert!(self.0.contains_key(name), "{name} is not among {:?}", self.0.keys());
        &self.0[name]
    }
}

impl Output {
    /// The trimmed output of a command that has to have succeeded.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert!(self.status == 0, "{self:#?}");
        self.stdout.trim()
    }

    #[track_caller]
    pub fn number(&self) -> u64 {
        self.text().parse().unwrap()
    }

    /// The output as JSON, whatever the exit status: a run that fails still has a result.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("{error} in {self:#?}"),
        }
    }
}
