//! Turns CPU time into a cost per packet. Each nanosecond is attributed to one end, once.

use std::time::Duration;

use crate::host::machine::cpu_time::CpuTime;
use crate::host::net::napi::NapiThread;
use crate::worker::meter::Usage;
use crate::workload::endpoint::{CpuAccounting, EndpointReport};
use results::record::{Cost, End, NoteCode, OperationCost};
use results::units::percent;

/// The difference of two readings of several rounded counters can be off by this many of their
/// units.
const ROUNDING_UNITS: f64 = 2.0;
/// Steal, or other work on a worker's core, is worth a note from this share of the time.
const DISTURBING_SHARE: f64 = 0.1;
/// No packet takes this long in interrupts. More is other traffic's, or other devices'.
const MAX_IRQ_NS_PER_PACKET: f64 = 100_000.0;

/// With fewer timer ticks in a worker's work, their split into user and kernel time does not
/// repeat.
const MIN_TICKS_FOR_SPLIT: f64 = 25.0;

/// What else ran during a flow's stage, which decides what CPU time is the flow's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Company {
    Alone,
    /// Other flows on the same devices. Only its workers' time is its own.
    Together,
    /// Flows on other devices, between its slices, which took this long in all. Its NAPI threads'
    /// time is its own too.
    InTurns(Duration),
}

/// Gives each end its cost.
pub fn attribute(
    mut sender: Option<&mut EndpointReport>,
    mut receiver: Option<&mut EndpointReport>,
    company: Company,
) {
    let sending = sender.as_mut().and_then(|report| report.cpu.take());
    let receiving = receiver.as_mut().and_then(|report| report.cpu.take());
    let shared = sending.as_ref().zip(receiving.as_ref()).filter(|(sending, receiving)| {
        sending.boot_id.is_some() && sending.boot_id == receiving.boot_id
    });
    for (report, own) in [(sender, &sending), (receiver, &receiving)] {
        if let (Some(report), Some(own)) = (report, own) {
            let (second, main) = shared.unzip();
            attribute_to(report, own, MachineEnds { main: main.unwrap_or(own), second }, company);
        }
    }
}

fn attribute_to(
    report: &mut EndpointReport,
    own: &CpuAccounting,
    machine: MachineEnds<'_>,
    company: Company,
) {
    let operations = report.operations.take();
    let packets = report.end.packets.unwrap_or(0) as f64;
    let count = operations.as_ref().map_or(packets, |operations| operations.count);
    if own.workers.is_empty() || count <= 0.0 {
        return;
    }

    let shares_devices = company == Company::Together;
    let (napi_ns, mut irq_ns) = match company {
        Company::Alone => machine.beyond_workers(own),
        Company::Together => (0.0, 0.0),
        Company::InTurns(_) => (machine.beyond_workers(own).0, 0.0),
    };
    if irq_ns > MAX_IRQ_NS_PER_PACKET * most_packets(&report.end) {
        irq_ns = 0.0;
        let message = "the cost leaves out interrupts outside the workers, as they took far longer \
                       than these packets could; measure on a quiet machine, or at a higher rate";
        report.note(NoteCode::CostPartial, message);
    }
    if report.runs_in_interrupts && !shares_devices && napi_ns + irq_ns == 0.0 {
        let message = "the cost is the XDP program's alone, timed on a sample: the driver's \
                       work was too little to see, or is in the time of the thread it interrupted";
        report.note(NoteCode::CostPartial, message);
    }
    let each = cost(own, napi_ns, irq_ns, count);
    match operations {
        Some(counted) => report.end.operation_cost = Some(OperationCost::new(counted.name, &each)),
        None => report.end.cost = Some(each),
    }

    if shares_devices {
        let message = "the cost is the workers' alone, as interrupts and NAPI threads served other \
                       traffic of this test too";
        report.note(NoteCode::CostPartial, message);
    } else if own.napi_threads.is_none() {
        let message = "the cost leaves out the device's NAPI threads, which cannot be seen from \
                       here; run outside a container, on Linux 6.8 or later";
        report.note(NoteCode::CostPartial, message);
    }
    if company == Company::Alone && !report.runs_in_interrupts {
        machine.note_busy_core(own, report);
    }
    if let Some(share) = own.steal_share().filter(|&share| own.is_disturbing(share)) {
        let message = format!(
            "the hypervisor took {} of the workers' time, so the figures are unsteady; run again",
            percent(share)
        );
        report.note(NoteCode::Steal, message);
    }
}

/// An end's packets. TCP counts none, so this estimates full segments with their acknowledgements,
/// and a handshake per transaction.
fn most_packets(end: &End) -> f64 {
    let [bytes, transactions] =
        [end.bytes, end.transactions].map(|count| count.unwrap_or(0) as f64);
    end.packets.map_or(bytes / 1000.0 + 8.0 * transactions, |packets| packets as f64)
}

fn cost(own: &CpuAccounting, napi_ns: f64, irq_ns: f64, packets: f64) -> Cost {
    let usages = || own.workers.iter().map(|(_, usage)| usage);
    let each = |of: fn(&Usage) -> f64| usages().map(of).sum::<f64>() / packets;
    let counted = |index: usize| {
        let count = |usage: &Usage| Some(usage.cycles_and_instructions?[index] as f64 / packets);
        usages().map(count).sum()
    };
    let step_ns = if irq_ns > 0.0 { own.unit_ns.max(own.tick_ns) } else { own.tick_ns };
    let elsewhere = (napi_ns + irq_ns) / packets;
    let user_ns = each(|usage| usage.user_ns);
    let kernel_ns = each(|usage| usage.kernel_ns) + elsewhere;
    let has_split = own.has_split();
    Cost {
        total_ns_per_packet: Some(user_ns + kernel_ns),
        user_ns_per_packet: has_split.then_some(user_ns),
        kernel_ns_per_packet: has_split.then_some(kernel_ns),
        outside_workers_ns_per_packet: (elsewhere > 0.0).then_some(elsewhere),
        resolution_ns_per_packet: Some(step_ns * own.workers.len() as f64 / packets),
        syscalls_per_packet: Some(each(|usage| usage.syscalls as f64)),
        context_switches_per_packet: Some(each(|usage| usage.context_switches as f64)),
        steal_percent: own.steal_share().map(|share| 100.0 * share),
        cycles_per_packet: counted(0),
        instructions_per_packet: counted(1),
    }
}

impl CpuAccounting {
    fn works_on(&self, cpu: u32) -> bool {
        self.workers.iter().any(|&(own, _)| own == cpu)
    }

    /// Whether the split into user and kernel time would repeat. Ticks can fall in step with a
    /// paced worker, so they tell only about one that is busy for much of the time.
    fn has_split(&self) -> bool {
        let busy_ns = |usage: &Usage| usage.user_ns + usage.kernel_ns;
        let is_known = |usage: &Usage| {
            let least_ns =
                [MIN_TICKS_FOR_SPLIT * self.tick_ns, usage.gross_ns / 2.0, self.elapsed_ns / 4.0];
            usage.is_split_timed || least_ns.iter().all(|&least| busy_ns(usage) >= least)
        };
        let usages = || self.workers.iter().map(|(_, usage)| usage);
        let known_ns: f64 = usages().filter(|usage| is_known(usage)).map(busy_ns).sum();
        known_ns >= 0.9 * usages().map(busy_ns).sum::<f64>()
    }

    fn steal_share(&self) -> Option<f64> {
        let own: Vec<_> = self.cpus.iter().filter(|time| self.works_on(time.cpu)).collect();
        let stolen_ns: f64 = own.iter().map(|time| time.steal_ns).sum();
        (!own.is_empty() && self.elapsed_ns >= self.unit_ns / DISTURBING_SHARE)
            .then(|| (stolen_ns / (own.len() as f64 * self.elapsed_ns)).min(1.0))
    }

    fn is_disturbing(&self, share: f64) -> bool {
        (share - DISTURBING_SHARE) * self.elapsed_ns > ROUNDING_UNITS * self.unit_ns
    }
}

/// The ends that share a machine. With two, the receiver is the main one: it starts first and ends
/// last, so its view of the CPUs holds the sender's.
#[derive(Clone, Copy)]
struct MachineEnds<'a> {
    main: &'a CpuAccounting,
    second: Option<&'a CpuAccounting>,
}

impl MachineEnds<'_> {
    /// Each NAPI thread once, and whether only the second end has it.
    fn threads(&self) -> impl Iterator<Item = (&NapiThread, bool)> {
        let main = || self.main.napi_threads.iter().flatten();
        let second = self.second.iter().flat_map(|second| second.napi_threads.iter().flatten());
        let second = second.filter(move |thread| main().all(|other| other.id != thread.id));
        main().map(|thread| (thread, false)).chain(second.map(|thread| (thread, true)))
    }

    /// The time of the workers and NAPI threads on `cpu`.
    fn known_ns(&self, cpu: u32, of: fn(&Usage) -> f64) -> f64 {
        let ends = self.second.into_iter().chain([self.main]);
        let workers = ends.flat_map(|end| &end.workers).map(|(cpu, usage)| (*cpu, of(usage)));
        let all = workers.chain(self.threads().map(|(thread, _)| (thread.cpu, thread.cpu_ns)));
        all.filter(|&(on, _)| on == cpu).map(|(_, ns)| ns).sum()
    }

    /// On most kernels, an interrupt's time is also on the clock of the thread that it interrupted.
    fn unclaimed_irq_ns(&self, time: &CpuTime) -> f64 {
        let known_ns = self.known_ns(time.cpu, |usage| usage.gross_kernel_ns);
        let rest_ns = (time.system_ns + time.irq_ns - known_ns).min(time.irq_ns);
        if rest_ns > ROUNDING_UNITS * self.main.unit_ns { rest_ns } else { 0.0 }
    }

    /// The time of `own` in NAPI threads, and in interrupts that no thread's clock has.
    fn beyond_workers(&self, own: &CpuAccounting) -> (f64, f64) {
        let is_second = !std::ptr::eq(own, self.main);
        let threads = self.threads().filter(|&(_, of_second)| of_second == is_second);
        let napi_ns = threads.map(|(thread, _)| thread.cpu_ns).sum();
        let belongs_to_second = |cpu| {
            self.second.is_some_and(|second| second.works_on(cpu)) && !self.main.works_on(cpu)
        };
        let cpus = self.main.cpus.iter().filter(|time| belongs_to_second(time.cpu) == is_second);
        (napi_ns, cpus.map(|time| self.unclaimed_irq_ns(time)).sum())
    }

    fn note_busy_core(&self, own: &CpuAccounting, report: &mut EndpointReport) {
        let others_share = |time: &CpuTime| {
            let busy_ns = time.user_ns + time.system_ns + time.irq_ns;
            let ours_ns =
                self.known_ns(time.cpu, |usage| usage.gross_ns) + self.unclaimed_irq_ns(time);
            (time.cpu, (busy_ns - ours_ns) / self.main.elapsed_ns)
        };
        let mut shares =
            self.main.cpus.iter().filter(|time| own.works_on(time.cpu)).map(others_share);
        if let Some((cpu, share)) = shares.find(|&(_, share)| self.main.is_disturbing(share)) {
            let message = format!(
                "other work took {} of CPU {cpu}, which lowers the rate and raises the cost; \
                 choose idle --cpus",
                percent(share.min(1.0))
            );
            report.note(NoteCode::BusyCore, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One packet. The sender fills CPU 0, softirq included. The receiver and a NAPI thread share
    /// CPU 1, and CPU 2 takes interrupts.
    fn end(boot_id: &str, cpu: u32, kernel_ns: f64) -> EndpointReport {
        let time =
            |cpu, system_ns, irq_ns| CpuTime { cpu, system_ns, irq_ns, ..CpuTime::default() };
        let usage = Usage {
            kernel_ns,
            gross_ns: kernel_ns,
            gross_kernel_ns: kernel_ns,
            ..Usage::default()
        };
        let accounting = CpuAccounting {
            boot_id: Some(boot_id.into()),
            elapsed_ns: 1000.0,
            tick_ns: 4.0,
            unit_ns: 10.0,
            workers: vec![(cpu, usage)],
            napi_threads: Some(vec![NapiThread { id: 7, cpu: 1, cpu_ns: 200.0 }]),
            cpus: vec![time(0, 410.0, 600.0), time(1, 500.0, 0.0), time(2, 900.0, 50.0)],
        };
        let mut report = EndpointReport { cpu: Some(accounting), ..EndpointReport::default() };
        report.end.packets = Some(1);
        report
    }

    fn kernel_ns(mut ends: [EndpointReport; 2], company: Company) -> [Option<f64>; 2] {
        let [sent, received] = &mut ends;
        attribute(Some(sent), Some(received), company);
        ends.map(|report| report.end.cost?.kernel_ns_per_packet)
    }

    #[test]
    fn on_one_machine_nothing_is_counted_twice() {
        let ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        assert_eq!(kernel_ns(ends, Company::Alone), [Some(1000.0), Some(300.0 + 200.0 + 50.0)]);
    }

    #[test]
    fn on_two_machines_each_end_has_all_of_its_own() {
        let ends = [end("a", 0, 1000.0), end("b", 1, 300.0)];
        assert_eq!(kernel_ns(ends, Company::Alone), [Some(1250.0), Some(300.0 + 200.0 + 650.0)]);
    }

    #[test]
    fn beside_other_flows_only_the_workers_count() {
        let ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        assert_eq!(kernel_ns(ends, Company::Together), [Some(1000.0), Some(300.0)]);
    }

    #[test]
    fn interrupts_far_beyond_what_the_packets_could_take_are_left_out() {
        let mut ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        ends[1].cpu.as_mut().unwrap().cpus[2].irq_ns = 40e6;
        let [sent, received] = &mut ends;
        attribute(Some(sent), Some(received), Company::Alone);
        assert_eq!(received.end.cost.as_ref().unwrap().kernel_ns_per_packet, Some(300.0 + 200.0));
        assert_eq!(received.notes[0].code, NoteCode::CostPartial);
    }

    #[test]
    fn a_split_from_a_few_ticks_is_absent_unless_it_was_timed() {
        for is_timed in [false, true] {
            let mut report = end("a", 0, 90.0);
            report.cpu.as_mut().unwrap().workers[0].1.is_split_timed = is_timed;
            attribute(Some(&mut report), None, Company::Together);
            let cost = report.end.cost.unwrap();
            assert_eq!(cost.ns_per_packet(), Some(90.0));
            assert_eq!(cost.kernel_ns_per_packet, is_timed.then_some(90.0));
        }
    }

    #[test]
    fn without_packets_or_parts_there_is_no_cost() {
        let mut ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        ends[0].cpu = None;
        ends[1].end.packets = Some(0);
        assert_eq!(kernel_ns(ends, Company::Alone), [None, None]);
    }

    #[test]
    fn steal_and_other_work_on_the_core_are_noted() {
        let mut report = end("a", 2, 400.0);
        report.cpu.as_mut().unwrap().cpus[2].steal_ns = 300.0;
        attribute(Some(&mut report), None, Company::Alone);
        let codes: Vec<_> = report.notes.iter().map(|note| note.code.clone()).collect();
        assert_eq!(codes, [NoteCode::BusyCore, NoteCode::Steal]);
        assert_eq!(report.end.cost.unwrap().steal_percent, Some(30.0));
    }
}
