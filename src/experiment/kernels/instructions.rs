//! Instructions per packet, from a guest whose clock advances one nanosecond per instruction.
//!
//! There a thread's CPU clock is an exact count, which leaves out idle time and other threads.
//! What remains is to make every boot do the same work. At full speed on one CPU, the scheduler
//! decides how often the ends swap and how much is lost. So they take turns instead: the sender
//! sends a burst and sleeps, and the receiver reads all of it.

use crate::experiment::boots::medians;
use results::record::{
    Better, Cost, Document, End, Metric, MetricName, Note, NoteCode, Profile, Run, Status,
};

/// Under SCHED_FIFO neither end preempts the other.
pub const LAUNCHER: [&str; 3] = ["chrt", "--fifo", "1"];

const BURST: u64 = 64;
/// Leaves 100,000 instructions per packet, and is out of step with the timer tick at any usual HZ,
/// so that ticks fall into bursts evenly.
const PPS: u64 = 9889;
/// The receiver's first burst may go unmetered. Of this many, that is 1%.
pub const LEAST_COUNT: u64 = 100 * BURST;
/// Takes first page faults and the filling of slab caches out of the count.
const WARMUP_SECONDS: f64 = 0.1;
/// Now and then a trial stays up to 2% off from start to end. The median leaves it out.
const TRIALS: usize = 5;

/// Gives about 15,000 samples of the slowest engine.
const PROFILED_COUNT: u64 = 2000 * BURST;

fn flags(count: u64, trials: usize) -> Vec<String> {
    vec![
        format!("--count={count}"),
        format!("--repeat={trials}"),
        format!("--pps={PPS}"),
        format!("--burst={BURST}"),
        format!("--warmup={WARMUP_SECONDS}"),
    ]
}

pub fn counting_flags(count: Option<u64>) -> Vec<String> {
    flags(count.unwrap_or(LEAST_COUNT), TRIALS)
}

/// Taking samples costs instructions, so a second command takes them after the first has counted.
pub fn profiling_flags() -> Vec<String> {
    [flags(PROFILED_COUNT, 1), vec!["--profile".into(), "--by-instructions".into()]].concat()
}

/// Turns a guest's times into counts, and removes those that would pass for real times.
pub fn convert_times(result: &mut Document, started: &str) {
    let is_profiled = |run: &mut Run| run.sender.as_ref().is_some_and(|end| end.system > 0);
    let profiled = Vec::from_iter(result.runs.extract_if(.., is_profiled));
    result.systems.truncate(1);
    result.systems.iter_mut().for_each(|system| system.null_syscall_ns = None);
    for run in &mut result.runs {
        run.sender.iter_mut().chain(&mut run.receiver).for_each(convert_end);
        run.started = run.started.as_ref().map(|_| started.to_owned());
        run.intervals.clear();
        run.metric = None;
        if run.status != Status::Complete {
            continue;
        }
        match per_packet(run) {
            Ok(value) => {
                let name = MetricName::InstructionsPerPacket;
                run.metric = Some(Metric { name, value, better: Better::Lower });
            }
            Err(why) => {
                run.status = Status::Failed;
                run.notes.insert(0, Note::new(NoteCode::CountingFailed, why));
            }
        }
    }
    result.runs = medians(std::mem::take(&mut result.runs));
    for (run, profiled) in result.runs.iter_mut().zip(profiled) {
        let Some(metric) = &run.metric else { continue };
        run.profile = profiled.profile.map(|profile| in_instructions(profile, metric.value));
        let is_of_profile =
            |note: &Note| matches!(note.code, NoteCode::NoProfile | NoteCode::ProfileGaps);
        run.notes.extend(profiled.notes.into_iter().filter(is_of_profile));
    }
}

/// Divides the counted instructions by each function's share of the samples.
fn in_instructions(mut profile: Profile, instructions: f64) -> Profile {
    let sample_ns = profile.resolution_ns_per_packet.take().unwrap_or(f64::NAN);
    let per_sample = instructions / profile.samples as f64;
    profile.resolution_instructions_per_packet = Some(per_sample);
    let groups = profile.groups.iter_mut().map(|group| &mut group.cost);
    for cost in groups.chain(profile.functions.iter_mut().map(|function| &mut function.cost)) {
        cost.instructions_per_packet =
            cost.ns_per_packet.take().map(|ns| ns / sample_ns * per_sample);
    }
    profile
}

fn convert_end(end: &mut End) {
    end.seconds = None;
    end.pps = None;
    end.jitter_ns = None;
    end.workers.iter_mut().for_each(|worker| worker.pps = None);
    end.cost = end.cost.take().map(|cost| Cost {
        // What lies outside the workers is an estimate from timer ticks, and no count.
        instructions_per_packet: cost
            .ns_per_packet()
            .map(|all| all - cost.outside_workers_ns_per_packet.unwrap_or(0.0)),
        syscalls_per_packet: cost.syscalls_per_packet,
        context_switches_per_packet: cost.context_switches_per_packet,
        ..Cost::default()
    });
}

/// Of both ends together.
fn per_packet(run: &Run) -> Result<f64, &'static str> {
    let ends = [&run.sender, &run.receiver].map(Option::as_ref);
    if ends.iter().any(|end| end.and_then(|end| end.packets) != run.parameters.count) {
        return Err("packets were lost, and a lost packet takes fewer instructions");
    }
    let counts = ends.into_iter().map(|end| end?.cost.as_ref()?.instructions_per_packet);
    counts.sum::<Option<f64>>().ok_or("the guest did not measure the CPU time of both ends")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(received: u64) -> Run {
        let end = |packets, kernel_ns, outside_ns| End {
            packets: Some(packets),
            pps: Some(PPS as f64),
            cost: Some(Cost {
                user_ns_per_packet: Some(100.0),
                kernel_ns_per_packet: Some(kernel_ns),
                outside_workers_ns_per_packet: outside_ns,
                ..Cost::default()
            }),
            ..End::default()
        };
        let mut run = Run {
            status: Status::Complete,
            metric: Some(Metric::higher(MetricName::ReceivedPps, PPS as f64)),
            sender: Some(end(640, 3050.0, Some(50.0))),
            receiver: Some(end(received, 900.0, None)),
            ..Run::default()
        };
        run.parameters.count = Some(640);
        let mut result = Document { runs: vec![run], ..Document::new(Vec::new()) };
        convert_times(&mut result, "");
        result.runs.remove(0)
    }

    #[test]
    fn the_count_is_both_workers_clocks_and_no_time_is_left() {
        let run = converted(640);
        assert_eq!(run.metric.unwrap().value, 4100.0);
        let sender = run.sender.unwrap();
        assert_eq!((sender.pps, sender.cost.unwrap().ns_per_packet()), (None, None));
    }

    #[test]
    fn the_median_stands_for_a_workloads_trials_unless_one_failed() {
        let trial = |(length, value): (u32, Option<f64>)| {
            let mut run = Run {
                metric: value.map(|v| Metric::higher(MetricName::InstructionsPerPacket, v)),
                ..Run::default()
            };
            run.parameters.length = Some(length);
            run
        };
        let trials =
            [(16, Some(9.0)), (64, Some(5.0)), (16, Some(1.0)), (64, None), (16, Some(2.0))];
        let kept = medians(trials.map(trial).into());
        let values: Vec<_> = kept.iter().map(Run::value).collect();
        assert_eq!(values, [Some(2.0), None]);
    }

    #[test]
    fn a_run_that_lost_a_packet_has_no_figure() {
        let run = converted(639);
        assert!(run.has_note(NoteCode::CountingFailed));
        assert_eq!((run.status, run.metric), (Status::Failed, None));
    }
}
