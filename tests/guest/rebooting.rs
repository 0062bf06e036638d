//! `--reboot`, in a guest with a disk and systemd. QEMU's `-kernel` stands in for the boot loader.
//!
//! The campaign's logic and its endings are tested on a scripted host, in src/experiment/campaign.
//! `XDPBENCH_EVERY_ENDING=1` adds an abort, a reset, a boot from an entry with the campaign's flags
//! and a panic to the campaign that runs whole.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::bed::{self, Linux, Output, Outputs};

/// The campaign switches `hardened_usercopy`, as the CPU's mitigations are slow to emulate.
const CMDLINE: &str = "console=ttyS0 quiet rw tsc=reliable cryptomgr.notests no_timer_check \
    mitigations=off init_on_alloc=0 norandmaps rd.password=hunter2";
/// kexec needs the compressed image, and this one's is quick to unpack.
const LINUX: Linux = Linux::V6_12;
const DEADLINE: &str = "1200";

/// Runs `rebooting.sh` in each boot, until that powers the guest off.
fn run(every_ending: bool) -> Outputs {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("set -- {every_ending}");
    let script = [&arguments, include_str!("bed.sh"), include_str!("rebooting.sh")].join("\n");
    fs::write(folder.path().join("script"), script).unwrap();
    let mut make = Command::new("bash");
    make.args(["-c", include_str!("disk.sh"), "disk.sh"]).current_dir(&folder);
    make.args([bed::cached("systemd"), LINUX.folder(), env!("CARGO_BIN_EXE_xdpbench").into()]);
    assert!(make.status().unwrap().success());

    let mut qemu = Command::new("timeout");
    qemu.arg(DEADLINE).arg(bed::qemu()).current_dir(&folder);
    let machine = "-accel tcg -machine q35 -m 512 -smp 2 -nodefaults -display none -kernel kernel \
        -initrd initramfs -drive file=disk,format=raw,if=virtio -serial file:console -serial file:output";
    qemu.args(machine.split(' ')).args(["-append", CMDLINE]);
    let qemu = qemu.args(["-cpu", "max,la57=off,erms=off,fsrm=off"]).output().unwrap();

    let [console, output] =
        ["console", "output"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let printed =
        [&qemu.stderr, &console, &output].map(|bytes| String::from_utf8_lossy(bytes)).join("\n");
    assert!(qemu.status.success() && printed.contains("last.traces"), "{printed}");
    Outputs::parse(&output)
}

/// Each boot's side, and whether it gave figures.
fn boots(result: &Value) -> Vec<(&str, bool)> {
    let systems = result["systems"].as_array().unwrap().iter();
    systems
        .map(|system| (system["label"].as_str().unwrap(), system["boot_id"].is_string()))
        .collect()
}

#[test]
fn a_campaign_ends_on_the_original_kernel_however_it_ends() {
    let every_ending = env::var_os("XDPBENCH_EVERY_ENDING").is_some();
    let outputs = run(every_ending);
    let original = outputs["traces"].text();
    assert!(original.starts_with(&format!("{CMDLINE}\n0\n")));
    for stage in ["refused", "whole", "last"] {
        assert_eq!(outputs[&format!("{stage}.traces")].text(), original, "{stage}");
    }
    for (name, words) in [
        ("no_campaign", "no campaign has run"),
        ("no_terminal", "add --yes"),
        ("no_root", "run with sudo"),
        ("no_such", "choose from all, hardened_usercopy"),
        ("no_kernel", "name one of those that have: 6.12."),
        ("twice", "a campaign is under way"),
        ("copied", "were copied into /boot/copied.efi;"),
        ("lockdown", "lockdown"),
        ("disabled", "kexec_load_disabled forbids kexec; measure in QEMU"),
    ] {
        assert!(outputs[name].status == 1 && outputs[name].stderr.contains(words), "{name}");
    }
    assert!(outputs["listing"].text().contains("hardened_usercopy=off"));

    for words in ["restart 5 times", "UNPROTECTED", "drops every connection"] {
        assert!(outputs["no_terminal"].stderr.contains(words), "{words}");
    }
    assert!(outputs["whole"].stderr.contains("restart 3 times"));
    assert!(outputs["progress"].text().starts_with("Under way: 1 of 2 boots done"));
    assert!(outputs["whole.status"].stdout.contains("Ended after 2 of 2 boots"));
    let whole = outputs["whole.json"].json();
    assert_eq!(whole, outputs["saved"].json());
    let release = LINUX.kernel().release();
    assert_eq!(
        boots(&whole),
        [(release, true), (&format!("{release} hardened_usercopy=off"), true)]
    );
    let cmdlines = [0, 1].map(|boot| whole["systems"][boot]["cmdline"].as_str().unwrap());
    assert_eq!(cmdlines.map(|cmdline| cmdline.contains("hardened_usercopy=off")), [false, true]);
    for run in whole["runs"].as_array().unwrap() {
        assert_eq!(run["receiver"]["packets"], 640);
        assert_eq!(run["sender"]["workers"][0]["cpu"], 1, "CPU 0 may keep a mitigation");
    }

    assert_eq!(outputs["updater"].text(), "LoadState=masked");
    assert_eq!(outputs["installed"].text(), format!("options    {CMDLINE}"));
    assert_eq!(outputs["repaired"].text(), format!("options {CMDLINE}"));
    let Output { status, stderr, .. } = &outputs["whole.status"];
    assert!(*status == 1 && stderr.contains("were copied into /boot/copied.efi;"), "{stderr}");
    assert_eq!(outputs["readable"].text(), "");
    if every_ending {
        check_early_endings(&outputs);
    }
}

fn check_early_endings(outputs: &Outputs) {
    for stage in ["abort", "reset", "entry", "panic"] {
        assert_eq!(outputs[&format!("{stage}.traces")].text(), outputs["traces"].text(), "{stage}");
    }

    assert!(outputs["abort.status"].text().contains("Aborted after 0 of 6 boots"));

    assert_eq!(outputs["reset.status"].status, 1);
    assert!(outputs["reset.status"].stderr.contains("as booted: the host restarted while it was"));

    let panicked = outputs["panic.json"].json();
    let release = LINUX.kernel().release();
    assert_eq!(boots(&panicked), [(release, true), (&format!("{release} rdinit=<hidden>"), false)]);
    assert_eq!(panicked["runs"][0]["receiver"]["packets"], 640);
    assert_eq!(panicked["runs"][1]["notes"][0]["code"], "boot-failed");
    assert!(!panicked["systems"][1].to_string().contains("hunter2"));

    assert!(outputs["entry.status"].stderr.contains("as booted: the host restarted while it was"));
}
