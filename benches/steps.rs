//! Our own send and receive steps on rings in plain memory: the ceiling on a zero-copy NIC.

use std::net::IpAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, slice, thread};

use abi::stamp::{Key, Kind};
use anyhow::{Result, anyhow, ensure};
use core_affinity::CoreId;
use xdpbench::engine::receiver::Receiver;
use xdpbench::engine::transmit::Transmit;
use xdpbench::engine::xdp::receive::XdpReceiver;
use xdpbench::engine::xdp::send::XdpSender;
use xdpbench::measure::tally::Tally;
use xdpbench::packet::flow_stamper::FlowCursor;
use xdpbench::packet::flows::FlowRanges;
use xdpbench::packet::frame::{Headers, Ports, Template};
use xdpbench::packet::mac::Mac;
use xdpbench::packet::payload::Format;
use xdpbench::sys::xsk::simulated::{Behaviour, Nic};
use xdpbench::workload::udp_stream::receive_loop::{ReceiveStep, Subscription};
use xdpbench::workload::udp_stream::send_loop::SendStep;

use crate::bed::{FAR, NEAR, number_after};
use crate::rounds::{Contender, Rounds, missed};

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

/// Both steps, on one simulated NIC.
struct Steps {
    nic: Nic,
    template: Template,
    sending: SendStep,
    sender: XdpSender,
    receiving: ReceiveStep,
    receiver: Receiver,
}

const PORTS: Ports = Ports { source: 9, destination: 5301 };

fn key() -> Key {
    Key::new(Kind::Data, 0, 1)
}

fn steps(length: usize) -> Result<Steps> {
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
    let template = Template::new(&headers, length)?;
    tx.build_pools(&[&template.bytes], usize::MAX);
    let mut receiving = ReceiveStep::default();
    let tally = Tally::new(Some(1), 1, None);
    receiving.subscriptions.push(Subscription::new(tally, mpsc::sync_channel(1).0));
    Ok(Steps {
        nic,
        sending: SendStep::new(Format::Stamp, [key()], vec![u32::MAX]),
        sender: XdpSender::new(tx, slice::from_ref(&template), vec![PORTS], BATCH, false),
        receiving,
        receiver: Receiver::Xdp(XdpReceiver::new(rx, 0, BATCH, false)),
        template,
    })
}

/// What callgrind runs.
pub fn exercise(kind: &str) -> Result<()> {
    let length = if kind == "long" { 1472 } else { 16 };
    let Steps { nic, mut sending, mut sender, mut receiving, mut receiver, .. } = steps(length)?;
    if ["million", "shuffled"].contains(&kind) {
        let ranges = FlowRanges {
            sources: "10.16.0.0/20".parse().ok(),
            source_ports: "1024-1279".parse().ok(),
            count: 1_000_000,
            seed: (kind == "shuffled").then_some(1),
            ..FlowRanges::default()
        };
        let flows =
            ranges.between((NEAR.parse::<IpAddr>()?, 0).into(), (FAR.parse::<IpAddr>()?, 9).into());
        sender.flows = Some(FlowCursor::new(flows, 0));
    }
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
    println!(
        "| Step | Packets | Instructions per packet | Allocates | Target |\n|---|---|---|---|---|"
    );
    for (step, flows, target) in [
        ("send", "one", 22.0),
        ("receive", "one", 45.0),
        ("send", "long", 22.0),
        ("send", "million", 60.0),
        ("send", "shuffled", 60.0),
    ] {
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
            .arg(format!("--be={flows}"));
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
            "| {step} | {flows} | {per_packet:.1} | {} | {target}{verdict} |",
            if allocates { "yes" } else { "no" }
        );
    }
    Ok(())
}

/// Instruction counts cannot see cache lines that move between cores. These rates do.
pub fn rates(rounds: usize) -> Result<()> {
    let (short, long) = (|| sending_rate(16), || sending_rate(1472));
    let contenders: [Contender<'_, f64>; 3] =
        [("send", &short), ("send, 1,472 bytes", &long), ("receive", &receiving_rate)];
    Rounds::run(rounds, "pps", &contenders)?.compare("send, 1,472 bytes", "send", 0.91);
    Ok(())
}

fn sending_rate(length: usize) -> Result<f64> {
    let Steps { nic, mut sending, mut sender, .. } = steps(length)?;
    let seconds = beside(
        || nic.consume_batch(BATCH as usize),
        |now_ns| measured_send(&mut sending, &mut sender, now_ns),
    )?;
    Ok(nic.counters().tx_packets as f64 / seconds)
}

fn receiving_rate() -> Result<f64> {
    let Steps { nic, template, mut receiving, mut receiver, .. } = steps(16)?;
    let mut number = 0;
    let deliver = || {
        let mut stamper = template.stamper(PORTS, Format::Stamp.header(key(), number, number));
        number += nic.produce_batch(BATCH as usize, template.bytes.len(), |frame| {
            frame.copy_from_slice(&template.bytes);
            if let Some(udp) = frame[template.udp_offset..].first_chunk_mut() {
                stamper.stamp(udp);
            }
        }) as u64;
    };
    let seconds = beside(deliver, |now_ns| {
        receiving.now_ns = now_ns;
        measured_receive(&mut receiving, &mut receiver)
    })?;
    let totals = receiving.subscriptions[0].tally.totals;
    ensure!(totals.gaps == 0, "{totals:?}");
    Ok(totals.packets as f64 / seconds)
}

/// Repeats `nic` on CPU 0 and `step` on CPU 1 for a while, and returns the seconds.
fn beside(
    mut nic: impl FnMut() + Send,
    mut step: impl FnMut(u64) -> Result<()> + Send,
) -> Result<f64> {
    const TIME: Duration = Duration::from_millis(300);
    let is_over = AtomicBool::new(false);
    let pin = |id| core_affinity::set_for_current(CoreId { id });
    thread::scope(|scope| {
        scope.spawn(|| {
            pin(0);
            while !is_over.load(Ordering::Relaxed) {
                nic();
            }
        });
        let worker = scope.spawn(|| {
            pin(1);
            let started = Instant::now();
            loop {
                let elapsed = started.elapsed();
                if elapsed >= TIME {
                    return Ok(elapsed.as_secs_f64());
                }
                step(elapsed.as_nanos() as u64)?;
            }
        });
        let seconds = worker.join();
        is_over.store(true, Ordering::Relaxed);
        seconds.map_err(|_| anyhow!("the step panicked"))?
    })
}
