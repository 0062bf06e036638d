//! Two ports around a router: on real drivers, behind netem, and on kernels without drop reasons.

use serde_json::json;
use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux, on_this_host};

/// Takes the tester's ports and the router's, in the order of the way through them.
const LAB: &str = r#"
lab() {
  ip netns add far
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
  ip -netns far -batch - <<END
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

const ON_VETH: &str = "ip link add v0 type veth peer name v1; ip link add v2 type veth peer name v3
    lab v0 v1 v2 v3";

#[test]
fn two_nics_work_in_zero_copy_and_a_netem_delay_shows_in_the_latency() {
    for model in [Nic::Igb, Nic::Virtio] {
        let mut bed = Bed::new(Linux::V7);
        bed.guest.nic_pairs = vec![model, model];
        bed.guest.cpus = 2;
        bed.guest.modules.push("sch_netem".into());
        bed.guest.programs.push("tc".into());
        let outputs = bed.run(&format!(
            "{LAB}
            lab nic0 nic1 nic2 nic3
            through both --bidir --rx-gateway 10.0.1.2 --flows 300 --count 1000 --pps 500
            record forwarded forwarded
            through live --engine xdp-live --count 500 --pps 500
            far /usr/local/bin/tc qdisc add dev d1 root netem delay 200ms
            through delayed --count 500 --pps 250"
        ));
        for run in outputs.runs("both") {
            assert_eq!(
                [&run.0["sender"]["engine"], &run.0["receiver"]["engine"]],
                ["xdp-zerocopy"; 2]
            );
            assert_eq!((run.sent(), run.received()), (1000, 1000), "{model:?}");
            assert!(run.number("latency", "p50_ns") < 100_000_000, "{}", run.0);
        }
        // With one learning frame each way, or a few.
        assert!((2002..2040).contains(&outputs["forwarded"].number()));
        assert_eq!(outputs.run("live", "complete").received(), 500);
        let delayed = outputs.run("delayed", "complete");
        assert_eq!(delayed.received(), 500);
        assert!(delayed.number("latency", "min_ns") >= 200_000_000, "{}", delayed.0);
        assert!(delayed.number("latency", "p50_ns") < 240_000_000, "{}", delayed.0);
    }
}

#[test]
fn drop_reasons_have_each_kernels_own_names_or_a_note() {
    for linux in [Linux::V5_10, Linux::V6_1, Linux::V6_12] {
        let mut bed = Bed::new(linux);
        bed.guest.modules.push("veth".into());
        let outputs = bed.run(&format!(
            "{LAB}
            {ON_VETH}
            through whole --count 100 --pps 500
            through astray --to 10.0.0.2 --count 100 --pps 500 --drop-reasons"
        ));
        let whole = outputs.run("whole", "complete");
        assert_eq!(whole.received(), 100);
        assert!(whole.number("latency", "samples") > 0);
        let astray = outputs.run("astray", "complete");
        let reasons = &astray.0["receiver"]["drop_reasons"];
        if linux == Linux::V5_10 {
            assert!(astray.note("no-drop-reasons").contains("Linux 5.17") && reasons.is_null());
        } else {
            assert_eq!(*reasons, json!({ "NO_SOCKET": 100 }), "{linux:?}");
        }
    }
}

#[test]
fn kernels_counts_the_instructions_of_each_way_of_forwarding() {
    let kernel = Linux::V6_12.folder();
    let flags = "--instructions --repeat 1 --engine xdp-copy --path veth,route,bridge,xdp-redirect";
    let result = on_this_host(&format!("kernels {} {flags}", kernel.display()));
    let [veth, route, bridge, redirect] =
        [0, 1, 2, 3].map(|run| result["runs"][run]["metric"]["value"].as_f64().unwrap());
    assert!(veth < redirect && redirect < route.min(bridge), "{veth} {route} {bridge} {redirect}");
}
