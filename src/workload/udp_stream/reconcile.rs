//! Holds a UDP receiver's count against its sender's: the loss, the rate, and the ledger.

use crate::workload::endpoint::{EndpointReport, Reconciled};
use results::analysis::cause::{Cause, Evidence, limited_by};
use results::record::{End, Ledger, Metric, MetricName, Note, NoteCode};
use results::units::percent;

/// More than a stream sends in one turn.
const PACKETS_OF_HEARD_STREAM: u64 = 256;

pub fn reconcile(
    sender: Option<&mut EndpointReport>,
    receiver: Option<&mut EndpointReport>,
) -> Reconciled {
    let mut result = Reconciled::default();
    let Some(receiver) = receiver else {
        result.metric = sender.and_then(|sender| rate(MetricName::SentPps, &sender.end));
        return result;
    };
    if let Some(sender) = sender {
        if let Some(latency) = &mut receiver.latency {
            latency.resolution_ns = sender.latency_resolution_ns;
        }
        discount_other_traffic(sender, &receiver.end);
        let has_cause = receiver.notes.iter().any(|note| note.code == NoteCode::NotRecognised);
        result.notes.extend(match_counts(&sender.end, &mut receiver.end).filter(|_| !has_cause));
        result.notes.extend(blocked_streams(&sender.end, &receiver.end));
        result.ledger = ledger(sender, receiver);
        if let Some(ledger) = &result.ledger {
            mention_later_limit(sender, ledger);
        }
    } else if receiver.end.packets == Some(0) && receiver.end.bad_checksums.is_none() {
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
    // A queue that drains after the sender has stopped must not raise the rate. The receiver's time
    // has one gap more than lies between its first and last packet, which is added only as far as a
    // queue delayed them.
    let sending_seconds = sender.seconds?;
    let seconds = receiver.seconds.unwrap_or(0.0);
    let delay = seconds * (1.0 - 1.0 / received.max(1) as f64) - sending_seconds;
    receiver.set_seconds(seconds.min(sending_seconds + 2.0 * delay).max(sending_seconds));
    if received == 0 && sent > 0 && receiver.bad_checksums.is_none() {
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

fn blocked_streams(sender: &End, receiver: &End) -> Option<Note> {
    let (all, heard) = (sender.streams?, receiver.streams.filter(|&heard| heard > 0)?);
    // A short test may end before a stream's turn, and a policer may take all of a few packets.
    let is_certain =
        sender.answered_flows == Some(heard) || receiver.packets? > PACKETS_OF_HEARD_STREAM * heard;
    (heard < all && is_certain).then(|| blocked_flows(heard, all))
}

pub fn blocked_flows(heard: u64, all: u64) -> Note {
    let what = "got nothing through; a firewall may limit their number or their pace";
    Note::new(NoteCode::FlowsBlocked, format!("{} of {all} flows {what}", all - heard))
}

/// A device's counter includes the host's other packets, which must not pass for lost ones.
fn discount_other_traffic(sender: &mut EndpointReport, receiver: &End) {
    let end = &mut sender.end;
    let (Some(sent), Some(received)) = (end.packets, receiver.packets) else { return };
    let overrun = receiver.dropped.filter(|_| receiver.shared.is_empty()).unwrap_or(0);
    let known_loss = overrun.saturating_add(receiver.bad_checksums.unwrap_or(0));
    let others =
        sent.saturating_sub(received).saturating_sub(known_loss).min(sender.uncertain_packets);
    if others == 0 {
        return;
    }
    let packets = sent - others;
    end.packets = Some(packets);
    end.dropped = end.dropped.map(|dropped| dropped.saturating_add(others));
    let mean_length = |end: &End| end.bytes?.checked_div(end.packets?);
    end.bytes = match end.bytes {
        _ if packets == received => receiver.bytes,
        Some(bytes) if bytes % sent == 0 && mean_length(receiver) == Some(bytes / sent) => {
            Some(bytes / sent * packets)
        }
        _ => None,
    };
    for worker in &mut end.workers {
        worker.packets = worker.packets.filter(|&own| own == sent).map(|_| packets);
    }
    if let Some(seconds) = end.seconds {
        end.set_seconds(seconds);
    }
    let message = format!(
        "its count is the device's, less {others} that may have been other traffic; so the loss is \
         an estimate, and may be that much higher"
    );
    sender.note(NoteCode::LossEstimated, message);
}

/// Advice for a faster sender is of little use where packets are lost after it.
fn mention_later_limit(sender: &mut EndpointReport, ledger: &Ledger) {
    let finding = limited_by(&Evidence { ledger: Some(ledger.clone()), ..Evidence::default() });
    let note = sender.notes.iter_mut().find(|note| note.code == NoteCode::RateNotReached);
    if let (Some(note), Cause::PathLoss) = (note, finding.cause) {
        let share = percent(ledger.on_path() as f64 / ledger.offered as f64);
        note.message +=
            &format!("; but the path dropped {share} even of that, so more may not arrive");
    }
}

fn rate(name: MetricName, end: &End) -> Option<Metric> {
    let pps = if end.packets == Some(0) { 0.0 } else { end.pps? };
    Some(Metric::higher(name, pps))
}

/// Attributes each packet that was offered to where it ended.
fn ledger(sender: &EndpointReport, receiver: &EndpointReport) -> Option<Ledger> {
    let sender_queue = sender.end.dropped?;
    let mut overrun = receiver.end.dropped?;
    let mut receiver_program = receiver.drops.program;
    let corrupt = receiver.end.bad_checksums.unwrap_or(0);
    let is_verified =
        receiver.end.setup.as_ref().is_some_and(|setup| setup.verifies_checksums == Some(true));
    if !receiver.end.shared.is_empty() {
        // Drops beyond this test's loss were another's.
        let lost = receiver.end.lost?.saturating_sub(corrupt);
        overrun = overrun.min(lost);
        receiver_program = receiver_program.min(lost - overrun);
    }
    let receiver_socket = receiver.drops.socket.min(overrun);
    let mut ledger = Ledger {
        offered: sender.end.packets?.saturating_add(sender_queue),
        received: receiver.end.packets?,
        sender_queue,
        sender_nic: sender.drops.nic,
        corrupt: (is_verified || corrupt > 0).then_some(corrupt),
        receiver_nic: receiver.drops.nic,
        receiver_program,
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
