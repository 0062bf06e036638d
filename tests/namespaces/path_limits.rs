//! `limits` on real paths. src/procedure/limits.rs tests its logic on scripted ones.

use std::thread;
use std::time::Duration;

use crate::bed::{self, PUNCTUAL, Routed};
use crate::process::Json;

#[test]
fn each_of_three_limits_at_once_is_found_and_named() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    router.filter(
        "forward",
        "meter flows size 65535 { udp sport limit rate over 600/second burst 12 packets } drop",
    );
    router.police(1800, 36);
    router.ok("tc qdisc add dev eth1 root tbf rate 14mbit burst 30k latency 20ms");

    let peer = Routed::FAR;
    let found = near.trials(&format!("limits --peer {peer} --pps 3k -t 0.6"));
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
fn timed_a_ceiling_gives_lower_bounds_and_an_allowance_runs_out() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    // By the stamp's stream and number: of 128 streams at 5 packets per second each, three quarters
    // end after 2 s. No trial before the sustained run gets that far.
    router.filter("forward", "meta l4proto udp @th,80,16 >= 32 @th,128,32 >= 10 drop");
    let flags = "-t 0.3 --pps 640 --sustain 4 --interval 0.4";
    let found = near.trials(&format!("limits --peer {} {flags}", Routed::FAR));
    let limits = &found.says("lower bound").json()["limits"];
    for name in ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"] {
        assert_eq!(limits[name]["lower_bound"], true, "{name}: {limits}");
    }
    limits.assert_within("/pps/value", 620.0..=645.0);
    limits.assert_within("/sustained/ran_out_seconds", 1.95..=2.05);
    limits.assert_within("/sustained/pps", 625.0..=655.0);
    limits.assert_within("/sustained/after_pps", 152.0..=168.0);
}

#[test]
fn a_path_that_is_capped_one_way_shows_so_in_the_scorecard() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    router.filter(
        "forward",
        "iifname eth1 meta l4proto udp limit rate over 1000/second burst 20 packets drop",
    );
    let folder = tempfile::tempdir().unwrap();
    let [out, back] = ["out", "back"].map(|name| folder.path().join(name).display().to_string());
    let limits = format!("limits --peer {} --only pps --pps 2k -t 0.6", Routed::FAR);
    let reverse = near.trials(&format!("{limits} -R -o {back}")).json();
    reverse.assert_within("/limits/pps/value", 970.0..=1030.0);
    assert_eq!(reverse["limits"]["is_reverse"], true);

    let mut both = near.trials(&limits).json();
    both["runs"].as_array_mut().unwrap().push(reverse["runs"][0].clone());
    std::fs::write(&out, both.to_string()).unwrap();
    let scores = &near.ok(&format!("xdpbench report {out} --json")).json()["scorecard"][0];
    let sentence = scores["limit"].as_str().unwrap();
    assert!(
        sentence.starts_with("no cap on the host") && sentence.contains("; in reverse, capped at"),
        "{scores}"
    );
    scores.assert_within("/peak_pps/value", 1940.0..=2010.0);
}

#[test]
fn timed_a_timeline_does_not_need_answers_on_the_control_connection() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("").punctual();
    // After its first 400 packets, three of four are dropped.
    router.filter(
        "forward",
        "@th,64,16 0xb5d8 @th,128,32 >= 400 numgen inc mod 4 != 0 meta l4proto udp drop",
    );
    router.ok("nft 'table inet cut { chain forward { type filter hook forward priority 0; }; }'");
    let flags = "--pps 200 -t 4 --drain 50ms --json";
    let client = near.spawn(&format!("{PUNCTUAL} xdpbench tx --peer {} {flags}", Routed::FAR));
    let mut client = client.wait_for_stderr("sending");
    client.wait_until("traffic", |_| far.frames_in() > 100);
    router.ok("nft 'add rule inet cut forward meta l4proto tcp drop'");
    thread::sleep(Duration::from_millis(2700));
    router.ok("nft delete table inet cut");
    let run = client.finish().exits(0).only_run();
    for (second, received) in [200.0, 200.0, 50.0].into_iter().enumerate() {
        let interval = &run["intervals"][second];
        let pps = interval.number("/received") / interval.number("/seconds");
        assert!((pps - received).abs() < 10.0, "{run}");
    }
}

#[test]
fn a_server_that_stops_costs_one_timeout() {
    let Routed { near, far, router: _router } = Routed::new();
    let mut server = far.serve("");
    let mut client =
        near.spawn(&format!("xdpbench limits --peer {} --pps 1k -t 0.3 --json", Routed::FAR));
    client.wait_until("traffic", |_| far.frames_in() > 100);
    server.pause();
    // A timeout takes a minute at most. The four tests' would take longer than this and `finish` wait.
    thread::sleep(Duration::from_secs(15));
    let failed = client.finish().exits(1).says("lost the server");
    assert!(!failed.stderr.contains("check the port"), "{}", failed.stderr);
}
