//! Bonds and VLANs: the addresses are the upper interface's, and the socket is on the NIC beneath.

use crate::bed::Case;

/// Frames are tagged on the way out, and received on the parent. igb filters and strips tags in
/// hardware, and attaching a program takes the VLAN's carrier too.
pub fn vlan() -> Case {
    let script = "tag
        for engine in mmsg xdp-copy xdp-zerocopy xdp-live; do
            send $engine --engine $engine --count 33 --pps 2k
        done
        listen rx --iface up0 --engine xdp-zerocopy
        send into_rx --engine xdp-copy --count 33 --pps 2k
        finish rx TERM";
    Case::new(script, |outputs| {
        // Only tagged frames are valid at the far end, whose parent interface has no address.
        for engine in ["xdp-zerocopy", "xdp-copy", "xdp-live", "mmsg"] {
            outputs.assert_delivered(engine, engine, 33);
        }
        let run = outputs.assert_received("rx", "xdp-zerocopy", 33);
        assert_eq!(run.0["receiver"]["setup"]["iface"], "eth0");
    })
}

/// A bond of eth0 and the third pair sends on a member, and listens on all that are in use.
pub fn bond() -> Case {
    let script = r#"ip link set nic4 name eth1
        ip link set nic5 netns far name eth1
        members() {
            printf '%s\n' 'address flush dev eth0' "link add up0 type bond mode $2 miimon 100" \
                'link set eth0 down' 'link set eth0 master up0' \
                'link set eth1 down' 'link set eth1 master up0' \
                "address add $1/24 dev up0" 'link set up0 up'
        }
        bond() {
            members 10.10.10.16 $1 | ip -batch -
            members 10.10.10.32 $1 | far_ip -batch -
            await grep -qx up /sys/class/net/eth1/bonding_slave/mii_status
            await far grep -qx up /sys/class/net/eth1/bonding_slave/mii_status
            add_neighbours up0
        }

        bond balance-rr
        for engine in xdp-zerocopy xdp-copy xdp-live; do
            send $engine --engine $engine --count 33 --pps 2k
        done
        listen both --iface up0
        send alternating --engine mmsg --count 100 --pps 1k
        finish both TERM

        ip link delete up0
        far_ip link delete up0
        bond active-backup
        ip link set up0 type bond active_slave eth1
        far_ip link set up0 type bond active_slave eth1
        listen active --iface up0
        send on_active --count 33 --pps 2k
        finish active TERM

        listen deserted --iface up0
        far_ip link set up0 type bond active_slave eth0
        finish deserted
        ip link delete up0
        far_ip link delete up0"#;
    Case::new(script, |outputs| {
        for engine in ["xdp-zerocopy", "xdp-copy", "xdp-live"] {
            outputs.assert_delivered(engine, engine, 33);
        }

        assert_eq!(outputs.kernel_counts("alternating").arrived, 50, "half are for eth0");
        let both = outputs.run("both", "complete");
        assert_eq!((both.received(), both.number("receiver", "lost")), (100, 0));
        assert_eq!(both.0["receiver"]["setup"]["iface"], "eth0,eth1");

        assert_eq!(outputs.run("on_active", "complete").0["sender"]["setup"]["iface"], "eth1");
        let active = outputs.assert_received("active", "xdp-zerocopy", 33);
        assert_eq!(active.0["receiver"]["setup"]["iface"], "eth1");

        // The socket is on a member that no longer gets the packets. That must not count as loss.
        assert!(outputs.run("deserted", "failed").note("link-lost").contains("active member"));
    })
}
