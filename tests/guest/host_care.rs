//! What a test must leave working on its host, and hosts that are set up in their own way.

use std::fs;

use crate::bed::{Case, Linux};

/// The host's own traffic gets out beside a sender that fills the NIC.
pub fn beside_a_full_queue() -> Case {
    let script = "start_sending flood --engine xdp-copy --pps max
        record ping ping -q -A -c 5 -w 30 10.10.10.32
        finish flood TERM
        serve
        ask peer tx --engine xdp-copy -t 1
        finish server TERM";
    Case::new(script, |outputs| {
        assert!(outputs["ping"].text().contains("5 packets received"));
        let run = outputs.run("peer", "complete");
        assert_eq!(run.received(), run.sent());
    })
}

/// Offloads that a program switches off come back. vmxnet3 has only generic XDP on Linux 6.1, and
/// with native XDP it clears LRO by itself.
pub fn offloads(mode: &'static str) -> Case {
    let script = "lro() { far ethtool -k eth0 | grep large-receive-offload; }
        record before lro
        listen rx --iface eth0
        record during lro
        record warning cat rx.err
        finish rx TERM
        record after lro";
    Case::new(script, move |outputs| {
        let states =
            ["before", "during", "after"].map(|name| outputs[name].text().contains(": on"));
        assert_eq!(states, [true, false, true]);
        assert!(outputs["warning"].text().contains("ethtool -K eth0 rx-lro on"));
        assert_eq!(outputs.run("rx", "complete").0["receiver"]["setup"]["attach_mode"], mode);
    })
}

/// An ordinary user with the documented capabilities runs on old kernels.
pub fn capabilities(linux: Linux) -> Case {
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/install.md")).unwrap();
    let capabilities = manual.split("sudo setcap ").nth(1).unwrap().split(' ').next().unwrap();
    // From a shell of that user, so that it is the exec which gains the capabilities.
    let script = format!(
        r#"cp /usr/local/bin/xdpbench /opt
           setcap {capabilities} /opt/xdpbench
           ulimit -l 64
           user="/usr/local/bin/setpriv --reuid 65534 --regid 65534 --clear-groups sh -c"
           start rx far $user "exec /opt/xdpbench rx --iface eth0 --count 33 -t 100 --json"
           await_output rx listening
           counting tx record tx $user "/opt/xdpbench tx --to 10.10.10.32 --count 33 --pps 2k --json"
           finish rx
           record count far $user "exec /opt/xdpbench rx --iface eth0 --engine xdp-count -t 0.1""#
    );
    Case::new(script, move |outputs| {
        let lacks_memory = outputs["count"].stderr.contains("ulimit -l unlimited");
        assert_eq!(lacks_memory, linux == Linux::V5_10);
        outputs.assert_sent("tx", "xdp-copy", 33);
        outputs.assert_received("rx", "xdp-copy", 33);
    })
}

/// It gets its isolated CPU, its node and its interrupts right.
pub fn tuned_machine() -> Case {
    let script = r#"
        umem_nodes() { grep -v file= /proc/$(cat $1.pid)/numa_maps | grep -E 'anon=[0-9]{3}'; }
        for node in 0 1; do
            echo $node >/sys/class/net/eth0/device/numa_node
            start_sending node$node --pps 1k --cpus 1
            record node$node.map umem_nodes node$node
            irq=$(awk '/eth0-(TxRx|tx)-0/ { print $1 + 0; exit }' /proc/interrupts)
            record node$node.irq cat /proc/irq/$irq/effective_affinity_list
            finish node$node TERM
        done

        spread() {
            listen $1 --iface eth0
            send $1.tx --engine mmsg --streams 32 --count 320 --pps 1k
            finish $1 TERM
        }
        record doctor far xdpbench doctor --iface eth0
        spread crowded
        far ethtool -N eth0 rx-flow-hash udp4 sdfn
        spread hashed"#;
    Case::new(script, |outputs| {
        for node in [0, 1] {
            let sender = &outputs.run(&format!("node{node}"), "interrupted").0["sender"];
            assert_eq!(sender["setup"]["numa_node"], node);
            let map = outputs[&format!("node{node}.map")].text();
            let pages = |line: &str| {
                line.split(' ')
                    .find_map(|word| word.strip_prefix(&format!("N{node}="))?.parse::<u32>().ok())
            };
            assert!(map.lines().any(|line| pages(line) >= Some(512)), "{map}");
            let worker = &sender["workers"][0];
            assert_eq!(worker["cpu"], 1);
            assert_eq!(worker["driver_cpu"], outputs[&format!("node{node}.irq")].number());
        }

        let command = "ethtool -N eth0 rx-flow-hash udp4 sdfn";
        assert!(outputs["doctor"].text().contains(command));
        assert!(outputs.run("crowded", "complete").note("single-rx-queue").contains(command));
        assert!(
            !outputs.run("hashed", "complete").0["notes"].to_string().contains("single-rx-queue")
        );
    })
}
