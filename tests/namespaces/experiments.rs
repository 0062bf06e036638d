//! Lists, repeats, thresholds, and the shape of the result.

use std::fs;

use serde_json::{Value, json};

use crate::bed::{ENGINES, FAR, Pair};
use crate::process::Json;

#[test]
fn lists_and_repeats_run_interleaved() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let flags = "--engine mmsg,xdp-copy -l 16,100 --pps max --count 10 --repeat 2 --json";
    let runs = near.ok(&format!("xdpbench tx --to {FAR} {flags}")).runs();
    let describe =
        |run: &Value| json!([run["repeat"], run["sender"]["bytes"], run["sender"]["engine"]]);
    let round = [(160, "mmsg"), (160, "xdp-copy"), (1000, "mmsg"), (1000, "xdp-copy")];
    let expected = [0, 1].map(|repeat| round.map(|(bytes, engine)| json!([repeat, bytes, engine])));
    assert_eq!(Vec::from_iter(runs.iter().map(describe)), expected.concat());
    assert!(runs.iter().map(|run| run.count("/group")).eq(0..8));
    assert_eq!(far.frames_in(), 80);
}

#[test]
fn all_runs_each_engine_and_lists_those_that_cannot_work() {
    let Pair { near, far } = Pair::new();
    let _rx = far.listen("--engine xdp-copy"); // live frames need a program at veth's far end
    let runs =
        near.ok(&format!("xdpbench tx --to {FAR} --engine all --pps 10k --count 10 --json")).runs();
    let of = |engine: &str| runs.iter().find(|run| run["parameters"]["engine"] == engine).unwrap();
    assert_eq!(runs.len(), 6);
    for engine in ENGINES {
        assert_eq!(of(engine)["sender"]["packets"], 10);
    }
    assert_eq!(of("xdp-zerocopy")["status"], "unavailable");
    assert!(of("xdp-zerocopy")["sender"]["packets"].is_null());
}

#[test]
fn a_threshold_sets_the_exit_status_and_keeps_the_result() {
    let pair = Pair::new();
    let tx = format!("xdpbench tx --to {FAR} --pps 1k --count 20 --json --min-pps");
    pair.near.ok(&format!("{tx} 0.1"));
    let run = pair.near.run(&format!("{tx} 2k")).exits(3).only_run();
    assert!(run.note("threshold").contains("below --min-pps"));
}

#[test]
fn both_ends_leave_the_senders_warm_up_out() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        let rx = far.listen(&format!("--engine {engine}"));
        let sent =
            near.tx(&format!("--to {FAR} --engine {engine} --pps 2k --warmup 0.5 --count 100"));
        let run = rx.drain().exits(0).only_run();
        assert!(near.frames_out() > 100);
        assert_eq!((sent.count("/sender/packets"), run.count("/receiver/packets")), (100, 100));
        assert_eq!((run.count("/receiver/lost"), run.count("/receiver/foreign")), (0, 0));
    }
}

#[test]
fn the_stream_is_a_line_an_interval_and_then_the_saved_result() {
    let pair = Pair::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = format!("-t 1 --interval 0.2 --json-stream -o {}", file.path().display());
    let tx = pair.near.ok(&format!("xdpbench tx --to {FAR} --pps 1k {flags}"));
    let mut lines: Vec<Value> = tx.stdout.lines().map(|line| line.parse().unwrap()).collect();
    let result = lines.pop().unwrap();
    assert_eq!(result, fs::read_to_string(&file).unwrap().parse::<Value>().unwrap());
    assert_eq!(lines.len(), result["runs"][0]["intervals"].as_array().unwrap().len());
    assert_eq!(result.sum("/runs/0/intervals", "sent"), pair.far.frames_in());
}

#[test]
fn the_result_describes_its_system() {
    let pair = Pair::with_queues(3);
    pair.near.ok("ip link set eth0 mtu 1400");
    let tx = format!("xdpbench tx --to {FAR} --pps max --count 1 --label before --json");
    let system = pair.near.ok(&tx).json()["systems"][0].take();
    let read = |path: &str| fs::read_to_string(path).unwrap().trim().to_owned();
    for (key, path) in [
        ("kernel", "/proc/sys/kernel/osrelease"),
        ("boot_id", "/proc/sys/kernel/random/boot_id"),
        ("clock_source", "/sys/devices/system/clocksource/clocksource0/current_clocksource"),
    ] {
        assert!(system[key] == read(path), "{key} differs from {path}");
    }
    assert!(system["cmdline"] == results::record::redact::cmdline(&read("/proc/cmdline")));
    for file in fs::read_dir("/sys/devices/system/cpu/vulnerabilities").unwrap().flatten() {
        let said = &system["vulnerabilities"][file.file_name().to_str().unwrap()];
        assert_eq!(*said, read(file.path().to_str().unwrap()));
    }
    assert!(read("/proc/cpuinfo").contains(system["cpu"]["model"].as_str().unwrap()));
    assert_eq!(system["label"], "before");
    let nic = ["name", "driver", "mtu", "rx_queues", "tx_queues"].map(|key| &system["nic"][key]);
    assert_eq!(json!(nic), json!(["eth0", "veth", 1400, 3, 3]));
}
