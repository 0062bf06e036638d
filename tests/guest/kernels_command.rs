//! `xdpbench kernels`, always under emulation.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::bed::{Bed, Linux};

const ONE_SHORT_RUN: &str = "--emulate --guest-cpus 1 --path lo --engine mmsg --count 640";
/// With no first process and no disk, the kernel panics.
const PANIC: &str = "rdinit=/absent";
/// The kernel waits for a disk for ever.
const HANG: &str = "rdinit=/absent root=/dev/absent rootwait";

/// The command, with a temporary folder of its own to show what it leaves behind.
struct Kernels {
    command: Command,
    temporary: TempDir,
}

impl Kernels {
    fn new(kernels: &[PathBuf], flags: &str) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
        command.arg("kernels").args(kernels).args(flags.split_whitespace());
        command.env("TMPDIR", temporary.path());
        command.envs(Bed::new(Linux::V6_1).guest.qemu.map(|qemu| ("XDPBENCH_QEMU", qemu)));
        Self { command, temporary }
    }

    fn cmdlines(mut self, cmdlines: &[&str]) -> Self {
        self.command.args(cmdlines.iter().flat_map(|cmdline| ["--cmdline", cmdline]));
        self
    }

    fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Standard output and standard error.
    #[track_caller]
    fn exits_with(mut self, expected: i32) -> (String, String) {
        let _lock = lock_qemu();
        let Output { status, stdout, stderr } = self.command.output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "{stderr}");
        self.assert_nothing_is_left();
        (stdout, stderr)
    }

    /// QEMU runs in a folder below the temporary one.
    fn assert_nothing_is_left(&self) {
        assert_eq!(fs::read_dir(&self.temporary).unwrap().count(), 0);
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut folders =
            processes.filter_map(|entry| fs::read_link(entry.path().join("cwd")).ok());
        assert!(!folders.any(|folder| folder.starts_with(&self.temporary)));
    }
}

/// Held while a guest runs, so that only one runs at a time.
fn lock_qemu() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn runs(result: &Value) -> &[Value] {
    result["runs"].as_array().unwrap()
}

#[track_caller]
fn note<'a>(run: &'a Value, code: &str) -> &'a str {
    let found = run["notes"].as_array().unwrap().iter().find(|note| note["code"] == code);
    found.unwrap_or_else(|| panic!("no note {code} in {run:#}"))["message"].as_str().unwrap()
}

#[test]
fn instruction_counts_repeat_and_find_a_regression() {
    let folder = Linux::V6_1.folder();
    let mut boot = fs::read_dir(folder.join("boot")).unwrap().map(|entry| entry.unwrap().path());
    let image = boot.find(|path| path.to_string_lossy().contains("vmlinuz")).unwrap();
    let parts = format!("{},{}", image.display(), folder.join("lib/modules").display());
    let flags = "--instructions --path veth --engine xdp-copy --repeat 2 \
                 --fail-on-regression --json";
    // Checking every buffer that is made and freed takes many instructions.
    let (stdout, stderr) = Kernels::new(&[parts.into()], flags)
        .cmdlines(&["", "slub_debug=FZP,skbuff_head_cache"])
        .exits_with(3);
    assert!(stderr.contains("slower") && stderr.contains("2:2 paired"), "{stderr}");
    assert!(stderr.contains("do not show what mitigations cost"), "{stderr}");

    let result: Value = serde_json::from_str(&stdout).unwrap();
    let systems = result["systems"].as_array().unwrap();
    assert_eq!((systems.len(), runs(&result).len()), (4, 4));
    assert_ne!(systems[0]["label"], systems[1]["label"]);
    assert_ne!(systems[0]["boot_id"], systems[2]["boot_id"]);
    let (first, second) = runs(&result).split_at(2);
    for (first, second) in first.iter().zip(second) {
        assert_eq!(first["parameters"], second["parameters"]);
        assert_eq!((&first["repeat"], &second["repeat"]), (&0.into(), &1.into()));
        let system = &systems[second["sender"]["system"].as_u64().unwrap() as usize];
        assert_eq!(system["label"], second["parameters"]["variant"]);
        assert_eq!(first["metric"]["name"], "instructions_per_packet");
        assert!(note(first, "instruction-counts").contains("mitigations"));
        let [first, second] = [first, second].map(|run| run["metric"]["value"].as_f64().unwrap());
        assert!((1000.0..100_000.0).contains(&first), "{first}");
        assert!((second / first - 1.0).abs() < 0.01, "{first}, then {second}");
    }
}

#[test]
fn a_panic_is_a_result_and_the_next_guest_runs() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    let flags = format!("{ONE_SHORT_RUN} --repeat 1 -o {}", saved.path().display());
    let (stdout, stderr) =
        Kernels::new(&[Linux::V6_1.folder()], &flags).cmdlines(&[PANIC, ""]).exits_with(1);
    assert!(stderr.contains("the guest panicked: Kernel panic"), "{stderr}");
    assert!(stdout.contains("emulated time does not show what mitigations cost"), "{stdout}");

    let result: Value = serde_json::from_slice(&fs::read(&saved).unwrap()).unwrap();
    let [panicked, measured] = runs(&result) else { panic!("{result:#}") };
    assert_eq!((&panicked["status"], &panicked["sender"]["system"]), (&"failed".into(), &0.into()));
    assert!(note(panicked, "guest-panicked").contains("Unable to mount root"));
    assert!(panicked["started"].is_string(), "history places a result by its time");
    assert!(note(panicked, "guest-console").contains("Call Trace"));
    assert_eq!(
        (&measured["status"], &measured["sender"]["system"]),
        (&"complete".into(), &1.into())
    );
    assert!(note(measured, "emulated-time").contains("mitigations"));
}

#[test]
fn hangs_are_results_and_a_base_that_hangs_stops_bisecting() {
    let kernels = [Linux::V6_1.folder(), Linux::V6_1.folder()];
    let flags = format!("{ONE_SHORT_RUN} --repeat 1 --timeout 1 --bisect --json");
    let (stdout, _) = Kernels::new(&kernels, &flags).cmdlines(&[HANG]).exits_with(128);
    let result: Value = serde_json::from_str(&stdout).unwrap();
    let [first, second] = runs(&result) else { panic!("{result:#}") };
    assert!([first, second].iter().all(|run| note(run, "guest-hung").contains("--timeout 1")));
    assert!(second["parameters"]["variant"].as_str().unwrap().ends_with(" #2"));
}

#[test]
fn bisecting_skips_a_new_side_that_does_not_boot() {
    let flags = format!("{ONE_SHORT_RUN} --repeat 1 --bisect");
    Kernels::new(&[Linux::V6_1.folder()], &flags).cmdlines(&["", PANIC]).exits_with(125);
}

#[test]
fn an_interrupt_keeps_what_was_measured_and_leaves_nothing() {
    let flags = format!("{ONE_SHORT_RUN} --json");
    let mut kernels = Kernels::new(&[Linux::V6_1.folder()], &flags).cmdlines(&["", HANG]);
    let _lock = lock_qemu();
    let mut child = kernels.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("rootwait")));
    // Long enough for QEMU to start.
    thread::sleep(Duration::from_secs(2));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [measured] = runs(&result) else { panic!("{result:#}") };
    assert_eq!(measured["status"], "complete");
    kernels.assert_nothing_is_left();
}

#[test]
fn bad_inputs_are_refused_with_a_remedy() {
    let kernel = [Linux::V6_1.folder()];
    let empty = tempfile::tempdir().unwrap();
    let given = |path: PathBuf| Kernels::new(&[path], "--emulate");
    let flagged = |flags| Kernels::new(&kernel, flags);
    for (command, status, hint) in [
        (given("/absent.deb".into()), 1, "no file or folder \"/absent.deb\""),
        (given(empty.path().into()), 1, "no kernel image"),
        (given(env!("CARGO_MANIFEST_PATH").into()), 1, "not an x86 kernel image"),
        (flagged("--emulate --bisect"), 128, "nothing to be compared with"),
        (flagged("--instructions --count 64"), 2, "--count 6400"),
        (flagged("--instructions --time 1"), 2, "--time"),
        (flagged("--emulate --guest-binary /absent"), 1, "--guest-binary /absent"),
        (flagged("--emulate -o /absent/result.json"), 1, "cannot write"),
        (flagged("--emulate").env("XDPBENCH_QEMU", "/absent"), 1, "install QEMU"),
        (flagged("--emulate").env("PATH", "/absent"), 1, "install busybox"),
    ] {
        let (stdout, stderr) = command.exits_with(status);
        assert!(stdout.is_empty() && stderr.contains(hint), "no {hint:?} in {stderr}");
    }
}
