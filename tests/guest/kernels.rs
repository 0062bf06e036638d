//! Copy mode, the fallbacks and `loopback`, on each kernel.

use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux, Outputs};
use crate::traffic::{Run, SMALL_COUNTS};

const SCRIPT: &str = r#"
    record release uname -r
    # The NICs here have the same indices as its private veths, and must get none of their frames.
    record loopback xdpbench loopback --count 2000 --pps 10k --json

    add_neighbours eth0
    for count in 1 31 33 10007; do send tx$count --count $count --pps max; done
    listen native --iface eth0
    send into_native --engine xdp-copy --count 1000 --pps 5k
    finish native TERM
    listen counted --iface eth0 --engine xdp-count
    record verified grep -rh verified_insns /proc/$(cat counted.pid)/fdinfo
    send into_counted --engine xdp-copy --count 1000 --pps 5k -P 3
    finish counted TERM
    counting unprivileged record unprivileged \
        setpriv --reuid 65534 xdpbench tx --to 10.10.10.32 --count 33 --pps 2k --json
    cut() { start_sending cut --pps max; ip -netns far link set eth0 down; finish cut; }
    counting cut cut

    ip link delete eth0
    ip netns delete far
    join nic0 nic1
    add_neighbours eth0
    listen generic --iface eth0
    send into_generic --count 1000 --pps 2k
    finish generic TERM
    listen counted_generic --iface eth0 --engine xdp-count
    send into_counted_generic --count 1000 --pps 2k -l 100
    finish counted_generic TERM
"#;

fn check(linux: Linux) {
    let mut bed = Bed::veth(linux, 2);
    bed.guest.nic_pairs.push(Nic::E1000e);
    bed.guest.programs.push("setpriv".into());
    let outputs = bed.run(SCRIPT);

    assert!(outputs["release"].text().starts_with(&format!("{}.", linux.series())));
    for count in SMALL_COUNTS.into_iter().chain([10_007]) {
        let run = outputs.assert_delivered(&format!("tx{count}"), "xdp-copy", count);
        assert!(run.note("engine-fallback").contains("veth, has no zero-copy"));
    }
    let native = outputs.assert_received("native", "xdp-copy", 1000);
    assert_eq!(native.0["receiver"]["setup"]["attach_mode"], "native");

    let unprivileged = outputs.assert_delivered("unprivileged", "mmsg", 33);
    assert!(unprivileged.note("engine-fallback").contains("CAP_NET_RAW"));

    // A dead link completes frames too, and faster.
    let cut = outputs.run("cut", "failed");
    assert!(cut.note("link-lost").contains("carrier"));
    assert_eq!(cut.sent(), outputs.kernel_counts("cut").arrived);

    outputs.assert_sent("into_generic", "xdp-copy", 1000);
    let generic = outputs.assert_received("generic", "xdp-copy", 1000);
    assert_eq!(generic.0["receiver"]["setup"]["attach_mode"], "generic");
    assert!(generic.note("generic-xdp").contains("e1000e, has no native XDP"));

    for name in ["counted", "counted_generic"] {
        outputs.assert_received(name, "xdp-count", 1000);
    }

    // The verifier's work delays every start, and it gives up at a million. 5.10 does not show it.
    if linux != Linux::V5_10 {
        let steps = outputs["verified"].text().split_whitespace().flat_map(str::parse::<u32>).max();
        assert!(steps.is_some_and(|steps| (1000..150_000).contains(&steps)), "{steps:?}");
    }

    check_loopback(linux, &outputs);
}

fn check_loopback(linux: Linux, outputs: &Outputs) {
    assert_eq!(outputs["loopback"].status, 0);
    let mut measured = Vec::new();
    for run in outputs["loopback"].json()["runs"].as_array().unwrap().iter().cloned().map(Run) {
        let [path, engine] = ["path", "engine"].map(|key| &run.0["parameters"][key]);
        let row = format!("{} {}", path.as_str().unwrap(), engine.as_str().unwrap());
        if run.0["status"] == "complete" {
            assert_eq!(run.sent() + run.number("sender", "dropped"), 2000, "{row}");
            assert_eq!(run.received() + run.number("receiver", "dropped"), run.sent(), "{row}");
            measured.push(row);
        } else {
            assert_eq!(run.0["status"], "unavailable", "{row}");
        }
    }
    let mut expected =
        vec!["lo send", "lo mmsg", "lo gso", "veth send", "veth mmsg", "veth gso", "veth xdp-copy"];
    expected.extend((linux != Linux::V5_10).then_some("veth xdp-live"));
    assert_eq!(measured, expected);
}

#[test]
fn linux_5_10() {
    check(Linux::V5_10);
}

#[test]
fn linux_6_1() {
    check(Linux::V6_1);
}

#[test]
fn linux_6_12() {
    check(Linux::V6_12);
}

#[test]
fn linux_7() {
    check(Linux::V7);
}
