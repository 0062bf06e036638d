//! Writes the tables of docs/drivers.md, and checks that the page has them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::facts::{Chunk, Driver, Rule, Xdp, XdpTransmit, ZeroCopyCpu, ZeroCopyRule};
use super::table::{DRIVERS, UNKNOWN};

fn name(driver: &Driver) -> String {
    match driver.vendor_build {
        Some(build) => {
            let (major, minor) = build.since;
            format!("{}, {} from {major}.{minor}", driver.name, build.vendor)
        }
        None => driver.name.into(),
    }
}

fn rule(rule: Rule) -> String {
    match rule {
        Rule::NoLro => "LRO".into(),
        Rule::NoHardwareGro => "hardware GRO".into(),
        Rule::NoHeaderSplit => "header split".into(),
        Rule::RxBufferLen(len) => format!("an `rx-buf-len` other than {len}"),
        Rule::HalfTheQueues => "more than half the queues".into(),
        Rule::CombinedQueues => "separate RX and TX queues".into(),
        Rule::NoVirtualFunctions => "SR-IOV".into(),
    }
}

fn xdp(driver: &Driver) -> Vec<String> {
    let receives = match driver.xdp.value {
        Xdp::Unknown => "as the kernel says",
        Xdp::None | Xdp::NoRedirect => "generic",
        Xdp::Native => "native",
        Xdp::ZeroCopy => "zero-copy",
    };
    let live = match (driver.xdp.value, driver.xdp_transmit.value) {
        (Xdp::None, _) | (_, XdpTransmit::None) => "no",
        (_, XdpTransmit::Harmful(why)) => &format!("no: it {why}"),
        (Xdp::Unknown, _) => "tried",
        (_, XdpTransmit::AnyCpu) => "yes",
        (_, XdpTransmit::CpuIsQueue) => "on CPUs below the queue count",
    };
    let mtu = match (driver.mtu_limit.value, driver.takes_multi_buffer.value) {
        (Some(limit), false) => limit.to_string(),
        (Some(limit), true) => format!("any; multi-buffer above {limit}"),
        (None, _) => String::new(),
    };
    let rules: Vec<_> = driver.rules.iter().map(|fact| rule(fact.value)).collect();
    let tested = if driver.is_tested { "run" } else { "read" };
    let tested = if driver.xdp.value == Xdp::Unknown { "" } else { tested };
    vec![tested.into(), receives.into(), live.into(), mtu, rules.join("; ")]
}

fn zero_copy(driver: &Driver) -> Vec<String> {
    let chunk = match driver.chunk.value {
        Chunk::HoldsMtu => "holds the MTU",
        Chunk::HoldsMaxMtu => "holds the largest possible MTU",
        Chunk::Large => "4096",
    };
    let cpu = match driver.zero_copy_cpu.value {
        ZeroCopyCpu::Interrupt => "the interrupt's CPU",
        ZeroCopyCpu::Worker => "the worker's CPU",
        ZeroCopyCpu::QueueNumber => "the CPU with the queue's number",
    };
    let rule = driver.zero_copy_rule.value.map_or("", |rule| match rule {
        ZeroCopyRule::VirtioFeatures => {
            "Needs `iommu_platform` and queue reset from the hypervisor"
        }
        ZeroCopyRule::UpperQueuesOnOldKernels => "Before Linux 6.1, sending only",
        ZeroCopyRule::FullRingDropsStack => {
            "A full TX ring drops the host's own packets, so a sender uses half of it"
        }
        ZeroCopyRule::RepeatsBuffers => {
            "A receiver that falls behind can get buffers twice, so only a named engine receives in zero-copy"
        }
    });
    vec![chunk.into(), cpu.into(), rule.into()]
}

fn counters(driver: &Driver) -> Vec<String> {
    let stage = |names: &&[&str]| format!("`{}`", names.join("` or `"));
    let lag = |lag: Duration| if lag.is_zero() { String::new() } else { format!("{lag:?}") };
    let hash = driver.hashes_udp_ports.value.map_or("", |hashes| if hashes { "yes" } else { "no" });
    vec![
        Vec::from_iter(driver.drops.value.iter().map(stage)).join(", plus "),
        lag(driver.drops_lag.value),
        lag(driver.tx_packets_lag.value),
        hash.into(),
    ]
}

fn sources(driver: &Driver) -> Vec<String> {
    let mut sources = BTreeSet::from([
        driver.xdp.source,
        driver.version_without_xdp.source,
        driver.xdp_transmit.source,
        driver.mtu_limit.source,
        driver.takes_multi_buffer.source,
        driver.rules_hide_features.source,
        driver.other_refusals.source,
        driver.chunk.source,
        driver.zero_copy_rule.source,
        driver.zero_copy_cpu.source,
        driver.has_tx_irqs_first.source,
        driver.drops.source,
        driver.drops_lag.source,
        driver.tx_packets_lag.source,
        driver.hashes_udp_ports.source,
    ]);
    sources.extend(driver.rules.iter().map(|rule| rule.source));
    sources.remove("");
    vec![format!("`{}`", Vec::from_iter(sources).join("`, `"))]
}

fn table<'a>(
    title: &str,
    columns: &[&str],
    drivers: impl Iterator<Item = &'a Driver>,
    cells: fn(&Driver) -> Vec<String>,
) -> String {
    let mut text = format!("\n## {title}\n\n| Driver | {} |\n", columns.join(" | "));
    text += &format!("|{}\n", "---|".repeat(1 + columns.len()));
    for driver in drivers {
        text += &format!("| {} | {} |\n", name(driver), cells(driver).join(" | "));
    }
    text
}

#[test]
fn the_manual_has_todays_tables() {
    let all = || DRIVERS.iter().chain([&UNKNOWN]);
    let with_zero_copy =
        all().filter(|driver| matches!(driver.xdp.value, Xdp::ZeroCopy | Xdp::Unknown));
    let tables = [
        table(
            "XDP",
            &["Source", "AF_XDP", "`xdp-live`", "Native up to MTU", "Refuses XDP with"],
            all(),
            xdp,
        ),
        table("Zero-copy", &["Chunk", "Sends on", "Also"], with_zero_copy, zero_copy),
        table(
            "Counters and RSS",
            &["Receive drops", "Their lag", "Lag of `tx_packets`", "Hashes UDP ports"],
            all(),
            counters,
        ),
        table("Sources", &["Functions"], DRIVERS.iter(), sources),
    ];
    crate::testing::assert_generated(
        "docs/drivers.md",
        "src/host/nic/drivers/table.rs",
        tables.concat().trim_start(),
    );
}
