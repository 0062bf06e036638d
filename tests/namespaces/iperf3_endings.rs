//! iperf3 tests that are refused or cut short end with iperf3's own kind of error.

use rustix::process::Signal;

use crate::bed::Host;
use crate::iperf3::{OURS, serve, stock, with_each_release};
use crate::process::Process;

fn under_way(host: &Host, program: &str, protocol: &str) -> Process {
    let mut client = host.spawn(&format!("{program} -c 127.0.0.1 {protocol} -b 1M -t 300 -i 0.1"));
    client.wait_until("interval", |client| client.stdout().contains("/sec"));
    client
}

#[test]
fn a_busy_server_says_so() {
    with_each_release(|stock| {
        for (client, server) in [(OURS, stock), (stock, OURS)] {
            let host = Host::new();
            let (_server, _first) = (serve(&host, server), under_way(&host, client, "-u"));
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
            let words = |killed, told| if signal == Signal::KILL { killed } else { told };
            let host = Host::new();
            let (server, client) = (serve(&host, stock), under_way(&host, OURS, protocol));
            server.stop(signal);
            client
                .finish()
                .exits(1)
                .says(words("control socket has closed unexpectedly", "the server has terminated"));

            let server = serve(&host, OURS);
            under_way(&host, stock, protocol).stop(signal);
            let server = server.once_it_says(words(
                "the client has unexpectedly closed",
                "the client has terminated",
            ));
            let next = under_way(&host, stock, protocol);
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
        under_way(&host, OURS, "-u").stop(Signal::INT).exits(130).says("iperf3: interrupt");
    assert!(client.stdout.contains("sender") && !client.stdout.contains("iperf Done"));
    server.once_it_says("the client has terminated");
}

#[test]
fn other_flags_are_refused_by_name() {
    let host = Host::new();
    for (flags, name) in [
        ("-c ::1 -Z", "-Z"),
        ("-c ::1 --sctp", "--sctp"),
        ("-s -D", "-D"),
        ("-c ::1 --engine gso", "--engine is for UDP"),
        ("-s -u", "--udp"),
        ("-c ::1 -1", "--one-off"),
        ("-c ::1 -u -l 15", "block size"),
    ] {
        host.run(&format!("{OURS} {flags}")).exits(2).says(name);
    }
}
