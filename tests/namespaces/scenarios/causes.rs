//! Paths with a known limit, for which `limits` must name that cause or none.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use super::draw::pick;
use crate::bed::{self, Quota, Routed, TRIALS, TRIALS_TIMEOUT};
use crate::process::{Json, Process};
use crate::stateful::{limit_flows, limit_new_flows};

const STOPPED: Duration = Duration::from_millis(15);
/// Several times what an end can move within its quota.
const STARVING_PPS: u32 = 200_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cap {
    None,
    Policer,
    Shaper,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stopped {
    Nobody,
    /// Now and then.
    SenderInSpells,
    /// For 15 ms in every 100.
    Sender,
    Receiver,
}

/// By a quota of 4% of a core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Starved {
    Sender,
    Receiver,
}

#[derive(Debug)]
pub struct Scenario {
    pub cap: Cap,
    pps: u32,
    engine: &'static str,
    is_reverse: bool,
    /// One packet in 50.
    is_lossy: bool,
    limits_new_flows: bool,
    admits_few_flows: bool,
    stopped: Stopped,
    pub starved: Option<Starved>,
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let is_reverse = random.u8(..4) == 0;
        let stopped = [Stopped::SenderInSpells, Stopped::Sender, Stopped::Receiver];
        let scenario = Self {
            cap: pick(random, &[Cap::None, Cap::Policer, Cap::Shaper]),
            pps: random.u32(1000..1600),
            engine: pick(random, &["mmsg", "mmsg", "xdp-copy"]),
            is_reverse,
            is_lossy: random.u8(..4) == 0,
            limits_new_flows: random.u8(..3) == 0,
            admits_few_flows: !is_reverse && random.u8(..6) == 0,
            stopped: stopped.get(random.usize(..9)).copied().unwrap_or(Stopped::Nobody),
            starved: [Starved::Sender, Starved::Receiver].get(random.usize(..24)).copied(),
        };
        // Loading an XDP program would take a starved end several seconds.
        match scenario.starved {
            Some(_) => Self { engine: "mmsg", stopped: Stopped::Nobody, ..scenario },
            None => scenario,
        }
    }

    /// Counts the scenario in `unknown` if it has no cause.
    pub fn run(&self, unknown: &AtomicU64) {
        let limit = self.measure();
        let built = match self.cap {
            Cap::None if self.starved.is_some() => "cpu-quota",
            Cap::None if self.stopped == Stopped::Sender => "stalls",
            Cap::None => "ceiling",
            Cap::Policer => "policer",
            Cap::Shaper => "shaper",
        };
        let cause = limit["limited_by"].as_str().unwrap();
        // With no cap, any stalls are the limit. Those that the machine adds count as no answer.
        let is_by_other_stalls = self.cap == Cap::None && built != cause && cause == "stalls";
        // A sender that is out of quota may leave a cap unreached for most of the time.
        let is_by_quota = self.starved == Some(Starved::Sender) && cause == "cpu-quota";
        let is_right = cause == built || is_by_quota;
        assert!(is_right || cause == "unknown" || is_by_other_stalls, "{limit}");
        if !(is_right || is_by_other_stalls && self.stopped == Stopped::SenderInSpells) {
            unknown.fetch_add(1, Ordering::Relaxed);
            let _ = writeln!(io::stderr(), "{cause} for {self:?}: {}", limit["evidence"]);
        }
        let pps = f64::from(self.pps);
        assert!(self.cap == Cap::None || limit.number("/value") <= 1.03 * pps, "{limit}");
        if limit["lower_bound"] == false {
            limit.assert_within("/value", 0.97 * pps..=1.03 * pps);
        }
    }

    fn measure(&self) -> Value {
        let Routed { near, router, far } = Routed::new();
        let _lock = self.starved.map(|_| bed::lock_cpus());
        let quota = self.starved.map(|_| Quota::new(2000, 50_000));
        let launcher = |sends: bool| match &quota {
            None => TRIALS.into(),
            Some(quota) if sends == (self.starved == Some(Starved::Sender)) => quota.launcher(),
            Some(_) => String::new(),
        };
        let server = far.serve_with(&launcher(self.is_reverse), "");
        let out = if self.is_reverse { "eth0" } else { "eth1" };
        let onward = format!("oifname {out} meta l4proto udp");
        if self.limits_new_flows {
            limit_new_flows(&router, 500);
        }
        if self.admits_few_flows {
            limit_flows(&router, 40);
        }
        if self.is_lossy {
            router.filter("forward", &format!("{onward} numgen random mod 50 == 0 drop"));
        }
        let (pps, bits) = (self.pps, 8 * 58 * self.pps);
        match self.cap {
            Cap::None => {}
            Cap::Policer => router.filter(
                "postrouting",
                &format!("{onward} limit rate over {pps}/second burst 20 packets drop"),
            ),
            Cap::Shaper => {
                router.ok(&format!(
                    "tc qdisc add dev {out} root tbf rate {bits} burst 1600 limit 4000"
                ));
            }
        }

        let direction = if self.is_reverse { "-R" } else { "" };
        let flags = format!(
            "--only pps -t 0.6 --pps {} {direction} --engine {1} --rx-engine {1} --json",
            if quota.is_some() { STARVING_PPS } else { 2 * pps },
            self.engine
        );
        let launcher = launcher(!self.is_reverse);
        let client =
            near.spawn(&format!("{launcher} xdpbench limits --peer {} {flags}", Routed::FAR));
        let [sender, receiver] =
            if self.is_reverse { [&server, &client] } else { [&client, &server] };
        self.disturb(if self.stopped == Stopped::Receiver { receiver } else { sender }, &client);
        client.finish_within(TRIALS_TIMEOUT).exits(0).json()["limits"]["pps"].take()
    }

    /// Stops `process` again and again, until `client` has printed its result.
    fn disturb(&self, process: &Process, client: &Process) {
        let running = match self.stopped {
            Stopped::Nobody => return,
            Stopped::SenderInSpells => Duration::from_millis(700),
            Stopped::Sender | Stopped::Receiver => Duration::from_millis(85),
        };
        for _ in (0..1000).take_while(|_| client.stdout().is_empty()) {
            process.signal(Signal::STOP);
            thread::sleep(STOPPED);
            process.signal(Signal::CONT);
            thread::sleep(running);
        }
    }
}
