//! `limits` on real paths. src/procedure/limits.rs tests its logic on scripted ones.

use crate::bed::{self, PUNCTUAL, Routed};
use crate::process::Json;

#[test]
fn each_of_three_limits_at_once_is_found_and_named() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("").punctual();
    router.filter(
        "forward",
        "meter flows size 65535 { udp sport limit rate over 600/second burst 12 packets } drop",
    );
    router.police(1800, 36);
    router.ok("tc qdisc add dev eth1 root tbf rate 14mbit burst 30k latency 20ms");

    let peer = Routed::FAR;
    let found =
        near.ok(&format!("{PUNCTUAL} xdpbench limits --peer {peer} --pps 3k -t 0.6 --json"));
    crate::packaging::assert_valid(&found.json());
    let limits = &found.json()["limits"];
    for (name, truth, cause, same_as) in [
        ("pps", 1800.0, "policer", None),
        ("flow_pps", 600.0, "policer", None),
        ("bits_per_second", 14e6, "shaper", None),
        ("flow_bits_per_second", 600.0 * 1518.0 * 8.0, "policer", Some("flow_pps")),
    ] {
        let limit = &limits[name];
        limit.assert_within("/value", 0.97 * truth..=1.03 * truth);
        assert!(limit["limited_by"] == cause && limit["lower_bound"] == false, "{name}: {limit}");
        assert_eq!(limit["same_as"].as_str(), same_as, "{name}: {limit}");
    }
}

#[test]
fn a_ceiling_gives_lower_bounds_and_an_allowance_that_runs_out_is_timed() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("").punctual();
    // By the stamp's stream and number: of 128 streams at 5 packets per second each, three quarters
    // end after 2 s. No trial before the sustained run gets that far.
    router.filter("forward", "meta l4proto udp @th,80,16 >= 32 @th,128,32 >= 10 drop");
    let flags = "-t 0.3 --pps 640 --sustain 4 --interval 0.4 --json";
    let found = near.ok(&format!("{PUNCTUAL} xdpbench limits --peer {} {flags}", Routed::FAR));
    let limits = &found.says("lower bound").json()["limits"];
    for name in ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"] {
        assert_eq!(limits[name]["lower_bound"], true, "{name}: {limits}");
    }
    limits.assert_within("/pps/value", 620.0..=645.0);
    limits.assert_within("/sustained/ran_out_seconds", 1.95..=2.05);
    limits.assert_within("/sustained/pps", 625.0..=655.0);
    limits.assert_within("/sustained/after_pps", 152.0..=168.0);
}
