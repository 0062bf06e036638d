//! Holds a UDP receiver's count against its sender's: the loss, the rate, and the ledger.

use crate::record::{End, Ledger, Metric, MetricName, Note, NoteCode};
use crate::workload::endpoint::{EndpointReport, Reconciled};

/// With fewer packets, the span of their arrivals is too coarse for a rate.
const MIN_PACKETS_FOR_SPAN: u64 = 1000;

pub fn reconcile(
    sender: Option<&EndpointReport>,
    receiver: Option<&mut EndpointReport>,
) -> Reconciled {
    let mut result = Reconciled::default();
    let Some(receiver) = receiver else {
        result.metric = sender.and_then(|sender| rate(MetricName::SentPps, &sender.end));
        return result;
    };
    if let Some(sender) = sender {
        result.notes.extend(match_counts(&sender.end, &mut receiver.end));
        result.ledger = ledger(sender, receiver);
    } else if receiver.end.packets == Some(0) {
        let message =
            "no test packet arrived; check the sender's --to and --port, and the firewalls";
        result.notes.push(Note::new(NoteCode::NothingReceived, message));
    }
    result.metric = rate(MetricName::ReceivedPps, &receiver.end);
    result
}

/// With the sender's count, the loss includes the tail, and the rate is over the time of sending.
pub fn match_counts(sender: &End, receiver: &mut End) -> Option<Note> {
    let sent = sender.packets?;
    let received = receiver.packets?;
    receiver.lost = Some(sent.saturating_sub(received));
    // A queue that drains after the sender has stopped must not raise the rate.
    let span = receiver.seconds.filter(|_| received >= MIN_PACKETS_FOR_SPAN).unwrap_or(0.0);
    receiver.set_seconds(sender.seconds?.max(span));

    if received == 0 && sent > 0 {
        let message = "no packet arrived; check the firewalls on the way, for this UDP port";
        Some(Note::new(NoteCode::NothingReceived, message))
    } else if received > sent {
        let message =
            format!("{received} packets arrived, and the sender could confirm only {sent}");
        Some(Note::new(NoteCode::CountMismatch, message))
    } else {
        None
    }
}

fn rate(name: MetricName, end: &End) -> Option<Metric> {
    let pps = if end.packets == Some(0) { 0.0 } else { end.pps? };
    Some(Metric::higher(name, pps))
}

/// Attributes each packet that was offered to where it ended.
fn ledger(sender: &EndpointReport, receiver: &EndpointReport) -> Option<Ledger> {
    let sender_queue = sender.end.dropped?;
    let overrun = receiver.end.dropped?;
    let receiver_socket = receiver.drops.socket.min(overrun);
    let mut ledger = Ledger {
        offered: sender.end.packets?.saturating_add(sender_queue),
        received: receiver.end.packets?,
        sender_queue,
        sender_nic: sender.drops.nic,
        receiver_nic: receiver.drops.nic,
        receiver_program: receiver.drops.program,
        receiver_ring: overrun - receiver_socket,
        receiver_socket,
        unaccounted: 0,
        shared: !receiver.end.shared.is_empty(),
    };
    let dropped: i128 = ledger.drops().iter().map(|&(_, count)| i128::from(count)).sum();
    let unaccounted = i128::from(ledger.offered) - i128::from(ledger.received) - dropped;
    ledger.unaccounted = unaccounted.try_into().ok()?;
    Some(ledger)
}
