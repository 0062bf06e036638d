//! Links that go down between the tests of one command, as real ones do when XDP comes and goes.

use std::thread;
use std::time::Duration;

use crate::bed::{FAR, Pair, Routed};
use crate::process::Json;

#[test]
fn the_tests_of_one_command_share_one_attach_which_tcp_does_not_see() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let attached = || far.link()["xdp"]["prog"]["id"].as_u64();
    let mut client = near.start_client(&format!("tx --peer {FAR} --pps 1k -t 0.2 --repeat 1000"));
    let program = attached().unwrap();
    let groups = |client: &crate::process::Process| client.stream().last().unwrap().count("/group");
    client.wait_until("later tests", |client| {
        assert_eq!(attached(), Some(program));
        groups(client) >= 4
    });
    // It has announced another test, so the server keeps the program for a while.
    client.stop(rustix::process::Signal::KILL);
    let _tcp = near.start_client(&format!("tcp --peer {FAR} --bitrate 10M -t 100"));
    assert_eq!(attached(), None);
}

/// Takes the router's `iface` down for 30 s between two tests of one command.
fn assert_second_test_waits_for(iface: &str) {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    let folder = tempfile::tempdir().unwrap();
    let ready = folder.path().join("ready");
    let go = folder.path().join("go");
    let pause =
        format!("touch {}; until [ -e {} ]; do sleep 0.05; done", ready.display(), go.display());
    let flags = format!("--pps 1k --count 20 --json --variant a=true --variant 'b={pause}'");
    let mut client = near.spawn(&format!("xdpbench tx --peer {} {flags}", Routed::FAR));
    client.wait_until("the first test's end", |_| ready.exists());
    router.ok(&format!("ip link set {iface} down"));
    std::fs::write(go, "").unwrap();
    thread::sleep(Duration::from_secs(30));
    router.ok(&format!("ip link set {iface} up"));
    let runs = client.finish().exits(0).runs();
    let received: Vec<_> = runs.iter().map(|run| run.count("/receiver/packets")).collect();
    assert_eq!(received, [20; 2]);
}

#[test]
fn a_link_that_is_down_for_half_a_minute_is_waited_out() {
    thread::scope(|scope| {
        // With eth1 down the client only gets no replies. With eth0 down it loses its carrier.
        for iface in ["eth1", "eth0"] {
            scope.spawn(move || assert_second_test_waits_for(iface));
        }
    });
}

#[test]
fn a_test_that_a_late_reset_hits_is_repeated() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    let mut client =
        near.start_client(&format!("tx --peer {} --pps 100 -t 1.9 --repeat 2", Routed::FAR));
    client.wait_until("the second test", |client| client.stream().last().unwrap()["group"] == 1);
    router.ok("sh -c 'ip link set eth1 down; ip link set eth1 up'");
    let runs = client.finish().exits(0).runs();
    assert!(runs[1].note("link-reset").contains("repeated"));
    assert_eq!(runs[1].count("/receiver/lost"), 0);
}
