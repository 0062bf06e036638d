//! Two ports around a router: on a real driver, behind netem, and on kernels without drop reasons.

use serde_json::json;

use crate::bed::{Case, Linux};

/// Takes the tester's ports and the router's, in the order that a packet passes them.
const LAB: &str = r#"
lab() {
  ip -batch - <<END
link set $1 name p0
link set $4 name p1
link set $2 netns far name d0
link set $3 netns far name d1
address add 10.0.0.1/24 dev p0
address add 10.0.1.1/24 dev p1
link set p0 up
link set p1 up
END
  far_ip -batch - <<END
address add 10.0.0.2/24 dev d0
address add 10.0.1.2/24 dev d1
link set d0 up
link set d1 up
END
  far sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
  for port in d0 d1; do await far grep -qx up /sys/class/net/$port/operstate; done
}
through() {
  local name="$1"
  shift
  record "$name" xdpbench tx --iface p0 --rx-iface p1 --gateway 10.0.0.2 --json "$@"
}
forwarded() { far awk '$1 == "Ip:" { count = $7 } END { print count }' /proc/net/snmp; }
"#;

/// The first two pairs of NICs work in zero-copy, and a netem delay shows in the latency.
pub fn around_a_router() -> Case {
    let script = format!(
        "{LAB}
         lab nic0 nic1 nic2 nic3
         through both --engine xdp-zerocopy --bidir --rx-gateway 10.0.1.2 --flows 300 --count 400 --pps 500
         record forwarded forwarded
         through live --engine xdp-live --count 100 --pps 500
         far /usr/local/bin/tc qdisc add dev d1 root netem delay 200ms
         through delayed --count 100 --pps 250"
    );
    Case::new(script, |outputs| {
        for run in outputs.runs("both") {
            assert_eq!(
                [&run.0["sender"]["engine"], &run.0["receiver"]["engine"]],
                ["xdp-zerocopy"; 2]
            );
            assert_eq!((run.sent(), run.received()), (400, 400));
            assert!(run.number("latency", "min_ns") < 40_000_000, "{}", run.0);
        }
        // With one learning frame each way, or a few.
        assert!((802..840).contains(&outputs["forwarded"].number()));
        assert_eq!(outputs.run("live", "complete").received(), 100);
        let delayed = outputs.run("delayed", "complete");
        assert_eq!(delayed.received(), 100);
        // A busy host can delay most packets, but not every one.
        let least = delayed.number("latency", "min_ns");
        assert!((200_000_000..240_000_000).contains(&least), "{}", delayed.0);
    })
}

/// They have each kernel's own names, or a note says why there are none.
pub fn drop_reasons(linux: Linux) -> Case {
    let script = format!(
        "{LAB}
         ip link add v0 type veth peer name v1
         ip link add v2 type veth peer name v3
         lab v0 v1 v2 v3
         through whole --count 100 --pps 500
         umount /sys/kernel/btf
         through astray --to 10.0.0.2 --count 100 --pps 500 --drop-reasons"
    );
    Case::new(script, move |outputs| {
        let whole = outputs.run("whole", "complete");
        assert_eq!(whole.received(), 100);
        assert!(whole.number("latency", "samples") > 0);
        let astray = outputs.run("astray", "complete");
        let reasons = &astray.0["receiver"]["drop_reasons"];
        if linux == Linux::V5_10 {
            assert!(astray.note("no-drop-reasons").contains("Linux 5.17") && reasons.is_null());
        } else {
            assert_eq!(*reasons, json!({ "NO_SOCKET": 100 }));
        }
    })
}
