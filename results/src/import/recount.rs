//! Correcting the datagram counts that iperf3 gets wrong, from the other figures that it prints.

use super::counts::Counts;
use super::transfer::{Tool, Transfer};
use crate::record::{Interval, Note, NoteCode};

/// The most that a figure printed with three digits is off by.
const ROUNDING: f64 = 0.006;
/// iperf3 does not print a last interval that is empty and shorter than a tenth of the others.
const UNPRINTED_SHARE: f64 = 0.15;
/// Datagrams sent this shortly before the receiver stopped may have been in flight.
const IN_FLIGHT_SECONDS: f64 = 0.25;

/// Sets a UDP transfer's length and counts, and says what was changed or remains in doubt.
pub fn recount(transfer: &mut Transfer) -> Vec<Note> {
    let seen_length = mean_length(transfer);
    transfer.length = datagram_length(transfer, seen_length);
    if transfer.tool != Tool::Iperf3 {
        return Vec::new();
    }
    let mut notes = Vec::new();
    if transfer.has_single_summary {
        notes.extend(count_own_end_from_intervals(transfer));
    }
    notes.extend(count_from_bytes(transfer, seen_length));
    notes.extend(count_lost_tail(transfer));
    // A receiver with no count would hide the sender's.
    if transfer.sender.is_some() {
        transfer.receiver.take_if(|receiver| receiver.packets.is_none());
    }
    notes
}

/// The intervals come first, as a summary may mix the two ends, or include the omitted time.
fn mean_length(transfer: &Transfer) -> Option<f64> {
    let of_summary = || transfer.sender.or(transfer.receiver)?.mean_length();
    interval_total(&transfer.intervals).and_then(|total| total.mean_length()).or_else(of_summary)
}

fn interval_total(intervals: &[Interval]) -> Option<Counts> {
    let total = Counts::total(intervals.iter().map(|interval| Counts {
        bytes: interval.sent_bytes.or(interval.received_bytes),
        packets: interval.sent.or(interval.received),
        lost: interval.lost.and_then(|lost| lost.try_into().ok()),
        ..Counts::default()
    }))?;
    Some(Counts { seconds: intervals.iter().map(|interval| interval.seconds).sum(), ..total })
}

/// The length stated or asked, unless the figures contradict it; else the one that they imply.
fn datagram_length(transfer: &Transfer, seen: Option<f64>) -> Option<u32> {
    // A single summary has the sender's bytes and the receiver's datagrams.
    let is_mixed = transfer.has_single_summary
        && interval_total(&transfer.intervals).is_none_or(|total| total.packets.is_none());
    let asked = transfer.asked.as_ref().and_then(|asked| asked.length);
    let fits = |length: &u32| {
        is_mixed || seen.is_none_or(|seen| (seen / f64::from(*length) - 1.0).abs() < 0.1)
    };
    // Byte counts have three digits, which determine the length only if it is small.
    let implied = seen.filter(|seen| seen * ROUNDING < 0.5).map(|seen| seen.round() as u32);
    transfer.length.or(asked.filter(fits)).or(implied).filter(|length| *length > 0)
}

/// A single summary has one count of datagrams for both ends. The intervals are one end's own.
fn count_own_end_from_intervals(transfer: &mut Transfer) -> Option<Note> {
    let intervals = &transfer.intervals;
    let receives = intervals.first().is_some_and(|first| first.received_bytes.is_some());
    let longest = intervals.iter().map(|interval| interval.seconds).fold(0.0, f64::max);
    // With `--omit`, a client that receives gives the summary the sender's time.
    let own_seconds = intervals.last().map(|last| last.start_seconds + last.seconds);
    if let Some((receiver, seconds)) = transfer.receiver.as_mut().zip(own_seconds)
        && receives
        && transfer.omits
        && !transfer.rounded
        && transfer.at_server == Some(false)
    {
        receiver.seconds = receiver.seconds.min(seconds);
    }
    let own = if receives { &mut transfer.receiver } else { &mut transfer.sender };
    if let Some(own) = own
        && let Some(total) = interval_total(intervals).filter(|total| total.packets.is_some())
        && total.seconds >= own.seconds - UNPRINTED_SHARE * longest
    {
        own.packets = total.packets;
        own.bytes = total.bytes;
        if receives {
            own.lost = total.lost.or(own.lost);
            return None;
        }
    }
    let has_loss = transfer.receiver.is_some_and(|receiver| receiver.lost != Some(0));
    (transfer.omits() && has_loss).then(|| {
        let message = "iperf3's loss includes the omitted time, so the true loss may be lower and \
                       the rate received higher; add the server's log";
        Note::new(NoteCode::LossIncludesOmitted, message)
    })
}

/// iperf3's datagram counts go wrong with `--omit` and between releases. Its bytes do not.
fn count_from_bytes(transfer: &mut Transfer, seen_length: Option<f64>) -> Option<Note> {
    let rounding = if transfer.rounded { ROUNDING } else { 0.0 };
    let (length, tolerance) = match transfer.length {
        Some(length) => (f64::from(length), rounding),
        None => (seen_length?, 2.0 * rounding),
    };
    let mut note = None;
    for end in transfer.sender.iter_mut().chain(&mut transfer.receiver) {
        let Some(bytes) = end.bytes else { continue };
        let counted = bytes as f64 / length;
        let agrees = |packets: u64| (counted - packets as f64).abs() <= tolerance * counted + 1.0;
        if !end.packets.is_some_and(agrees) {
            end.packets = Some(counted.round() as u64);
            end.lost = None;
            let message = "iperf3's datagrams and bytes disagree, so the count is from the bytes";
            note = Some(Note::new(NoteCode::Recounted, message));
        }
    }
    note
}

/// iperf3 finds loss by gaps in the sequence, so it misses all after the last datagram received.
fn count_lost_tail(transfer: &mut Transfer) -> Option<Note> {
    let sender = transfer.sender?;
    let receiver = transfer.receiver.as_mut()?;
    let sent = sender.packets?;
    let lost = sent.checked_sub(receiver.packets?)?;
    let tail = lost.checked_sub(receiver.lost?)?;
    let overrun_seconds = (sender.seconds - receiver.seconds).max(0.0);
    let in_flight = sender.pps()? * (IN_FLIGHT_SECONDS + overrun_seconds);
    if tail as f64 <= in_flight.min(sent as f64 / 2.0).max(1.0) {
        return None;
    }
    receiver.lost = Some(lost);
    let message = format!(
        "the last {tail} datagrams did not arrive before the test ended; they are counted as lost, \
         though iperf3 does not count them"
    );
    Some(Note::new(NoteCode::TailLost, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::transfer::Asked;

    fn end(packets: u64, bytes: u64, lost: Option<u64>) -> Option<Counts> {
        let (packets, bytes) = (Some(packets), Some(bytes));
        Some(Counts { seconds: 10.0, packets, bytes, lost, ..Counts::default() })
    }

    /// 1000 datagrams of 100 bytes were sent in ten seconds, so 25 may have been in flight.
    #[test]
    fn the_receivers_counts_follow_its_bytes_and_the_senders_count() {
        for (receiver, expected, code) in [
            (end(990, 99_000, Some(10)), (990, Some(10)), None),
            (end(965, 96_500, Some(10)), (965, Some(10)), None),
            (end(964, 96_400, Some(10)), (964, Some(36)), Some(NoteCode::TailLost)),
            (end(991, 99_000, Some(9)), (991, Some(9)), None),
            (end(992, 99_000, Some(8)), (990, None), Some(NoteCode::Recounted)),
        ] {
            let sender = end(1000, 100_000, None);
            let mut transfer =
                Transfer { sender, receiver, length: Some(100), ..Transfer::default() };
            let codes = Vec::from_iter(recount(&mut transfer).into_iter().map(|note| note.code));
            let Counts { packets, lost, .. } = transfer.receiver.unwrap();
            assert_eq!(((packets.unwrap(), lost), codes), (expected, Vec::from_iter(code)));
        }
    }

    #[test]
    fn the_length_asked_yields_to_the_figures() {
        for (asked, seen, expected) in [
            (Some(1400), 1398, Some(1400)),
            (Some(1400), 64, Some(64)),
            (Some(64), 1398, None),
            (None, 83, Some(83)),
            (None, 84, None),
        ] {
            let asked = Some(Asked { length: asked, ..Asked::default() });
            let sender = end(1000, 1000 * seen, None);
            let mut transfer = Transfer { asked, sender, rounded: true, ..Transfer::default() };
            assert_eq!((recount(&mut transfer), transfer.length), (Vec::new(), expected), "{seen}");
        }
    }

    #[test]
    fn a_single_summary_yields_to_the_senders_own_intervals() {
        for (omits, code) in [(false, None), (true, Some(NoteCode::LossIncludesOmitted))] {
            let half = Interval {
                seconds: 5.0,
                sent: Some(500),
                sent_bytes: Some(50_000),
                ..Interval::default()
            };
            let mut transfer = Transfer { omits, intervals: vec![half; 2], ..Transfer::default() };
            transfer.set_single_summary(end(980, 100_000, Some(10)).unwrap());
            let codes = Vec::from_iter(recount(&mut transfer).into_iter().map(|note| note.code));
            let packets = [transfer.sender, transfer.receiver].map(|end| end.unwrap().packets);
            assert_eq!((packets, codes), ([Some(1000), Some(980)], Vec::from_iter(code)));
        }
    }
}
