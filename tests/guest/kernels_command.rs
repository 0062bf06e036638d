//! `xdpbench kernels`: its verdicts and exit statuses with a script in QEMU's place, and one real
//! panic.

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::bed::{Linux, xdpbench};
use crate::stand_in;

/// Its boot flags say what the guest does. Rates differ a little from boot to boot.
const QEMU: &str = r#"
    echo Linux >console
    echo >>"$0.boots"
    case $* in
        *panics*) exit ;;
        *hangs*) : >"$0.hangs"; exec sleep 300 ;;
        *slow*) pps=50000 ;;
        *) pps=100000 ;;
    esac
    cat >stdout <<END
{"schema": 1, "version": "0.1.0", "command": [], "systems": [{"boot_id": "$$"}], "runs": [{
  "test": "udp", "status": "complete", "sender": {"system": 0}, "metric": {"name": "received_pps",
  "value": $((pps + $(wc -l <"$0.boots"))), "better": "higher"}}]}
END
    echo exit 0"#;

/// The command, with a temporary folder of its own to show what it leaves behind.
struct Kernels {
    command: Command,
    temporary: TempDir,
    stand_ins: TempDir,
}

impl Kernels {
    fn new(kernel: PathBuf, flags: &str) -> Self {
        let [temporary, stand_ins] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut command = xdpbench("kernels");
        command.arg(kernel).args(flags.split_whitespace()).env("TMPDIR", temporary.path());
        Self { command, temporary, stand_ins }
    }

    fn scripted(flags: &str) -> Self {
        let mut kernels = Self::new("vmlinuz".into(), flags);
        let [_, qemu] = stand_in::write(kernels.stand_ins.path(), QEMU);
        kernels.command.env("XDPBENCH_QEMU", qemu).current_dir(&kernels.stand_ins);
        kernels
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

fn runs(result: &Value) -> &[Value] {
    result["runs"].as_array().unwrap()
}

#[track_caller]
fn note<'a>(run: &'a Value, code: &str) -> &'a str {
    let found = run["notes"].as_array().unwrap().iter().find(|note| note["code"] == code);
    found.unwrap_or_else(|| panic!("no note {code} in {run:#}"))["message"].as_str().unwrap()
}

#[test]
fn a_slower_side_fails_the_gate_and_boots_are_paired() {
    let kernels = Kernels::scripted("--emulate --fail-on-regression --json --verbose");
    let (stdout, stderr) = kernels.cmdlines(&["", "slow"]).exits_with(3);
    assert!(stderr.contains("slower") && stderr.contains("3:3 paired"), "{stderr}");
    let result: Value = serde_json::from_str(&stdout).unwrap();
    let sides = runs(&result).iter().map(|run| run["parameters"]["variant"].as_str().unwrap());
    assert_eq!(Vec::from_iter(sides), ["6.0", "6.0 slow"].repeat(3));
}

#[test]
fn bisecting_judges_the_new_side_skips_one_that_does_not_boot_and_stops_without_a_base() {
    for (cmdlines, status) in
        [(["", "same"], 0), (["", "slow"], 1), (["", "panics"], 125), (["panics", ""], 128)]
    {
        Kernels::scripted("--emulate --bisect").cmdlines(&cmdlines).exits_with(status);
    }
    Kernels::scripted("absent.deb --emulate --bisect").exits_with(125);
}

#[test]
fn a_hang_is_a_result_at_the_timeout() {
    let kernels = Kernels::scripted("--emulate --repeat 1 --timeout 0.2 --json");
    let (stdout, _) = kernels.cmdlines(&["hangs"]).exits_with(1);
    let result: Value = serde_json::from_str(&stdout).unwrap();
    assert!(note(&runs(&result)[0], "guest-hung").contains("--timeout 0.2"));
}

#[test]
fn a_panic_is_a_result_and_the_next_guest_runs() {
    let folder = Linux::V6_12.folder();
    let image = folder.join(format!("boot/vmlinuz-{}", Linux::V6_12.kernel().release()));
    let parts = format!("{},{}", image.display(), folder.join("lib/modules").display());
    let saved = tempfile::NamedTempFile::new().unwrap();
    let one_short_run = "--emulate --guest-cpus 1 --path veth --engine mmsg --count 640 --repeat 1";
    let flags = format!("{one_short_run} -o {}", saved.path().display());
    // With no first process and no disk, the kernel panics.
    let (stdout, stderr) =
        Kernels::new(parts.into(), &flags).cmdlines(&["rdinit=/absent", ""]).exits_with(1);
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
fn an_interrupt_keeps_what_was_measured_and_leaves_nothing() {
    let mut kernels = Kernels::scripted("--emulate --json").cmdlines(&["", "hangs"]);
    let mut child = kernels.command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    while !kernels.stand_ins.path().join("qemu.hangs").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(10));
    }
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
    let empty = tempfile::tempdir().unwrap();
    let given = |path: PathBuf| Kernels::new(path, "--emulate");
    let flagged = Kernels::scripted;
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
