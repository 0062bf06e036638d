//! Says what kept a sender from its rate, and what to try.

use super::plan::Load;
use crate::engine::Engine;
use crate::host::device::Device;
use crate::host::path::Path;
use crate::host::xdp_limits::{
    can_send_live_frames, has_zero_copy, missing_virtio_feature, zero_copy_obstacle,
};
use crate::measure::units::{grouped, percent, si};
use crate::record::{End, Note, NoteCode};
use crate::sys::bpf::Buffers;
use crate::sys::bpf::live::LiveFrames;
use crate::worker::send::Report;

/// A rate within this share of the asked one counts as reached.
const TOLERANCE: f64 = 0.01;

pub fn explain(
    load: &Load,
    end: &End,
    reports: &[Report],
    engine: Engine,
    device: &Device,
    path: &Path,
) -> Option<Note> {
    let (packets, dropped, seconds) = (end.packets?, end.dropped?, end.seconds?);
    let name = device.name();
    let drops = format!(
        "{} packets were dropped on the way to {name}, by its driver, its qdisc or the firewall",
        grouped(dropped)
    );
    // A run that is cut short may lack the one burst that was about to be due.
    let is_short = |asked: &f64| {
        ((packets + u64::from(load.burst)) as f64) < asked * seconds * (1.0 - TOLERANCE)
    };
    let Some(asked) = load.pps.filter(is_short) else {
        return (dropped > 0).then(|| Note::new(NoteCode::SenderDropped, drops));
    };

    let share = |ns: fn(&Report) -> u64| {
        reports.iter().map(ns).sum::<u64>() as f64 / (seconds * 1e9 * reports.len() as f64)
    };
    let limit = if dropped as f64 > TOLERANCE * packets as f64 {
        format!("{drops}; ask for less, or give it more queues")
    } else if share(|report| report.blocked_ns) > 0.25 {
        format!(
            "{name} took packets no faster; the limit is the NIC, its link or a shaper, so try more --workers, for more queues"
        )
    } else if share(|report| report.waited_ns) > 0.1 {
        "the workers were stalled or descheduled, and a stall is not made up for with a flood; try --cpus that nothing else uses".into()
    } else {
        let needs_queues = end.workers.iter().any(|it| it.queue.is_some())
            && device.tx_queues() as usize <= reports.len();
        format!(
            "the workers' CPUs were the limit; try more {}--workers{}",
            if needs_queues { "queues and " } else { "" },
            faster_engine(engine, device, path)
        )
    };
    let reached = packets as f64 / seconds;
    let message = format!(
        "reached {} of the {} asked ({}): {limit}",
        si(reached, "pps"),
        si(asked, "pps"),
        percent(reached / asked)
    );
    Some(Note::new(NoteCode::RateNotReached, message))
}

fn faster_engine(engine: Engine, device: &Device, path: &Path) -> &'static str {
    match engine {
        Engine::Send | Engine::Mmsg if device.link.mac.is_none() => ", or --engine gso",
        Engine::Send | Engine::Mmsg => ", or --engine gso or xdp-copy",
        Engine::XdpCopy
            if has_zero_copy(device) == Some(true)
                && zero_copy_obstacle(device)
                    .or_else(|| missing_virtio_feature(device))
                    .is_none() =>
        {
            ", or --engine xdp-zerocopy"
        }
        Engine::XdpCopy
            if can_send_live_frames(device) && LiveFrames::load(Buffers::Single).is_ok() =>
        {
            ", or --engine xdp-live, which makes no skb"
        }
        Engine::XdpCopy if path.has_no_destination => ", or --engine gso with --to",
        Engine::XdpCopy => ", or --engine gso",
        Engine::Gso | Engine::XdpLive | Engine::XdpZerocopy => "",
    }
}
