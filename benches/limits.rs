//! `limits` and the searches, behind a bridge's policers and shapers.

use std::time::Instant;

use anyhow::Result;
use itertools::iproduct;
use serde_json::Value;

use crate::bed::{self, FAR, Host, Pair};
use crate::rounds::median;

const NAMES: [&str; 4] = ["pps", "flow_pps", "bits_per_second", "flow_bits_per_second"];
const FRAME_BITS: f64 = 8.0 * 1518.0;
const MEBIBYTE: f64 = 1024.0 * 1024.0;
/// tbf's timer fires on the sender's core for each packet, and in a VM can fill that core at 50 kpps.
const BUSY_PPS: u32 = 20_000;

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
        let (Pair { near, far }, _bridge) = behind(rules, qdisc)?;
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

/// A path whose bridge has these rules for UDP and this qdisc towards the far host.
fn behind(rules: &[&str], qdisc: Option<&str>) -> Result<(Pair, Host)> {
    let (pair, bridge) = Pair::bridged()?;
    let rules = rules.iter().map(|rule| format!("meta l4proto udp {rule}; ")).collect::<String>();
    bridge.run(&format!("nft 'table bridge limits {{ chain forward {{ type filter hook forward priority 0; {rules}}}; }}'"))?;
    qdisc.map(|qdisc| bridge.run(&format!("tc qdisc add dev far root {qdisc}"))).transpose()?;
    Ok((pair, bridge))
}

/// Each command behind a shaper and a policer: once idle, and `rounds` times beside other work.
pub fn on_a_busy_host(rounds: usize) -> Result<()> {
    let commands = [
        ("limits --only pps", "/limits/pps/value"),
        ("search -l 18", "/runs/0/metric/value"),
        ("rfc2544 --quick --frame-size 64 --skip loss,back-to-back", "/runs/0/metric/value"),
    ];
    println!(
        "| Command | Behind | Within 3% | Marked as a lower bound | Idle | Busy, median |\n|---|---|--:|--:|--:|--:|"
    );
    for ((command, figure), is_shaper) in iproduct!(commands, [true, false]) {
        // tbf leaves out the FCS, and `limits` has the shortest payload.
        let bits = BUSY_PPS * 8 * if command.starts_with("limits") { 58 } else { 60 };
        let (shaper, policer) = (
            format!("tbf rate {bits}bit burst 6000 limit 30000"),
            format!("limit rate over {BUSY_PPS}/second burst 100 packets drop"),
        );
        let (name, (Pair { near, far }, _bridge)) = match is_shaper {
            true => ("tbf", behind(&[], Some(&shaper))?),
            false => ("a policer", behind(&[&policer], None)?),
        };
        let truth = f64::from(BUSY_PPS);
        let _server = far.serve("xdpbench serve", 5301)?;
        let once = |is_busy| {
            let (_others, started) = (bed::spells(is_busy)?, Instant::now());
            let result: Value = serde_json::from_str(
                &near.run(&format!("xdpbench {command} --peer {FAR} --json --quiet"))?,
            )?;
            let error = result.pointer(figure).and_then(Value::as_f64).unwrap_or(0.0) / truth - 1.0;
            let run = &result["runs"][0];
            let goal = run["search"]["goals"].as_array().and_then(|goals| goals.last());
            let is_bound = run["limit"]["lower_bound"] == true
                || goal.is_some_and(|goal| goal["limited_by"] != "path");
            eprintln!(
                "{command}, {name}: {:+.2}%, lower bound {is_bound}, {:.0?}",
                100.0 * error,
                started.elapsed()
            );
            anyhow::Ok((error.abs() <= 0.03, is_bound, started.elapsed().as_secs_f64()))
        };
        let idle = once(false)?.2;
        let (close, bounds, seconds): (Vec<_>, Vec<_>, Vec<_>) =
            (0..rounds).map(|_| once(true)).collect::<Result<_>>()?;
        let [close, bounds] =
            [close, bounds].map(|all| all.into_iter().filter(|&is_true| is_true).count());
        let command = command.split(' ').next().unwrap_or_default();
        println!(
            "| `{command}` | {name} | {close} of {rounds} | {bounds} | {idle:.0} s | {:.0} s |",
            median(&seconds)
        );
    }
    Ok(())
}
