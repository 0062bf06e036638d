//! A server's limits hold on the wire, and nothing is lost silently.

use std::fs;
use std::time::Instant;

use crate::bed::{FAR, Pair};
use crate::process::Json;

#[test]
fn timed_a_closed_loop_keeps_to_the_rate_limit_and_its_latency_has_none_of_the_wait() {
    for command in ["rtt --engine mmsg", "rtt --tcp", "rtt --tcp --reverse"] {
        let Pair { near, far } = Pair::new();
        let _server = far.serve("--max-pps 50").punctual();
        let started = Instant::now();
        let run = near.timed(&format!("{command} --peer {FAR} -t 1"));
        // The control connection takes about 50 frames.
        let allowed = 50.0 * started.elapsed().as_secs_f64() + 100.0;
        assert!((far.frames_out() as f64) < allowed, "{command}: {} frames", far.frames_out());
        // A closed loop never makes up for waking late, so its gaps must be long.
        run.assert_within("/sender/transactions", 45.0..=51.0);
        assert!(run.has_note("server-rate-limit"), "{run}");
        assert!(run.count("/latency/min_ns") < 2_500_000, "{run}");
    }
}

#[test]
fn a_tcp_message_of_several_segments_is_refused_under_a_rate_limit() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--max-pps 200");
    near.ok("ip route replace 10.0.0.0/24 dev eth0 advmss 300");
    near.run(&format!("xdpbench rtt --tcp -l 1000 --pps 200 --peer {FAR} -t 1"))
        .exits(1)
        .says("--max-pps");
}

#[test]
fn a_count_that_the_time_limit_cuts_short_says_so_and_keeps_both_ends() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--max-time 0.5");
    for command in [
        "tx --pps 100 --count 2500",
        "tx --bidir --pps 100 --count 2500",
        "rtt --pps 100 --count 2500",
        "rtt --tcp --pps 100 --count 2500",
        "tcp --count 1000 --bitrate 100M",
        "tcp --reverse --count 1000 --bitrate 100M",
    ] {
        for run in near.ok(&format!("xdpbench {command} --peer {FAR} --json")).runs() {
            assert!(run.note("count-not-reached").contains("--max-time"));
            assert!(run.number("/sender/seconds") < 2.0, "{run}");
            assert_eq!(run.count("/receiver/bytes"), run.count("/sender/bytes"), "{run}");
        }
    }
}

#[test]
fn figures_that_cannot_be_written_fail_the_command() {
    let Pair { near, far: _far } = Pair::new();
    for format in ["", "--json", "--json-stream"] {
        near.run(&format!("sh -c 'xdpbench tx --iface eth0 --pps 1k -t 0.1 {format} >/dev/full'"))
            .exits(1)
            .says("standard output");
    }
}

#[test]
fn an_earlier_result_that_stays_in_place_is_named() {
    let Pair { near, far: _far } = Pair::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "yesterday").unwrap();
    near.run(&format!("xdpbench tx --peer {FAR} -o {}", file.path().display()))
        .exits(1)
        .says("is still the earlier file");
    assert_eq!(fs::read_to_string(&file).unwrap(), "yesterday");
}
