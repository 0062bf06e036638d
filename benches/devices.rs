//! Tests between two ports of one host.

use anyhow::{Context, Result};
use results::units::nanoseconds;
use serde_json::Value;

use crate::bed::Host;
use crate::rounds::missed;

const DESTINATION: &str = "ip address add 10.0.0.2/24 dev p1";
const SHAPED_BITS: f64 = 50e6;

pub fn measure() -> Result<()> {
    floor()?;
    behind_shaper()
}

fn runs(host: &Host, line: &str) -> Result<Vec<Value>> {
    let result: Value =
        serde_json::from_str(&host.run(&format!("xdpbench {line} --json --quiet"))?)?;
    result["runs"].as_array().cloned().context("no runs")
}

/// What the one-way latency shows with no device at all.
fn floor() -> Result<()> {
    let host = Host::new()?;
    host.run("sh -ec 'ip link add p0 up type veth peer name p1; ip link set p1 up'")?;
    host.run(DESTINATION)?;
    println!("| Load | Median | p99 | Resolution |\n|---|--:|--:|--:|");
    for load in ["1k", "100k", "max"] {
        let run = &runs(&host, &format!("tx --iface p0 --rx-iface p1 -t 5 --pps {load}"))?[0];
        let times = ["p50_ns", "p99_ns", "resolution_ns"]
            .map(|key| nanoseconds(run["latency"][key].as_f64().unwrap_or(f64::NAN)));
        println!("| {load} | {} |", times.join(" | "));
    }
    Ok(())
}

fn behind_shaper() -> Result<()> {
    let host = Host::new()?;
    host.run(&format!(
        "sh -ec 'ip link add switch up type bridge
        for n in 0 1; do
            ip link add d$n up master switch type veth peer name p$n; ip link set p$n up
        done
        tc qdisc add dev d1 root tbf rate {SHAPED_BITS} burst 32k latency 10ms'"
    ))?;
    host.run(DESTINATION)?;
    println!("\n| Frame | Throughput | Error | Target |\n|--:|--:|--:|---|");
    for run in runs(&host, "rfc2544 --iface p0 --rx-iface p1 --quick --link-speed 200M")? {
        let [frame, pps] = ["frame_bytes", "throughput_pps"]
            .map(|key| run["rfc2544"][key].as_f64().unwrap_or(f64::NAN));
        // tbf leaves out the FCS.
        let error = pps / (SHAPED_BITS / 8.0 / (frame - 4.0)) - 1.0;
        println!(
            "| {frame} | {pps:.0} | {:+.2}% | 3%{} |",
            100.0 * error,
            missed(error.abs() <= 0.03)
        );
    }
    Ok(())
}
