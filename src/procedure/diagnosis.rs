//! Finds out why nothing arrived, by sending a few packets of the same length in other
//! ways.
//!
//! Most drivers have never been run with this program, so an XDP engine that opens may still not
//! work.

use std::time::Duration;

use super::trials::{Purpose, Trials};
use crate::engine::Engine;
use crate::plan::{Direction, Limit, Payload, Rate, Route, TestPlan};
use crate::runner::{Event, TrialResult};
use crate::workload::endpoint::EndpointReport;
use abi::STAMP_LEN;
use results::error::Result;
use results::record::{Note, NoteCode, Refusal, Role};

const PROBE_PACKETS: u64 = 10;
const PROBE_PPS: f64 = 100.0;
const PROBE_TIME: Duration = Duration::from_millis(200);
const SOCKETS: [Engine; 2] = [Engine::PORTABLE; 2];

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Side {
    Sender,
    Receiver,
}

impl Side {
    fn report(self, result: &mut TrialResult) -> Option<&mut EndpointReport> {
        match self {
            Self::Sender => result.sender.as_mut(),
            Self::Receiver => result.receiver.as_mut(),
        }
    }

    fn named_engine(self, plan: &TestPlan) -> Option<Engine> {
        [plan.io.engine, plan.receiving_engine()][self as usize]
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
    trials: &mut dyn Trials,
    mut measure: impl FnMut(&TestPlan, &mut dyn Trials) -> Result<Vec<TrialResult>>,
) -> Result<Vec<TrialResult>> {
    let mut results = measure(plan, trials)?;
    let Some(empty) = results.iter_mut().find(|result| is_unexplained(plan, result)) else {
        return Ok(results);
    };
    let mut prober = Prober { plan, role: empty.role.clone(), trials };
    if let Route::TwoPorts(_) = plan.route {
        prober.try_shortest(empty);
        return Ok(results);
    }
    let steps = prober.diagnose(empty);
    if steps.is_empty() {
        return Ok(results);
    }

    let mut slower = plan.clone();
    for step in &steps {
        match step.side {
            Side::Sender => slower.io.engine = Some(step.engine),
            Side::Receiver => slower.rx_engine = Some(step.engine),
        }
    }
    let mut results = measure(&slower, trials)?;
    for result in results.iter_mut().filter(|result| result.role != Role::Load) {
        for step in &steps {
            if let Some(setup) =
                step.side.report(result).and_then(|report| report.end.setup.as_mut())
            {
                setup.refused.clone_from(&step.refused);
            }
            result.note(NoteCode::EngineFallback, &step.message);
        }
    }
    Ok(results)
}

/// Whether packets were offered, none arrived, and no cause is known.
fn is_unexplained(plan: &TestPlan, result: &TrialResult) -> bool {
    let [sender, receiver] = result.ends();
    matches!(plan.route, Route::Peer(_) | Route::TwoPorts(_))
        && !plan.opens_flows()
        && result.record.notes.iter().all(|note| note.code != NoteCode::NotRecognised)
        && plan.workload.counts_packets()
        && result.role != Role::Load
        && delivered(result) == Some(0)
        && (!result.failures.is_empty() || sender.is_some_and(|end| end.packets > Some(0)))
        && !result.has_failure(&[NoteCode::LinkLost, NoteCode::EndLost, NoteCode::ReceiveFailed])
        && [sender, receiver].iter().flatten().all(|end| end.bad_checksums.is_none())
}

fn delivered(result: &TrialResult) -> Option<u64> {
    let [sender, receiver] = result.ends();
    sender?.transactions.or(receiver?.packets)
}

struct Prober<'a> {
    plan: &'a TestPlan,
    /// The direction in which nothing arrived.
    role: Role,
    trials: &'a mut dyn Trials,
}

impl Prober<'_> {
    /// Returns the changes with which to measure again. Without any, `empty` gets the findings.
    fn diagnose(&mut self, empty: &mut TrialResult) -> Vec<StepDown> {
        let engine_of = |side: Side| Some((side, side.report(empty)?.engine?));
        let ends = [Side::Sender, Side::Receiver].into_iter().filter_map(engine_of);
        let suspects: Vec<_> = ends.filter(|(_, engine)| !engine.uses_stack()).collect();
        if suspects.is_empty() || self.trials.is_cancelled() {
            return Vec::new();
        }

        self.trials.show(Event::Activity("nothing arrived; trying a few packets through sockets"));
        let length = self.plan.longest_payload();
        match self.arrives(SOCKETS, length) {
            Some(true) => {}
            Some(false) => {
                let short_ones_arrive =
                    length > STAMP_LEN && self.arrives(SOCKETS, STAMP_LEN) == Some(true);
                empty.note(NoteCode::Probed, path_at_fault(length, short_ones_arrive));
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
            let refused = side
                .report(empty)
                .and_then(|report| report.end.setup.clone())
                .unwrap_or_default()
                .refused;
            // A server's own --engine counts as named. `auto` gets past its first choice only by a
            // refusal.
            if side.named_engine(self.plan).is_none()
                && (engine == Engine::AUTO[0] || !refused.is_empty())
            {
                steps.push(self.step_down(side, engine, refused));
            } else {
                let message = format!("{}; use another engine, or auto", self.reason(side, engine));
                empty.fail(Note::new(NoteCode::EngineFailed, message));
                has_named_fault = true;
            }
        }
        if has_named_fault {
            return Vec::new();
        }
        if steps.is_empty() {
            let message = format!(
                "a few packets of {length} bytes do arrive, and neither engine alone stops them; \
                 try a lower rate"
            );
            empty.note(NoteCode::Probed, message);
        }
        steps
    }

    /// Between two ports there are no sockets to try.
    fn try_shortest(&mut self, empty: &mut TrialResult) {
        let length = self.plan.longest_payload();
        let engines = [Side::Sender, Side::Receiver]
            .map(|side| side.report(empty).and_then(|report| report.engine));
        if let [Some(sender), Some(receiver)] = engines
            && length > STAMP_LEN
            && self.role == Role::Forward
            && self.arrives([sender, receiver], STAMP_LEN) == Some(true)
        {
            empty.record.notes.retain(|note| note.code != NoteCode::NothingReceived);
            empty.note(
                NoteCode::NothingReceived,
                format!("no packet arrived: {}", too_long(length)),
            );
        }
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
        engines[side as usize] = engine;
        self.arrives(engines, self.plan.longest_payload())
    }

    /// Whether any of a few packets arrive. `None` if they could not be sent that way.
    fn arrives(&mut self, [sender, receiver]: [Engine; 2], length: usize) -> Option<bool> {
        // No faster and no longer than the test, which the server has allowed.
        let mut probe = TestPlan {
            rx_engine: Some(receiver),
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
        probe.io.engine = Some(sender);
        self.trials.open(&probe, Purpose::Probe).ok()?;
        let result = self.trials.attempt(&probe.stage()).ok()?;
        let is_valid = !result.has_failure(&[NoteCode::LinkLost]) && !self.trials.is_cancelled();
        delivered(&result).filter(|_| is_valid).map(|packets| packets > 0)
    }
}

fn path_at_fault(length: usize, short_ones_arrive: bool) -> String {
    if !short_ones_arrive {
        return "nothing arrives through sockets either, so the engines are not the cause".into();
    }
    format!("through sockets, {}", too_long(length))
}

fn too_long(length: usize) -> String {
    format!(
        "payloads of {STAMP_LEN} bytes arrive and those of {length} do not, as when a link on the \
         way has a smaller MTU; try a smaller -l"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Procedure, SearchPlan};
    use crate::procedure::scripted::{Device, plan};
    use results::record::{Run, Status};

    type Arrives = fn(Engine, Engine, usize) -> bool;

    fn test(arrives: Arrives, change: fn(&mut TestPlan)) -> (Run, Device) {
        let mut plan =
            TestPlan { payload: Payload::Bytes(1000), ..plan(Procedure::Single, Some(500.0)) };
        change(&mut plan);
        let mut device = Device { arrives, ..Device::new() };
        (device.test(&plan), device)
    }

    fn engines(run: &Run) -> [&str; 2] {
        [&run.sender, &run.receiver].map(|end| end.as_ref().unwrap().engine.as_deref().unwrap())
    }

    #[test]
    fn auto_steps_down_at_the_end_that_is_broken_and_measures_again() {
        let cases: [(Arrives, _); 3] = [
            (|sender, _, _| sender.uses_stack(), ["mmsg", "xdp-copy"]),
            (|_, receiver, _| receiver.uses_stack(), ["xdp-copy", "mmsg"]),
            (|sender, receiver, _| sender.uses_stack() && receiver.uses_stack(), ["mmsg"; 2]),
        ];
        for (arrives, expected) in cases {
            let (run, _) = test(arrives, |_| {});
            assert_eq!((engines(&run), run.value()), (expected, Some(500.0)));
            assert_eq!(run.parameters.engine.as_deref(), Some("auto"));
            assert!(run.has_note(NoteCode::EngineFallback));
        }
        let search = |plan: &mut TestPlan| {
            plan.procedure = Procedure::Search(SearchPlan { max_loss: 0.0, trials_per_rate: 1 });
        };
        assert_eq!(test(cases[0].0, search).0.value(), Some(500.0));
    }

    #[test]
    fn a_named_engine_fails_with_the_evidence() {
        let (run, _) =
            test(|sender, _, _| sender.uses_stack(), |plan| plan.io.engine = Some(Engine::XdpCopy));
        assert_eq!((&run.status, &run.notes[0].code), (&Status::Failed, &NoteCode::EngineFailed));
        assert!(run.notes[0].message.contains("xdp-copy as the sender"));
    }

    #[test]
    fn a_path_that_drops_everything_is_not_blamed_on_an_engine() {
        let cases: [(Arrives, _); 2] =
            [(|_, _, _| false, "not the cause"), (|_, _, length| length < 500, "smaller MTU")];
        for (arrives, finding) in cases {
            let (run, device) = test(arrives, |_| {});
            assert_eq!(engines(&run), ["xdp-copy"; 2]);
            assert!(run.notes[0].message.contains(finding), "{:?}", run.notes);
            assert!(
                device.stages[1..]
                    .iter()
                    .all(|probe| (probe.rate, probe.limit.count) == (Some(100.0), Some(10)))
            );
        }
    }

    #[test]
    fn a_healthy_run_sends_nothing_more() {
        assert_eq!(test(|_, _, _| true, |_| {}).1.stages.len(), 1);
    }
}
