//! Frames from the wire, through the receive step and the settlement.
#![no_main]

use std::sync::mpsc;

use xdpbench::engine::reader::Reader;
use xdpbench::measure::settlement::settle;
use xdpbench::measure::tally::Tally;
use xdpbench::packet::frame::Ports;
use xdpbench::packet::parse::Frame;
use xdpbench::workload::udp_stream::receive_loop::{ReceiveStep, Subscription};

libfuzzer_sys::fuzz_target!(|batches: Vec<(bool, u16, Vec<&[u8]>)>| {
    let mut workers = [(); 2].map(|()| {
        let mut step = ReceiveStep::default();
        let tally = Tally::new(None, 4, None);
        step.subscriptions.push(Subscription::new(tally, mpsc::sync_channel(1).0));
        step
    });
    let (mut now_ns, mut frames_read) = (0, 0);
    for (worker, gap_ns, frames) in &batches {
        now_ns += u64::from(*gap_ns);
        frames_read += 2 * frames.len() as u64;
        let step = &mut workers[usize::from(*worker)];
        step.now_ns = now_ns;
        // Each is read as a frame, and as a socket's payload.
        step.read(frames.iter().map(|&frame| Frame(frame)));
        step.read(frames.iter().map(|&payload| (Ports::default(), payload)));
    }
    let all = settle(workers.iter().map(|step| &step.subscriptions[0].tally), 0);
    let foreign: u64 = workers.iter().map(|step| step.foreign).sum();
    assert!(
        all.packets + all.duplicates + all.outside_window + all.untracked + foreign <= frames_read
    );
});
