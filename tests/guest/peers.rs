//! Every kind of test with a server, with the default engines, on real drivers.

use std::time::Duration;

use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux, Outputs};
use crate::traffic::Run;

const DIRECTIONS: [&str; 3] = ["forward", "reverse", "bidir"];
const COUNT: u64 = 240;

/// Paced, because emulated igb loses frames when it is flooded.
const EVERY_TEST: &str = r#"
    serve
    for direction in forward reverse bidir; do
        flag=$([ $direction = forward ] || echo --$direction)
        ask $direction tx $flag -l 16,900,1200,1472 --pps 1k --count 240
        ask $direction.imix tx $flag --imix --pps 1k --count 240
    done
    ask counted tx -l 1200 --pps 1k --count 240 --bidir --rx-engine xdp-count
    ask fastest tx --pps 1k --count 240 --engine fastest --rx-engine fastest
    ask tcp tcp --count 10
    ask rtt rtt -l 1200 --count 50
    ask search search -l 1472 --pps 500 -t 0.2 --trials 1

    start pinged xdpbench tx --peer 10.10.10.32 --bidir --pps 200 -t 1000 --json
    await grep -q 'pps.*lost' pinged.err
    record ping_during far ping -q -A -s 1400 -c 20 -w 60 10.10.10.16
    finish pinged TERM
    await far ping -c 1 -W 1 10.10.10.16
    record ping_after far ping -q -A -s 1400 -c 20 -w 60 10.10.10.16

    start iperf3_server far xdpbench iperf3 -s
    await grep -q listening iperf3_server.out
    record iperf3 xdpbench iperf3 -c 10.10.10.32 -u -t 1 -o iperf3.json
    record iperf3.result cat iperf3.json
    await ping -c 1 -W 1 10.10.10.32
    record iperf3_back xdpbench iperf3 -c 10.10.10.32 -u -t 1 -R -o iperf3.json
    record iperf3_back.result cat iperf3.json
    finish iperf3_server TERM
"#;

const SUITE: &str = r#"
    changes() { cat /sys/class/net/eth0/carrier_changes; far cat /sys/class/net/eth0/carrier_changes; }
    serve
    record before changes
    ask suite suite -t 0.3 --bitrate 5M $skipped
    record after changes
    record link ip -json link show eth0
    record far_link far ip -json link show eth0
"#;

fn bed(nic: Nic) -> Bed {
    let mut bed = Bed::nics(Linux::V7, nic);
    bed.guest.deadline = Duration::from_secs(900);
    bed
}

#[track_caller]
fn assert_engines(run: &Run, engine: &str) {
    for end in ["sender", "receiver"] {
        assert_eq!(run.0[end]["engine"], engine, "{}", run.0);
    }
    assert!(run.0["receiver"]["via_stack"].is_null(), "{}", run.0);
    assert_eq!(run.0["receiver"]["setup"]["attach_mode"], "native");
}

fn assert_every_test_is_exact(outputs: &Outputs, engine: &str) {
    for direction in DIRECTIONS {
        let sized = outputs.runs(direction);
        let mixed = outputs.runs(&format!("{direction}.imix"));
        let each = if direction == "bidir" { 2 } else { 1 };
        assert_eq!([sized.len(), mixed.len()], [4 * each, each]);
        for run in sized.iter().chain(&mixed) {
            assert_engines(run, engine);
            let mean_length = run.0["parameters"]["length"].as_u64().map_or(3790, |it| 12 * it);
            let counts = [run.sent(), run.received(), run.number("receiver", "bytes")];
            assert_eq!(counts, [COUNT, COUNT, COUNT / 12 * mean_length], "{}", run.0);
            assert_eq!(run.number("receiver", "foreign"), 0);
        }
    }
    for run in outputs.runs("counted") {
        assert_eq!(run.0["receiver"]["engine"], "xdp-count");
        assert_eq!(
            [run.sent(), run.received(), run.number("receiver", "bytes")],
            [COUNT, COUNT, 1200 * COUNT]
        );
    }
    let fastest = outputs.run("fastest", "complete");
    assert_eq!([fastest.sent(), fastest.received()], [COUNT; 2], "{}", fastest.0);
    let tcp = outputs.run("tcp", "complete");
    assert_eq!(tcp.number("receiver", "bytes"), tcp.number("sender", "bytes"));
    let rtt = outputs.run("rtt", "complete");
    assert_engines(&rtt, engine);
    assert_eq!(rtt.number("sender", "transactions"), 50);
    let search = outputs.run("search", "complete");
    assert_engines(&search, engine);
    assert_eq!(search.number("receiver", "lost"), 0);

    for ping in ["ping_during", "ping_after"] {
        assert!(outputs[ping].text().contains("20 packets received"), "{ping}");
    }
    for (name, local) in [("iperf3", "sender"), ("iperf3_back", "receiver")] {
        assert_eq!(outputs[name].status, 0);
        let run = outputs.runs(&format!("{name}.result")).remove(0);
        assert!(run.received() > 0 && run.number("receiver", "lost") == 0, "{}", run.0);
        // At MTU 9000 its default length is too long for an AF_XDP buffer.
        let is_jumbo = run.0["parameters"]["length"].as_u64().unwrap() > 4000;
        assert_eq!(run.0[local]["engine"], if is_jumbo { "mmsg" } else { engine });
    }
}

#[test]
fn igb_runs_every_test_in_zero_copy() {
    let outputs = bed(Nic::Igb).run(EVERY_TEST);
    assert_every_test_is_exact(&outputs, "xdp-zerocopy");
}

#[test]
fn a_flood_of_long_frames_on_igb_ends_and_counts_no_more_than_the_nic_received() {
    let outputs = bed(Nic::Igb).run(
        r#"serve
         ask flood tx -l 1200
         # The hardware's count. The link's own starts again at each bind and unbind.
         far ethtool -S eth0 >counters
         record arrived awk '$1 == "rx_packets:" { print $2 }' counters
         await ping -c 1 -W 1 10.10.10.32
         ask back tx -l 1200 -R -t 3"#,
    );
    let flood = outputs.run("flood", "complete");
    assert_engines(&flood, "xdp-zerocopy");
    assert!((1000..=outputs["arrived"].number()).contains(&flood.received()), "{}", flood.0);
    // The emulated wire never duplicates a frame.
    for run in [flood, outputs.run("back", "complete")] {
        assert!(run.received() > 1000);
        if run.number("receiver", "duplicates") > 0 {
            assert!(run.note("driver-duplicates").contains("igb"));
        }
    }
}

#[test]
fn virtio_net_runs_every_test_in_zero_copy() {
    let outputs = bed(Nic::Virtio).run(EVERY_TEST);
    assert_every_test_is_exact(&outputs, "xdp-zerocopy");
    for run in outputs.runs("bidir") {
        assert!(run.0["sender"]["setup"]["frames"].as_u64().unwrap() >= 2048);
    }
}

#[test]
fn an_ordinary_vm_runs_every_test_in_copy_mode_and_is_told_why() {
    let script = format!("record doctor xdpbench doctor --iface eth0\n{EVERY_TEST}");
    let outputs = bed(Nic::PlainVirtio).run(&script);
    assert_every_test_is_exact(&outputs, "xdp-copy");
    assert!(outputs["doctor"].text().contains("iommu_platform=on"));
    assert!(outputs.run("rtt", "complete").note("engine-fallback").contains("iommu_platform=on"));
}

#[test]
fn a_jumbo_mtu_stays_native() {
    let outputs = bed(Nic::Virtio).run(&format!(
        "ip link set eth0 mtu 9000
         far ip link set eth0 mtu 9000
         {EVERY_TEST}
         ask live tx --engine xdp-live --pps 1k --count 240
         ask jumbo tx -l 3000,8000 --pps 1k --count 240"
    ));
    assert_every_test_is_exact(&outputs, "xdp-copy");
    for run in outputs.runs("live").iter().chain(&outputs.runs("jumbo")) {
        assert_eq!([run.sent(), run.received()], [COUNT; 2], "{}", run.0);
    }
}

fn assert_suite_completes(nic: Nic, has_limits: bool) -> Outputs {
    let skipped = if has_limits { "" } else { "--skip=limits" };
    let outputs = bed(nic).run(&format!("skipped={skipped}{SUITE}"));
    let runs = outputs.runs("suite");
    assert_eq!(runs.len(), if has_limits { 28 } else { 24 });
    for run in runs {
        assert_eq!(run.0["status"], "complete", "{}", run.0);
        assert!(run.0["metric"]["value"].as_f64().unwrap() > 0.0, "{}", run.0);
    }
    for link in ["link", "far_link"] {
        assert!(outputs[link].json()[0]["xdp"].is_null(), "a program was left attached");
    }
    outputs
}

#[test]
fn the_suite_completes_on_igb_and_seldom_resets_its_links() {
    // The limits try every engine, which resets this link each time.
    let outputs = assert_suite_completes(Nic::Igb, false);
    let changes = |name: &str| -> Vec<u64> {
        outputs[name].text().lines().map(|line| line.parse().unwrap()).collect()
    };
    let before = changes("before");
    let after = changes("after");
    // Each attach and each detach takes the carrier down and up. The client attaches for one core
    // and for all, with socket engines between, and the server once. Flooded under emulation, a
    // link sometimes goes down once more.
    let changes = [after[0] - before[0], after[1] - before[1]];
    assert!(matches!(changes, [8 | 10, 4 | 6]), "{changes:?}");
}

#[test]
fn the_suite_completes_on_virtio_net() {
    assert_suite_completes(Nic::Virtio, true);
}
