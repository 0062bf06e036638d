//! Every kind of test with a server, with the default engines, on real drivers.

use crate::bed::{Case, Outputs};
use crate::traffic::Run;

const COUNT: u64 = 120;

/// Paced, because emulated igb loses frames when it is flooded. Each direction has long frames.
const STREAMS: &str = "serve
    ask forward tx -l 16,1472 --pps 1k --count 120
    ask reverse tx --reverse --imix --pps 1k --count 120
    ask bidir tx --bidir -l 1200 --pps 1k --count 120
    ask rtt rtt -l 1200 --count 50";

const OTHER_TESTS: &str = "
    ask counted tx -l 1200 --pps 1k --count 120 --rx-engine xdp-count
    ask search search -l 1472 --pps 500 -t 0.1 --trials 1
    ask tcp tcp --count 10

    start pinged xdpbench tx --peer 10.10.10.32 --bidir --pps 200 -t 1000 --interval 0.1 --json
    await_output pinged 'pps.*lost'
    record ping_during far ping -q -A -s 1400 -c 20 -w 60 10.10.10.16
    finish pinged TERM
    await far ping -c 1 -W 1 10.10.10.16
    record ping_after far ping -q -A -s 1400 -c 20 -w 60 10.10.10.16";

const IPERF3: &str = "
    finish server TERM
    start iperf3_server far xdpbench iperf3 -s
    await_output iperf3_server listening
    iperf3() {
        await_links
        record $1 xdpbench iperf3 -c 10.10.10.32 -u -b 10M -k 20 -o $1.json ${2:-}
        record $1.result cat $1.json
    }
    iperf3 sender
    iperf3 receiver -R
    finish iperf3_server TERM";

#[track_caller]
fn assert_engines(run: &Run, engines: [&str; 2]) {
    for (end, engine) in ["sender", "receiver"].into_iter().zip(engines) {
        assert_eq!(run.0[end]["engine"], engine, "{}", run.0);
    }
    assert!(run.0["receiver"]["via_stack"].is_null(), "{}", run.0);
    assert_eq!(run.0["receiver"]["setup"]["attach_mode"], "native");
}

#[track_caller]
fn assert_is_exact(run: &Run) {
    let bytes_of_12 = run.0["parameters"]["length"].as_u64().map_or(3790, |length| 12 * length);
    let counts = [run.sent(), run.received(), run.number("receiver", "bytes")];
    assert_eq!(counts, [COUNT, COUNT, COUNT / 12 * bytes_of_12], "{}", run.0);
}

/// `engines` send and receive. A host that does both has the second for both.
fn assert_streams(outputs: &Outputs, engines: [&str; 2]) {
    let runs = ["forward", "reverse", "bidir"].map(|name| outputs.runs(name));
    assert_eq!(runs.each_ref().map(Vec::len), [2, 1, 2]);
    for run in runs.iter().flatten() {
        let is_both = run.0["parameters"]["bidir"] == true;
        assert_engines(run, if is_both { [engines[1]; 2] } else { engines });
        assert_is_exact(run);
        assert_eq!(run.number("receiver", "foreign"), 0);
    }
    let rtt = outputs.run("rtt", "complete");
    assert_engines(&rtt, [engines[1]; 2]);
    assert_eq!(rtt.number("sender", "transactions"), 50);
}

fn assert_iperf3(outputs: &Outputs, engines: [&str; 2]) {
    for (local, engine) in ["sender", "receiver"].into_iter().zip(engines) {
        assert_eq!(outputs[local].status, 0);
        let run = outputs.runs(&format!("{local}.result")).remove(0);
        assert!(run.received() >= 20 && run.number("receiver", "lost") == 0, "{}", run.0);
        assert_eq!(run.0[local]["engine"], engine);
    }
}

pub fn every_test(engines: [&'static str; 2]) -> Case {
    Case::new([STREAMS, OTHER_TESTS, IPERF3].concat(), move |outputs| {
        assert_streams(outputs, engines);
        assert_iperf3(outputs, engines);
        for run in outputs.runs("counted") {
            assert_eq!(run.0["receiver"]["engine"], "xdp-count");
            assert_is_exact(&run);
        }
        let tcp = outputs.run("tcp", "complete");
        assert_eq!(tcp.number("receiver", "bytes"), tcp.number("sender", "bytes"));
        let search = outputs.run("search", "complete");
        assert_engines(&search, engines);
        assert_eq!(search.number("receiver", "lost"), 0);
        for ping in ["ping_during", "ping_after"] {
            assert!(outputs[ping].text().contains("20 packets received"), "{ping}");
        }
    })
}

/// It ends, and counts no more than the NIC received. Neither `auto` nor `fastest` takes igb's
/// zero-copy receiving, which duplicates, or the emulator's segmentation, which fragments.
pub fn flood_of_long_frames() -> Case {
    let script = r#"
        # The hardware's count. The link's own starts again at each bind and unbind.
        arrived() { far ethtool -S eth0 | awk '$1 == "rx_packets:" { print $2 }'; }
        serve
        await_links
        record before arrived
        ask flood tx -l 1200 --count 20000
        record after arrived
        ask fastest tx --pps 1k --count 120 --engine fastest --rx-engine fastest
        finish server TERM"#;
    Case::new(script, |outputs| {
        let flood = outputs.run("flood", "complete");
        assert_engines(&flood, ["xdp-zerocopy", "xdp-copy"]);
        let arrived = outputs["after"].number() - outputs["before"].number();
        assert!((1000..=arrived).contains(&flood.received()), "{arrived}: {}", flood.0);
        assert_eq!(flood.number("receiver", "duplicates"), 0);
        let fastest = outputs.run("fastest", "complete");
        for (end, engine, why) in
            [("sender", "gso", "not segmented"), ("receiver", "xdp-zerocopy", "buffers twice")]
        {
            let mut tried = fastest.0[end]["setup"]["tried"].as_array().unwrap().iter();
            let tried = tried.find(|tried| tried["engine"] == engine).unwrap();
            assert!(tried["reason"].as_str().is_some_and(|reason| reason.contains(why)), "{tried}");
        }
    })
}

/// The emulated wire drops what its far end cannot take, and has no policer or shaper.
pub fn limits_without_a_cap() -> Case {
    let script = "serve
        await_links
        ask fastest limits --only pps -t 0.6
        ask sockets limits --only pps -t 0.6 --engine mmsg --rx-engine mmsg
        finish server TERM";
    Case::new(script, |outputs| {
        for name in ["fastest", "sockets"] {
            let limit = &outputs.run(name, "complete").0["limit"];
            assert!(limit["limited_by"] != "policer" && limit["limited_by"] != "shaper", "{limit}");
        }
    })
}

/// It has copy mode only, and is told why.
pub fn ordinary_vm() -> Case {
    let script =
        format!("record doctor xdpbench doctor --iface eth0\n{STREAMS}\nfinish server TERM");
    Case::new(script, |outputs| {
        assert_streams(outputs, ["xdp-copy"; 2]);
        assert!(outputs["doctor"].text().contains("iommu_platform=on"));
        assert!(
            outputs.run("rtt", "complete").note("engine-fallback").contains("iommu_platform=on")
        );
    })
}

/// The program stays native.
pub fn jumbo_mtu() -> Case {
    let script = format!(
        "mtu() {{ ip link set eth0 mtu $1; far_ip link set eth0 mtu $1; }}
         mtu 9000
         {STREAMS}
         ask live tx --engine xdp-live --pps 1k --count 120
         ask counted tx -l 1200 --pps 1k --count 120 --rx-engine xdp-count
         ask jumbo tx -l 3000,8000 --pps 1k --count 120
         {IPERF3}
         mtu 1500"
    );
    Case::new(script, |outputs| {
        assert_streams(outputs, ["xdp-copy"; 2]);
        // iperf3's default length is now too long for an AF_XDP buffer.
        assert_iperf3(outputs, ["mmsg"; 2]);
        for name in ["live", "counted", "jumbo"] {
            outputs.runs(name).iter().for_each(assert_is_exact);
        }
    })
}

/// It tries one engine after another on the same queue.
pub fn fastest() -> Case {
    let script = "serve
        ask fastest tx --pps 1k --count 120 --engine fastest --rx-engine fastest
        finish server TERM";
    Case::new(script, |outputs| assert_is_exact(&outputs.run("fastest", "complete")))
}

/// The resets are counted as calls of `igb_down`. `carrier_changes` is sometimes two higher:
/// `igb_watchdog_task` may still run while the NIC is closing, and then turns the carrier on until
/// `__igb_open` turns it off again.
pub fn link_resets_of_the_suite() -> Case {
    let script = "tracing=/sys/kernel/tracing
         mount -t tracefs none $tracing
         echo 'p:reset igb_down adapter=%di' >$tracing/kprobe_events
         echo 1 >$tracing/events/kprobes/reset/enable
         resets() { grep -o 'adapter=.*' $tracing/trace | sort | uniq -c | sort -n; }
         serve
         ask suite suite -t 0.1 --only small-packets,rtt,tcp-rtt
         record resets resets
         record link ip -json link show eth0
         record far_link far_ip -json link show eth0
         finish server TERM";
    Case::new(script, |outputs| {
        assert_eq!(outputs.runs("suite").len(), 14);
        for run in outputs.runs("suite") {
            assert_eq!(run.0["status"], "complete", "{}", run.0);
            assert!(run.0["metric"]["value"].as_f64().unwrap() > 0.0, "{}", run.0);
        }
        for link in ["link", "far_link"] {
            assert!(outputs[link].json()[0]["xdp"].is_null(), "a program was left attached");
        }
        // Each attach and each detach is one. The server attaches once, and the client for one core
        // and for all, with socket engines between.
        let resets = outputs["resets"].text().split_whitespace().step_by(2);
        assert_eq!(Vec::from_iter(resets), ["2", "4"]);
    })
}
