//! Our own send and receive steps on rings in plain memory: the ceiling on a zero-copy NIC.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use xdpbench::engine::receiver::Receiver;
use xdpbench::engine::transmit::Transmit;
use xdpbench::engine::xdp::receive::XdpReceiver;
use xdpbench::engine::xdp::send::XdpSender;
use xdpbench::measure::tally::Tally;
use xdpbench::packet::frame::{Headers, Ports, Template};
use xdpbench::packet::mac::Mac;
use xdpbench::packet::payload::Format;
use xdpbench::packet::stamp::{Key, Kind};
use xdpbench::sys::xsk::simulated::{Behaviour, Nic};
use xdpbench::workload::udp_stream::receive_loop::{ReceiveStep, Subscription};
use xdpbench::workload::udp_stream::send_loop::SendStep;

use crate::bed::{FAR, NEAR, number_after};
use crate::rounds::missed;

/// Zero-copy's default.
const BATCH: u32 = 64;
const PACKETS: u64 = 4096 * BATCH as u64;

#[inline(never)]
fn measured_send(step: &mut SendStep, engine: &mut dyn Transmit, now_ns: u64) -> Result<()> {
    step.send(std::hint::black_box(engine), BATCH, now_ns)?;
    Ok(())
}

#[inline(never)]
fn measured_receive(step: &mut ReceiveStep, receiver: &mut Receiver) -> Result<()> {
    if receiver.fetch(false)? {
        receiver.deliver(step);
    }
    Ok(())
}

/// What callgrind runs.
pub fn exercise() -> Result<()> {
    let (nic, mut tx, rx) = Nic::new(Behaviour::default())?;
    let (source_mac, destination_mac) = (Mac([2; 6]), Mac([4; 6]));
    let headers = Headers {
        source_mac,
        destination_mac,
        vlan: None,
        source: NEAR.parse()?,
        destination: FAR.parse()?,
        dscp: 0,
        ttl: 64,
    };
    let streams = vec![Ports { source: 9, destination: 5301 }];
    let template = Template::new(&headers, 16)?;
    tx.build_pools(&[&template.bytes], usize::MAX);
    let mut sender = XdpSender::new(tx, &[template], streams, BATCH, false);
    let mut receiver = Receiver::Xdp(XdpReceiver::new(rx, 0, BATCH, false));
    let mut sending = SendStep::new(Format::Stamp, [Key::new(Kind::Data, 0, 1)], vec![u32::MAX]);
    let mut receiving = ReceiveStep::default();
    let tally = Tally::new(Some(1), 1, None);
    receiving.subscriptions.push(Subscription::new(tally, mpsc::sync_channel(1).0));

    for batch in 0..PACKETS / u64::from(BATCH) {
        measured_send(&mut sending, &mut sender, batch * 1000)?;
        nic.advance(Duration::ZERO);
        receiving.now_ns = batch * 1003;
        measured_receive(&mut receiving, &mut receiver)?;
    }
    let totals = receiving.subscriptions[0].tally.totals;
    ensure!((totals.packets, totals.gaps) == (PACKETS, 0), "{totals:?}");
    Ok(())
}

pub fn count() -> Result<()> {
    println!("| Step | Instructions per packet | Allocates | Target |\n|---|---|---|---|");
    for (step, target) in [("send", 30.0), ("receive", 60.0)] {
        let profile = tempfile::NamedTempFile::new()?;
        let mut callgrind = Command::new("valgrind");
        callgrind.args([
            "--quiet",
            "--tool=callgrind",
            "--compress-strings=no",
            &format!("--toggle-collect=*measured_{step}*"),
        ]);
        callgrind
            .arg(format!("--callgrind-out-file={}", profile.path().display()))
            .arg(env::current_exe()?)
            .arg("--be=steps");
        ensure!(callgrind.status()?.success(), "callgrind failed");
        let profile = fs::read_to_string(profile)?;
        let per_packet = number_after(&profile, "totals:")? / PACKETS as f64;
        ensure!(per_packet > 1.0, "callgrind did not find measured_{step}");
        // Only functions that ran while it collected have costs of their own.
        let allocates = profile.lines().any(|line| {
            line.starts_with("fn=")
                && ["malloc", "calloc", "realloc"].iter().any(|name| line.contains(name))
        });
        let verdict = missed(per_packet <= target && !allocates);
        println!(
            "| {step} | {per_packet:.1} | {} | {target}{verdict} |",
            if allocates { "yes" } else { "no" }
        );
    }
    Ok(())
}
