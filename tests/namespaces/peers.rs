//! `tx --peer`: both ends in one result, and each lost packet attributed to where it was dropped.

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{self, FAR, FAR_V6, Pair, Routed, join};
use crate::process::{Json, eventually};

#[track_caller]
fn assert_all_received(run: &Value, count: u64) {
    let counts = ["/sender/packets", "/receiver/packets", "/receiver/lost", "/ledger/unaccounted"];
    assert_eq!(counts.map(|key| run.count(key)), [count, count, 0, 0], "{run}");
}

#[test]
fn every_hundredth_packet_dropped_on_the_way_is_attributed_to_neither_host() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    // The very last packet is among them, and no gap shows that one.
    router.filter("forward", "udp length 108 numgen inc mod 100 99 counter drop");
    let cases = ["--engine mmsg --rx-engine xdp-copy", "--engine xdp-copy --rx-engine mmsg", "-R"];
    for (flags, done) in cases.into_iter().zip(1..) {
        let peer = Routed::FAR;
        let run =
            near.tx(&format!("--peer {peer} -l 100 --pps 10k --count 1000 --drain 0.2 {flags}"));
        assert_eq!(router.filtered(), 10 * done);
        let counts =
            ["/receiver/lost", "/ledger/offered", "/ledger/received", "/ledger/unaccounted"];
        assert_eq!(counts.map(|key| run.count(key)), [10, 1000, 990, 10], "{run}");
        assert_eq!(run["parameters"]["drain_seconds"], 0.2);
    }
}

#[test]
fn a_paused_receivers_loss_is_attributed_to_its_ring_or_socket() {
    let _lock = bed::lock_cpus();
    for (engine, place) in [("xdp-copy", "receiver_ring"), ("mmsg", "receiver_socket")] {
        let Pair { near, far } = Pair::new();
        let mut server = far.serve("");
        let flags = format!("--engine mmsg --rx-engine {engine} -l 1400 --pps 100k -t 100");
        let client = near.start_client(&format!("tx --peer {FAR} {flags}"));
        server.pause();
        let enough = near.frames_out() + 70_000;
        eventually(|| (near.frames_out() > enough).then_some(())).unwrap();
        server.signal(Signal::CONT);
        let run = client.stop(Signal::INT).exits(130).only_run();
        let lost = run.count("/receiver/lost");
        assert!(lost > 0 && run["ledger"][place] == lost, "{run}");
        assert_eq!(run["ledger"]["unaccounted"], 0, "{run}");
    }
}

#[test]
fn what_the_senders_firewall_drops_is_attributed_to_the_sender() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    near.filter("output", "meta l4proto udp numgen inc mod 10 0 drop");
    let run = near.tx(&format!("--peer {FAR} --engine send --pps 10k --count 500"));
    assert_all_received(&run, 450);
    assert_eq!([run.count("/ledger/offered"), run.count("/ledger/sender_queue")], [500, 50]);
}

#[test]
fn a_warm_up_is_sent_and_left_out_in_each_direction() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter("forward", "udp length 108 counter");
    for engine in ["mmsg", "xdp-copy"] {
        for (direction, directions) in [("", 1), ("--reverse", 1), ("--bidir", 2)] {
            let flags = format!(
                "--peer {} --engine {engine} --rx-engine {engine} {direction} \
                 -l 100 --pps 2k --warmup 0.3 --count 100 --json",
                Routed::FAR
            );
            let before = router.filtered();
            let runs = near.ok(&format!("xdpbench tx {flags}")).runs();
            assert!(router.filtered() - before > 100 * directions, "no warm-up with {flags}");
            assert_eq!(runs.len() as u64, directions);
            for run in &runs {
                assert_all_received(run, 100);
                assert_eq!(run.count("/ledger/offered"), 100);
                assert_eq!(run.count("/receiver/foreign"), 0, "{run}");
                assert_eq!(run.sum("/intervals", "sent"), 100, "{run}");
                assert_eq!(run["parameters"]["warmup_seconds"], 0.3);
            }
        }
    }
}

#[test]
fn more_packets_than_the_senders_device_counted_is_a_mismatch() {
    let Pair { near, far } = Pair::new();
    // A firewall mark, which the sender cannot see, routes every second packet through eth1.
    join([(&near, "eth1"), (&far, "eth1")], 1, 1);
    far.sysctl("ipv4/conf/all/rp_filter", "0");
    far.sysctl("ipv4/conf/eth1/rp_filter", "0");
    near.ok(&format!("ip route add {FAR} via 10.0.1.2 table 7"));
    near.ok("ip rule add fwmark 7 table 7");
    let chain = "type route hook output priority 0; udp length 108 numgen inc mod 2 0 mark set 7";
    near.ok(&format!("nft 'table ip divert {{ chain out {{ {chain}; }}; }}'"));
    let _server = far.serve("--engine mmsg");
    let run = near.tx(&format!("--peer {FAR} --engine mmsg -l 100 --pps 20k --count 2000"));
    assert_eq!(run.count("/receiver/packets"), 2000);
    assert!(run.count("/sender/packets") < 2000, "{run}");
    assert!(run.note("count-mismatch").contains("packets arrived"));
}

#[test]
fn a_devices_error_counter_that_rose_is_shown() {
    let Pair { near, far } = Pair::new();
    far.ok("ip link set eth0 mtu 1280");
    let _server = far.serve("--engine mmsg");
    let flags = "--engine mmsg --imix --pps 5k --count 120 --drain 0.1 --json";
    let tx = near.ok(&format!("xdpbench tx --peer {FAR} {flags}"));
    let run = tx.says("rx_dropped +10").only_run();
    assert_eq!(run.count("/receiver/counters/link.rx_dropped"), 10);
    assert_eq!(
        [run.count("/ledger/received"), run.count("/ledger/unaccounted")],
        [110, 0],
        "{run}"
    );
}

#[test]
fn one_result_has_both_ends_with_the_far_engine_and_workers_asked_for() {
    let Pair { near, far } = Pair::with_queues(2);
    let _server = far.serve("--label far");
    let [first, second] = bed::cpus();
    for engine in ["mmsg", "xdp-copy"] {
        let flags = format!("--rx-engine {engine} --peer-cpus {first},{second} -P 8");
        let tx = near.ok(&format!("xdpbench tx --peer {FAR} --json --pps 2k --count 400 {flags}"));
        let run = tx.only_run();
        assert_all_received(&run, 400);
        assert_eq!(run["receiver"]["engine"], engine);
        assert_eq!(
            [0, 1].map(|at| run.count(&format!("/receiver/workers/{at}/cpu")) as usize),
            [first, second]
        );
        assert_eq!(tx.json()["systems"][run.count("/receiver/system") as usize]["label"], "far");
        assert!(run["sender"]["cost"].is_object() && run["receiver"]["cost"].is_object(), "{run}");
        let is_live =
            |line: &str| [" s  sent", "received"].iter().all(|words| line.contains(words));
        assert!(tx.stderr.lines().any(is_live), "{}", tx.stderr);
    }
}

#[test]
fn reverse_and_both_directions_are_exact_over_both_ip_versions() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for (peer, engine) in [(FAR, "mmsg"), (FAR, "xdp-copy"), (FAR_V6, "mmsg"), (FAR_V6, "xdp-copy")]
    {
        let flags = format!(
            "--peer {peer} --engine {engine} --rx-engine {engine} --pps 5k --count 300 -P 3"
        );
        let reverse = near.tx(&format!("{flags} --reverse"));
        let both = near.ok(&format!("xdpbench tx --json {flags} --bidir")).runs();
        let runs = [&reverse, &both[0], &both[1]];
        assert_eq!(runs.map(|run| &run["role"]), ["reverse", "forward", "reverse"]);
        assert_eq!(runs.map(|run| run.count("/sender/system")), [1, 0, 1]);
        assert_eq!(both[0]["group"], both[1]["group"]);
        for run in runs {
            assert_all_received(run, 300);
        }
    }
}

#[test]
fn senders_at_the_same_time_are_counted_separately_and_marked_shared() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        let _server = far.serve(&format!("--engine {engine}"));
        let first =
            near.start_client(&format!("tx --peer {FAR} --engine xdp-copy --pps 1k -t 100"));
        let second = near.tx(&format!("--peer {FAR} --engine mmsg --pps 5k --count 777"));
        let first = first.stop(Signal::INT).exits(130).only_run();
        assert_all_received(&second, 777);
        assert_all_received(&first, first.count("/sender/packets"));
        for run in [first, second] {
            assert!(run["receiver"]["shared"].as_array().unwrap().contains(&"dropped".into()));
            assert_eq!(run["ledger"]["shared"], true);
        }
        assert_eq!(near.tx(&format!("--peer {FAR} --count 1"))["ledger"]["shared"], false);
    }
}

#[test]
fn a_client_that_a_shared_receiver_does_not_suit_is_refused() {
    // `first` sets the receiver up. Alone, each `second` would get a receiver that suits it.
    for (first, second) in [("", "-l 8000"), ("", "--busy-poll"), ("--busy-poll", "")] {
        let Pair { near, far } = Pair::with_mtu(9000);
        let _server = far.serve("");
        let running = near.start_client(&format!("tx --peer {FAR} --pps 100 -t 200 {first}"));
        near.filter("output", &format!("meta l4proto udp {} counter", crate::bed::NOT_HELLO));

        let flags = format!("--peer {FAR} --engine mmsg --pps 1k --count 20 {second}");
        let refused = near.run(&format!("xdpbench tx {flags} --json")).exits(1).says("busy");
        assert!(!refused.stdout.contains("\"lost\""), "{}", refused.stdout);
        assert_eq!(near.filtered(), 0, "the refused client sent packets");

        let run = running.stop(Signal::INT).exits(130).only_run();
        assert_eq!(run["receiver"]["engine"], "xdp-copy");
        assert_all_received(&run, run.count("/sender/packets"));
        assert_all_received(&near.tx(&flags), 20);
    }
}

/// The CPUs of the workers of a run's `sender` or `receiver`.
fn worker_cpus(end: &Value) -> Vec<u64> {
    end["workers"].as_array().unwrap().iter().map(|worker| worker.count("/cpu")).collect()
}

/// In front of a command, confines it to two CPUs.
fn on_two_cpus() -> String {
    let [first, second] = bed::cpus();
    format!("taskset -c {first},{second}")
}

#[test]
fn all_peer_workers_send_in_reverse() {
    let Pair { near, far } = Pair::with_queues(2);
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {FAR} --reverse --peer-workers all --pps 2k --count 200"));
    assert_all_received(&run, 200);
    let workers = run["sender"]["workers"].as_array().unwrap();
    let packets: Vec<_> = workers.iter().map(|worker| worker.count("/packets")).collect();
    assert_eq!(packets, [100, 100], "{run}");
    assert_eq!(run["parameters"]["all_peer_workers"], true);
}

#[test]
fn in_both_directions_each_host_sends_and_receives_on_different_cpus() {
    let Pair { near, far } = Pair::new();
    let taskset = on_two_cpus();
    let as_another_machine = format!(
        "unshare --mount sh -ec 'cd /proc/sys/kernel/random; mount --bind uuid boot_id; \
         exec {taskset} xdpbench serve -t 300'"
    );
    let _server = far.spawn(&as_another_machine).wait_for_stderr("listening");
    let tx = format!("{taskset} xdpbench tx --peer {FAR} --bidir --pps 2k --count 100 --json");
    let [forward, reverse] = near.ok(&tx).runs().try_into().unwrap();
    for (sending, receiving) in [(&forward, &reverse), (&reverse, &forward)] {
        let [sender] = worker_cpus(&sending["sender"]).try_into().unwrap();
        let [receiver] = worker_cpus(&receiving["receiver"]).try_into().unwrap();
        assert_ne!(sender, receiver);
        assert!(!sending.has_note("shared-core"), "{sending}");
    }
}

#[test]
fn in_both_directions_workers_that_must_share_cpus_are_named() {
    let Pair { near, far } = Pair::with_queues(2);
    let _server = far.serve("");
    let flags = format!("--peer {FAR} --bidir --workers 2 --pps 2k --count 100 --json");
    let tx = near.ok(&format!("{} xdpbench tx {flags}", on_two_cpus()));
    let [forward, reverse] = tx.runs().try_into().unwrap();
    assert_eq!(worker_cpus(&forward["sender"]).len(), 2);
    assert_eq!(worker_cpus(&reverse["receiver"]).len(), 2);
    assert!(forward.has_note("shared-core") || reverse.has_note("shared-core"), "{}", tx.stderr);
}

/// Every kind of test in which the server sends, on both kinds of engine.
fn assert_reachable(bed: &Routed, peer: &str) {
    for engine in ["mmsg", "xdp-copy"] {
        let flags =
            format!("--peer {peer} --engine {engine} --rx-engine {engine} --count 100 --json");
        let both = bed.near.ok(&format!("xdpbench tx {flags} --pps 5k --bidir -P 2")).runs();
        assert_eq!(both.len(), 2);
        for run in &both {
            assert_all_received(run, 100);
        }
        let rtt = bed.near.ok(&format!("xdpbench rtt {flags}")).only_run();
        assert_eq!(rtt.count("/sender/transactions"), 100);
    }
}

#[test]
fn it_works_through_a_nat_that_changes_ports() {
    let bed = Routed::new();
    let chain = "type nat hook postrouting priority 100; oifname eth1 masquerade fully-random";
    bed.router.ok(&format!("nft 'table ip nat {{ chain out {{ {chain}; }}; }}'"));
    bed.far.ok("ip route del 10.0.0.0/24");
    let _server = bed.far.serve("");
    assert_reachable(&bed, Routed::FAR);
}

#[test]
fn a_server_with_several_addresses_answers_from_the_one_that_the_client_used() {
    let bed = Routed::new();
    bed.far.ok("ip address add 10.0.1.3/24 dev eth0");
    bed.router.filter("forward", &format!("ip saddr {} drop", Routed::FAR));
    let _server = bed.far.serve("");
    assert_reachable(&bed, "10.0.1.3");
}

#[test]
fn gso_is_segmented_once_the_peer_has_attached_its_program() {
    let Pair { near, far } = Pair::new();
    near.ok("ethtool -K eth0 tx on tx-udp-segmentation on");
    let _server = far.serve("");
    for (engine, is_segmented) in [("mmsg", false), ("xdp-copy", true)] {
        let flags = format!("--engine gso --batch 64 --count 640 --rx-engine {engine}");
        let before = far.frames_in();
        let run = near.tx(&format!("--peer {FAR} {flags}"));
        assert_eq!(far.frames_in() - before >= 640, is_segmented);
        assert_eq!(run["sender"]["setup"]["segmented"], is_segmented, "{run}");
    }
}

#[test]
fn on_one_machine_the_two_directions_send_from_different_cpus() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let command = format!("xdpbench tx --peer {FAR} --bidir --pps 1k -t 0.1 --json");
    let result = near.spawn(&command).finish().exits(0).json();
    let cpu = |run: usize| result["runs"][run].count("/sender/workers/0/cpu");
    assert_ne!(cpu(0), cpu(1));
}
