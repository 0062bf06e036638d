//! One sending core and 16-byte payloads, counted by the kernel at the far end of a veth, where
//! somebody else's XDP program drops them.

use anyhow::Result;
use rustix::process::Signal;

use crate::bed::{FAR, FAR_MAC, NEAR, Pair};
use crate::rounds::Rounds;
use crate::turns::{Flow, in_turns};

/// A sender that needs no far end.
pub fn blind(line: &str) -> Result<Flow> {
    blind_on(Pair::new()?, line)
}

fn blind_on(pair: Pair, line: &str) -> Result<Flow> {
    let dropper = pair.far.drop_everything()?;
    let sender = pair.near.spawn(line)?;
    pair.far.await_traffic(&sender)?;
    Flow::stopped(sender, None, vec![dropper], pair)
}

/// An iperf3 client, whose packets are dropped once it has met its server.
fn after_handshake(line: &str) -> Result<Flow> {
    let pair = Pair::new()?;
    // A far end that cuts large datagrams into packets, as the dropping program makes it do later.
    pair.near.run("ethtool -K eth0 tx-udp-segmentation off")?;
    let server = pair.far.serve("taskset -c 0 iperf3 -s -1", 5201)?;
    let client = pair.near.spawn(line)?;
    pair.far.await_traffic(&client)?;
    let dropper = pair.far.drop_everything()?;
    server.signal(Signal::STOP)?; // with nothing to read, it would spin through the others' turns
    Flow::stopped(client, None, vec![dropper, server], pair)
}

pub fn xsk_udp() -> String {
    format!("taskset -c 1 xdp-trafficgen xsk-udp eth0 --quiet --dst-mac {FAR_MAC}")
}

pub fn ours(engine: &str) -> String {
    format!("xdpbench tx --to {FAR} --pps max -t 60 --cpus 1 --engine {engine}")
}

pub fn compare(rounds: usize) -> Result<()> {
    let testpmd = format!(
        "dpdk-testpmd -l 0,1 --no-huge -m 256 --no-pci --no-shconf --no-telemetry --vdev net_af_xdp0,iface=eth0 -- \
         --forward-mode=txonly --txpkts=60 --total-num-mbufs=8192 --no-mlockall --stats-period=100 \
         --eth-peer=0,{FAR_MAC} --tx-ip={NEAR},{FAR}"
    );
    // The two --no flags keep it from changing the machine's sysctls and interrupts.
    let trafgen = format!(
        "trafgen --out eth0 --cpus 1 --no-sock-mem --notouch-irq --no-cpu-stats \
         '{{ eth(da={FAR_MAC}), ipv4(saddr={NEAR}, daddr={FAR}), udp(sp=9, dp=5301), fill(0, 16) }}'"
    );
    let sockperf =
        format!("taskset -c 1 sockperf throughput -i {FAR} -p 5301 -m 16 -t 60 --dontwarmup");
    let iperf3 = format!("iperf3 -c {FAR} -u -l 16 -b 0 -t 60 -A 1");
    let all = Rounds::settle(
        rounds,
        "pps",
        &[
            ("testpmd", &|| blind(&testpmd)),
            ("xsk-udp", &|| blind(&xsk_udp())),
            ("xdp-copy", &|| blind(&ours("xdp-copy"))),
            ("gso", &|| blind(&ours("gso"))),
            ("send", &|| blind(&ours("send"))),
            ("iperf3 --gsro", &|| after_handshake(&format!("{iperf3} --gsro"))),
            ("iperf3", &|| after_handshake(&iperf3)),
            ("xdpbench iperf3", &|| after_handshake(&format!("xdpbench {iperf3}"))),
            ("trafgen", &|| blind(&trafgen)),
            ("sockperf", &|| blind(&sockperf)),
        ],
        in_turns,
    )?;
    let our_best = all.best(&["xdp-copy", "gso"]);
    all.compare("send", "iperf3", 1.0);
    all.compare("xdp-copy", "xsk-udp", 1.1);
    all.compare("xdp-copy", "testpmd", 1.1);
    all.compare(
        our_best,
        all.best(&["xsk-udp", "testpmd", "trafgen", "sockperf", "iperf3", "iperf3 --gsro"]),
        1.0,
    );
    all.compare(our_best, "xsk-udp", 1.9);
    all.compare("xdpbench iperf3", "iperf3", 1.5);
    Ok(())
}

/// A rate that one core cannot reach, on a veth with two queues.
pub fn scaling(rounds: usize) -> Result<()> {
    let command = "xdpbench tx --iface eth0 -l 16 --pps 5M -t 60";
    let on_two_queues = |line: &str| blind_on(Pair::with_queues(2)?, line);
    let all = Rounds::settle(
        rounds,
        "pps",
        &[
            ("--pps 5M", &|| on_two_queues(command)),
            ("--pps 5M --workers 1", &|| on_two_queues(&format!("{command} --workers 1"))),
            ("xsk-udp", &|| on_two_queues(&xsk_udp())),
        ],
        in_turns,
    )?;
    all.compare("--pps 5M", "--pps 5M --workers 1", 1.8);
    all.compare("--pps 5M", "xsk-udp", 2.0);
    Ok(())
}

pub fn flows(rounds: usize) -> Result<()> {
    let one = ours("xdp-copy");
    let many = format!("{one} --src-range 10.16.0.0/12 --flows 1M");
    let all = Rounds::settle(
        rounds,
        "pps",
        &[
            ("a million flows", &|| blind(&many)),
            ("one flow", &|| blind(&one)),
            ("a million, shuffled", &|| blind(&format!("{many} --seed 1"))),
        ],
        in_turns,
    )?;
    all.compare("a million flows", "one flow", 0.95);
    all.compare("a million, shuffled", "one flow", 0.95);
    Ok(())
}

pub fn builds(rounds: usize, other: &str) -> Result<()> {
    for engine in ["send", "mmsg", "gso", "xdp-copy"] {
        println!("\n`{engine}`:\n");
        let line = ours(engine);
        let other = line.replacen("xdpbench", other, 1);
        let contenders =
            [("this build", &(|| blind(&line)) as _), ("the other", &(|| blind(&other)) as _)];
        Rounds::settle(rounds, "pps", &contenders, in_turns)?.compare(
            "this build",
            "the other",
            0.99,
        );
    }
    Ok(())
}
