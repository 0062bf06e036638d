//! What an XDP receiver pays for verifying checksums.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xdpbench::boot::{Acceleration, Guest, Kernel, Outcome};

use crate::bed::{built, cache};
use crate::paths::into_rx;
use crate::rounds::Rounds;
use crate::sending;
use crate::turns::in_turns;

/// Each receiving engine, with each length.
const CASES: [(&str, u32); 4] =
    [("xdp-count", 16), ("xdp-count", 1472), ("xdp-copy", 16), ("xdp-copy", 1472)];

pub fn measure(rounds: usize) -> Result<()> {
    instructions()?;
    for (engine, length) in CASES {
        println!("\n`tx -l {length}` into `{engine}`:\n");
        let sender = format!("{} -l {length}", sending::ours("xdp-copy"));
        let flow = |verifies| into_rx(&format!("{engine} --verify-checksums={verifies}"), &sender);
        let contenders = [("verified", &(|| flow(true)) as _), ("not", &(|| flow(false)) as _)];
        Rounds::settle(rounds, "pps", &contenders, in_turns)?.compare("verified", "not", 0.95);
    }
    Ok(())
}

/// The check is in the kernel, so it is counted in a guest, where a nanosecond is an instruction.
fn instructions() -> Result<()> {
    let kernel = Kernel::open(&[cache().join("kernels/7")])?;
    let guest = Guest {
        acceleration: Acceleration::CountInstructions,
        modules: vec!["veth".into()],
        programs: vec![built()?.join("xdpbench")],
        deadline: Duration::from_secs(600),
        qemu: Some(cache().join("qemu/qemu-system-x86_64")),
        ..Guest::new(&kernel)
    };
    let script = String::from_iter(CASES.iter().map(|(engine, length)| {
        format!(
            "for verifies in true false; do xdpbench loopback --path veth --engine xdp-copy \
             --rx-engine {engine} -l {length} --count 48000 --verify-checksums=$verifies --json; done\n"
        )
    }));
    let boot = guest.run(&format!("set -e\n{script}"))?;
    ensure!(boot.outcome == Outcome::Exited(0), "{}", String::from_utf8_lossy(&boot.stderr));
    let documents = serde_json::Deserializer::from_slice(&boot.stdout).into_iter::<Value>();
    let counts = documents.map(|document| {
        Ok(1e9 / document?["runs"][0]["metric"]["value"].as_f64().context("no rate")?)
    });
    let counts = counts.collect::<Result<Vec<_>>>()?;
    println!("| Instructions per packet, Linux {} | Verified | Not | Cost |", kernel.release());
    println!("|---|---|---|---|");
    for ((engine, length), [verified, not]) in CASES.iter().zip(counts.as_chunks().0) {
        println!("| {engine}, {length} bytes | {verified:.0} | {not:.0} | {:.0} |", verified - not);
    }
    Ok(())
}
