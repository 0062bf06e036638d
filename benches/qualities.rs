//! What has no peer to compare with: pacing, memory, start-up and the search's accuracy.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::bed::{FAR, Pair};
use crate::rounds::{Rounds, median, missed};
use crate::sending::{blind, ours};
use crate::turns::in_turns;

const HEADER: &str = "| Measure | Figure | Target |\n|---|---|---|";

pub fn pacing() -> Result<()> {
    const PPS: f64 = 100_000.0;
    const WINDOWS: usize = 400;
    println!("{HEADER}");
    for engine in ["xdp-copy", "mmsg", "send", "gso"] {
        let Pair { near, far } = Pair::new()?;
        let _dropper = far.drop_everything()?;
        let sender = near.spawn(&format!(
            "xdpbench tx --to {FAR} --pps {PPS} -t 60 --cpus 1 --engine {engine}"
        ))?;
        far.await_traffic(&sender)?;
        let (mut samples, started) = (vec![far.arrivals()?], Instant::now());
        for window in 1..=WINDOWS as u32 {
            sleep((Duration::from_millis(10) * window).saturating_sub(started.elapsed()));
            samples.push(far.arrivals()?);
        }
        let error = |(before, from): (f64, Instant), (after, to): (f64, Instant)| {
            (after - before) / (to - from).as_secs_f64() / PPS - 1.0
        };
        let smooth = samples.windows(2).filter(|pair| error(pair[0], pair[1]).abs() <= 0.02).count()
            as f64
            / WINDOWS as f64;
        let overall = error(samples[0], samples[WINDOWS]);
        println!(
            "| {engine} at 100 kpps: 10 ms windows within 2% | {:.1}% | 95%{} |",
            100.0 * smooth,
            missed(smooth >= 0.95)
        );
        println!(
            "| {engine} at 100 kpps: error over 4 s | {:+.2}% | 1%{} |",
            100.0 * overall,
            missed(overall.abs() <= 0.01)
        );
    }
    Ok(())
}

pub fn footprint(rounds: usize) -> Result<()> {
    let Pair { near, far } = Pair::new()?;
    let mut start_up = Vec::new();
    for _ in 0..rounds {
        let ((before, _), started) = (far.arrivals()?, Instant::now());
        let sender = near.spawn("xdpbench tx --iface eth0 -l 16 --pps 5M")?;
        sender.until("a packet", || Ok(far.arrivals()?.0 > before))?;
        start_up.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let start_up = median(&start_up);
    println!(
        "{HEADER}\n| Start to first packet | {start_up:.0} ms | 200 ms{} |",
        missed(start_up <= 200.0)
    );

    // The peak KiB of a sender and of its receiver, after each of `times`.
    let peaks = |streams: u32, times: &[u64]| -> Result<Vec<[f64; 2]>> {
        let receiver = far.spawn("xdpbench rx --iface eth0 --cpus 0")?;
        receiver.until("its socket", || Ok(receiver.said()?.contains("listening")))?;
        let (sender, started) = (
            near.spawn(&format!("{} --batch 16 --streams {streams}", ours("xdp-copy")))?,
            Instant::now(),
        );
        let peak = |&seconds: &u64| {
            sleep(Duration::from_secs(seconds).saturating_sub(started.elapsed()));
            Ok([sender.status("VmHWM:")?, receiver.status("VmHWM:")?])
        };
        times.iter().map(peak).collect()
    };
    let (over_time, few, many) = (peaks(1, &[1, 10])?, peaks(1600, &[2])?, peaks(16_000, &[2])?);
    for (end, name) in ["tx", "rx"].into_iter().enumerate() {
        let (early, late) = (over_time[0][end] / 1024.0, over_time[1][end] / 1024.0);
        println!(
            "| {name}: peak resident after 1 s, 10 s | {early:.1}, {late:.1} MiB | 32 MiB, flat{} |",
            missed(late < 32.0 && late - early < 0.5)
        );
        let a_stream = (many[0][end] - few[0][end]) * 1024.0 / 14_400.0;
        println!(
            "| {name}: memory a stream, from 1,600 to 16,000 | {a_stream:.0} B | 1 KiB{} |",
            missed(a_stream < 1024.0)
        );
    }
    println!();
    let with = |streams: u32| blind(&format!("{} --streams {streams}", ours("xdp-copy")));
    Rounds::settle(
        rounds,
        "pps",
        &[("1,600 streams", &|| with(1600)), ("16,000 streams", &|| with(16_000))],
        in_turns,
    )?
    .compare("16,000 streams", "1,600 streams", 0.91);
    Ok(())
}

pub fn search() -> Result<()> {
    const LIMIT_PPS: f64 = 50_000.0;
    /// With `-l 18`, as tbf counts it.
    const FRAME_BYTES: f64 = 60.0;
    let (Pair { near, far }, bridge) = Pair::bridged()?;
    bridge.run(&format!(
        "tc qdisc add dev far root tbf rate {}bit burst 6000 limit 30000",
        LIMIT_PPS * FRAME_BYTES * 8.0
    ))?;
    let _server = far.serve("xdpbench serve --cpus 0", 5301)?;
    let found = near.metric(&format!("xdpbench search --peer {FAR} -l 18 --cpus 1 --drain 0.1"))?;
    let error = found / LIMIT_PPS - 1.0;
    println!(
        "{HEADER}\n| Found behind a tbf of 50 kpps | {found:.0} pps, {:+.2}% | 3%{} |",
        100.0 * error,
        missed(error.abs() <= 0.03)
    );
    Ok(())
}
