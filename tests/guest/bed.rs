//! The test bed: a guest with xdpbench in it, whose scripts record named outputs for the test.
//!
//! A script runs under `set -eu`, with the functions of `bed.sh` and `traffic.sh`. `far COMMAND`
//! runs a program in the far end's namespace.

use std::collections::BTreeMap;
use std::ops::Index;
use std::panic::{self, AssertUnwindSafe, Location};
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use serde_json::Value;
use xdpbench::boot::{Guest, Kernel, Nic, Outcome};

/// A program, not a function, so that `start` can signal what it runs.
const FAR: &str = "#!/bin/sh\nexec nsenter -t \"$FAR_PID\" -m -n -w\"$PWD\" -- \"$@\"\n";

/// Retpolines, zeroing and moving code from one process to the next are all slow to emulate.
pub const QUICK_FLAGS: &str = "mitigations=off init_on_alloc=0 norandmaps";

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

pub fn qemu() -> PathBuf {
    env::var_os("XDPBENCH_QEMU")
        .map_or_else(|| cached("qemu").join("qemu-system-x86_64"), PathBuf::from)
}

/// An xdpbench that boots its own guests, or none.
pub fn xdpbench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
    command.env("XDPBENCH_QEMU", qemu()).args(arguments.split_whitespace());
    command
}

/// What such a command prints with `--json`.
#[track_caller]
pub fn on_this_host(arguments: &str) -> Value {
    let output = xdpbench(arguments).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A script, and the check of what it records. A boot is slow, so cases share one.
pub struct Case {
    source: &'static Location<'static>,
    script: String,
    check: Box<dyn Fn(&Outputs)>,
}

impl Case {
    #[track_caller]
    pub fn new(script: impl Into<String>, check: impl Fn(&Outputs) + 'static) -> Self {
        Self { source: Location::caller(), script: script.into(), check: Box::new(check) }
    }

    /// Runs `script` first, such as a `join` of other interfaces.
    pub fn after(self, script: &str) -> Self {
        Self { script: format!("{script}\n{}", self.script), ..self }
    }
}

/// One CPU, `xdpbench`, `ip`, `ethtool`, and these pairs of NICs.
pub fn guest(linux: Linux, nic_pairs: &[Nic]) -> Guest<'static> {
    Guest {
        cmdline: QUICK_FLAGS.into(),
        nic_pairs: nic_pairs.into(),
        programs: [env!("CARGO_BIN_EXE_xdpbench"), "ip", "ethtool"].map(PathBuf::from).into(),
        files: vec![("/usr/local/bin/far".into(), FAR.into())],
        qemu: Some(qemu()),
        deadline: Duration::from_secs(900),
        ..Guest::new(linux.kernel())
    }
}

/// Runs the cases in order, each in a folder of its own, on the network that the one before left.
/// Every script has to succeed and every check to pass. `--nocapture` shows when each ended.
#[expect(clippy::print_stderr, reason = "the test harness captures it")]
pub fn run(guest: &Guest, cases: impl IntoIterator<Item = Case>) {
    let cases = Vec::from_iter(cases);
    let mut script = [include_str!("bed.sh"), include_str!("traffic.sh"), "make_far"].join("\n");
    for (index, case) in cases.iter().enumerate() {
        script += &format!("\nscript() {{\n{}\n}}\nrun_case {index}", case.script);
    }
    let boot = guest.run(&script).unwrap();
    let mut recorded = Outputs::parse(&boot.stdout);
    let mut failed = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let prefix = format!("{index}/");
        let own = recorded.0.extract_if(.., |name, _| name.starts_with(&prefix));
        let outputs =
            Outputs(own.map(|(name, output)| (name.replace(&prefix, ""), output)).collect());
        let check = move || {
            eprintln!("{} ended at {} s", case.source, outputs["script"].text());
            (case.check)(&outputs);
        };
        failed.extend(
            panic::catch_unwind(AssertUnwindSafe(check)).err().map(|_| case.source.to_string()),
        );
    }
    assert!(
        failed.is_empty() && boot.outcome == Outcome::Exited(0),
        "{:?}, and these failed: {failed:?}\n{}\n--- console\n{}",
        boot.outcome,
        String::from_utf8_lossy(&boot.stderr),
        boot.console_tail(),
    );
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
