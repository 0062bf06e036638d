//! A rate is a count over time that really passed.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::bed::{self, FAR, NOT_HELLO, PUNCTUAL, Pair, Routed};
use crate::process::{Json, Process};

/// Carries 240 frames of 1042 bytes per second, after a burst of four, and queues the rest.
fn behind_a_deep_queue() -> (Routed, Process) {
    let bed = Routed::new();
    let server = bed.far.serve("").punctual();
    bed.router.ok("tc qdisc add dev eth1 root tbf rate 2mbit burst 4200 limit 1500k");
    (bed, server)
}

#[test]
fn timed_a_slow_path_sets_the_rate_at_any_count() {
    let (bed, _server) = behind_a_deep_queue();
    for count in [200, 999] {
        let flags = format!("-l 1000 --pps 1k --count {count} --min-pps 500 --json");
        let run = bed
            .near
            .run(&format!("{PUNCTUAL} xdpbench tx --peer {} {flags}", Routed::FAR))
            .exits(3)
            .only_run();
        assert_eq!(run.count("/receiver/lost"), 0);
        run.assert_within("/metric/value", 232.0..=247.0);
    }
}

#[test]
fn timed_a_receiver_that_is_stopped_at_first_does_not_raise_a_slow_paths_rate() {
    let (bed, mut server) = behind_a_deep_queue();
    // The first packets are dropped, so that the server is stopped before it reads any.
    bed.router.filter("forward", "udp dport 5301 numgen inc mod 1000 < 100 drop");
    let flags = "-l 1000 --pps 500 --count 600 --json";
    let client = bed
        .near
        .spawn(&format!("{PUNCTUAL} xdpbench tx --peer {} {flags}", Routed::FAR))
        .wait_for_stderr("sending");
    server.pause();
    thread::sleep(Duration::from_millis(1500));
    server.signal(Signal::CONT);
    let run = client.finish().exits(0).only_run();
    assert!(run.has_note("receiver-stalled"), "{run}");
    // The 500 that pass take 2.08 s, and the 100 before them 0.2 s.
    run.assert_within("/metric/value", 210.0..=247.0);
}

#[test]
fn a_search_does_not_take_a_deep_queue_for_capacity() {
    let _lock = bed::lock_trials();
    let (bed, _server) = behind_a_deep_queue();
    let flags = "-l 1000 --pps 400 --trials 3 -t 0.5 --max-loss 0%";
    let run = bed.near.trials(&format!("search --peer {} {flags}", Routed::FAR)).only_run();
    run.assert_within("/metric/value", 230.0..=250.0);
    // A load passes with 40 ms in the queue, which with the bucket is 14 packets more.
    run.assert_within("/search/goals/0/lower_pps", 240.0..=272.0);
}

#[test]
fn timed_a_search_repeats_a_trial_in_which_the_sender_was_stopped() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("").punctual();
    let search = near.spawn(&format!(
        "{PUNCTUAL} xdpbench search --peer {FAR} --pps 200 --trials 1 -t 1 --json"
    ));
    let before = far.frames_in();
    crate::process::eventually(|| (far.frames_in() > before + 40).then_some(())).unwrap();
    search.signal(Signal::STOP);
    thread::sleep(Duration::from_millis(400));
    search.signal(Signal::CONT);
    let run = search.finish().exits(0).only_run();
    assert!(run.count("/search/trials/0/offered") < 190, "{run}");
    assert_eq!(run.number("/search/trials/1/pps"), 200.0, "{run}");
    run.assert_within("/metric/value", 197.0..=201.0);
}

#[test]
fn a_servers_burst_adds_no_time_that_did_not_pass() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--engine mmsg");
    far.filter("output", &format!("udp length 24 {NOT_HELLO} counter"));
    let started = Instant::now();
    let run = near.tx(&format!("--peer {FAR} -R --pps 1000 --burst 1000000 -t 1"));
    assert!(
        (0.99..started.elapsed().as_secs_f64()).contains(&run.number("/sender/seconds")),
        "{run}"
    );
    assert_eq!(run.count("/sender/packets"), far.filtered());
}

#[test]
fn paced_tcp_takes_the_time_that_it_reports() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for command in ["tcp -l 1000 --bitrate 16k", "rtt --tcp --pps 2"] {
        let started = Instant::now();
        let run = near.ok(&format!("xdpbench {command} --peer {FAR} --count 2 --json")).only_run();
        assert!(
            (1.0..started.elapsed().as_secs_f64()).contains(&run.number("/sender/seconds")),
            "{run}"
        );
    }
}

#[test]
fn timed_alone_a_receiver_gives_the_senders_rate_for_a_few_bursts() {
    for bursts in [2, 3, 5] {
        let Pair { near, far } = Pair::new();
        let rx = far.listen("").punctual();
        near.timed(&format!("tx --to {FAR} --pps 400 --burst 200 --count {}", 200 * bursts));
        rx.drain().only_run().assert_within("/receiver/pps", 388.0..=412.0);
    }
}

#[test]
fn intervals_add_up_when_the_server_was_stopped() {
    let Pair { near, far } = Pair::new();
    let mut server = far.serve("");
    let client = near.start_client(&format!("tx --peer {FAR} --pps 2k --count 3000"));
    server.pause();
    thread::sleep(Duration::from_millis(500));
    server.signal(Signal::CONT);
    let run = client.finish().exits(0).only_run();
    assert_eq!([run.sum("/intervals", "sent"), run.sum("/intervals", "received")], [3000; 2]);
}
