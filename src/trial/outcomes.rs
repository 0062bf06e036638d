//! What the outcomes of a direction's ends say together.

use super::ends::{Counts, Outcome};
use crate::measure::units::si;
use crate::record::{End, Interval, Metric, MetricName, Note, NoteCode, Run};

/// A run is unsteady if its fastest interval is this many times as fast as its slowest.
const UNSTEADY_FACTOR: f64 = 1.5;
/// With fewer packets, an interval's rate is too coarse to tell.
const FEWEST_PACKETS: f64 = 1000.0;

pub fn attach(run: &mut Run, sent: Option<Outcome>, received: Option<Outcome>) {
    let both = sent.is_some() && received.is_some();
    for (side, outcome, end) in
        [("sender", sent, &mut run.sender), ("receiver", received, &mut run.receiver)]
    {
        let Some(outcome) = outcome else { continue };
        let named = |note: Note| {
            if both { Note { message: format!("{side}: {}", note.message), ..note } } else { note }
        };
        run.notes.extend(outcome.notes.into_iter().map(named));
        *end = Some(outcome.end);
    }
}

/// With the sender's count, loss is exact, the tail included, and the rate is over the time of sending.
pub fn reconcile(sent: &End, received: &mut Outcome) -> Option<Note> {
    received.notes.retain(|note| note.code != NoteCode::JoinedLate);
    let (packets, arrived) = (sent.packets?, received.end.packets?);
    received.end.lost = Some(packets.saturating_sub(arrived));
    // A queue that drains after the sender has stopped must not raise the rate. The span of a few
    // packets is too coarse to go by.
    let span = received.end.seconds.filter(|_| arrived >= 1000).unwrap_or(0.0);
    received.end.set_seconds(sent.seconds?.max(span));
    match arrived {
        0 if packets > 0 => Some(Note::new(
            NoteCode::NothingReceived,
            "no packet arrived; check the firewalls on the way, for this UDP port",
        )),
        _ if arrived > packets => Some(Note::new(
            NoteCode::CountMismatch,
            format!("{arrived} packets arrived, and the sender could confirm only {packets}"),
        )),
        _ => None,
    }
}

pub fn metric(sent: Option<&Outcome>, received: Option<&Outcome>) -> Option<Metric> {
    let rate = |name, end: &End| {
        end.pps.or((end.packets == Some(0)).then_some(0.0)).map(|pps| Metric::higher(name, pps))
    };
    let own = received.into_iter().chain(sent).find_map(|outcome| outcome.metric.clone());
    own.or_else(|| {
        received.map_or_else(
            || rate(MetricName::SentPps, &sent?.end),
            |received| rate(MetricName::ReceivedPps, &received.end),
        )
    })
}

/// A note if the sender's rate swung so much that the run's averages say little.
pub fn unsteadiness(intervals: &[Interval]) -> Option<Note> {
    let (_partial, whole) = intervals.split_last()?;
    let rates = || whole.iter().filter_map(|it| Some(it.sent? as f64 / it.seconds));
    let (slowest, fastest) = (rates().reduce(f64::min)?, rates().reduce(f64::max)?);
    let is_unsteady =
        fastest > UNSTEADY_FACTOR * slowest && fastest * whole.first()?.seconds >= FEWEST_PACKETS;
    let [slowest, fastest] = [slowest, fastest].map(|rate| si(rate, "pps"));
    is_unsteady.then(|| Note::new(NoteCode::Unsteady, format!("the rate swung between {slowest} and {fastest}; use --repeat to see how sure the figures are")))
}

pub fn totals(outcome: &Outcome) -> Option<Counts> {
    let end = &outcome.end;
    Some(Counts {
        packets: end.packets.unwrap_or(0),
        bytes: end.bytes?,
        dropped: end.dropped.unwrap_or(0),
        gaps: end.lost.unwrap_or(0),
        foreign: end.foreign.unwrap_or(0),
        transactions: end.transactions.unwrap_or(0),
    })
}
