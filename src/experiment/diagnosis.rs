//! Finds out why nothing arrived at a peer, by sending a few packets of the same length in other
//! ways.
//!
//! Most drivers have never been run with this program, so an XDP engine that opens may still not
//! work.

use std::time::Duration;

use super::flows;
use super::state::{Engines, Experiment};
use crate::engine::Engine;
use crate::error::Result;
use crate::packet::abi::STAMP_LEN;
use crate::plan::{Direction, Limit, Payload, Rate, Route, TestPlan};
use crate::record::{End, Note, NoteCode, Refusal, Role, Run, Status};
use crate::runner::Event;
use crate::sys::signal;

const PROBE_PACKETS: u64 = 10;
const PROBE_PPS: f64 = 100.0;
const PROBE_TIME: Duration = Duration::from_millis(200);
const SOCKETS: Engines =
    Engines { sender: Some(Engine::PORTABLE), receiver: Some(Engine::PORTABLE) };

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Side {
    Sender,
    Receiver,
}

impl Side {
    fn engine(self, engines: &mut Engines) -> &mut Option<Engine> {
        match self {
            Self::Sender => &mut engines.sender,
            Self::Receiver => &mut engines.receiver,
        }
    }

    fn end(self, run: &mut Run) -> Option<&mut End> {
        match self {
            Self::Sender => run.sender.as_mut(),
            Self::Receiver => run.receiver.as_mut(),
        }
    }
}

/// One end's change from an engine that does not work to a slower one.
struct StepDown {
    side: Side,
    engine: Engine,
    /// The faster engines, and why each was not used.
    refused: Vec<Refusal>,
    message: String,
}

/// Runs `measure`. If nothing arrives and an XDP engine is at fault, `auto` steps down and measures
/// again, and a named engine fails.
pub fn measure(
    plan: &TestPlan,
    experiment: &mut Experiment<'_>,
    measure: impl Fn(Engines, &mut Experiment<'_>) -> Result<Vec<Run>>,
) -> Result<Vec<Run>> {
    let mut engines = Engines::of(plan);
    let mut runs = measure(engines, experiment)?;
    let Some(empty) = runs.iter_mut().find(|run| is_unexplained(plan, run, experiment)) else {
        return Ok(runs);
    };
    let steps = Prober { plan, role: empty.role.clone(), experiment }.diagnose(empty);
    if steps.is_empty() {
        return Ok(runs);
    }

    for step in &steps {
        *step.side.engine(&mut engines) = Some(step.engine);
    }
    let mut runs = measure(engines, experiment)?;
    for run in runs.iter_mut().filter(|run| run.role != Role::Load) {
        for step in &steps {
            if let Some(setup) = step.side.end(run).and_then(|end| end.setup.as_mut()) {
                setup.refused.clone_from(&step.refused);
            }
            run.notes.push(Note::new(NoteCode::EngineFallback, &step.message));
        }
    }
    Ok(runs)
}

/// Whether packets were offered to a peer, none arrived, and no cause is known.
fn is_unexplained(plan: &TestPlan, run: &Run, experiment: &Experiment<'_>) -> bool {
    let Route::Peer(peer) = &plan.route else { return false };
    let has_any = |codes: &[NoteCode]| run.notes.iter().any(|note| codes.contains(&note.code));
    plan.workload.counts_packets()
        && run.role != Role::Load
        && delivered(run) == Some(0)
        && has_any(&[
            NoteCode::NothingReceived,
            NoteCode::NothingSent,
            NoteCode::SendFailed,
            NoteCode::ExchangeFailed,
        ])
        && !has_any(&[NoteCode::LinkLost, NoteCode::EndLost])
        && signal::received().is_none()
        && peer.path.recheck_length(&experiment.host.network, plan.longest_payload()).is_ok()
}

fn delivered(run: &Run) -> Option<u64> {
    run.sender.as_ref()?.transactions.or(run.receiver.as_ref()?.packets)
}

struct Prober<'a, 'e> {
    plan: &'a TestPlan,
    /// The direction in which nothing arrived.
    role: Role,
    experiment: &'a mut Experiment<'e>,
}

impl Prober<'_, '_> {
    /// Returns the changes with which to measure again. Without any, `empty` gets the findings.
    fn diagnose(&mut self, empty: &mut Run) -> Vec<StepDown> {
        let engine_of =
            |side: Side| Some((side, side.end(empty)?.engine.as_ref()?.parse::<Engine>().ok()?));
        let ends = [Side::Sender, Side::Receiver].into_iter().filter_map(engine_of);
        let suspects: Vec<_> = ends.filter(|(_, engine)| !engine.uses_stack()).collect();
        if suspects.is_empty() {
            return Vec::new();
        }

        (self.experiment.events)(Event::Activity(
            "nothing arrived; trying a few packets through sockets",
        ));
        let length = self.plan.longest_payload();
        match self.arrives(SOCKETS, length) {
            Some(true) => {}
            Some(false) => {
                let short_ones_arrive =
                    length > STAMP_LEN && self.arrives(SOCKETS, STAMP_LEN) == Some(true);
                empty.notes.push(path_at_fault(length, short_ones_arrive));
                return Vec::new();
            }
            None => return Vec::new(),
        }

        let mut steps = Vec::new();
        let mut has_named_fault = false;
        for (side, engine) in suspects {
            if self.works(side, engine) != Some(false) {
                continue;
            }
            let refused =
                side.end(empty).and_then(|end| end.setup.clone()).unwrap_or_default().refused;
            // A server's own --engine counts as named. `auto` gets past its first choice only by a
            // refusal.
            let was_auto = side.engine(&mut Engines::of(self.plan)).is_none()
                && (engine == Engine::AUTO[0] || !refused.is_empty());
            if was_auto {
                steps.push(self.step_down(side, engine, refused));
            } else {
                let message = format!("{}; use another engine, or auto", self.reason(side, engine));
                empty.notes.push(Note::new(NoteCode::EngineFailed, message));
                has_named_fault = true;
            }
        }
        if has_named_fault {
            empty.status = Status::Failed;
            return Vec::new();
        }
        if steps.is_empty() {
            let message = format!(
                "a few packets of {length} bytes do arrive, and neither engine alone stops them; \
                 try a lower rate"
            );
            empty.notes.push(Note::new(NoteCode::Probed, message));
        }
        steps
    }

    /// Finds the fastest engine below `broken` that works.
    fn step_down(&mut self, side: Side, broken: Engine, mut refused: Vec<Refusal>) -> StepDown {
        let mut engine = broken;
        for slower in broken.slower() {
            refused.push(Refusal { engine: engine.to_string(), reason: self.reason(side, engine) });
            engine = slower;
            if engine.uses_stack() || self.works(side, engine) == Some(true) {
                break;
            }
        }
        let message = format!(
            "auto stepped down to {engine} and repeated the trial: {}",
            self.reason(side, broken)
        );
        StepDown { side, engine, refused, message }
    }

    fn reason(&self, side: Side, engine: Engine) -> String {
        format!(
            "no packet of {} bytes arrived with {engine} as the {side}, and through sockets they did",
            self.plan.longest_payload()
        )
    }

    /// Whether packets arrive with `engine` at one end and sockets at the other.
    fn works(&mut self, side: Side, engine: Engine) -> Option<bool> {
        let mut engines = SOCKETS;
        *side.engine(&mut engines) = Some(engine);
        self.arrives(engines, self.plan.longest_payload())
    }

    /// Whether any of a few packets arrive. `None` if they could not be sent that way.
    fn arrives(&mut self, engines: Engines, length: usize) -> Option<bool> {
        // No faster and no longer than the test, which the server has allowed.
        let probe = TestPlan {
            direction: Direction::new(self.role == Role::Reverse, false),
            payload: Payload::Bytes(length as u16),
            rate: self.plan.per_second().map_or(Rate::Max, |pps| Rate::Pps(pps.min(PROBE_PPS))),
            limit: Limit {
                time: Some(self.plan.limit.time.map_or(PROBE_TIME, |time| time.min(PROBE_TIME))),
                count: Some(PROBE_PACKETS),
            },
            drain: self.plan.drain,
            ..TestPlan::new(self.plan.workload.clone(), self.plan.route.clone())
        };
        let mut flows = flows::open(&probe, engines, self.experiment).ok()?;
        let run = self.experiment.run_quietly(&mut flows, false).ok()?;
        if run.has_note(NoteCode::LinkLost) || signal::received().is_some() {
            return None;
        }
        delivered(&run).map(|packets| packets > 0)
    }
}

fn path_at_fault(length: usize, short_ones_arrive: bool) -> Note {
    let message = if short_ones_arrive {
        format!(
            "through sockets, payloads of {STAMP_LEN} bytes arrive and those of {length} do not, \
             as when a link on the way has a smaller MTU and no router says so; try a smaller -l"
        )
    } else {
        "nothing arrives through sockets either, so the engines are not the cause".into()
    };
    Note::new(NoteCode::Probed, message)
}
