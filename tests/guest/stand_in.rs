//! The choice of a mode, and guests that print nothing, with a script in QEMU's place.
//!
//! Each command gets a described CPU and a /dev of its own, where `kvm` is a plain file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Instant;

use crate::bed::Linux;

const DESCRIBE: &str = r#"mount --bind cpuinfo /proc/cpuinfo && mount -t tmpfs none /dev &&
    : >/dev/null && : >/dev/kvm && exec "$@""#;

/// What `mitigations --guest` said, and the arguments that `qemu` got.
fn run(cpu_flags: &str, flags: &str, qemu: &str) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let [cpuinfo, script, arguments] =
        ["cpuinfo", "qemu", "arguments"].map(|name| folder.path().join(name));
    fs::write(cpuinfo, format!("flags\t\t: {cpu_flags}\n")).unwrap();
    fs::write(&script, format!("#!/bin/sh\necho \"$@\" >{}\n{qemu}\n", arguments.display()))
        .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();

    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", DESCRIBE, "sh"]);
    command.args([env!("CARGO_BIN_EXE_xdpbench"), "mitigations", "--guest"]);
    command.arg(Linux::V6_12.folder()).args(flags.split_whitespace());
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
fn a_guest_that_prints_nothing_is_given_up_within_seconds() {
    let started = Instant::now();
    let (said, _) = run("vmx", "", "exec sleep 100");
    assert!(said.contains("the guest printed nothing") && said.contains("--emulate"), "{said}");
    assert!((10..40).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}

#[test]
fn a_guest_that_has_printed_or_gets_no_cpu_has_until_the_timeout() {
    // The second is a script that waits for a QEMU which cannot run. That one ends with it.
    let starved = "setpriv --pdeathsig KILL sh -c 'kill -STOP $$'; true";
    std::thread::scope(|scope| {
        for qemu in ["echo Linux >console; exec sleep 100", starved] {
            scope.spawn(move || {
                let (said, _) = run("fpu", "--timeout 15", qemu);
                assert!(said.contains("needs more than --timeout 15"), "{said}");
            });
        }
    });
}
