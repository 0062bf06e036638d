//! The choice of a mode, and guests that print nothing, with a script in QEMU's place.
//!
//! Each command gets a described CPU and a /dev of its own, where `kvm` is a plain file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

/// Writes a kernel image that has only a header, and a QEMU that runs `script`, and returns both.
pub fn write(folder: &Path, script: &str) -> [PathBuf; 2] {
    let [kernel, qemu] = ["vmlinuz", "qemu"].map(|name| folder.join(name));
    let mut image = vec![0; 0x400];
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x20f] = 1; // the release is 0x100 bytes into the second sector
    image[0x300..0x303].copy_from_slice(b"6.0");
    fs::write(&kernel, image).unwrap();
    // Through a shell: a file that this process has open for writing could not be run.
    let mut writing = Command::new("sh");
    writing.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#]).arg(&qemu);
    assert!(writing.arg(script).status().unwrap().success());
    [kernel, qemu]
}

const DESCRIBE: &str = r#"mount --bind cpuinfo /proc/cpuinfo && mount -t tmpfs none /dev &&
    : >/dev/null && : >/dev/kvm && exec "$@""#;

/// What `mitigations --guest` said, and the arguments that `qemu` got.
fn run(cpu_flags: &str, flags: &str, qemu: &str) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let arguments = folder.path().join("arguments");
    fs::write(folder.path().join("cpuinfo"), format!("flags\t\t: {cpu_flags}\n")).unwrap();
    let [kernel, script] =
        write(folder.path(), &format!("echo \"$@\" >{}\n{qemu}", arguments.display()));

    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", DESCRIBE, "sh"]);
    command.args([env!("CARGO_BIN_EXE_xdpbench"), "mitigations", "--guest"]);
    command.arg(kernel).args(flags.split_whitespace());
    let output = command.env("XDPBENCH_QEMU", script).current_dir(&folder).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    let said = Vec::from_iter(stderr.split_whitespace()).join(" ");
    (said, fs::read_to_string(arguments).expect(&stderr))
}

#[test]
fn kvm_is_chosen_only_where_the_cpu_has_it_and_the_mode_is_named() {
    let lacking = "emulated, as KVM is not available (this CPU has neither vmx nor svm)";
    for (cpu_flags, flags, accelerator, mode) in [
        ("fpu hypervisor svm_lock", "", "tcg", lacking),
        ("fpu vmx", "", "kvm", "kvm"),
        ("svm fpu", "", "kvm", "kvm"),
        ("fpu vmx", "--emulate", "tcg", "emulated"),
    ] {
        let (said, arguments) = run(cpu_flags, flags, "true");
        assert!(arguments.contains(&format!("-accel {accelerator} ")), "{arguments}");
        assert!(said.starts_with(&format!("note: the guests' mode is {mode} [0/1]")), "{said}");
    }
}

#[test]
fn only_a_guest_that_could_have_printed_and_did_not_is_given_up_before_the_timeout() {
    // A script that waits for a QEMU which cannot run. That one ends with it.
    let starved = "setpriv --pdeathsig KILL sh -c 'kill -STOP $$'; true";
    let timed_out = "needs more than --timeout 12";
    std::thread::scope(|scope| {
        for (qemu, flags, words) in [
            ("exec sleep 300", "", "the guest printed nothing"),
            ("echo Linux >console; exec sleep 300", "--timeout 12", timed_out),
            (starved, "--timeout 12", timed_out),
        ] {
            scope.spawn(move || {
                let started = Instant::now();
                let (said, _) = run("vmx", flags, qemu);
                assert!(said.contains(words) && started.elapsed().as_secs() >= 10, "{said}");
            });
        }
    });
}
