//! A cause is named only with evidence.

use crate::bed::{self, FAR, Pair, Quota, Routed};
use crate::device::{Kind, Lab};
use crate::process::Json;

#[test]
fn a_shaper_that_holds_a_socket_back_is_not_taken_for_the_cpu() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    near.ok("tc qdisc add dev eth0 root tbf rate 20mbit burst 32k limit 10m");
    let run = near.tx(&format!("--peer {FAR} --engine mmsg -l 1200 --bitrate 200M -t 1"));
    assert!(run.note("rate-not-reached").contains("own tbf qdisc took packets no faster"), "{run}");
}

#[test]
fn a_shaper_on_the_path_is_not_taken_for_the_cpu() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.ok("tc qdisc add dev eth1 root tbf rate 50mbit burst 256k latency 10ms");
    let run = near.tx(&format!("--peer {} -l 1200 --bitrate 100G -t 0.5", Routed::FAR));
    assert!(run.note("rate-not-reached").contains("the path dropped"), "{run}");
}

#[test]
fn a_paced_senders_time_is_split_alike_in_every_run() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let tx = near
        .ok(&format!("xdpbench tx --to {FAR} --pps 10k -t 0.2 --engine mmsg --repeat 5 --json"));
    for run in tx.runs() {
        let cost = &run["sender"]["cost"];
        let share = cost.number("/user_ns_per_packet") / cost.number("/total_ns_per_packet");
        assert!(share > 0.0 && share < 0.5, "sending a packet is mostly the kernel's work: {cost}");
    }
}

#[test]
fn a_busy_core_is_not_taken_for_a_full_device() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    for engine in ["send", "mmsg", "gso", "xdp-copy"] {
        let run = near.tx(&format!("--to {FAR} --engine {engine} --workers 1 --pps 1G -t 0.3"));
        assert!(!run.note("rate-not-reached").contains("took packets no faster"), "{run}");
    }
}

#[test]
fn a_cpu_quota_is_named_as_the_cause_by_doctor_and_among_the_settings() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let quota = Quota::new(10_000, 100_000);
    let within =
        |command: &str| near.run(&format!("{} xdpbench {command} --json", quota.launcher()));
    let [tx, doctor] =
        [&format!("tx --to {FAR} --engine send --workers 1 --pps 5M -t 1"), "doctor"].map(within);

    let run = tx.only_run();
    assert_eq!(run["sender"]["held_by"], "quota");
    assert!(
        run.note("rate-not-reached").contains("a CPU quota") && run.has_note("cpu-quota"),
        "{run}"
    );
    assert_eq!(tx.json()["systems"][0]["settings"]["cpus.quota"], "10% of a core");
    assert!(doctor.stdout.contains("10% of a core"), "{}", doctor.stdout);
}

#[test]
fn what_a_starved_receiver_has_yet_to_read_is_not_lost() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    let quota = Quota::new(2000, 100_000);
    let _server = far.serve_with(&quota.launcher(), "");
    // They fit in the socket's buffer, and reading them takes several periods.
    let run =
        near.tx(&format!("--peer {FAR} --engine mmsg --rx-engine send --count 15000 --drain 1ms"));
    assert_eq!([run.count("/ledger/offered"), run.count("/ledger/received")], [15_000; 2], "{run}");
}

#[test]
fn between_two_ports_what_arrives_in_another_form_is_named_and_not_delivered() {
    let lab = Lab::new(Kind::Router, 1);
    let send = |flags: &str| lab.tx(&format!("--pps 2k --count 100 --drain 50ms {flags}"));
    lab.device.ok("ip link set d1 mtu 1300");
    assert!(send("-l 1400").note("nothing-received").contains("smaller MTU"));

    lab.device.ok("ip neighbour replace 10.0.1.1 lladdr 02:00:00:00:09:09 dev d1");
    for engine in ["xdp-copy", "xdp-count"] {
        let run = send(&format!("--rx-engine {engine}"));
        assert!(
            run.note("not-recognised").contains(": 100 frames arrived for another MAC"),
            "{run}"
        );
        assert_eq!(run.count("/receiver/packets"), 0);
    }

    lab.device.ok("sh -ec 'ip neighbour replace 10.0.1.9 lladdr 02:00:00:00:01:01 dev d1
        ip link add tunnel up type vxlan id 1 remote 10.0.1.9 dstport 4789 dev d1
        ip neighbour add 10.0.1.1 lladdr 02:00:00:00:01:01 dev tunnel
        ip route add 10.0.1.1/32 dev tunnel'");
    let run = send("");
    assert!(
        run.note("not-recognised").contains("tunnel") && !run.has_note("nothing-received"),
        "{run}"
    );
}
