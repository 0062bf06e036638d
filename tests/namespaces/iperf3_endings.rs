//! iperf3 tests that are refused or cut short end with iperf3's own kind of error.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{FAR, Host, Pair};
use crate::iperf3::{OURS, serve, stock, with_each_release};
use crate::process::{Json, Process};

fn start_client(host: &Host, program: &str, protocol: &str) -> Process {
    let mut client = host.spawn(&format!("{program} -c 127.0.0.1 {protocol} -b 1M -t 300 -i 0.1"));
    client.wait_until("interval", |client| client.stdout().contains("/sec"));
    client
}

#[test]
fn a_busy_server_says_so() {
    with_each_release(|stock| {
        for (client, server) in [(OURS, stock), (stock, OURS)] {
            let host = Host::new();
            let _server = serve(&host, server);
            let _first = start_client(&host, client, "-u");
            host.run(&format!("{client} -c 127.0.0.1")).exits(1).says("the server is busy");
        }
    });
}

#[test]
fn refusals_reach_the_client() {
    with_each_release(|stock| {
        let host = Host::new();
        let ask = |client: &str, flags: &str| host.run(&format!("{client} -c 127.0.0.1 {flags}"));
        ask(OURS, "")
            .exits(1)
            .says("iperf3: error - unable to connect to server: Connection refused");
        let _server =
            serve(&host, &format!("{OURS} --max-pps 1000 --max-time 5 --allow 127.0.0.1"));
        for client in [OURS, stock] {
            ask(client, "-u -l 16 -b 1M -t 1").exits(1).says("total required bandwidth");
            ask(client, "-u -b 1M -t 6").exits(1).says("test duration");
            ask(client, "-B 127.0.0.9").exits(1).says("iperf3: error");
        }
    });
    let host = Host::new();
    let _server = serve(&host, &format!("{} --server-bitrate-limit 1M", stock("3.22")));
    host.run(&format!("{OURS} -c 127.0.0.1 -u -b 2M")).exits(1).says("total required bandwidth");
}

#[test]
fn a_peer_that_dies_ends_the_test() {
    with_each_release(|stock| {
        for (signal, protocol) in
            [(Signal::KILL, "-u"), (Signal::KILL, "-R"), (Signal::TERM, "-u -R")]
        {
            let (client_error, server_error) = if signal == Signal::KILL {
                ("control socket has closed unexpectedly", "the client has unexpectedly closed")
            } else {
                ("the server has terminated", "the client has terminated")
            };
            let host = Host::new();
            let server = serve(&host, stock);
            let client = start_client(&host, OURS, protocol);
            server.stop(signal);
            client.finish().exits(1).says(client_error);

            let server = serve(&host, OURS);
            start_client(&host, stock, protocol).stop(signal);
            let server = server.wait_for_stderr(server_error);
            let next = start_client(&host, stock, protocol);
            server.stop(Signal::TERM).exits(0);
            next.finish().says("iperf3: ");
        }
    });
}

#[test]
fn an_interrupted_client_keeps_its_figures_and_tells_the_server() {
    let host = Host::new();
    let server = serve(&host, &stock("3.12"));
    let client =
        start_client(&host, OURS, "-u").stop(Signal::INT).exits(130).says("iperf3: interrupt");
    assert!(client.stdout.contains("sender") && !client.stdout.contains("iperf Done"));
    server.wait_for_stderr("the client has terminated");
}

#[test]
fn other_flags_are_refused_by_name() {
    let host = Host::new();
    for (flags, name) in [
        ("-c ::1 --sctp", "--sctp"),
        ("-c ::1 -X ::1", "--xbind"),
        ("-c ::1 --nstreams 2", "--nstreams"),
        ("-s -m", "--mptcp"),
        ("-c ::1 -F file", "--file"),
        ("-c ::1 --username me", "--username"),
        ("-s --authorized-users-path file", "--authorized-users-path"),
        ("-c ::1 -u --gsro --engine mmsg", "--gsro"),
        ("-c ::1 --rcv-timeout 500", "--rcv-timeout"),
        ("-c ::1 --cport 65535 -P 2", "--cport"),
        ("-c 127.0.0.1 -L 5", "--flowlabel"),
        ("-c ::1 -t 0.5", "whole seconds"),
        ("-c ::1 -D", "--daemon"),
        ("-u", "--client"),
        ("-c ::1 --engine gso", "--engine is for UDP"),
        ("-s -u", "--udp"),
        ("-c ::1 -1", "--one-off"),
        ("-c ::1 -u -l 15", "block size"),
    ] {
        host.run(&format!("{OURS} {flags}")).exits(2).says(name);
    }
}

#[test]
fn the_server_sends_no_burst_longer_than_a_tenth_of_a_second_at_its_rate_limit() {
    let Pair { near, far } = Pair::new();
    let server = serve(&far, &format!("{OURS} --max-pps 100 --engine mmsg"));
    far.filter("output", "udp length 108 counter");
    // 50 packets per second.
    let flags = format!("-c {FAR} -u -R -l 100 -t 1 -b 40K");
    for client in [OURS, &stock("3.22")] {
        for burst in [1000, 11] {
            // iperf3's protocol carries only an error number, so the server's log names the flag.
            near.run(&format!("{client} {flags}/{burst}")).exits(1).says("iperf3: error");
        }
    }
    let _server = server.wait_for_stderr("--max-pps");
    assert_eq!(far.filtered(), 0);
    near.ok(&format!("{OURS} {flags}/10"));
    assert!(far.filtered() >= 10);
}

#[test]
fn a_udp_sender_whose_link_goes_down_fails_and_names_the_link() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        let _server = serve(&far, OURS);
        let file = tempfile::NamedTempFile::new().unwrap();
        let flags = format!("-u -l 100 -b 1M -t 300 -i 0.1 --engine {engine}");
        let mut client =
            near.spawn(&format!("{OURS} -c {FAR} {flags} -o {}", file.path().display()));
        client.wait_until("interval", |client| client.stdout().contains("/sec"));
        far.ok("ip link set eth0 down");
        client.finish().exits(1);

        let result: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
        let run = &result["runs"][0];
        assert_eq!(run["status"], "failed", "{run}");
        assert!(run.note("link-lost").contains("eth0"));
    }
}
