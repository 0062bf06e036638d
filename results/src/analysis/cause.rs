//! What limited a UDP run. [`limited_by`] is the only judge: every key and sentence that names a
//! cause derives from it.

use crate::framing;
use crate::record::{Bottleneck, End, HeldBy, Ledger, Parameters, PathKind, Run, System};
use crate::text::join_some;
use crate::units::{grouped, nanoseconds, percent, si};

/// A rate within this share of the asked one counts as reached.
pub const TOLERANCE: f64 = 0.01;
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
/// Back-pressure in this share of a worker's time, or of its calls, is what held it.
const HELD_BACK_SHARE: f64 = 0.25;
/// A core that works for this share of the time is full.
const BUSY_SHARE: f64 = 0.9;
/// A full socket puts its worker to sleep at least this often per second.
const MIN_BLOCKED_SLEEPS: f64 = 2.0;
/// A cgroup that is out of quota for this share of the time is what held its workers.
pub const THROTTLED_SHARE: f64 = 0.05;
/// Parts of the drivers' names for PAUSE frames, which are counted in both directions.
pub const PAUSE_WORDS: [&str; 3] = ["pause_ctrl", "pause_frames", "xoff"];
const SHAPING_QDISCS: [&str; 5] = ["tbf", "htb", "hfsc", "cake", "netem"];

/// In the order in which a packet meets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The rate that was asked for.
    Ceiling,
    SenderCpu,
    SenderStalls,
    SenderQuota,
    SenderQdisc,
    SenderNic,
    /// The link's far end asked the sender to wait.
    Paused,
    Policer,
    Shaper,
    /// One trial cannot tell a cap from loss at any rate.
    PathLoss,
    Corruption,
    ReceiverNic,
    ReceiverCpu,
    ReceiverQuota,
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub cause: Cause,
    /// What showed it, as a clause.
    pub evidence: String,
}

/// What is known of one trial. The default is nothing.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub asked_pps: Option<f64>,
    pub has_reached: bool,
    pub held_by: Option<HeldBy>,
    /// The qdisc that the sender's packets went through.
    pub qdisc: Option<String>,
    /// A veth has no hardware. It pushes back and drops when the CPU that receives falls behind.
    pub sends_on_veth: bool,
    /// Of the sender's link.
    pub link_share: Option<f64>,
    pub ledger: Option<Ledger>,
    pub loss: Option<f64>,
    /// How long the sender sent, and how much longer the packets took to arrive.
    pub seconds: f64,
    pub queue_seconds: f64,
    /// A cloud NIC's counter of packets over an allowance, and its rise.
    pub exceeded: Option<(String, u64)>,
    /// The sender's counter of PAUSE frames that it got, and its rise.
    pub paused: Option<(String, u64)>,
    /// The sender's stack refused packets, and neither its qdisc nor its device counted any.
    pub is_filtered: bool,
    pub is_receiver_throttled: bool,
    /// Drops by the receiver's NIC may be for want of CPU time.
    pub is_receiver_busy: bool,
    /// Any more loss than this is a limit, in place of the usual shares.
    pub allowed_loss: Option<f64>,
    pub cap: Cap,
}

/// What other trials have shown of the rate that was delivered.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Cap {
    #[default]
    Untested,
    /// It repeats, and a lower rate loses far less.
    Confirmed,
    Unsteady,
    /// The sender was stalled in most trials, so the path may have been idle at times.
    Stalled,
    /// It repeats, but trials disagree on whether there is a queue.
    OfUnknownKind,
    /// So few packets were lost that it may have been at random.
    BarelyExceeded,
    /// A lower rate loses this share too.
    LosesAtAnyRate(f64),
}

/// What a sender's workers saw, as shares of their time or of their calls.
#[derive(Debug, Clone, Copy, Default)]
pub struct WorkerEvidence {
    pub dropped: f64,
    pub blocked: f64,
    pub short_calls: f64,
    /// Per second and worker.
    pub blocked_sleeps: f64,
    pub paced: f64,
    pub on_cpu: f64,
    pub stalled: f64,
    pub throttled: f64,
}

impl WorkerEvidence {
    /// The part of it that a peer sends and a result keeps.
    pub fn held_by(self) -> Option<HeldBy> {
        let has_slept = self.blocked_sleeps >= MIN_BLOCKED_SLEEPS && self.on_cpu < BUSY_SHARE;
        if self.dropped > TOLERANCE {
            Some(HeldBy::Drops)
        } else if self.throttled > THROTTLED_SHARE {
            Some(HeldBy::Quota)
        } else if self.blocked.max(self.short_calls) > HELD_BACK_SHARE || has_slept {
            Some(HeldBy::Device)
        } else if self.paced.max(self.stalled) > 1.0 - BUSY_SHARE {
            Some(HeldBy::Stalls)
        } else {
            (self.on_cpu >= BUSY_SHARE).then_some(HeldBy::Cpu)
        }
    }
}

/// The last place on the way that was overloaded, since that one set the delivered rate.
pub fn limited_by(evidence: &Evidence) -> Finding {
    let mut finding = evidence.after_sender().unwrap_or_else(|| evidence.at_sender());
    match evidence.cap {
        Cap::Untested | Cap::Confirmed => {}
        Cap::Unsteady => finding.doubt("the rate did not repeat"),
        Cap::Stalled => finding.doubt("the sender was stalled too often to keep the path full"),
        Cap::OfUnknownKind => finding.doubt("other trials disagree on the latency"),
        Cap::BarelyExceeded => finding.doubt("that is too little to tell a cap from random loss"),
        Cap::LosesAtAnyRate(share) => {
            let loss = percent(share);
            finding.evidence +=
                &format!("; the path drops {loss} at a lower rate too, so that is no limit");
        }
    }
    finding
}

impl Evidence {
    /// Of a saved run.
    pub fn of(run: &Run, systems: &[System]) -> Self {
        let ends = [run.sender.as_ref(), run.receiver.as_ref()];
        let asked_pps = run.parameters.asked_pps();
        let evidence = Self::new(asked_pps, &run.parameters, ends, run.ledger.as_ref(), systems);
        // A receiver finishes each slice after its sender, and those waits are no queue.
        Self {
            queue_seconds: if run.slices.is_some() { 0.0 } else { evidence.queue_seconds },
            ..evidence
        }
    }

    pub fn new(
        asked_pps: Option<f64>,
        parameters: &Parameters,
        [sender, receiver]: [Option<&End>; 2],
        ledger: Option<&Ledger>,
        systems: &[System],
    ) -> Self {
        let ends = || sender.into_iter().chain(receiver);
        let nic = |end: &End| systems.get(end.system)?.nic.as_ref();
        let is_veth = |end: &End| {
            let driver = nic(end).and_then(|nic| nic.driver.as_deref());
            driver.is_none_or(|driver| ["veth", "lo"].contains(&driver))
        };
        let qdisc = |end: &End| {
            let setup = end.setup.as_ref()?;
            let uses_stack = setup.bind_mode.is_none() && setup.attach_mode.is_none();
            systems.get(end.system)?.settings.get("qdisc").filter(|_| uses_stack).cloned()
        };
        let link_share = |end: &End| {
            let bits = framing::wire_bits_per_second(parameters, end, end)?;
            Some(bits / 1e6 / f64::from(nic(end)?.speed_mbps.filter(|&mbps| mbps > 0)?))
        };
        let counters = ends().flat_map(|end| &end.counters);
        let exceeded = counters.filter(|(name, _)| name.contains("allowance_exceeded"));
        let exceeded = exceeded.max_by_key(|(_, rise)| **rise);
        let seconds = sender.and_then(|end| end.seconds);
        let sent_pps = ends().find_map(|end| end.pps);
        Self {
            asked_pps,
            has_reached: sent_pps
                .zip(asked_pps)
                .is_some_and(|(sent, asked)| sent >= (1.0 - TOLERANCE) * asked),
            held_by: sender.and_then(|end| end.held_by.clone()),
            qdisc: sender.and_then(qdisc),
            sends_on_veth: sender.is_some_and(is_veth),
            link_share: sender.and_then(link_share),
            ledger: ledger.cloned(),
            loss: receiver.and_then(End::loss_ratio),
            seconds: seconds.unwrap_or(0.0),
            queue_seconds: receiver.and_then(|end| Some(end.seconds? - seconds?)).unwrap_or(0.0),
            exceeded: exceeded.map(|(name, rise)| (name.clone(), *rise)),
            paused: sender.and_then(pauses_received),
            is_filtered: sender.is_some_and(|end| qdisc(end).is_some() && is_filtered(end)),
            is_receiver_throttled: receiver
                .is_some_and(|end| throttled_share(end) > THROTTLED_SHARE),
            is_receiver_busy: receiver.is_some_and(|end| is_veth(end) || is_busy(end)),
            allowed_loss: None,
            cap: Cap::Untested,
        }
    }

    /// The packets that the tester dropped, and not what it tests. With a peer, the NICs are under
    /// test too.
    pub fn testers_drops(&self, path: Option<&PathKind>) -> u64 {
        let Some(ledger) = &self.ledger else { return 0 };
        let is_own_port = path == Some(&PathKind::TwoPorts);
        let is_own_sender = is_own_port || self.device("").0 == Cause::ReceiverCpu;
        let drops = [
            (true, ledger.unread()),
            (is_own_port || self.is_receiver_busy, ledger.receiver_nic),
            (
                is_own_sender && !self.is_filtered,
                ledger.sender_queue.saturating_add(ledger.sender_nic),
            ),
        ];
        drops
            .into_iter()
            .filter(|&(is_own, _)| is_own)
            .fold(0, |sum, (_, more)| sum.saturating_add(more))
    }

    /// The share that was dropped, if that is overload.
    fn overload(&self, dropped: u64, passed: u64, usual: f64) -> Option<String> {
        let share = dropped as f64 / (dropped as f64 + passed as f64);
        (share > self.allowed_loss.unwrap_or(usual)).then(|| percent(share))
    }

    fn after_sender(&self) -> Option<Finding> {
        let Some(ledger) = &self.ledger else {
            let loss = percent(self.loss.filter(|&loss| loss > OVERLOAD_SHARE)?);
            let evidence = format!("{loss} was lost, in a place that the result does not show");
            return Some(Finding { cause: Cause::Unknown, evidence });
        };
        let unread = ledger.unread();
        let taken = ledger.received.saturating_add(unread);
        let at_receiver = |cause, place: &str, dropped, passed| {
            let share = self.overload(dropped, passed, OVERLOAD_SHARE)?;
            Some(Finding { cause, evidence: format!("{place} dropped {share} of what reached it") })
        };
        let by_cpu = at_receiver(self.receivers_cpu(), "the receiver", unread, ledger.received);
        let cause = if self.is_receiver_busy { self.receivers_cpu() } else { Cause::ReceiverNic };
        let by_nic = at_receiver(cause, "the receiver's NIC", ledger.receiver_nic, taken);
        let on_path = self.on_path(ledger, taken.saturating_add(ledger.receiver_nic));
        match self.allowed_loss {
            // A path that loses more than is allowed fails the trial, whatever the receiver does.
            Some(_) => on_path.or(by_cpu).or(by_nic),
            None => by_cpu.or(by_nic).or(on_path),
        }
    }

    pub fn is_queued(&self) -> bool {
        self.queue_seconds > QUEUE_SECONDS
    }

    pub fn receivers_cpu(&self) -> Cause {
        if self.is_receiver_throttled { Cause::ReceiverQuota } else { Cause::ReceiverCpu }
    }

    fn on_path(&self, ledger: &Ledger, arrived: u64) -> Option<Finding> {
        if matches!(self.cap, Cap::LosesAtAnyRate(_)) {
            return None;
        }
        if let Some(share) = self.overload(ledger.corrupt.unwrap_or(0), arrived, PATH_SHARE) {
            let evidence = format!("{share} arrived corrupt");
            return Some(Finding { cause: Cause::Corruption, evidence });
        }
        let lost = self.overload(ledger.on_path(), arrived, PATH_SHARE);
        let is_limit =
            |(_, rise): &&(String, u64)| *rise as f64 > EXCEEDED_SHARE * ledger.offered as f64;
        let exceeded = self.exceeded.as_ref().filter(is_limit);
        // A receiver that falls behind reads its last packets late too.
        let is_deep =
            self.queue_seconds > DEEP_QUEUE_SHARE * self.seconds && self.allowed_loss.is_none();
        if lost.is_none() && exceeded.is_none() && !is_deep {
            return None;
        }
        let is_queued = self.is_queued();
        if is_queued && self.is_receiver_throttled && exceeded.is_none() {
            let late = "the receiver's cgroup ran out of CPU time, so it read late";
            let (cause, evidence) = match (lost, self.cap) {
                (None, _) => (Cause::ReceiverQuota, late.into()),
                (Some(share), Cap::Untested) => {
                    (Cause::PathLoss, format!("the path dropped {share}"))
                }
                (Some(share), _) => {
                    (Cause::Unknown, format!("the path dropped {share}, and {late}"))
                }
            };
            return Some(Finding { cause, evidence });
        }
        let signs = [
            exceeded.map(|(name, rise)| format!("{name} rose by {}", grouped(*rise))),
            is_queued.then(|| format!("latency rose by {}", nanoseconds(1e9 * self.queue_seconds))),
            lost.map(|share| format!("the path dropped {share}")),
            (!is_queued).then(|| "latency did not rise".into()),
        ];
        let cause = match self.cap {
            Cap::Untested if exceeded.is_none() && !is_deep => Cause::PathLoss,
            _ if is_queued => Cause::Shaper,
            _ => Cause::Policer,
        };
        Some(Finding { cause, evidence: join_some(signs, ", and ") })
    }

    fn at_sender(&self) -> Finding {
        let dropped = self.ledger.as_ref().and_then(|ledger| {
            let dropped = ledger.sender_queue.saturating_add(ledger.sender_nic);
            self.overload(dropped, ledger.offered.saturating_sub(dropped), TOLERANCE)
        });
        let (cause, evidence) = match (dropped, &self.held_by, self.asked_pps) {
            (Some(share), ..) if self.is_filtered => {
                (Cause::Unknown, format!("the sender's own stack or firewall dropped {share}"))
            }
            (Some(share), ..) => self.device(&format!("dropped {share}")),
            (_, Some(HeldBy::Drops), _) => self.device("dropped packets"),
            (_, Some(HeldBy::Device), _) => self.device("took packets no faster"),
            (_, Some(HeldBy::Stalls), _) => {
                (Cause::SenderStalls, "its workers were stalled or descheduled".into())
            }
            (_, Some(HeldBy::Quota), _) => {
                (Cause::SenderQuota, "the sender's cgroup ran out of CPU time".into())
            }
            (_, Some(HeldBy::Cpu), _) => {
                (Cause::SenderCpu, "its workers were busy throughout".into())
            }
            (_, _, Some(pps)) if self.has_reached => {
                (Cause::Ceiling, format!("the {} asked for was reached", si(pps, "pps")))
            }
            (_, _, Some(_)) => {
                (Cause::Unknown, "the sender fell short of the rate asked for".into())
            }
            (_, _, None) => (Cause::Unknown, "nothing shows what held the sender back".into()),
        };
        Finding { cause, evidence }
    }

    fn device(&self, how: &str) -> (Cause, String) {
        match self.qdisc.as_deref().filter(|qdisc| SHAPING_QDISCS.contains(qdisc)) {
            Some(qdisc) => (Cause::SenderQdisc, format!("the sender's own {qdisc} qdisc {how}")),
            None if let Some((name, rise)) = &self.paused => (
                Cause::Paused,
                format!("the link was paused, as {name} rose by {}", grouped(*rise)),
            ),
            None if self.sends_on_veth => (Cause::ReceiverCpu, format!("the veth {how}")),
            None => {
                let of_link = |share| format!(", at {} of its link's speed", percent(share));
                let of_link = self.link_share.map(of_link).unwrap_or_default();
                (Cause::SenderNic, format!("the sender's NIC {how}{of_link}"))
            }
        }
    }
}

/// The counter of PAUSE frames that `end` got, and its rise.
pub fn pauses_received(end: &End) -> Option<(String, u64)> {
    let is_pause =
        |name: &str| name.contains("rx") && PAUSE_WORDS.iter().any(|word| name.contains(word));
    end.counters.iter().find(|(name, _)| is_pause(name)).map(|(name, rise)| (name.clone(), *rise))
}

pub fn throttled_share(end: &End) -> f64 {
    end.throttled_seconds
        .zip(end.seconds)
        .map_or(0.0, |(throttled, all)| (throttled / all).min(1.0))
}

fn is_filtered(end: &End) -> bool {
    end.dropped > Some(0)
        && !end.counters.keys().any(|name| name.contains("drop") && !name.contains("rx"))
}

/// Whether its busiest core had little time left.
fn is_busy(end: &End) -> bool {
    let busiest = end.workers.iter().filter_map(|worker| worker.pps).fold(0.0, f64::max);
    let ns = end.cost.as_ref().and_then(|cost| cost.ns_per_packet());
    ns.is_some_and(|ns| ns * busiest / 1e9 > BUSY_SHARE)
}

impl Cause {
    /// The name that `limits` saves.
    pub fn bottleneck(self) -> Bottleneck {
        match self {
            Self::Ceiling => Bottleneck::Ceiling,
            Self::SenderCpu => Bottleneck::SenderCpu,
            Self::SenderStalls => Bottleneck::Stalls,
            Self::SenderQuota | Self::ReceiverQuota => Bottleneck::CpuQuota,
            Self::SenderNic | Self::Paused | Self::ReceiverNic => Bottleneck::Nic,
            Self::Policer => Bottleneck::Policer,
            Self::SenderQdisc | Self::Shaper => Bottleneck::Shaper,
            Self::ReceiverCpu => Bottleneck::ReceiverCpu,
            Self::PathLoss | Self::Corruption | Self::Unknown => Bottleneck::Unknown,
        }
    }

    /// Whether a NIC or the path has a cap, so that faster ends would deliver no more.
    pub fn is_cap(self) -> bool {
        matches!(self.bottleneck(), Bottleneck::Nic | Bottleneck::Policer | Bottleneck::Shaper)
    }
}

impl Finding {
    fn doubt(&mut self, why: &str) {
        self.cause = Cause::Unknown;
        self.evidence += &format!(", but {why}");
    }

    /// Such as `the limit was a policer: the path dropped 20%`.
    pub fn sentence(&self) -> String {
        match self.cause.bottleneck() {
            Bottleneck::Unknown => self.evidence.clone(),
            known => format!("the limit was {}: {}", in_words(&known), self.evidence),
        }
    }
}

pub fn in_words(bottleneck: &Bottleneck) -> &str {
    match bottleneck {
        Bottleneck::SenderCpu => "the sender's CPU",
        Bottleneck::Stalls => "stalls of the sender",
        Bottleneck::ReceiverCpu => "the receiver's CPU",
        Bottleneck::CpuQuota => "a CPU quota",
        Bottleneck::FlowTable => "a table of flows",
        Bottleneck::HostTable => "the peer's own conntrack table",
        Bottleneck::Nic => "the NIC",
        Bottleneck::Policer => "a policer",
        Bottleneck::Shaper => "a shaper",
        Bottleneck::Ceiling => "the rate asked for",
        Bottleneck::Unknown => "an unknown cause",
        Bottleneck::Other(other) => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a flood on a NIC that took a second, and of which 1000 packets arrived.
    fn cause(change: impl FnOnce(&mut Ledger, &mut Evidence)) -> Cause {
        let mut ledger = Ledger { received: 1000, ..Ledger::default() };
        let mut evidence =
            Evidence { seconds: 1.0, held_by: Some(HeldBy::Cpu), ..Evidence::default() };
        change(&mut ledger, &mut evidence);
        let dropped: u64 = ledger.drops().iter().map(|(_, count)| count).sum();
        ledger.offered = ledger.received + dropped + ledger.unaccounted as u64;
        limited_by(&Evidence { ledger: Some(ledger), ..evidence }).cause
    }

    #[test]
    fn the_last_overloaded_place_is_the_limit() {
        assert_eq!(cause(|ledger, _| ledger.unaccounted = 5), Cause::SenderCpu);
        assert_eq!(cause(|ledger, _| ledger.sender_queue = 500), Cause::SenderNic);
        assert_eq!(cause(|ledger, _| ledger.corrupt = Some(500)), Cause::Corruption);
        assert_eq!(cause(|ledger, _| ledger.receiver_nic = 500), Cause::ReceiverNic);
        let with_busy_core = cause(|ledger, evidence| {
            ledger.receiver_nic = 500;
            evidence.is_receiver_busy = true;
        });
        assert_eq!(with_busy_core, Cause::ReceiverCpu);
        let behind_a_policer =
            cause(|ledger, _| (ledger.unaccounted, ledger.receiver_ring) = (90_000, 200));
        assert_eq!(behind_a_policer, Cause::ReceiverCpu);
    }

    #[test]
    fn loss_on_the_path_is_a_cap_only_with_more_evidence() {
        let lossy = |change: fn(&mut Evidence)| {
            cause(|ledger, evidence| {
                ledger.unaccounted = 500;
                change(evidence);
            })
        };
        assert_eq!(lossy(|_| {}), Cause::PathLoss);
        assert_eq!(lossy(|evidence| evidence.cap = Cap::Confirmed), Cause::Policer);
        assert_eq!(lossy(|evidence| evidence.cap = Cap::Unsteady), Cause::Unknown);
        assert_eq!(lossy(|evidence| evidence.cap = Cap::LosesAtAnyRate(0.3)), Cause::SenderCpu);
        assert_eq!(lossy(|evidence| evidence.queue_seconds = 0.1), Cause::Shaper);
        let counted = |evidence: &mut Evidence| {
            evidence.exceeded = Some(("pps_allowance_exceeded".into(), 500));
        };
        assert_eq!(lossy(counted), Cause::Policer);
    }

    #[test]
    fn what_held_the_workers_is_never_contradicted() {
        for (held_by, expected) in [
            (Some(HeldBy::Cpu), Cause::SenderCpu),
            (Some(HeldBy::Stalls), Cause::SenderStalls),
            (Some(HeldBy::Quota), Cause::SenderQuota),
            (Some(HeldBy::Device), Cause::SenderNic),
            (Some(HeldBy::Drops), Cause::SenderNic),
            (None, Cause::Unknown),
        ] {
            assert_eq!(cause(|_, evidence| evidence.held_by = held_by), expected);
        }
        let two_percent =
            WorkerEvidence { dropped: 0.02, on_cpu: 1.0, ..WorkerEvidence::default() };
        assert_eq!(two_percent.held_by(), Some(HeldBy::Drops));
        assert_eq!(cause(|ledger, _| ledger.sender_queue = 20), Cause::SenderNic);
    }

    #[test]
    fn the_cpu_is_blamed_only_if_it_was_full_and_nothing_pushed_back() {
        let busy = WorkerEvidence { on_cpu: 0.99, ..WorkerEvidence::default() };
        for (evidence, held_by) in [
            (busy, Some(HeldBy::Cpu)),
            (WorkerEvidence { short_calls: 0.9, ..busy }, Some(HeldBy::Device)),
            (WorkerEvidence { blocked_sleeps: 500.0, on_cpu: 0.2, ..busy }, Some(HeldBy::Device)),
            (WorkerEvidence { on_cpu: 0.5, ..busy }, None),
            (WorkerEvidence { on_cpu: 0.5, stalled: 0.5, ..busy }, Some(HeldBy::Stalls)),
            (WorkerEvidence { stalled: 0.7, throttled: 0.7, ..busy }, Some(HeldBy::Quota)),
        ] {
            assert_eq!(evidence.held_by(), held_by, "{evidence:?}");
        }
    }

    #[test]
    fn each_drivers_pause_frames_are_the_cause_of_back_pressure() {
        let cause = |name: &str| {
            let counters = [(name.to_owned(), 7)].into();
            let sender = End { counters, held_by: Some(HeldBy::Device), ..End::default() };
            let evidence =
                Evidence::new(None, &Parameters::default(), [Some(&sender), None], None, &[]);
            limited_by(&evidence).cause
        };
        let received = [
            "rx_pause_ctrl_phy",
            "link_xoff_rx.nic",
            "port.link_xoff_rx",
            "rx_flow_control_xoff",
            "rx_pause_frames",
        ];
        assert_eq!(received.map(cause), [Cause::Paused; 5]);
        assert_ne!(cause("tx_pause_frames"), Cause::Paused);
    }

    #[test]
    fn against_a_goal_one_packet_counts_and_the_path_goes_first() {
        let against_no_loss = |on_path, in_ring| {
            cause(|ledger, evidence| {
                (ledger.unaccounted, ledger.receiver_ring) = (on_path, in_ring);
                evidence.allowed_loss = Some(0.0);
            })
        };
        assert_eq!(against_no_loss(0, 1), Cause::ReceiverCpu);
        assert_eq!(against_no_loss(1, 500), Cause::PathLoss);
    }
}
