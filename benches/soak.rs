//! Ten minutes of tests against one server. Its memory and descriptors must stay flat, and on a
//! veth, which loses nothing, every ledger must balance.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use results::record::Document;
use results::units::grouped;

use crate::bed::{FAR, Pair};

const DURATION: Duration = Duration::from_secs(600);
const CYCLE: [&str; 6] = [
    "tx --pps 3k -t 5",
    "tx --pps max -t 0.3",
    "tx --pps max -t 0.2 --engine mmsg --rx-engine mmsg --streams 100",
    "tx --pps max -t 0.2 --reverse --imix",
    "tx --pps 2k -t 2 --bidir",
    "rtt --pps 1k -t 1",
];
/// The allocator keeps some of what was freed, and settles within a few cycles.
const SETTLING_CYCLES: usize = 10;
const MOST_GROWTH_KIB: f64 = 4096.0;

pub fn run() -> Result<()> {
    let Pair { near, far } = Pair::new()?;
    let server = far.serve("xdpbench serve", 5301)?;
    let (started, mut samples, mut packets) = (Instant::now(), Vec::new(), 0);
    while started.elapsed() < DURATION {
        for test in CYCLE {
            let document: Document =
                serde_json::from_str(&near.run(&format!("xdpbench {test} --peer {FAR} --json"))?)?;
            for ledger in document.runs.iter().filter_map(|run| run.ledger.as_ref()) {
                ensure!(ledger.unaccounted == 0, "`{test}` left {ledger:?}");
                packets += ledger.offered;
            }
        }
        server.until("its tidying up", || Ok(server.status("Threads:")? == 1.0))?;
        ensure!(far.eth0()?.xdp.is_none(), "a program stayed attached");
        samples.push((server.status("VmRSS:")?, server.descriptors()?));
    }
    let (settled, last) = (samples[SETTLING_CYCLES], samples[samples.len() - 1]);
    println!(
        "{} tests and {} packets, with none unaccounted.",
        samples.len() * CYCLE.len(),
        grouped(packets)
    );
    println!(
        "The server's resident KiB and descriptors: {settled:?} after {SETTLING_CYCLES} cycles, {last:?} at the end."
    );
    ensure!(
        last.0 - settled.0 < MOST_GROWTH_KIB && last.1 == samples[0].1,
        "the server grew: {samples:?}"
    );
    Ok(())
}
