//! The commands of the manual's recipes, as they stand but for their durations.
//!
//! Each recipe has namespaces of its own, whose processes end with it. Its `eth0` is a veth, and a
//! command that ends with [`ON_THE_PEER`] runs in the background at the far end.
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ON_THE_PEER: &str = "# on 10.0.0.2";
const BED: &str = r#"
    mount -t tmpfs none /run
    mount -t sysfs none /sys
    ip link set lo up
    ip netns add peer
    ip link add eth0 up type veth peer name eth0 netns peer
    ip address add 10.0.0.1/24 dev eth0
    ip -n peer address add 10.0.0.2/24 dev eth0
    ip -n peer link set eth0 up
    on_the_peer() {
        ip netns exec peer "$@" 2>peer.log &
        until grep -qs listening peer.log; do sleep 0.1; done
    }
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/xdpbench
    export XDPBENCH_QEMU=$cache/qemu/qemu-system-x86_64 COMMIT=abc123
    for name in old.deb good tonight; do ln -s "$cache/kernels/6.1" $name; done
    ln -s "$cache/kernels/6.12" new.deb
    set -x"#;
const SHORTER: [(&str, &str); 10] = [
    ("sudo ", ""),
    (" suite ", " suite -t 0.1 --bitrate 10M "),
    ("--sustain 30m", "--sustain 4s -t 0.3 --only pps"),
    (" kernels ", " kernels --repeat 1 "),
    ("--runtime ", "--runtime --time-limit 1 "),
    ("--setup none=", "--time-limit 1 --setup none="),
    ("--restore", "--time-limit 1 --restore"),
    (" tx ", " tx -t 0.2 "),
    (" search ", " search -t 0.1 --pps 5k "),
    (" rfc2544 ", " rfc2544 -t 0.1 --pps 5k --frame-size 64 "),
];

/// Some hypervisors hide the CPU's controls, and `mitigations --runtime` then has nothing to switch.
fn has_speculation_controls() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    ["thread vulnerable", "thread mitigated", "conditional enabled", "conditional disabled"]
        .iter()
        .any(|state| status.contains(state))
}

/// Every command has to succeed, and their output to have all of `phrases`.
fn follow(recipe: &str, phrases: &[&str]) {
    // Each fills both cores.
    static LOCK: Mutex<()> = Mutex::new(());
    let _lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);

    let page = fs::read_to_string(format!("{ROOT}/docs/recipes/{recipe}.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut script = String::new();
    for line in blocks.flat_map(str::lines) {
        assert!(!line.contains("--reboot"), "that is only for a guest");
        let place = if line.ends_with(ON_THE_PEER) { "on_the_peer " } else { "" };
        let is_refused = line.contains("--runtime") && !has_speculation_controls();
        script += &match is_refused {
            true => format!("if {line} 2>&1; then exit 1; fi\n"),
            false => format!("{place}{line}\n"),
        };
    }
    let script = SHORTER.iter().fold(script, |script, (from, to)| script.replace(from, to));

    let folder = tempfile::tempdir().unwrap();
    let log = format!("{ROOT}/tests/reading/logs/iperf-3.22-client.txt");
    fs::copy(log, folder.path().join("iperf3.log")).unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_xdpbench")).parent().unwrap().display();
    let output = Command::new("timeout")
        .args("-s KILL 900 unshare --net --pid --kill-child --mount-proc sh -ec".split(' '))
        .arg(format!("{BED}\n{script}"))
        .env("PATH", format!("{built}:{}:/usr/sbin:/sbin", env::var("PATH").unwrap()))
        .env("COLUMNS", "200")
        .current_dir(&folder)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    for phrase in phrases {
        assert!(stdout.contains(phrase), "no {phrase:?} in:\n{stdout}");
    }
}

#[test]
fn compare_vm_types() {
    follow("vm-types", &["| flow pps, 1 flow |", "| reverse pps, ", "| pps per price, "]);
}

#[test]
fn repeat_the_iperf3_test() {
    let costs =
        if has_speculation_controls() { "What mitigations cost" } else { "no control in prctl" };
    follow("iperf3-test", &["instructions per packet", costs, "Scorecard"]);
}

#[test]
fn price_a_change() {
    follow("price-a-change", &["conntrack", "pfifo", "ns per packet", "| verdict |"]);
}

#[test]
fn gate_a_nightly_build() {
    follow("nightly-gate", &["instructions per packet", "inconclusive", "pps received"]);
}

#[test]
fn test_a_router() {
    follow("router", &["10.0.1.2", "latency", "RFC 2544"]);
}
