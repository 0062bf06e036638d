//! The lines that `-V` adds to iperf3's terminal output.

use super::test::{CpuUse, Iperf3Test, TestSettings};
use results::text::printable;

/// What was agreed on the control connection.
pub fn parameters(test: &Iperf3Test) -> String {
    let settings = &test.settings;
    let mut text = format!("      Cookie: {}\n", printable(&test.cookie));
    match (settings.is_udp, settings.mss) {
        (true, _) => {}
        (false, 0) => text += &format!("      TCP MSS: {} (default)\n", test.control_mss),
        (false, mss) => text += &format!("      TCP MSS: {mss}\n"),
    }
    if settings.bitrate > 0 {
        text += &format!("      Target Bitrate: {}\n", settings.bitrate);
    }
    text
}

pub fn starting(test: &Iperf3Test) -> String {
    let TestSettings { parallel, length, omit_seconds, seconds, tos, .. } = test.settings;
    let limit = match (test.settings.bytes, test.settings.blocks) {
        (0, 0) => format!("{seconds} second test"),
        (0, blocks) => format!("{blocks} blocks to send"),
        (bytes, _) => format!("{bytes} bytes to send"),
    };
    format!(
        "Starting Test: protocol: {}, {parallel} streams, {length} byte blocks, omitting {omit_seconds} seconds, {limit}, tos {tos}\n",
        test.settings.protocol(),
    )
}

/// Both ends' CPU use and congestion control, once the other end has reported.
pub fn ending(test: &Iperf3Test) -> String {
    let Some(first) = test.directions.first().filter(|first| !first.remote.is_empty()) else {
        return String::new();
    };
    let usage = |is_sender: bool, cpu: CpuUse| {
        let role = if is_sender { "sender" } else { "receiver" };
        format!("{role} {:.1}% ({:.1}%u/{:.1}%s)", cpu.total, cpu.user, cpu.system)
    };
    let mut text = format!(
        "CPU Utilization: local/{}, remote/{}\n",
        usage(first.is_sent, test.cpu),
        usage(!first.is_sent, test.remote_cpu)
    );
    for (end, name) in ["snd", "rcv"].into_iter().zip(test.congestions(first)) {
        if let Some(name) = name {
            text += &format!("{end}_tcp_congestion {}\n", printable(name));
        }
    }
    text
}
