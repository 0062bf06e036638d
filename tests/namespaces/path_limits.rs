//! `xdpbench limits`, behind a router's policers and shapers. The benchmark checks its accuracy.

use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::bed::{self, Routed};
use crate::process::Json;

/// Wide, for a busy machine. The limits in one test are much further apart.
const TOLERANCE: f64 = 0.15;

#[track_caller]
fn assert_near(found: &Value, key: &str, truth: f64) {
    assert!((found.number(key) / truth - 1.0).abs() < TOLERANCE, "{key} is not {truth}: {found}");
}

fn limit_packets(router: &bed::Host, pps: u32) {
    router.filter(
        "forward",
        &format!("meta l4proto udp limit rate over {pps}/second burst 500 packets drop"),
    );
}

#[test]
fn each_of_three_limits_at_once_is_found_and_named() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter(
        "forward",
        "meter flows size 65535 { udp sport limit rate over 5000/second burst 300 packets } drop",
    );
    limit_packets(&router, 30_000);
    router.ok("tc qdisc add dev eth1 root tbf rate 150mbit burst 256k latency 30ms");

    let suite = near.ok(&format!(
        "xdpbench suite --peer {} --only limits,tcp-rtt --skip tcp-rtt -t 1 --json",
        Routed::FAR
    ));
    assert_eq!(suite.runs().len(), 4);
    crate::packaging::assert_valid(&suite.json());
    let limits = &suite.json()["limits"];
    for (name, truth, cause, same_as) in [
        ("pps", 30e3, "policer", None),
        ("flow_pps", 5e3, "policer", None),
        ("bits_per_second", 150e6, "shaper", None),
        ("flow_bits_per_second", 5e3 * 1518.0 * 8.0, "policer", Some("flow_pps")),
    ] {
        let limit = &limits[name];
        assert_near(limit, "/value", truth);
        assert!(limit["limited_by"] == cause && limit["lower_bound"] == false, "{name}: {limit}");
        assert_eq!(limit["same_as"].as_str(), same_as, "{name}: {limit}");
    }
}

#[test]
fn a_path_that_loses_at_any_rate_has_no_limit() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", "meta l4proto udp numgen inc mod 10 0 drop");
    let found = near
        .ok(&format!("xdpbench limits --peer {} -t 0.3 --json", Routed::FAR))
        .says("lower bound");
    let limits = &found.json()["limits"];
    for name in ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"] {
        assert_eq!(limits[name]["lower_bound"], true, "{name}: {limits}");
    }
}

#[test]
fn an_allowance_that_runs_out_is_timed() {
    const FALL_SECONDS: u64 = 3;
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    limit_packets(&router, 20_000);
    let flags = "-t 0.3 --pps 100k --sustain 6 --interval 0.5 --json-stream";
    let mut client = near.spawn(&format!("xdpbench limits --peer {} {flags}", Routed::FAR));
    for step in ["[2/5]", "[4/5]"] {
        client.wait_until(step, |client| client.stderr().contains(step));
    }
    // Only the sustained run has intervals.
    client.wait_until("an interval", |client| !client.stream().is_empty());
    thread::sleep(Duration::from_secs(FALL_SECONDS) - Duration::from_millis(500));
    limit_packets(&router, 4000);

    let result: Value =
        serde_json::from_str(client.finish().exits(0).stdout.lines().last().unwrap()).unwrap();
    let sustained = &result["limits"]["sustained"];
    assert!(
        (sustained.number("/ran_out_seconds") - FALL_SECONDS as f64).abs() <= 1.0,
        "{sustained}"
    );
    assert_near(sustained, "/pps", 20e3);
    assert_near(sustained, "/after_pps", 4e3);
}
