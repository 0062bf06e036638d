//! Says what reached a receiver and is not among its packets, and what it could not tell.

use crate::engine::receiving::Missed;
use crate::measure::settlement::Settlement;
use crate::measure::units::grouped;
use crate::record::{Note, NoteCode};

pub fn notes(missed: Missed, settled: &Settlement) -> impl Iterator<Item = Note> {
    let counted_apart = [
        (
            missed.overrun,
            NoteCode::ReceiverOverrun,
            "packets were dropped because the receiver was too slow; give it more workers or a faster engine",
        ),
        (
            missed.foreign,
            NoteCode::Foreign,
            "packets on the port were not this test's, and are counted apart",
        ),
        (
            missed.unserved,
            NoteCode::UnservedQueue,
            "packets arrived on a queue that has no AF_XDP socket, and went to the stack; leave out --queues",
        ),
        (
            missed.oversize,
            NoteCode::Oversize,
            "packets were too long for an AF_XDP buffer, and went to the stack; receive with mmsg",
        ),
        (
            missed.via_stack,
            NoteCode::ViaStack,
            "packets were counted from a UDP socket, at the stack's cost: they got past the XDP program, as on another interface or in fragments",
        ),
        (
            settled.outside_window,
            NoteCode::OutsideWindow,
            "packets came too late to be told from duplicates, and count as lost",
        ),
        (
            settled.untracked,
            NoteCode::Untracked,
            "packets were of streams that the table had no room for, and are counted apart",
        ),
        (
            settled.joined_streams,
            NoteCode::JoinedLate,
            "streams were under way already, so their earlier packets are not counted as lost",
        ),
        (
            settled.split_streams,
            NoteCode::SplitStreams,
            "streams reached several workers, which cannot see reordering between them",
        ),
    ];
    let present = counted_apart.into_iter().filter(|(count, ..)| *count > 0);
    present.map(|(count, code, what)| Note::new(code, format!("{} {what}", grouped(count))))
}
