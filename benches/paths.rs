//! Whole paths, with one end on CPU 1 and the other on CPU 0, by each tool's own figure.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::bed::{FAR, Host, Pair, number_after};
use crate::rounds::Rounds;
use crate::sending;
use crate::turns::{Flow, in_turns};

pub fn delivering(rounds: usize) -> Result<()> {
    let iperf3 = || {
        against("iperf3 -s -1", 5201, |near| {
            let line = format!("iperf3 -c {FAR} -u -l 16 -b 0 -t 1 -A 1 -J");
            Ok(near.figure(&line, "/end/sum_received/bits_per_second")? / 8.0 / 16.0)
        })
    };
    let all = Rounds::run(
        rounds,
        "pps",
        &[
            ("tx --peer", &|| ours("tx")),
            ("iperf3", &iperf3),
            ("tx --peer, fastest", &|| ours("tx --engine fastest --rx-engine fastest")),
        ],
    )?;
    all.compare("tx --peer", "iperf3", 1.0);
    all.compare("tx --peer, fastest", "iperf3", 1.0);

    let sender = sending::ours("xdp-copy");
    let xsk_into_xsk = || {
        into("taskset -c 0 xdp-bench xsk-drop eth0 --interval 100", "Totals:", &sending::xsk_udp())
    };
    println!();
    let all = Rounds::settle(
        rounds,
        "pps",
        &[
            ("tx into xdp-copy", &|| into_rx("xdp-copy", &sender)),
            ("tx into xdp-count", &|| into_rx("xdp-count", &sender)),
            ("xsk-udp into xsk-drop", &xsk_into_xsk),
        ],
        in_turns,
    )?;
    all.compare("tx into xdp-copy", "xsk-udp into xsk-drop", 1.1);
    all.compare("tx into xdp-count", "xsk-udp into xsk-drop", 1.35);
    Ok(())
}

/// `engine` may have further flags.
pub fn into_rx(engine: &str, sender: &str) -> Result<Flow> {
    into(&format!("xdpbench rx --iface eth0 --cpus 0 --engine {engine}"), "\n  received ", sender)
}

/// A sender whose packets a `reader` takes, which prints their count after `label`.
fn into(reader: &str, label: &'static str, sender: &str) -> Result<Flow> {
    let pair = Pair::new()?;
    let reader = pair.far.spawn(reader)?;
    reader.until("its program", || Ok(pair.far.eth0()?.xdp.is_some()))?;
    sleep(Duration::from_millis(200)); // for its socket
    let sender = pair.near.spawn(sender)?;
    pair.far.await_traffic(&sender)?;
    Flow::stopped(sender, Some((reader, label)), Vec::new(), pair)
}

/// Runs `measure` on the near host of a new pair whose far host serves.
fn against(server: &str, port: u16, measure: impl Fn(&Host) -> Result<f64>) -> Result<f64> {
    let Pair { near, far } = Pair::new()?;
    let _server = far.serve(&format!("taskset -c 0 {server}"), port)?;
    measure(&near)
}

fn ours(command: &str) -> Result<f64> {
    against("xdpbench serve", 5301, |near| {
        near.metric(&format!("xdpbench {command} --peer {FAR} -t 1 --cpus 1"))
    })
}

fn netperf(test: &str, options: &str) -> Result<f64> {
    let line = format!("taskset -c 1 netperf -4 -H {FAR} -t {test} -l 1 -P 0 -v 0 -- {options}");
    against("netserver -4 -D -f -N", 12865, |near| Ok(near.run(&line)?.trim().parse()?))
}

pub fn requests(rounds: usize) -> Result<()> {
    let sockperf = || {
        against(&format!("sockperf server -i {FAR}"), 11111, |near| {
            let said = near.run(&format!(
                "taskset -c 1 sockperf ping-pong -i {FAR} -m 16 -t 1 --dontwarmup"
            ))?;
            Ok(number_after(&said, "ReceivedMessages=")? / number_after(&said, "RunTime=")?)
        })
    };
    let all = Rounds::run(
        rounds,
        "/s",
        &[
            ("netperf UDP_RR", &|| netperf("UDP_RR", "-r 16,16")),
            ("rtt --engine send", &|| ours("rtt --engine send")),
            ("sockperf ping-pong", &sockperf),
        ],
    )?;
    all.compare("rtt --engine send", "netperf UDP_RR", 1.0);
    all.compare("rtt --engine send", "sockperf ping-pong", 1.0);
    Ok(())
}

pub fn tcp(rounds: usize) -> Result<()> {
    let iperf3 = |near: &Host| {
        near.figure(&format!("iperf3 -c {FAR} -t 1 -A 1 -J"), "/end/sum_received/bits_per_second")
    };
    let all = Rounds::run(
        rounds,
        "/s",
        &[
            ("tcp --test stream", &|| ours("tcp --test stream")),
            ("iperf3", &|| against("iperf3 -s -1", 5201, iperf3)),
            ("rtt --tcp", &|| ours("rtt --tcp")),
            ("netperf TCP_RR", &|| netperf("TCP_RR", "-r 16,16")),
            ("tcp --test connect", &|| ours("tcp --test connect")),
            ("netperf TCP_CC", &|| netperf("TCP_CC", "")),
        ],
    )?;
    all.compare("tcp --test stream", "iperf3", 0.95);
    all.compare("rtt --tcp", "netperf TCP_RR", 0.95);
    all.compare("tcp --test connect", "netperf TCP_CC", 0.95);
    Ok(())
}
