//! `rfc2544`: its four tests behind a shaper, its timings, and its report.
//! src/procedure/rfc2544.rs tests its logic on a scripted device.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::bed::{self, FAR, PUNCTUAL, Pair};
use crate::device::{Kind, Lab};
use crate::process::Json;

#[test]
fn behind_a_shaper_each_test_finds_it_and_the_report_has_them_all() {
    let _lock = bed::lock_trials();
    let lab = Lab::new(Kind::Router, 1);
    // 1000 frames of 1004 bytes per second. The bucket takes 5 frames, and the queue 20.
    lab.device.ok("tc qdisc add dev d1 root tbf rate 8mbit burst 5000 limit 20000");
    let folder = tempfile::tempdir().unwrap();
    let [result, page] = ["result.json", "page.html"].map(|name| folder.path().join(name));
    let (result, page) = (result.display(), page.display());
    let flags = format!("--quick -t 0.3 --frame-size 1004 --link-speed 16M -o {result}");
    let run = lab.tester.trials(&format!("rfc2544 {} {flags}", lab.ports)).only_run();
    let found = &run["rfc2544"];

    assert_eq!(found.number("/line_pps"), 16e6 / 8.0 / 1024.0);
    run.assert_within("/rfc2544/throughput_pps", 980.0..=1030.0);
    assert_eq!(found["throughput_pps"], run["metric"]["value"]);
    assert!(found.count("/latency_ns/0") >= run.count("/latency/min_ns"));
    let curve = found["loss"].as_array().unwrap();
    // Of 586 frames at line rate, 325 pass. A stall lowers both counts.
    run.assert_within("/rfc2544/loss/0/loss_ratio", 0.40..=0.47);
    assert!(
        curve.last_chunk::<2>().unwrap().iter().all(|point| point["loss_ratio"] == 0.0),
        "{run}"
    );
    // 51% of a burst leaves while it arrives, so 25 places take 51 frames.
    run.assert_within("/rfc2544/back_to_back/frames/0", 47.0..=54.0);
    assert_eq!(found["back_to_back"]["lower_bound"], false);
    assert_eq!(found["departures"][0], "trials lasted 0.3 s, not 60 s");

    let text = lab.tester.ok(&format!("xdpbench report {result}")).stdout;
    lab.tester.ok(&format!("xdpbench report {result} --html {page}"));
    let page = std::fs::read_to_string(page.to_string()).unwrap();
    for title in ["Throughput", "One-way latency", "Frame loss", "Back-to-back", "Departures"] {
        assert!(text.contains(title) && page.contains(title), "{title} in {text}");
    }
    assert!(text.contains("1.953 kpps") && page.contains("aria-label=\"Frame loss\""));
}

#[test]
fn by_default_it_waits_as_the_standard_says_and_a_signal_ends_it() {
    let lab = Lab::new(Kind::Bridge, 1);
    lab.on_forwarding("counter");
    let started = Instant::now();
    let line = format!("xdpbench rfc2544 {} --link-speed 1M --json", lab.ports);
    let mut test = lab.tester.spawn(&line);
    test.wait_until("frames", |_| lab.device.filtered() > 0);
    assert!(started.elapsed() >= Duration::from_secs(7));
    let run = test.stop(Signal::INT).exits(130).only_run();
    assert_eq!(run["status"], "interrupted");
    assert!(run["metric"].is_null(), "{run}");
    assert_eq!(
        (run.number("/parameters/seconds"), run.count("/parameters/frame_bytes")),
        (60.0, 64)
    );
}

#[test]
fn with_a_peer_it_takes_every_size_and_leaves_out_latency() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("").punctual();
    let flags = "--quick -t 50ms --pps 400 --skip loss,back-to-back --json";
    let runs = near.ok(&format!("{PUNCTUAL} xdpbench rfc2544 --peer {FAR} {flags}")).runs();
    let sizes = runs.iter().map(|run| run.count("/rfc2544/frame_bytes"));
    assert!(sizes.eq([64, 128, 256, 512, 1024, 1280, 1518]));
    assert!(runs[0]["rfc2544"]["departures"].to_string().contains("the latency test was left out"));
}
