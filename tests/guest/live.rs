//! `xdp-live`, whose system call reports success whatever became of the frames.

use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux, Outputs};
use crate::traffic::{LARGE_COUNT, SMALL_COUNTS};

const ENGINE: &str = "xdp-live";

const ON_EVERY_DRIVER: &str = r#"
    add_neighbours eth0
    for count in 1 31 33; do send tx$count --engine xdp-live --count $count --pps max; done
    listen rx --iface eth0
    send paced --engine xdp-live --pps 1k -t 1 --streams 3
    finish rx TERM
"#;

/// Far more at once than a NIC's ring holds.
const FLOOD: &str = "--engine xdp-live --count 100000 --pps max";

fn assert_what_holds_on_every_driver(outputs: &Outputs, receiving_engine: &str) {
    for count in SMALL_COUNTS {
        outputs.assert_delivered(&format!("tx{count}"), ENGINE, count);
    }
    let sent = outputs.run("paced", "complete").sent();
    assert!((3..=1001).contains(&sent), "{sent} packets in 1 s at 1,000 pps");
    outputs.assert_sent("paced", ENGINE, sent);
    let received = outputs.assert_received("rx", receiving_engine, sent);
    assert_eq!(received.number("receiver", "streams"), 3);
}

/// Returns how many frames the driver dropped.
fn assert_flood_is_counted_as_the_device_does(outputs: &Outputs) -> u64 {
    let run = outputs.run("flood", "complete");
    let dropped = run.number("sender", "dropped");
    assert_eq!(run.sent(), outputs.kernel_counts("flood").left);
    assert_eq!(run.sent() + dropped, 100_000);
    dropped
}

#[test]
fn veth_gets_every_frame_with_every_checksum() {
    let mut bed = Bed::veth(Linux::V7, 1);
    bed.guest.programs.push("chrt".into());
    let outputs = bed.run(&format!(
        "add_neighbours eth0
         send unready --engine xdp-live --count 33 --pps max
         # With GRO a veth takes XDP frames, and hands them to its stack.
         far ethtool -K eth0 gro on
         {ON_EVERY_DRIVER}
         send checksums --engine xdp-live --count 70000 --pps max
         send large --engine xdp-live --count {LARGE_COUNT} --pps max --dst-mac 02:00:00:00:00:99
         send too_fast --pps 100M -t 0.3

         # A NAPI thread that cannot take the CPU from the sender lets the ring fill.
         far sh -c 'echo 1 >/sys/class/net/eth0/threaded'
         napi=$(grep -l napi/eth0 /proc/[0-9]*/comm | cut -d/ -f3)
         starving() {{ chrt --idle --pid 0 $napi; \"$@\"; chrt --other --pid 0 $napi; }}
         counting flood starving record flood xdpbench tx --to 10.10.10.32 --json {FLOOD}
         far sh -c 'echo 0 >/sys/class/net/eth0/threaded'

         echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
         far sh -c 'echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6'
         ip address add fd00::16/64 dev eth0 nodad
         ip -netns far address add fd00::32/64 dev eth0 nodad
         counting ipv6 record ipv6 xdpbench tx --to fd00::32 --engine xdp-live \
             --count 70000 --pps max --json"
    ));
    let unready = outputs.run("unready", "failed");
    assert_eq!(unready.sent(), 0);
    assert!(unready.note("send-failed").contains("the far end needs a native XDP program"));

    assert_what_holds_on_every_driver(&outputs, "xdp-copy");
    outputs.assert_delivered("checksums", ENGINE, 70_000);
    assert_eq!(outputs.run("ipv6", "complete").sent(), 70_000);
    assert_eq!(outputs.kernel_counts("ipv6").valid, 70_000);
    outputs.assert_sent("large", ENGINE, LARGE_COUNT);
    assert!(assert_flood_is_counted_as_the_device_does(&outputs) > 0);

    let too_fast = outputs.run("too_fast", "complete");
    assert_eq!(too_fast.0["sender"]["engine"], "xdp-copy");
    assert!(too_fast.note("rate-not-reached").contains("--engine xdp-live"));
}

#[test]
fn nics_are_credited_with_what_their_drivers_accepted() {
    for nic in [Nic::Virtio, Nic::Igb] {
        let outputs =
            Bed::nics(Linux::V7, nic).run(&format!("{ON_EVERY_DRIVER} send flood {FLOOD}"));
        assert_what_holds_on_every_driver(&outputs, "xdp-zerocopy");
        assert_flood_is_counted_as_the_device_does(&outputs);
    }
}

/// As on a cloud NIC: native XDP, no zero-copy, and a kernel too old to list a driver's features.
#[test]
fn it_is_suggested_where_copy_mode_falls_short() {
    let outputs = Bed::veth(Linux::V6_1, 1).run(
        "add_neighbours eth0
         far ethtool -K eth0 gro on
         send too_fast --pps 100M -t 0.5
         send suggested --engine xdp-live --count 33 --pps max",
    );
    let too_fast = outputs.run("too_fast", "complete");
    assert_eq!(too_fast.0["sender"]["engine"], "xdp-copy");
    assert_eq!(too_fast.sent(), outputs.kernel_counts("too_fast").arrived);
    assert!(too_fast.note("rate-not-reached").contains("--engine xdp-live"));
    outputs.assert_delivered("suggested", ENGINE, 33);
}

#[test]
fn an_old_kernel_refuses_it_with_the_reason() {
    let outputs = Bed::veth(Linux::V5_10, 1).run(
        "add_neighbours eth0
         send refused --engine xdp-live --count 33 --pps max
         send too_fast --pps 100M -t 0.2",
    );
    assert_eq!(outputs["refused"].status, 1);
    assert!(outputs["refused"].stderr.contains("does not support live frames"));
    assert!(outputs["refused"].stderr.contains("Linux 5.18"));
    assert_eq!(outputs.kernel_counts("refused").arrived, 0);
    assert!(!outputs.run("too_fast", "complete").note("rate-not-reached").contains(ENGINE));
}
