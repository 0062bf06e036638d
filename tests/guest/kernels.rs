//! Copy mode, the fallbacks and `loopback`, on each kernel.

use crate::bed::{Case, Linux};
use crate::traffic::{Run, SMALL_COUNTS};

pub fn copy_mode(linux: Linux) -> Case {
    let script = "record release uname -r
        for count in 1 31 33 10007; do send tx$count --count $count --pps max; done
        listen native --iface eth0
        send into_native --engine xdp-copy --count 500 --pps 5k
        finish native TERM
        listen counted --iface eth0 --engine xdp-count
        record verified grep -rh verified_insns /proc/$(cat counted.pid)/fdinfo
        send into_counted --engine xdp-copy --count 500 --pps 5k -P 3
        finish counted TERM";
    Case::new(script, move |outputs| {
        assert!(outputs["release"].text().starts_with(&format!("{}.", linux.series())));
        for count in SMALL_COUNTS.into_iter().chain([10_007]) {
            let run = outputs.assert_delivered(&format!("tx{count}"), "xdp-copy", count);
            assert!(run.note("engine-fallback").contains("veth, has no zero-copy"));
        }
        let native = outputs.assert_received("native", "xdp-copy", 500);
        assert_eq!(native.0["receiver"]["setup"]["attach_mode"], "native");
        outputs.assert_received("counted", "xdp-count", 500);

        // The verifier's work delays every start, and it gives up at a million. 5.10 does not show it.
        if linux != Linux::V5_10 {
            let steps =
                outputs["verified"].text().split_whitespace().flat_map(str::parse::<u32>).max();
            assert!(steps.is_some_and(|steps| (1000..200_000).contains(&steps)), "{steps:?}");
        }
    })
}

pub fn unprivileged() -> Case {
    let script = "counting tx record tx \
        setpriv --reuid 65534 xdpbench tx --to 10.10.10.32 --count 33 --pps 2k --json";
    Case::new(script, |outputs| {
        let run = outputs.assert_delivered("tx", "mmsg", 33);
        assert!(run.note("engine-fallback").contains("CAP_NET_RAW"));
    })
}

/// A veth counts a packet only when its peer's NAPI runs, which real-time work puts off for up to a
/// second.
pub fn starved_napi() -> Case {
    let script = r#"listen rx --iface eth0
        far sh -c 'echo 1 >/sys/class/net/eth0/threaded'
        counting tx record tx chrt --rr 2 sh -c 'chrt --rr 1 sh -c "while :; do :; done" &
            xdpbench tx --to 10.10.10.32 --engine mmsg --count 100 --pps max --json; kill $!'
        far sh -c 'echo 0 >/sys/class/net/eth0/threaded'
        finish rx TERM"#;
    Case::new(script, |outputs| {
        outputs.assert_sent("tx", "mmsg", 100);
        outputs.assert_received("rx", "xdp-copy", 100);
    })
}

/// A dead link completes frames too, and faster.
pub fn dead_link() -> Case {
    let script = "pull() { start_sending tx --pps max; far_ip link set eth0 down; finish tx; }
        counting tx pull
        ip link delete eth0";
    Case::new(script, |outputs| {
        let run = outputs.run("tx", "failed");
        assert!(run.note("link-lost").contains("carrier"));
        assert_eq!(run.sent(), outputs.kernel_counts("tx").arrived);
    })
}

pub fn generic_mode() -> Case {
    let script = "listen generic --iface eth0
        send into_generic --count 500 --pps 2k
        finish generic TERM
        listen counted --iface eth0 --engine xdp-count
        send into_counted --count 500 --pps 2k -l 100
        finish counted TERM";
    Case::new(script, |outputs| {
        outputs.assert_sent("into_generic", "xdp-copy", 500);
        let generic = outputs.assert_received("generic", "xdp-copy", 500);
        assert_eq!(generic.0["receiver"]["setup"]["attach_mode"], "generic");
        assert!(generic.note("generic-xdp").contains("e1000e, has no native XDP"));
        outputs.assert_received("counted", "xdp-count", 500);
    })
}

/// The guest's interfaces have the same indices as its private veths, and must get none of their
/// frames.
pub fn loopback(linux: Linux) -> Case {
    let script = "counting loopback record loopback xdpbench loopback --count 500 --pps 10k --json";
    Case::new(script, move |outputs| {
        assert_eq!(outputs.kernel_counts("loopback").arrived, 0);
        let mut measured = Vec::new();
        for run in outputs.runs("loopback") {
            let Run(record) = &run;
            let [path, engine] = ["path", "engine"].map(|key| &record["parameters"][key]);
            let row = format!("{} {}", path.as_str().unwrap(), engine.as_str().unwrap());
            if record["status"] == "complete" {
                assert_eq!(run.sent() + run.number("sender", "dropped"), 500, "{row}");
                assert_eq!(run.received() + run.number("receiver", "dropped"), run.sent(), "{row}");
                measured.push(row);
            } else {
                assert_eq!(record["status"], "unavailable", "{row}");
            }
        }
        let mut expected = vec![
            "lo send",
            "lo mmsg",
            "lo gso",
            "veth send",
            "veth mmsg",
            "veth gso",
            "veth xdp-copy",
        ];
        expected.extend((linux != Linux::V5_10).then_some("veth xdp-live"));
        assert_eq!(measured, expected);
    })
}
