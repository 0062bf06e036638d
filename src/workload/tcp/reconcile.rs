//! What takes the figures of both TCP ends: the throughput, and whether their counts agree.

use crate::plan::TcpKind;
use crate::workload::endpoint::{EndpointReport, Reconciled};
use results::record::{Metric, MetricName, Note, NoteCode};
use results::units::grouped;

/// A shorter transfer is mostly slow start and socket buffers.
const MIN_SECONDS: f64 = 0.1;

pub fn reconcile(
    kind: TcpKind,
    sender: Option<&EndpointReport>,
    receiver: Option<&mut EndpointReport>,
) -> Reconciled {
    let metric = sender.and_then(|sender| sender.metric.clone());
    let mut result = Reconciled { metric, ..Reconciled::default() };
    let (Some(sender), Some(receiver)) = (sender, receiver) else { return result };
    let (Some(sent), Some(received), Some(sending_seconds)) =
        (sender.end.bytes, receiver.end.bytes, sender.end.seconds)
    else {
        return result;
    };

    // Buffers that drain after the last write must not raise the rate, nor must a late first byte.
    let seconds = sending_seconds.max(receiver.end.seconds.unwrap_or(0.0));
    receiver.end.seconds = Some(seconds);
    if matches!(kind, TcpKind::Stream | TcpKind::Http) {
        result.metric =
            Some(Metric::higher(MetricName::BitsPerSecond, 8.0 * received as f64 / seconds));
        if seconds < MIN_SECONDS {
            let message =
                "so short a transfer shows the socket buffers more than the path; run longer";
            result.notes.push(Note::new(NoteCode::TooShort, message));
        }
    }

    let [made, seen] = match kind {
        TcpKind::Connect => [&sender.end, &receiver.end].map(|end| end.transactions.unwrap_or(0)),
        _ => [sent, received],
    };
    if made != seen && sender.failure.is_none() && receiver.failure.is_none() {
        let message = format!("the ends counted {} and {}", grouped(made), grouped(seen));
        result.notes.push(Note::new(NoteCode::CountMismatch, message));
    }
    result
}
