//! `xdpbench suite`

use std::net::TcpListener;

use serde_json::Value;

use crate::bed::{FAR, Host, PORT, Pair, UNPRIVILEGED, lock_cpus};

const BRIEFLY: &str = "-t 0.05 -P 3 --bitrate 10M --json";

fn complete(runs: &[Value], test: &str) -> usize {
    runs.iter().filter(|run| run["test"] == test && run["status"] == "complete").count()
}

#[test]
fn alone_it_needs_neither_a_server_nor_privilege() {
    let _lock = lock_cpus();
    let host = Host::new();
    let runs = host
        .ok(&format!("{UNPRIVILEGED} xdpbench suite {BRIEFLY}"))
        .says("[1/")
        .says(" left)")
        .runs();
    let tests = ["udp", "search", "rtt", "tcp-rtt", "tcp-stream", "tcp-connect", "tcp-http"];
    assert_eq!(tests.map(|test| complete(&runs, test)), [9, 1, 1, 1, 4, 1, 1]);
}

#[test]
fn with_a_peer_a_test_that_fails_is_recorded_and_the_rest_go_on() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let _in_the_way = far.enter(|| TcpListener::bind((FAR, PORT + 1))).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let file = file.path().display();
    let suite = near.run(&format!(
        "xdpbench suite --peer {FAR} --drain 50ms --skip limits {BRIEFLY} -o {file}"
    ));
    let runs = suite.exits(1).says("cannot listen on TCP port 5302").runs();
    let tests = ["udp", "search", "rtt", "tcp-rtt", "tcp-stream", "tcp-connect", "tcp-http"];
    assert_eq!(tests.map(|test| complete(&runs, test)), [11, 1, 1, 1, 4, 0, 1]);
    assert!(runs.iter().any(|run| run["test"] == "tcp-connect"));
    assert!(runs.iter().all(|run| run.pointer("/parameters/to").is_none()));
    let report = near.ok(&format!("xdpbench report {file}")).stdout;
    assert!(report.contains("tcp-stream") && report.contains("tcp-http"), "{report}");
}

#[test]
fn only_and_skip_choose_its_parts_and_a_peer_adds_the_limits() {
    // With no server there, each test is recorded at once. path_limits.rs runs them.
    let suite = "xdpbench suite --peer 127.0.0.1 --only limits,tcp-rtt --skip tcp-rtt --json";
    let runs = Host::new().run(suite).exits(1).says("start the server there").runs();
    let limits = Vec::from_iter(runs.iter().map(|run| &run["parameters"]["limit"]));
    assert_eq!(limits[..4], ["flow_pps", "pps", "flow_bits_per_second", "bits_per_second"]);
    assert_eq!(limits[4..], ["pps", "bits_per_second"]);
    assert!(runs[4..].iter().all(|run| run["role"] == "reverse"));
}
