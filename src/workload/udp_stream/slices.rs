//! A sliced stage, in which the sending workers sleep until they are asked for the next slice.

use std::sync::mpsc;
use std::time::Duration;

use crate::workload::endpoint::SentSlice;

/// One worker's end. The stage is over when `times` closes.
pub(super) struct SliceRequests {
    pub times: mpsc::Receiver<Duration>,
    pub sent: mpsc::SyncSender<SentSlice>,
}

/// The endpoint's end.
#[derive(Default)]
pub(super) struct Slicer {
    workers: Vec<(mpsc::SyncSender<Duration>, mpsc::Receiver<SentSlice>)>,
    /// The time of all slices so far.
    pub total_ns: u64,
}

impl Slicer {
    pub fn add_worker(&mut self) -> SliceRequests {
        let ((request, times), (sent, replies)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        self.workers.push((request, replies));
        SliceRequests { times, sent }
    }

    /// `None` if a worker has ended its job.
    pub fn send(&mut self, time: Duration) -> Option<SentSlice> {
        self.workers.iter().try_for_each(|(request, _)| request.send(time).ok())?;
        let each: Option<Vec<_>> = self.workers.iter().map(|(_, sent)| sent.recv().ok()).collect();
        let all = each?.into_iter().reduce(|one, other| SentSlice {
            packets: one.packets + other.packets,
            start_ns: one.start_ns.min(other.start_ns),
            end_ns: one.end_ns.max(other.end_ns),
            reference_ns: one.reference_ns.max(other.reference_ns),
        })?;
        self.total_ns += all.end_ns - all.start_ns;
        Some(all)
    }

    pub fn close(&mut self) {
        self.workers.clear();
    }
}
