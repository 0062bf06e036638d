//! What set the rate of one UDP run, by where its packets were dropped, delayed or held back.
//!
//! One run cannot tell a limit on the path from loss at any rate. `limits` tests for that.

use super::framing;
use super::units::{grouped, nanoseconds, percent, si};
use crate::record::{Bottleneck, End, HeldBy, Run, System};

/// A place that drops this share of what reaches it is overloaded.
pub const OVERLOAD_SHARE: f64 = 0.05;
/// The same for the path, whose limit a sender may only just exceed.
pub const PATH_SHARE: f64 = 0.005;
/// Arrivals that go on this long after the last packet left were in a standing queue.
const QUEUE_SECONDS: f64 = 0.0015;
/// A queue this long, as a share of the run, is overload even without loss.
const DEEP_QUEUE_SHARE: f64 = 0.05;
/// An allowance that this share of the packets exceeded is a limit.
const EXCEEDED_SHARE: f64 = 0.001;
/// A paced run with this share of its rate reached it.
pub const REACHED_SHARE: f64 = 0.99;
const BUSY_SHARE: f64 = 0.8;
const SHAPING_QDISCS: [&str; 5] = ["tbf", "htb", "hfsc", "cake", "netem"];

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub cause: Bottleneck,
    pub evidence: String,
}

impl Finding {
    pub fn new(cause: Bottleneck, evidence: impl Into<String>) -> Self {
        Self { cause, evidence: evidence.into() }
    }
}

/// The last place on the way that was overloaded, since that one set the delivered rate. `None` if
/// the run does not have both ends' counts.
pub fn of(run: &Run, systems: &[System]) -> Option<Finding> {
    let ledger = run.ledger.as_ref()?;
    let sender = run.sender.as_ref()?;
    let receiver = run.receiver.as_ref()?;
    let system = |end: &End| systems.get(end.system);
    // A veth has no hardware. It pushes back and drops when the CPU that receives falls behind.
    let is_veth = |end: &End| {
        let driver = system(end).and_then(|it| it.nic.as_ref()?.driver.as_deref());
        driver.is_none_or(|driver| ["veth", "lo"].contains(&driver))
    };

    let mut passed = ledger.received as f64;
    let mut overload = |dropped: f64, least: f64| {
        passed += dropped;
        Some(dropped / passed).filter(|&share| share > least).map(percent)
    };
    let unread = [ledger.receiver_ring, ledger.receiver_socket, ledger.receiver_program];
    if let Some(share) = overload(unread.iter().map(|&count| count as f64).sum(), OVERLOAD_SHARE) {
        let evidence = format!("the receiver dropped {share} of what reached it");
        return Some(Finding::new(Bottleneck::ReceiverCpu, evidence));
    }
    if let Some(share) = overload(ledger.receiver_nic as f64, OVERLOAD_SHARE) {
        let cause = if is_veth(receiver) || is_busy(receiver) {
            Bottleneck::ReceiverCpu
        } else {
            Bottleneck::Nic
        };
        return Some(Finding::new(
            cause,
            format!("the receiver's NIC dropped {share} of what reached it"),
        ));
    }
    if let Some(share) = overload(ledger.corrupt.unwrap_or(0) as f64, PATH_SHARE) {
        return Some(Finding::new(Bottleneck::Unknown, format!("{share} arrived corrupt")));
    }
    let lost = overload(ledger.unaccounted.max(0) as f64, PATH_SHARE);
    if let Some(finding) = on_path(sender, receiver, lost, ledger.offered) {
        return Some(finding);
    }

    let dropped = overload(ledger.sender_queue as f64 + ledger.sender_nic as f64, OVERLOAD_SHARE);
    if dropped.is_none() && sender.held_by != Some(HeldBy::Device) {
        return Some(
            match run.parameters.pps.filter(|_| sender.held_by.is_none() && has_reached(run)) {
                Some(pps) => Finding::new(
                    Bottleneck::Ceiling,
                    format!("the {} asked for arrived", si(pps, "pps")),
                ),
                None => Finding::new(
                    Bottleneck::SenderCpu,
                    "what it sent arrived, and nothing held it back",
                ),
            },
        );
    }
    let how = dropped.map_or("took packets no faster".into(), |share| format!("dropped {share}"));
    let qdisc = system(sender).and_then(|it| it.settings.get("qdisc"));
    let skips_qdisc =
        sender.setup.as_ref().is_some_and(|it| it.bind_mode.is_some() || it.attach_mode.is_some());
    let speed = system(sender).and_then(|it| it.nic.as_ref()?.speed_mbps);
    let of_link = framing::wire_bits_per_second(run, sender).zip(speed).map(|(bits, mbps)| {
        format!(", at {} of its link's speed", percent(bits / 1e6 / f64::from(mbps)))
    });
    Some(match qdisc.filter(|qdisc| SHAPING_QDISCS.contains(&qdisc.as_str()) && !skips_qdisc) {
        Some(qdisc) => {
            Finding::new(Bottleneck::Shaper, format!("the sender's own {qdisc} qdisc {how}"))
        }
        None if is_veth(sender) => Finding::new(Bottleneck::ReceiverCpu, format!("the veth {how}")),
        None => Finding::new(
            Bottleneck::Nic,
            format!("the sender's NIC {how}{}", of_link.unwrap_or_default()),
        ),
    })
}

fn on_path(sender: &End, receiver: &End, lost: Option<String>, offered: u64) -> Option<Finding> {
    let delay = receiver.seconds? - sender.seconds?;
    let counters = sender.counters.iter().chain(&receiver.counters);
    let exceeded =
        counters.filter(|(name, _)| name.contains("allowance_exceeded")).max_by_key(|it| it.1);
    let exceeded = exceeded.filter(|(_, rise)| **rise as f64 > EXCEEDED_SHARE * offered as f64);
    if lost.is_none() && exceeded.is_none() && delay < DEEP_QUEUE_SHARE * sender.seconds? {
        return None;
    }
    let is_queued = delay > QUEUE_SECONDS;
    let signs = [
        exceeded.map(|(name, rise)| format!("{name} rose by {}", grouped(*rise))),
        is_queued.then(|| format!("latency rose by {}", nanoseconds(1e9 * delay))),
        lost.map(|share| format!("the path dropped {share}")),
        (!is_queued).then(|| "latency did not rise".into()),
    ];
    let cause = if is_queued { Bottleneck::Shaper } else { Bottleneck::Policer };
    Some(Finding::new(cause, Vec::from_iter(signs.into_iter().flatten()).join(", and ")))
}

/// The packets per second of a run with a set rate. Another tool's log may give only the bit rate.
pub fn asked_pps(run: &Run) -> Option<f64> {
    let parameters = &run.parameters;
    parameters.pps.or_else(|| Some(parameters.bitrate? / 8.0 / f64::from(parameters.length?)))
}

/// Whether a run with a set rate sent at that rate.
pub fn has_reached(run: &Run) -> bool {
    let sent = run.sender.iter().chain(&run.receiver).find_map(|end| end.pps);
    sent.zip(asked_pps(run)).is_some_and(|(sent, asked)| sent >= REACHED_SHARE * asked)
}

/// Whether its busiest core had little time left.
fn is_busy(end: &End) -> bool {
    let busiest = end.workers.iter().filter_map(|worker| worker.pps).fold(0.0, f64::max);
    end.cost
        .as_ref()
        .and_then(|cost| cost.ns_per_packet())
        .is_some_and(|ns| ns * busiest / 1e9 > BUSY_SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Cost, Ledger, Nic, Worker};

    /// A second's flood between two hosts with real NICs, in which 1000 packets arrive.
    fn cause(change: impl FnOnce(&mut Ledger, &mut End, &mut End)) -> Bottleneck {
        let mut ledger = Ledger { received: 1000, offered: 1000, ..Ledger::default() };
        let mut sender = End { seconds: Some(1.0), ..End::default() };
        let mut receiver = sender.clone();
        change(&mut ledger, &mut sender, &mut receiver);
        let run = Run {
            ledger: Some(ledger),
            sender: Some(sender),
            receiver: Some(receiver),
            ..Run::default()
        };
        let nic = Some(Nic { driver: Some("ena".into()), ..Nic::default() });
        of(&run, &[System { nic, ..System::default() }]).unwrap().cause
    }

    #[test]
    fn the_last_place_that_drops_much_is_the_cause() {
        assert_eq!(cause(|ledger, _, _| ledger.unaccounted = 2), Bottleneck::SenderCpu);
        assert_eq!(cause(|_, sender, _| sender.held_by = Some(HeldBy::Device)), Bottleneck::Nic);
        assert_eq!(cause(|ledger, _, _| ledger.receiver_nic = 500), Bottleneck::Nic);
        let with_busy_core = cause(|ledger, _, receiver| {
            ledger.receiver_nic = 500;
            receiver.workers.push(Worker { pps: Some(1000.0), ..Worker::default() });
            receiver.cost = Some(Cost { total_ns_per_packet: Some(0.9e6), ..Cost::default() });
        });
        assert_eq!(with_busy_core, Bottleneck::ReceiverCpu);
        let behind_a_policer = cause(|ledger, _, _| {
            ledger.unaccounted = 90_000;
            ledger.receiver_ring = 200;
        });
        assert_eq!(behind_a_policer, Bottleneck::ReceiverCpu);
    }

    #[test]
    fn a_queue_tells_a_shaper_from_a_policer_and_a_counter_needs_no_loss() {
        assert_eq!(cause(|ledger, _, _| ledger.unaccounted = 500), Bottleneck::Policer);
        let queued = cause(|_, sender, receiver| {
            sender.counters.insert("pps_allowance_exceeded".into(), 300);
            receiver.seconds = Some(1.004);
        });
        assert_eq!(queued, Bottleneck::Shaper);
        assert_eq!(cause(|_, _, receiver| receiver.seconds = Some(1.004)), Bottleneck::SenderCpu);
    }
}
