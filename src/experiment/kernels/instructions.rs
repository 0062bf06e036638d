//! Instructions per packet, from a guest whose clock advances one nanosecond per instruction.
//!
//! There a thread's CPU clock is an exact count, which leaves out idle time and other threads.
//! What remains is to make every boot do the same work. At full speed on one CPU, the scheduler
//! decides how often the ends swap and how much is lost. So they take turns instead: the sender
//! sends a burst and sleeps, and the receiver reads all of it.

use itertools::Itertools;

use crate::experiment::boots::medians;
use results::analysis::workload::Workload;
use results::record::{
    Better, Cost, Document, End, Metric, MetricName, Note, NoteCode, OperationCost, Profile, Run,
    Status, TestKind,
};

pub const SCHEDULER: &str = "chrt";

const BURST: u64 = 64;
/// With fewer than 32, the reader's CPU sends no interrupt to have the sender's free the packets
/// (`skb_attempt_defer_free`). That work would be in neither thread.
const BURST_ON_TWO_CPUS: u64 = 25;
/// Half of the time from one such burst to the next.
const READ_DELAY: &str = "1.25ms";
/// Leaves 100,000 instructions per packet, and is out of step with the timer tick at any usual HZ,
/// so that ticks fall into bursts evenly.
const PPS: u64 = 9889;
/// The receiver's first burst may go unmetered. Of this many, that is 1%.
pub const LEAST_COUNT: u64 = 100 * BURST;
/// Takes first page faults and the filling of slab caches out of the count.
const WARMUP_SECONDS: f64 = 0.1;
/// Now and then a trial stays up to 2% off from start to end. The median leaves it out.
const TRIALS: usize = 5;
/// The guest's time for a trial that is not paced.
const FLOOD_SECONDS: f64 = 0.1;

/// Gives about 14,000 samples of the slowest engine.
const PROFILED_COUNT: u64 = 2000 * BURST;
/// The standard set has many workloads, and so takes these of each.
const BRIEF_TRIALS: usize = 3;
const BRIEF_PROFILED_COUNT: u64 = 400 * BURST;
/// The label of a guest's result that is there only for its profiles.
const PROFILED: &str = "profiled";

/// These notes say that times are wrong, and a count has none.
const OF_TIME: [NoteCode; 4] =
    [NoteCode::BusyCore, NoteCode::Steal, NoteCode::CostPartial, NoteCode::Unsteady];

/// How a workload is made to do the same work in every boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    OneCpu,
    /// The guest's CPUs share a clock, so the reader waits until the sender has stopped.
    TwoCpus,
    /// Its ends take turns by themselves, as each blocks.
    Tcp,
    /// No CPU is idle, so the time that passes is the count.
    Overload,
}

/// A workload, as flags of `loopback`.
pub struct Counted {
    pub flags: Vec<String>,
    pub method: Method,
    pub is_brief: bool,
}

/// The workloads in which kernels are known to have changed.
pub fn standard_set() -> Vec<Counted> {
    let conntrack = "--setup=conntrack=nft 'table ip t { chain c { type filter hook output priority 0; ct state established accept; }; }'";
    let qdisc = "--setup=fq_codel=tc qdisc add dev veth0 root fq_codel";
    let [lo, veth, send, single] = ["--path=lo", "--path=veth", "--engine=send", "--single-setup"];
    let all: [(&[&str], Method); 8] = [
        (&[lo, send], Method::OneCpu),
        (&[lo, send], Method::TwoCpus),
        (&[lo, send, "--sockets=500"], Method::OneCpu),
        (&[lo, send, single, conntrack], Method::OneCpu),
        (&[veth, "--engine=mmsg", single, qdisc], Method::OneCpu),
        (&[veth, "--engine=xdp-copy"], Method::OneCpu),
        (&[veth, "--overload"], Method::Overload),
        (&[lo, "--tcp"], Method::Tcp),
    ];
    all.map(|(flags, method)| Counted {
        flags: flags.iter().map(|&flag| flag.into()).collect(),
        method,
        is_brief: true,
    })
    .into()
}

impl Counted {
    /// Taking samples costs instructions, so a second command takes them after the first has counted.
    pub fn commands(&self, count: Option<u64>, profiles: bool) -> Vec<Vec<String>> {
        let (trials, profiled) = if self.is_brief {
            (BRIEF_TRIALS, BRIEF_PROFILED_COUNT)
        } else {
            (TRIALS, PROFILED_COUNT)
        };
        let paced = |count| {
            let turns = match self.method {
                Method::TwoCpus => {
                    format!("--cpus=0,1 --burst={BURST_ON_TWO_CPUS} --read-delay={READ_DELAY}")
                }
                _ => format!("--cpus=0 --burst={BURST}"),
            };
            format!("--count={count} --pps={PPS} {turns}")
        };
        let command = |flags: String| {
            let all = format!("loopback --json --warmup={WARMUP_SECONDS} {flags}");
            all.split(' ').map(String::from).chain(self.flags.clone()).collect()
        };
        let (counting, has_profile) = match self.method {
            Method::Tcp => (format!("--cpus=0 --time={FLOOD_SECONDS}"), false),
            Method::Overload => (format!("--cpus=0,1 --time={FLOOD_SECONDS}"), false),
            _ => (paced(count.unwrap_or(LEAST_COUNT)), profiles),
        };
        let profiling = format!(
            "{} --repeat=1 --profile --by-instructions --label={PROFILED}",
            paced(profiled)
        );
        let counting = format!("{counting} --repeat={trials}");
        [counting].into_iter().chain(has_profile.then_some(profiling)).map(command).collect()
    }
}

/// Under SCHED_FIFO neither end preempts the other. An overloaded reader has to compete with
/// ksoftirqd as any program does.
pub fn launcher(command: &[String]) -> &'static [&'static str] {
    let is_overload = command.iter().any(|flag| flag == "--overload");
    if is_overload { &[] } else { &[SCHEDULER, "--fifo", "1"] }
}

/// Turns a guest's times into counts, and removes those that would pass for real times.
pub fn convert_times(result: &mut Document, started: &str) {
    for run in &mut result.runs {
        let shares_cpu = run.ends().filter_map(|end| Some(end.workers.first()?.cpu)).all_equal();
        let is_apart = !shares_cpu && run.parameters.overload.is_none();
        run.parameters.two_cpus = is_apart.then_some(true);
        run.parameters.workers = None;
    }
    let label = |run: &Run| Some(result.systems.get(run.systems().next()?)?.label.as_str());
    let profiled = Vec::from_iter(result.runs.extract_if(.., |run| label(run) == Some(PROFILED)));
    result.systems.truncate(1);
    result.systems.iter_mut().for_each(|system| system.null_syscall_ns = None);
    for run in &mut result.runs {
        let seconds = run.sender.as_ref().and_then(|sender| sender.seconds);
        run.sender.iter_mut().chain(&mut run.receiver).for_each(convert_end);
        run.started = run.started.as_ref().map(|_| started.to_owned());
        run.intervals.clear();
        run.notes.retain(|note| !OF_TIME.contains(&note.code));
        run.metric = None;
        if run.status != Status::Complete {
            continue;
        }
        match count(run, seconds) {
            Ok((name, value)) => run.metric = Some(Metric { name, value, better: Better::Lower }),
            Err(why) => {
                run.status = Status::Failed;
                run.notes.insert(0, Note::new(NoteCode::CountingFailed, why));
            }
        }
    }
    result.runs = medians(std::mem::take(&mut result.runs));
    let asked = |run: &Run| Workload::of(run).essentials(&[]).parameters;
    for profiled in profiled {
        let Some(run) = result.runs.iter_mut().find(|run| asked(run) == asked(&profiled)) else {
            continue;
        };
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
    end.system = 0;
    end.seconds = None;
    end.stalled_seconds = None;
    end.late_seconds = None;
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
    end.operation_cost = end.operation_cost.take().map(|cost| OperationCost {
        instructions: cost.total_ns.map(|all| all - cost.outside_workers_ns.unwrap_or(0.0)),
        syscalls: cost.syscalls,
        context_switches: cost.context_switches,
        ..OperationCost::new(cost.operation, &Cost::default())
    });
}

/// Of both ends together. The sender took `seconds`.
fn count(run: &mut Run, seconds: Option<f64>) -> Result<(MetricName, f64), &'static str> {
    if run.parameters.overload.is_some() {
        // Each thread's clock ran on while the other CPU had its turn.
        run.sender.iter_mut().chain(&mut run.receiver).for_each(|end| end.cost = None);
        let read = run.receiver.as_ref().and_then(|end| end.packets).filter(|&read| read > 0);
        let each = seconds.zip(read).map(|(seconds, read)| 1e9 * seconds / read as f64);
        return Ok((MetricName::InstructionsPerPacket, each.ok_or("the reader got no packet")?));
    }
    let both = |of: fn(&End) -> Option<f64>| {
        let counts = [&run.sender, &run.receiver].into_iter().map(|end| of(end.as_ref()?));
        counts.sum::<Option<f64>>().ok_or("the guest did not measure the CPU time of both ends")
    };
    if run.test == TestKind::TcpStream {
        let each = both(|end| end.operation_cost.as_ref()?.instructions)?;
        return Ok((MetricName::InstructionsPerMegabyte, each));
    }
    if run.ends().any(|end| end.packets != run.parameters.count) {
        return Err("packets were lost, and a lost packet takes fewer instructions");
    }
    Ok((MetricName::InstructionsPerPacket, both(|end| end.cost.as_ref()?.instructions_per_packet)?))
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
