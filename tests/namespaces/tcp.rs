//! The TCP workloads, with their counts checked against the kernel's.

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{FAR, FAR_V6, Host, Pair, lock_cpus};
use crate::process::Json;

/// Counts the segments that arrive with 1000 bytes of payload, which no control message has.
fn count_segments(host: &Host) {
    host.sysctl("ipv4/tcp_timestamps", "0");
    host.filter("input", "ip length 1040 counter");
}

fn measure(host: &Host, command: &str) -> Value {
    let run = host.ok(&format!("xdpbench {command} --json")).only_run();
    assert_eq!(run["status"], "complete", "{run}");
    assert_eq!(run.count("/sender/bytes"), run.count("/receiver/bytes"), "{run}");
    for invented in ["/sender/packets", "/receiver/pps", "/intervals/0/sent", "/intervals/0/lost"] {
        assert_eq!(run.pointer(invented), None, "{run}");
    }
    run
}

#[track_caller]
fn assert_metric(run: &Value, name: &str, amount: u64, end: &str) {
    assert_eq!(run["metric"]["name"], name);
    let expected = amount as f64 / run[end]["seconds"].as_f64().unwrap();
    assert!((run["metric"]["value"].as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{run}");
}

#[test]
fn a_stream_counts_the_bytes_that_the_device_carried_each_way() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for (flags, receiver) in [("", &far), ("-P 5 -R -w 64K", &near), ("-P 3 --workers 1", &far)] {
        let carried = || receiver.link().count("/stats64/rx/bytes");
        let before = carried();
        let run = measure(&near, &format!("tcp --peer {FAR} -t 0.4 --interval 0.1 {flags}"));
        let bytes = run.count("/receiver/bytes");
        let carried = carried() - before;
        // The rest is headers, segments sent again, and control messages.
        let again = 1500 * run.count("/sender/retransmits");
        assert!(bytes < carried && carried < bytes * 11 / 10 + again + 100_000, "{carried} {run}");
        assert_metric(&run, "bits_per_second", 8 * bytes, "receiver");
        assert!(run["receiver"]["seconds"].as_f64().unwrap() >= 0.4);
        assert_eq!(run["receiver"]["operation_cost"]["operation"], "megabyte");
    }
}

#[test]
fn timed_a_warm_up_is_left_out_and_a_rate_is_kept() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("").punctual();
    let flags = "-P 3 -l 1000 --count 100 --bitrate 4M --warmup 0.2";
    let run = near.timed(&format!("tcp --peer {FAR_V6} {flags}"));
    assert_eq!(run.count("/receiver/bytes"), 100_000);
    run.assert_within("/metric/value", 3.6e6..=4.0001e6);
    let run = near.timed(&format!("tcp --peer {FAR} -P 8 --bitrate 1M -t 0.5"));
    run.assert_within("/metric/value", 0.95e6..=1.0001e6);
}

#[test]
fn retransmits_are_the_kernels() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    far.filter("input", "ip length > 1000 numgen inc mod 50 == 7 counter drop");
    let run = measure(&near, &format!("tcp --peer {FAR} -l 10K --count 200"));
    let ours = run.count("/sender/retransmits");
    let kernels = near.counter("Tcp", "RetransSegs");
    assert_eq!(run.count("/receiver/bytes"), 200 * 10_240);
    assert!(far.filtered() > 0 && ours >= far.filtered(), "{run}");
    // On a loaded machine the control connection has a few of its own.
    assert!((ours..ours + 10).contains(&kernels), "{kernels} {run}");
}

#[test]
fn connections_do_not_run_out_of_two_hundred_ports() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    near.sysctl("ipv4/ip_local_port_range", "40000 40199");
    near.sysctl("ipv4/tcp_tw_reuse", "0");
    // With one worker, the server is mostly done with a connection before its port comes up again.
    let flags = "--test connect -P 4 --count 2000 --peer-workers 1";
    let run = measure(&near, &format!("tcp --peer {FAR} {flags}"));
    for count in ["/sender/transactions", "/receiver/transactions", "/latency/samples"] {
        assert_eq!(run.count(count), 2000);
    }
    // The control connection is one more.
    let opened = near.counter("Tcp", "ActiveOpens") - near.counter("Tcp", "AttemptFails");
    assert_eq!([opened, far.counter("Tcp", "PassiveOpens")], [2001; 2], "{run}");
    assert_metric(&run, "connections_per_second", 2000, "sender");
}

#[test]
fn a_refused_connection_is_tried_again_and_not_counted() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let connect = format!("tcp --peer {FAR} --test connect --count 100");
    let refuse = |share| {
        far.filter(
            "input",
            &format!("tcp dport 5302 tcp flags == syn {share} counter reject with tcp reset"),
        );
    };
    refuse("numgen inc mod 10 == 3");
    let run = measure(&near, &connect);
    assert_eq!(run.count("/receiver/transactions"), 100);
    let refused = near.counter("Tcp", "AttemptFails");
    assert!(far.filtered() > 0 && refused >= far.filtered());
    assert!(run.note("connections-refused").starts_with(&format!("sender: {refused} ")));
    refuse("");
    near.run(&format!("xdpbench {connect}")).exits(1).says("Connection refused");
}

#[test]
fn http_counts_bodies_and_not_heads() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for flags in ["-t 0.3", "-t 0.3 -P 3 -R"] {
        let run = measure(&near, &format!("tcp --peer {FAR} --test http -l 300000 {flags}"));
        let bytes = 300_000 * run.count("/receiver/transactions");
        assert_eq!(run.count("/receiver/bytes"), bytes);
        assert_metric(&run, "bits_per_second", 8 * bytes, "receiver");
    }
}

#[test]
fn each_transaction_is_a_segment_each_way() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    count_segments(&near);
    count_segments(&far);
    let run = measure(&near, &format!("rtt --tcp --peer {FAR} -l 1000 -t 0.3 -P 3"));
    let transactions = run.count("/sender/transactions");
    assert_eq!(run.count("/latency/samples"), transactions);
    for (host, source) in [(&far, "sender"), (&near, "receiver")] {
        let again = run.count(&format!("/{source}/retransmits"));
        assert!((transactions..=transactions + again).contains(&host.filtered()), "{run}");
    }
    assert_metric(&run, "transactions_per_second", transactions, "sender");
}

#[test]
fn an_open_loop_shows_a_stall_in_every_request_that_it_held_up() {
    let Pair { near, far } = Pair::new();
    let mut server = far.serve("");
    let flags = "-l 1 --pps 500 --count 1000 --interval 50ms --json-stream";
    let mut client = near.spawn(&format!("xdpbench rtt --tcp --peer {FAR} {flags}"));
    client.wait_until("interval", |client| !client.stream().is_empty());
    server.pause();
    std::thread::sleep(std::time::Duration::from_millis(300));
    server.signal(Signal::CONT);
    let run = client.finish().exits(0).only_run();
    assert_eq!(run.count("/latency/samples"), 1000);
    assert_eq!(run["metric"]["name"], "p99_ns");
    assert!(run.count("/latency/p99_ns") > 200_000_000, "{run}");
}

#[test]
fn a_peer_that_dies_fails_the_run_and_leaves_no_throughput() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    for test in ["tcp", "tcp -R", "tcp --test http", "tcp --test connect", "rtt --tcp"] {
        let server = far.serve("");
        let flags = "-t 200 --interval 50ms --json-stream";
        let mut client = near.spawn(&format!("xdpbench {test} --peer {FAR} {flags}"));
        client.wait_until("interval", |client| !client.stream().is_empty());
        server.stop(Signal::KILL);
        let run = client.finish().exits(1).only_run();
        assert_eq!(run["status"], "failed");
        assert_ne!(run["metric"]["name"], "bits_per_second");
    }
}

#[test]
fn an_interrupt_keeps_the_result_and_frees_the_server() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let flags = "-t 200 --interval 50ms --json-stream";
    let mut client = near.spawn(&format!("xdpbench tcp --peer {FAR} {flags}"));
    client.wait_until("interval", |client| !client.stream().is_empty());
    let run = client.stop(Signal::INT).exits(130).only_run();
    assert_eq!(run["status"], "interrupted");
    assert_eq!(run.count("/sender/bytes"), run.count("/receiver/bytes"));
    measure(&near, &format!("rtt --tcp --peer {FAR} --count 10"));
}
