//! `xdpbench mitigations`. Whatever switches a mitigation does so inside a guest.

use std::fs;

use serde_json::Value;

use crate::bed::{Case, Linux, Outputs, guest, run, xdpbench};

/// Every trial loads `xdp-count`, which this kernel's verifier passes the fastest.
const LINUX: Linux = Linux::V6_1;
/// Emulating its page table isolation costs far more than any other mitigation.
const CPU_WITH_PTI: &str = "Broadwell";
/// The emulator ignores these controls, and offers them only if it is forced to.
const CPU_WITH_CONTROLS: &str = "qemu64,+ssbd,+spec-ctrl,x-force-features=on";

/// Nothing else here has RHEL's files, so a folder in memory stands in for them.
const RUNTIME: &str = r#"
    folder=/sys/kernel/debug/x86
    values() { cat $folder/pti_enabled $folder/retp_enabled $folder/ibrs_enabled; }
    record no_systemd xdpbench mitigations --reboot --yes
    touch /.dockerenv
    record container xdpbench kernels --reboot --yes

    mount -t tmpfs none /sys/kernel/debug
    mkdir $folder
    echo 1 >$folder/pti_enabled
    echo 0 >$folder/retp_enabled
    echo 3 >$folder/ibrs_enabled
    record unasked xdpbench mitigations --runtime
    record whole xdpbench mitigations --runtime --yes --repeat 2 -t 0.01 --only ibrs,spec_store_bypass --json
    record whole.values values

    start interrupted xdpbench mitigations --runtime --yes -t 0.1 --only all
    await grep -q 0 $folder/ibrs_enabled
    finish interrupted TERM
    record interrupted.values values

    mount -o remount,ro /sys/kernel/debug
    record stuck xdpbench mitigations --runtime --yes --repeat 2 -t 0.01 --only pti --json
"#;

/// Whether each engine's two boots of a side are within a factor of two. If not, this host has
/// stalled the emulator, and two pairs cannot show a cost.
fn boots_agree(result: &Value) -> bool {
    let runs = result["runs"].as_array().unwrap();
    let (first, second) = runs.split_at(runs.len() / 2);
    let pps = |run: &Value| run["metric"]["value"].as_f64().unwrap();
    first.iter().zip(second).all(|(one, other)| (0.5..2.0).contains(&(pps(one) / pps(other))))
}

#[test]
fn pti_costs_a_guest_more_per_packet_of_send_than_of_af_xdp() {
    let folder = tempfile::tempdir().unwrap();
    let mut command =
        xdpbench("mitigations --emulate --guest-cpus 1 --only pti --repeat 2 -t 0.05");
    command.args(["-o", "costs.json", "--guest-cpu", CPU_WITH_PTI, "--cmdline", "nospectre_v2"]);
    command.arg("--guest").arg(LINUX.folder());
    let mut measure = || -> (String, Value) {
        let output = command.current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let saved = fs::read(folder.path().join("costs.json")).unwrap();
        (String::from_utf8(output.stdout).unwrap(), serde_json::from_slice(&saved).unwrap())
    };
    let (text, result) =
        Some(measure()).filter(|(_, result)| boots_agree(result)).unwrap_or_else(measure);
    assert!(text.lines().next().unwrap().contains("not a real CPU's"), "{text}");

    let cost = &result["mitigation_costs"][0];
    assert_eq!((&cost["name"], &cost["pairs"]), (&"pti".into(), &2.into()), "{cost}");
    let ns = |index: usize, engine: &str| {
        assert_eq!(cost["engines"][index]["engine"], engine, "{cost}");
        cost["engines"][index]["ns_per_packet"]["value"].as_f64().unwrap()
    };
    assert!(ns(0, "send") > ns(2, "xdp-copy").max(0.0), "{cost}");
    let off = &result["systems"][1];
    let without = off["null_syscall_ns"].as_f64().unwrap();
    assert!(cost["ns_per_syscall"]["value"].as_f64().unwrap() > without, "{cost}");
    assert_eq!(off["vulnerabilities"]["meltdown"], "Vulnerable");
    let off = &off["mitigations"];
    assert!(off["pti"].is_null() && off["mds"].is_string() && off["hardened_usercopy"] == "on");

    let report = xdpbench("report costs.json").current_dir(&folder).output().unwrap();
    assert!(String::from_utf8(report.stdout).unwrap().starts_with(&text));
}

#[test]
fn switches_at_run_time_are_put_back_and_one_that_is_stuck_is_not_called_free() {
    let mut guest = guest(LINUX, &[]);
    guest.cpu_model = Some(format!("{CPU_WITH_CONTROLS},vendor=GenuineIntel"));
    guest.cmdline = "nopti nospectre_v2 norandmaps".into(); // the real ones only slow the emulator
    guest.modules.push("veth".into());
    run(&guest, [Case::new(RUNTIME, check_runtime)]);
}

fn check_runtime(outputs: &Outputs) {
    for (name, words) in [
        ("no_systemd", "not started by systemd"),
        ("container", "this is a container"),
        ("unasked", "echo 3 >/sys/kernel/debug/x86/ibrs_enabled"),
    ] {
        assert!(outputs[name].status == 1 && outputs[name].stderr.contains(words), "{name}");
    }
    assert!(outputs["no_systemd"].stderr.contains("--guest"));

    let whole = outputs["whole"].json();
    for system in whole["systems"].as_array().unwrap() {
        let in_force =
            Vec::from_iter(system["mitigations"].as_object().unwrap().keys().cloned()).join(" ");
        let expected = match system["label"].as_str().unwrap() {
            "as booted" => "ibrs pti",
            "ibrs off" => "pti",
            _ => "ibrs pti spec_store_bypass",
        };
        assert_eq!(in_force, expected);
        let bypass = &system["speculation"]["Speculation_Store_Bypass"];
        assert_eq!(bypass == "thread mitigated", in_force.ends_with("bypass"), "{bypass}");
    }
    let costs = whole["mitigation_costs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(costs.iter().map(|cost| &cost["pairs"])), [2, 2]);

    assert_eq!(outputs["interrupted"].status, 143);
    for name in ["whole.values", "interrupted.values"] {
        assert_eq!(Vec::from_iter(outputs[name].text().lines()).join(" "), "1 0 3");
    }
    let stuck = &outputs["stuck"].json()["mitigation_costs"][0];
    assert_eq!(stuck["status"], "not-switched");
    assert!(stuck["engines"].as_array().unwrap().is_empty());
}
