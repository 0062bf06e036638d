//! `rtt`: what it times, and what it does when replies are late or never come.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::bed::{FAR, FAR_V6, PORT, Pair, Routed};
use crate::process::Json;
use crate::relay;

#[test]
fn every_engine_times_each_transaction_and_both_ends_have_a_cost() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for (engine, peer) in [("send", FAR), ("mmsg", FAR_V6), ("xdp-copy", FAR)] {
        let rtt = near.ok(&format!(
            "xdpbench rtt --peer {peer} --engine {engine} -l 1400 --count 200 --json"
        ));
        let run = rtt.says("transactions per second").says("p99.9").says("####").only_run();
        let counts = ["/sender/transactions", "/receiver/packets", "/latency/samples"];
        assert_eq!(counts.map(|key| run.count(key)), [200; 3]);
        assert_eq!(run.sum("/latency/histogram", "count"), 200);
        assert!(
            ["min", "p50", "p99", "p999", "max"]
                .map(|at| run.count(&format!("/latency/{at}_ns")))
                .is_sorted()
        );
        assert_eq!(run["metric"]["name"], "transactions_per_second");
        assert!(run["sender"]["cost"].is_object() && run["receiver"]["cost"].is_object(), "{run}");
    }
}

#[test]
fn lost_replies_are_counted_and_never_hang_it() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", &format!("udp sport {PORT} numgen inc mod 20 19 drop"));
    let rtt = format!("xdpbench rtt --peer {} --count 200 --drain 0.2 --json", Routed::FAR);
    for rate in ["max", "2k"] {
        let run = near.ok(&format!("{rtt} --pps {rate}")).says("10 replies (5").only_run();
        let counts = ["/sender/lost", "/latency/samples", "/receiver/lost"];
        assert_eq!(counts.map(|key| run.count(key)), [10, 190, 0], "{run}");
    }
    router.filter("forward", &format!("udp sport {PORT} drop"));
    let run = near.run(&format!("{rtt} --pps 2k")).exits(1).says("no reply came").only_run();
    assert!(run["latency"].is_null() && run["sender"]["lost"] == 200, "{run}");
}

#[test]
fn an_open_loop_shows_a_stall_of_its_own_in_every_request_that_was_due() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let mut client = near.start_client(&format!("rtt --peer {FAR} --pps 500 --count 1000"));
    client.pause();
    thread::sleep(Duration::from_millis(400));
    client.signal(Signal::CONT);
    let run = client.finish().exits(0).only_run();
    assert_eq!(run.count("/latency/samples"), 1000);
    assert!(run.count("/latency/p99_ns") > 350_000_000, "{run}");
    assert_eq!(run["metric"]["name"], "p99_ns");
}

#[test]
fn timed_a_stall_that_lasts_past_the_end_shows_too() {
    for flags in ["", "--tcp"] {
        let Pair { near, far } = Pair::new();
        // After the end, the requests that were held up have only a short time to be answered.
        let _server = far.serve("").punctual();
        let rtt = format!("rtt --peer {FAR} --pps 100 -t 3 {flags}");
        let mut client = near.start_client(&rtt).punctual();
        client.pause();
        thread::sleep(Duration::from_millis(3100));
        client.signal(Signal::CONT);
        let run = client.finish().exits(0).only_run();
        assert_eq!(run.count("/latency/samples"), 300, "{run}");
        assert!(run.count("/latency/p99_ns") > 3_000_000_000, "{run}");
    }
}

#[test]
fn timed_a_delay_of_known_size_shows_and_waiting_for_it_is_no_cost() {
    const DELAY_NS: u64 = 40_000_000;
    let bed = Routed::new();
    let _server = bed.far.serve("").punctual();
    let rtt = || bed.near.timed(&format!("rtt --peer {FAR} --count 20"));
    let (run, _) = relay::through(&bed, Duration::from_nanos(DELAY_NS), rtt);
    assert!((DELAY_NS..DELAY_NS * 11 / 10).contains(&run.count("/latency/min_ns")), "{run}");
    assert!(run["metric"]["value"].as_f64().unwrap() <= 1e9 / DELAY_NS as f64);
    for end in ["sender", "receiver"] {
        let ns = |mode| run[end]["cost"][format!("{mode}_ns_per_packet")].as_f64().unwrap();
        assert!(ns("user") + ns("kernel") < DELAY_NS as f64 / 20.0, "{run}");
    }
}

#[test]
fn a_background_load_is_a_run_of_its_own() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let runs = near
        .ok(&format!("xdpbench rtt --peer {FAR} --pps 500 --count 200 --load 5k --json"))
        .runs();
    let [rtt, load] = runs.try_into().unwrap();
    assert_eq!(rtt.count("/latency/samples"), 200);
    assert_eq!(rtt["parameters"]["load_pps"].as_f64(), Some(5000.0));
    assert_eq!(rtt["parameters"]["load_length"], 16);
    let [loaded, timed] = [&load, &rtt]
        .map(|run| humantime::parse_rfc3339(run["started"].as_str().unwrap()).unwrap());
    assert!(
        timed >= loaded + Duration::from_millis(400),
        "the queues are full before the first request"
    );
    assert!(load["role"] == "load" && load["group"] == rtt["group"]);
    assert!(load.count("/sender/packets") > 0);
    assert_eq!(load["receiver"]["packets"], load["sender"]["packets"]);
}
