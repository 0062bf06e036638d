//! `xdp-live`, whose system call reports success whatever became of the frames.

use crate::bed::{Case, Outputs};
use crate::traffic::{LARGE_COUNT, send_each};

const ENGINE: &str = "xdp-live";

/// Far more at once than a NIC's ring holds.
const FLOOD: &str = "--engine xdp-live --count 20000 --pps max";

pub fn exact_counts(counts: &'static [u64], receiving_engine: &'static str) -> Case {
    let script = format!(
        "{}
         listen rx --iface eth0
         send paced --engine xdp-live --pps 1k --count 301 --streams 3
         finish rx TERM",
        send_each(counts, "--engine xdp-live --pps max")
    );
    Case::new(script, move |outputs| {
        for &count in counts {
            outputs.assert_delivered(&format!("tx{count}"), ENGINE, count);
        }
        outputs.assert_sent("paced", ENGINE, 301);
        let received = outputs.assert_received("rx", receiving_engine, 301);
        assert_eq!(received.number("receiver", "streams"), 3);
    })
}

/// Returns how many frames the driver dropped.
fn assert_flood_is_counted_as_the_device_does(outputs: &Outputs) -> u64 {
    let run = outputs.run("flood", "complete");
    let dropped = run.number("sender", "dropped");
    assert_eq!(run.sent(), outputs.kernel_counts("flood").left);
    assert_eq!(run.sent() + dropped, 20_000);
    dropped
}

/// A NIC is credited with what its driver accepted.
pub fn flood() -> Case {
    Case::new(format!("send flood {FLOOD}"), |outputs| {
        assert_flood_is_counted_as_the_device_does(outputs);
    })
}

/// A veth gets every frame, with every checksum. This leaves GRO on at the far end.
pub fn on_veth() -> Case {
    let script = format!(
        r#"send unready --engine xdp-live --count 33 --pps max
           # With GRO a veth takes XDP frames, and hands them to its stack.
           far ethtool -K eth0 gro on
           send checksums --engine xdp-live --count {LARGE_COUNT} --pps max

           # A NAPI thread that cannot take the CPU from the sender lets the ring fill.
           far sh -c 'echo 1 >/sys/class/net/eth0/threaded'
           napis=$(grep -l napi/eth0 /proc/[0-9]*/comm | cut -d/ -f3)
           schedule() {{ for napi in $napis; do chrt $1 --pid 0 $napi; done; }}
           starving() {{ schedule --idle; "$@"; schedule --other; }}
           counting flood starving record flood xdpbench tx --to 10.10.10.32 --json {FLOOD}
           far sh -c 'echo 0 >/sys/class/net/eth0/threaded'

           disable_ipv6() {{
               echo $1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
               far sh -c "echo $1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6"
           }}
           disable_ipv6 0
           ip address add fd00::16/64 dev eth0 nodad
           far_ip address add fd00::32/64 dev eth0 nodad
           counting ipv6 record ipv6 xdpbench tx --to fd00::32 --engine xdp-live \
               --count {LARGE_COUNT} --pps max --json
           disable_ipv6 1"#
    );
    Case::new(script, |outputs| {
        let unready = outputs.run("unready", "failed");
        assert_eq!(unready.sent(), 0);
        assert!(unready.note("send-failed").contains("the far end needs a native XDP program"));

        outputs.assert_delivered("checksums", ENGINE, LARGE_COUNT);
        assert_eq!(outputs.run("ipv6", "complete").sent(), LARGE_COUNT);
        assert_eq!(outputs.kernel_counts("ipv6").valid, LARGE_COUNT);
        assert!(assert_flood_is_counted_as_the_device_does(outputs) > 0);
    })
}

/// As on a cloud NIC: native XDP and no zero-copy. Linux 6.1 does not list a driver's features.
pub fn suggested() -> Case {
    let script = "far ethtool -K eth0 gro on
        send too_fast --pps 100M -t 0.2
        send suggested --engine xdp-live --count 33 --pps max
        far ethtool -K eth0 gro off";
    Case::new(script, |outputs| {
        let too_fast = outputs.run("too_fast", "complete");
        assert_eq!(too_fast.0["sender"]["engine"], "xdp-copy");
        assert_eq!(too_fast.sent(), outputs.kernel_counts("too_fast").arrived);
        let note = too_fast.note("rate-not-reached");
        assert!(note.contains("--engine xdp-live"), "{note}");
        outputs.assert_delivered("suggested", ENGINE, 33);
    })
}

pub fn refused_by_an_old_kernel() -> Case {
    let script = "send refused --engine xdp-live --count 33 --pps max
        send too_fast --pps 100M -t 0.2";
    Case::new(script, |outputs| {
        assert_eq!(outputs["refused"].status, 1);
        assert!(outputs["refused"].stderr.contains("does not support live frames"));
        assert!(outputs["refused"].stderr.contains("Linux 5.18"));
        assert_eq!(outputs.kernel_counts("refused").arrived, 0);
        assert!(!outputs.run("too_fast", "complete").note("rate-not-reached").contains(ENGINE));
    })
}
