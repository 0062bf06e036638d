//! What a nightly job needs of the measuring commands: variants, tags and thresholds.

use serde_json::json;

use crate::bed::{FAR, Host, PUNCTUAL, Pair, lock_trials};
use crate::process::Json;

#[test]
fn timed_two_single_runs_with_a_large_drop_between_them_fail_the_gate() {
    let _lock = lock_trials();
    let host = Host::new();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    let measure = |name: &str| {
        let flags = format!("--tag commit={name} --tag build=a=b --json -o {folder}/{name}.json");
        host.ok(&format!("{PUNCTUAL} xdpbench loopback --path lo --engine mmsg --pps 1k {flags}"))
            .json()
    };
    let before = measure("before");
    assert_eq!(before["systems"][0]["tags"], json!({ "commit": "before", "build": "a=b" }));
    host.filter("input", "udp dport 5301 numgen inc mod 100 ge 7 drop");
    measure("after");
    let compare = format!(
        "xdpbench compare {folder}/before.json {folder}/after.json --fail-on-regression --json"
    );
    let comparison = host.run(&compare).exits(3).json();
    // Seven packets in a hundred are left.
    comparison.assert_within("/comparisons/0/ratio", 0.065..=0.075);
    assert_eq!(comparison["comparisons"][0]["method"], "far-apart");
    assert_eq!(comparison["differences"][0]["key"], "tags.commit");
    host.run("xdpbench loopback --tag commit=").exits(2).says("neither may be empty");
}

#[test]
fn with_a_peer_variants_take_turns_in_whole_runs_until_the_time_limit() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    let flags = "--pps 1k --variant a= --variant b= --time-limit 0.001 --json";
    let result = near.ok(&format!("xdpbench tx --peer {FAR} {flags}")).says("against a:").json();
    assert_eq!(result["schedule"]["stopped_by"], "time-limit");
    let runs = result["runs"].as_array().unwrap();
    assert!(runs.iter().map(|run| run.count("/block")).eq([0, 0, 1, 1, 2, 2]));
    assert!(runs.iter().all(|run| run["parameters"]["seconds"] == 0.25));
}

#[test]
fn rtt_and_tcp_have_thresholds() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    for (command, passes, fails, cause) in [
        (
            "rtt --engine send",
            "--min-pps 1 --max-p99 30 --max-loss 0",
            "--max-p99 0.001us",
            "99th percentile",
        ),
        ("rtt --engine send --pps 1k", "--min-pps 1", "--min-pps 2k", "below --min-pps"),
        ("rtt --tcp", "--min-pps 1", "--min-pps 1G", "below --min-pps"),
        ("tcp", "--min-bitrate 1k", "--min-bitrate 100T", "below --min-bitrate"),
        ("tcp --test connect", "--min-pps 1", "--min-pps 1G", "below --min-pps"),
    ] {
        let line = format!("xdpbench {command} --peer {FAR} --count 20");
        near.ok(&format!("{line} {passes}"));
        near.run(&format!("{line} {fails}")).exits(3).says(cause);
    }
    near.run(&format!("xdpbench tcp --peer {FAR} --min-pps 1")).exits(2).says("--min-bitrate");
}
