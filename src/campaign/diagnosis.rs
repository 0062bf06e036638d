//! Finds out why nothing arrived: by sending a few packets of the same length in other ways.
//!
//! Most drivers have never been run with this program, so an XDP engine that opens may still not work.

use std::time::Duration;

use super::Campaign;
use super::matrix::Traffic;
use super::peer::Peer;
use crate::engine::Engine;
use crate::error::Result;
use crate::packet::abi::STAMP_LEN;
use crate::record::{End, Note, NoteCode, Refusal, Role, Run, Status};
use crate::sys::signal;
use crate::trial::plan::{IoConfig, Payload, Rate};

const PROBE_PACKETS: u64 = 10;
const PROBE_PPS: f64 = 100.0;
const PROBE_TIME: Duration = Duration::from_millis(200);
const SOCKETS: Engines = Engines { sender: Some(Engine::Mmsg), receiver: Some(Engine::Mmsg) };

/// `None` is `auto`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Engines {
    pub sender: Option<Engine>,
    pub receiver: Option<Engine>,
}

/// A UDP test with a peer.
pub trait Diagnosable {
    fn peer(&self) -> &Peer;

    fn traffic(&self) -> &Traffic;

    fn asked(&self) -> Engines;

    /// A trial of `traffic` in the direction of `role`.
    fn probe(
        &self,
        traffic: Traffic,
        engines: Engines,
        role: &Role,
        campaign: &mut Campaign<'_>,
    ) -> Result<Run>;
}

#[derive(Clone, Copy)]
enum Side {
    Sender,
    Receiver,
}

impl Side {
    fn of(self, engines: &mut Engines) -> &mut Option<Engine> {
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

    fn name(self) -> &'static str {
        match self {
            Self::Sender => "sender",
            Self::Receiver => "receiver",
        }
    }
}

/// Runs `measure`. If nothing arrives and an XDP engine is at fault, `auto` steps down and measures
/// again, and a named engine fails.
pub fn measure(
    case: &impl Diagnosable,
    campaign: &mut Campaign<'_>,
    measure: impl Fn(Engines, &mut Campaign<'_>) -> Result<Vec<Run>>,
) -> Result<Vec<Run>> {
    let mut runs = measure(case.asked(), campaign)?;
    let Some(empty) = runs.iter_mut().find(|run| is_unexplained(case, run)) else {
        return Ok(runs);
    };
    let suspects: Vec<_> = [Side::Sender, Side::Receiver]
        .into_iter()
        .filter_map(|side| Some((side, Engine::named(side.end(empty)?.engine.as_ref()?)?)))
        .filter(|(_, engine)| !engine.is_socket())
        .collect();
    if suspects.is_empty() {
        return Ok(runs);
    }
    campaign.audience.doing("nothing arrived; trying a few packets through sockets");
    let length = case.traffic().payload.longest(case.peer().path.destination.ip());
    let role = empty.role.clone();
    let mut arrives = |engines, length| probe(case, engines, length, &role, campaign);
    match arrives(SOCKETS, length) {
        None => return Ok(runs),
        Some(true) => {}
        Some(false) => {
            let short_ones_arrive = length > STAMP_LEN && arrives(SOCKETS, STAMP_LEN) == Some(true);
            empty.notes.push(path_at_fault(length, short_ones_arrive));
            return Ok(runs);
        }
    }

    let mut engines = case.asked();
    let mut steps = Vec::new();
    for (side, engine) in suspects {
        let mut fails = |engine| {
            let mut alone = SOCKETS;
            *side.of(&mut alone) = Some(engine);
            arrives(alone, length).map(|arrives| !arrives)
        };
        if fails(engine) != Some(true) {
            continue;
        }
        let reason = |engine: Engine| {
            format!(
                "no packet of {length} bytes arrived with {engine} as the {}, and through sockets they did",
                side.name()
            )
        };
        let setup = side.end(empty).and_then(|end| end.setup.clone()).unwrap_or_default();
        // A server's own --engine counts as named. `auto` gets past its first choice only by a refusal.
        let was_auto = engine == Engine::XdpZerocopy || !setup.refused.is_empty();
        if side.of(&mut engines).is_some() || !was_auto {
            empty.status = Status::Failed;
            let message = format!("{}; use another engine, or auto", reason(engine));
            empty.notes.push(Note::new(NoteCode::EngineFailed, message));
            continue;
        }
        let mut refused = setup.refused;
        let mut next = engine;
        for slower in engine.slower() {
            refused.push(Refusal { engine: next.to_string(), reason: reason(next) });
            next = slower;
            if slower.is_socket() || fails(slower) == Some(false) {
                break;
            }
        }
        *side.of(&mut engines) = Some(next);
        steps.push((
            side,
            refused,
            format!("auto stepped down to {next} and repeated the trial: {}", reason(engine)),
        ));
    }
    if empty.has_note(NoteCode::EngineFailed) {
        return Ok(runs);
    }
    if steps.is_empty() {
        let message = format!(
            "a few packets of {length} bytes do arrive, and neither engine alone stops them; try a lower rate"
        );
        empty.notes.push(Note::new(NoteCode::Probed, message));
        return Ok(runs);
    }

    let mut runs = measure(engines, campaign)?;
    for run in runs.iter_mut().filter(|run| run.role != Role::Load) {
        for (side, refused, message) in &steps {
            if let Some(setup) = side.end(run).and_then(|end| end.setup.as_mut()) {
                setup.refused.clone_from(refused);
            }
            run.notes.push(Note::new(NoteCode::EngineFallback, message));
        }
    }
    Ok(runs)
}

fn delivered(run: &Run) -> Option<u64> {
    run.sender.as_ref()?.transactions.or(run.receiver.as_ref()?.packets)
}

/// Whether packets were offered, none arrived, and no cause is known.
fn is_unexplained(case: &impl Diagnosable, run: &Run) -> bool {
    let has_any = |codes: &[NoteCode]| codes.iter().any(|code| run.has_note(code.clone()));
    let Peer { network, path, .. } = case.peer();
    let length = case.traffic().payload.longest(path.destination.ip());
    run.role != Role::Load
        && delivered(run) == Some(0)
        && has_any(&[
            NoteCode::NothingReceived,
            NoteCode::NothingSent,
            NoteCode::SendFailed,
            NoteCode::ExchangeFailed,
        ])
        && !has_any(&[NoteCode::LinkLost, NoteCode::EndLost])
        && signal::received().is_none()
        && path.recheck_length(network, length).is_ok()
}

/// Whether any of a few packets arrive. `None` if they could not be sent that way.
fn probe(
    case: &impl Diagnosable,
    engines: Engines,
    length: usize,
    role: &Role,
    campaign: &mut Campaign<'_>,
) -> Option<bool> {
    // No faster than the test, which the server has allowed.
    let pps = case.traffic().load(case.peer().path.destination.ip()).pps;
    let traffic = Traffic {
        means: IoConfig { engine: engines.sender, ..IoConfig::default() },
        payload: Payload::Bytes(length as u16),
        rate: pps.map_or(Rate::Max, |pps| Rate::Pps(pps.min(PROBE_PPS))),
        time: Some(case.traffic().time.map_or(PROBE_TIME, |time| time.min(PROBE_TIME))),
        count: Some(PROBE_PACKETS),
        ..Traffic::default()
    };
    let run = case.probe(traffic, engines, role, campaign);
    let run =
        run.ok().filter(|run| !run.has_note(NoteCode::LinkLost) && signal::received().is_none())?;
    delivered(&run).map(|packets| packets > 0)
}

fn path_at_fault(length: usize, short_ones_arrive: bool) -> Note {
    let message = if short_ones_arrive {
        format!(
            "through sockets, payloads of {STAMP_LEN} bytes arrive and those of {length} do not, as when a link on the way has a smaller MTU and no router says so; try a smaller -l"
        )
    } else {
        "nothing arrives through sockets either, so the engines are not the cause".into()
    };
    Note::new(NoteCode::Probed, message)
}
