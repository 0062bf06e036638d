//! `loopback`, run in a test host so that `lo` is not the machine's.

use serde_json::Value;

use crate::bed::{self, ENGINES, Host, UNPRIVILEGED};
use crate::process::Json;

/// The path and engine of each complete run, after checking that received + lost = sent.
fn measured(runs: &[Value]) -> Vec<String> {
    let complete = runs.iter().filter(|run| run["status"] == "complete");
    let checked = complete.map(|run| {
        let [sent, received, lost] =
            ["/sender/packets", "/receiver/packets", "/receiver/lost"].map(|key| run.count(key));
        assert!(received > 0 && received + lost == sent, "{run}");
        ["path", "engine"].map(|key| run["parameters"][key].as_str().unwrap()).join(" ")
    });
    checked.filter(|name| name != "veth xdp-live").collect()
}

fn on(path: &str, engines: &[&str]) -> Vec<String> {
    engines.iter().map(|engine| format!("{path} {engine}")).collect()
}

#[test]
fn it_runs_every_engine_on_both_paths_and_leaves_nothing() {
    let _lock = bed::lock_cpus();
    let host = Host::new();
    let links = host.ok("ip -brief link").stdout;
    let runs = host.ok("xdpbench loopback -t 0.2 --json").runs();
    assert_eq!(measured(&runs), [on("lo", &ENGINES[..3]), on("veth", &ENGINES)].concat());
    for run in runs.iter().filter(|run| run["status"] == "complete") {
        assert_ne!(run.count("/sender/workers/0/cpu"), run.count("/receiver/workers/0/cpu"));
        if run["parameters"]["path"] == "veth" {
            assert_eq!(run["receiver"]["engine"], "xdp-copy");
            assert_eq!(run["receiver"]["setup"]["threaded_napi"], true);
            assert_eq!(run["ledger"]["unaccounted"], 0, "{run}");
        }
    }
    assert_eq!(host.ok("ip -brief link").stdout, links);
}

#[test]
fn without_root_it_runs_lo_and_says_what_root_would_add() {
    let loopback = "xdpbench loopback --count 100 --json";
    let runs = Host::new().ok(&format!("{UNPRIVILEGED} {loopback}")).runs();
    assert_eq!(measured(&runs), [on("lo", &ENGINES[..3]), on("veth", &ENGINES)].concat());

    let forbid = "echo 0 >/proc/sys/user/max_user_namespaces";
    let line =
        format!("unshare --user --map-root-user sh -ec '{forbid}; {UNPRIVILEGED} {loopback}'");
    let runs = Host::new().ok(&line).says("sudo").says("user namespaces are forbidden").runs();
    assert_eq!(measured(&runs), on("lo", &ENGINES[..3]));
}

#[test]
fn it_runs_on_one_core() {
    let [cpu, _] = bed::cpus();
    let runs =
        Host::new().ok(&format!("taskset -c {cpu} xdpbench loopback --count 2000 --json")).runs();
    assert_eq!(measured(&runs), [on("lo", &ENGINES[..3]), on("veth", &ENGINES)].concat());
    assert!(runs[0].note("shared-core").contains(&format!("CPU {cpu}")));
}

#[test]
fn the_classic_test_agrees_with_the_kernels_udp_counters() {
    let host = Host::new();
    let flags = "--path lo --engine send -l 16 --bitrate 20M,40M -t 0.2 --json";
    let runs = host.ok(&format!("xdpbench loopback {flags}")).runs();
    assert!(runs.iter().map(|run| run.count("/parameters/pps")).eq([156_250, 312_500]));
    let total = |key| runs.iter().map(|run| run.count(key)).sum::<u64>();
    assert_eq!(total("/sender/packets"), host.counter("Udp", "OutDatagrams"));
    assert_eq!(total("/receiver/packets"), host.counter("Udp", "InDatagrams"));
}

#[test]
fn lo_sees_the_hosts_firewall_and_loss_includes_the_tail() {
    let host = Host::new();
    host.filter("input", "udp dport 5301 numgen inc mod 1000 ge 900 drop");
    let line = "xdpbench loopback --path lo --engine mmsg --count 1000 --json --max-loss";
    host.ok(&format!("{line} 10.1%"));
    assert_eq!(host.run(&format!("{line} 9.9%")).exits(3).only_run().count("/receiver/lost"), 100);
}

#[test]
fn lo_takes_no_xdp_engine() {
    Host::new().run("xdpbench loopback --path lo --engine xdp-copy").exits(2).says("--path veth");
}

#[test]
fn each_forwarding_path_delivers_every_packet_through_its_own_device() {
    let _lock = bed::lock_cpus();
    let host = Host::new();
    let links = host.ok("ip -brief link").stdout;
    let paths = ["route", "bridge", "xdp-redirect"];
    let line = format!("xdpbench loopback --path {} --count 200 --json", paths.join(","));
    let runs = host.ok(&format!("{line} --pps 10k")).runs();
    assert_eq!(measured(&runs), paths.map(|path| on(path, &ENGINES)).concat());
    let flows = "--pps 10k --engine xdp-copy --src-range 10.1.0.0/24 --dst-ports 1-9";
    for run in runs.iter().chain(&host.ok(&format!("{line} {flows}")).runs()) {
        assert!(run["status"] != "complete" || run["receiver"]["packets"] == 200, "{run}");
    }
    assert_eq!(host.ok("ip -brief link").stdout, links);

    // Only a router refuses a loopback source.
    let martian = "--pps 10k --engine xdp-copy --src-range 127.0.0.1";
    let runs = host.ok(&format!("{line} {martian}")).runs();
    assert!(runs.iter().map(|run| run.count("/receiver/packets")).eq([0, 200, 200]));
}

#[test]
fn many_connected_sockets_share_the_port_and_one_reads_every_packet() {
    let host = Host::new();
    let mut running = host.spawn("xdpbench loopback --sockets 300 --pps 1k --count 1500 --json");
    let connected = || host.ok("ss -Hun state established sport = 5301").stdout.lines().count();
    running.wait_until("300 sockets", |_| connected() == 300);
    let run = running.finish().exits(0).only_run();
    assert_eq!([run.count("/receiver/packets"), host.counter("Udp", "InDatagrams")], [1500; 2]);
    assert_eq!(run["parameters"]["sockets"], 300);

    let run = host.ok("xdpbench loopback --path route --engine xdp-copy --sockets 9 --pps 5k --count 99 --json").only_run();
    assert_eq!(
        (run["receiver"]["engine"].as_str(), run.count("/receiver/packets")),
        (Some("mmsg"), 99)
    );
    host.run("xdpbench loopback --path veth --sockets 9 --rx-engine xdp-count")
        .exits(2)
        .says("uses sockets");
}

#[test]
fn tcp_carries_every_byte_on_each_path() {
    let host = Host::new();
    let runs = host
        .ok("xdpbench loopback --tcp --path lo,veth,route,bridge -P 2 -l 1000 --count 500 --json")
        .runs();
    assert_eq!(runs.len(), 4);
    for run in runs {
        assert_eq!(
            [run.count("/sender/bytes"), run.count("/receiver/bytes")],
            [500_000; 2],
            "{run}"
        );
    }
    assert_eq!(host.counter("Tcp", "PassiveOpens"), 2);
}

#[test]
fn an_overloaded_reader_does_the_receive_work_on_its_own_cpu() {
    let _lock = bed::lock_cpus();
    let host = Host::new();
    let [sender, reader] = bed::cpus();
    let rule = format!(
        "receiver: nft \"table ip t {{ chain c {{ type filter hook input priority 0; meta cpu != {reader} drop; }}; }}\""
    );
    let flags = format!(
        "--single-setup --setup 'a={rule}' --cpus {sender},{reader} --path veth --engine mmsg --pps 5k --count 500 --repeat 1 --json"
    );
    let received = |more| {
        host.run(&format!("xdpbench loopback {flags} {more}")).only_run().count("/receiver/packets")
    };
    assert_eq!([received("--overload"), received("")], [500, 0]);
    host.run(&format!("xdpbench loopback --overload --cpus {reader}"))
        .exits(2)
        .says("another for the reader");
}
