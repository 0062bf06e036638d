//! `limits` with its default flags, behind a bridge's policers and shapers.

use anyhow::Result;
use serde_json::Value;

use crate::bed::{FAR, Pair};

const NAMES: [&str; 4] = ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"];
const FRAME_BITS: f64 = 8.0 * 1518.0;
const MEBIBYTE: f64 = 1024.0 * 1024.0;

struct Case {
    name: &'static str,
    rules: &'static [&'static str],
    qdisc: Option<&'static str>,
    /// In the order of [`NAMES`].
    truth: Option<[f64; 4]>,
}

fn cases() -> [Case; 3] {
    // nftables counts from the IP header, and tbf leaves out the FCS.
    let by_bytes = [10.0 * MEBIBYTE / 44.0, 10.0 * MEBIBYTE / 1500.0 * FRAME_BITS];
    [
        Case {
            name: "policers of packets, overall and per flow, and tbf",
            rules: &[
                "meter flows size 65535 { udp sport limit rate over 12000/second burst 200 packets } drop",
                "limit rate over 50000/second drop",
            ],
            qdisc: Some("tbf rate 300mbit burst 64k latency 10ms"),
            truth: Some([50e3, 12e3, 300e6 * 1518.0 / 1514.0, 12e3 * FRAME_BITS]),
        },
        Case {
            name: "a policer of bytes, with a second's burst",
            rules: &["limit rate over 10 mbytes/second drop"],
            qdisc: None,
            truth: Some([by_bytes[0], by_bytes[0], by_bytes[1], by_bytes[1]]),
        },
        Case { name: "nothing", rules: &[], qdisc: None, truth: None },
    ]
}

pub fn find() -> Result<()> {
    println!("| Behind | Limit | Found | Set by | Error |\n|---|---|--:|---|--:|");
    for Case { name, rules, qdisc, truth } in cases() {
        let (Pair { near, far }, bridge) = Pair::bridged()?;
        bridge.run("nft add table bridge limits")?;
        bridge
            .run("nft add chain bridge limits forward { type filter hook forward priority 0 ; }")?;
        for rule in rules {
            bridge.run(&format!("nft add rule bridge limits forward {rule}"))?;
        }
        if let Some(qdisc) = qdisc {
            bridge.run(&format!("tc qdisc add dev far root {qdisc}"))?;
        }
        let _server = far.serve("xdpbench serve", 5301)?;
        let printed = near.run(&format!("xdpbench limits --peer {FAR} --json --quiet"))?;
        let result: Value = serde_json::from_str(&printed)?;
        for (index, key) in NAMES.into_iter().enumerate() {
            let limit = &result["limits"][key];
            let value = limit["value"].as_f64().unwrap_or(f64::NAN);
            let error = truth.map(|truth| format!("{:+.2}%", 100.0 * (value / truth[index] - 1.0)));
            println!(
                "| {name} | {key} | {value:.0} | {} | {} |",
                limit["limited_by"],
                error.unwrap_or_default()
            );
        }
    }
    Ok(())
}
