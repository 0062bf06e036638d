//! The lines shown while a run is under way.

use crate::analysis::figures;
use crate::record::{End, Interval, Role, Run, TestKind};
use crate::text::{join_some, prefixed, printable};
use crate::units::{grouped, list, si};

/// What is about to happen, in one line.
pub fn announcement(run: &Run) -> String {
    let parameters = &run.parameters;
    let size = (parameters.frame_bytes.map(|bytes| format!("{bytes}-byte frames")))
        .or(parameters.length.map(|length| format!("{length}-byte payloads")))
        .or(parameters.imix.map(|_| "IMIX".into()));
    let mut parts = Vec::new();
    if let Some(sender) = &run.sender {
        let destination = sender.setup.as_ref().and_then(|setup| setup.destination.as_ref());
        let pace = match parameters.pps {
            Some(pps) => format!(" at {}", si(pps, "pps")),
            None if run.test == TestKind::Rtt => ", each after the last reply".into(),
            None => " at full speed".into(),
        };
        let to = match (parameters.flows, destination) {
            (Some(flows), _) => format!(" in {} flows", grouped(flows.into())),
            (None, Some(destination)) => format!(" to {destination}"),
            (None, None) => String::new(),
        };
        let size = size.unwrap_or_else(|| run.test.to_string());
        let workers = chosen_workers(run, sender);
        parts.push(format!("sending {size}{to}{pace}, {}{workers}", describe(sender)));
    }
    if let Some(receiver) = &run.receiver {
        let port = parameters.port.filter(|_| run.sender.is_none());
        let port = port.map(|port| format!(" on UDP port {port},")).unwrap_or_default();
        parts.push(format!("listening{port} {}", describe(receiver)));
    }
    parts.extend(bypassing("sender", run.sender.as_ref()));
    parts.extend(bypassing("receiver", run.receiver.as_ref()));
    printable(&format!("{}{}", role(run), parts.join("; ")))
}

fn bypassing(side: &str, end: Option<&End>) -> Option<String> {
    let setup = end?.setup.as_ref()?;
    let firewall = setup.bypassed_firewall.as_ref().map(|_| "its host's firewall");
    let all = Vec::from_iter(setup.bypassed_tc.as_deref().into_iter().chain(firewall));
    (!all.is_empty()).then(|| format!("the {side} bypasses {}", all.join(" and ")))
}

/// Such as `with xdp-copy (native) on eth0, CPU 2-3`.
fn describe(end: &End) -> String {
    let setup = end.setup.clone().unwrap_or_default();
    let mode = setup.attach_mode.map(|mode| format!(" ({mode})")).unwrap_or_default();
    let iface = prefixed(" on ", setup.iface);
    let cpus = list(end.workers.iter().map(|worker| worker.cpu as u32));
    let cpus = if cpus.is_empty() { cpus } else { format!(", CPU {cpus}") };
    format!("with {}{mode}{iface}{cpus}", end.engine.as_deref().unwrap_or("sockets"))
}

/// The number of workers, where the rate has chosen it.
fn chosen_workers(run: &Run, sender: &End) -> String {
    let parameters = &run.parameters;
    let is_named = parameters.workers.is_some() || parameters.all_workers.is_some();
    match sender.workers.len() {
        _ if is_named || parameters.pps.is_none() || run.test != TestKind::Udp => String::new(),
        1 => " (1 worker)".into(),
        count => format!(" ({count} workers)"),
    }
}

pub fn role(run: &Run) -> &'static str {
    match run.role {
        Role::Reverse => "reverse: ",
        Role::Load => "load: ",
        Role::Forward | Role::Other(_) => "",
    }
}

/// An interval as one line of a log.
pub fn interval(run: &Run, interval: &Interval) -> String {
    let span =
        format!("{:.2}-{:.2} s", interval.start_seconds, interval.start_seconds + interval.seconds);
    format!("{span:>12}  {}", rates(run, interval))
}

pub fn rates(run: &Run, interval: &Interval) -> String {
    let per_second = |count: u64| count as f64 / interval.seconds.max(f64::MIN_POSITIVE);
    let bit_rate = |bytes| si(8.0 * per_second(bytes), "bit/s");
    let flow = |verb: &str, packets: Option<u64>, bytes: Option<u64>| {
        let rate = packets.map(|packets| si(per_second(packets), "pps")).or(bytes.map(bit_rate))?;
        Some(format!("{verb} {rate:>10}"))
    };
    // With both ends, the line has no room for it.
    let payload =
        interval.sent.zip(interval.sent_bytes).xor(interval.received.zip(interval.received_bytes));
    let dropped =
        interval.sent.and(interval.dropped).filter(|&count| count > 0 || payload.is_some());
    let foreign = interval.foreign.filter(|&count| count > 0);
    let parts = match interval.transactions {
        Some(count) => {
            let what =
                if run.test == TestKind::TcpConnect { "connections" } else { "transactions" };
            vec![Some(format!("{:>9} {what}/s", figures::compact(per_second(count))))]
        }
        None => vec![
            flow("sent", interval.sent, interval.sent_bytes),
            flow("received", interval.received, interval.received_bytes),
            payload.map(|(_, bytes)| format!("{:>12} payload", bit_rate(bytes))),
            dropped.map(|count| format!("dropped {}", grouped(count))),
            interval.received.and(interval.lost).map(|count| format!("lost {count}")),
            foreign.map(|count| format!("foreign {}", grouped(count))),
        ],
    };
    format!("{}{}", role(run), join_some(parts, "  "))
}
