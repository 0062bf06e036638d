//! Books each nanosecond to one end, once.

use super::Spent;
use crate::host::cpu_time::{CpuTime, NapiThread};
use crate::measure::units::percent;
use crate::record::{Cost, End, NoteCode, OperationCost};
use crate::trial::ends::Outcome;
use crate::worker::meter::Usage;

/// The difference of two readings of several rounded counters can be off by this many of their units.
const ROUNDING_UNITS: f64 = 2.0;
/// Steal, or other work on a worker's core, is worth a note from this share of the time.
const DISTURBING_SHARE: f64 = 0.1;
/// No packet takes this long in interrupts. More is other traffic's, or other devices'.
const MOST_IRQ_NS_PER_PACKET: f64 = 100_000.0;

/// Gives each end its cost. Unless the direction `ran_alone`, only its workers' time is its own.
pub fn attribute(sent: Option<&mut Outcome>, received: Option<&mut Outcome>, ran_alone: bool) {
    let mut outcomes = [sent, received];
    let [sender, receiver] = outcomes.each_mut().map(|outcome| outcome.as_mut()?.spent.take());
    let machines = match (&sender, &receiver) {
        (Some(sender), Some(receiver))
            if sender.boot_id.is_some() && sender.boot_id == receiver.boot_id =>
        {
            [sender, receiver]
                .map(|own| Some((own, Machine { main: receiver, guest: Some(sender) })))
        }
        _ => [&sender, &receiver]
            .map(|own| own.as_ref().map(|own| (own, Machine { main: own, guest: None }))),
    };
    for (outcome, seen) in outcomes.into_iter().zip(machines) {
        let (Some(outcome), Some((own, machine))) = (outcome, seen) else { continue };
        if own.workers.is_empty() {
            continue;
        }
        let operations = outcome.operations.take();
        let count = operations.as_ref().map(|operations| operations.count);
        let count = count.or(outcome.end.packets.map(|packets| packets as f64));
        let Some(count) = count.filter(|&count| count > 0.0) else { continue };
        let (napi_ns, mut irq_ns) =
            if ran_alone { machine.beyond_workers(own) } else { (0.0, 0.0) };
        if irq_ns > MOST_IRQ_NS_PER_PACKET * most_packets(&outcome.end) {
            irq_ns = 0.0;
            outcome.note(NoteCode::CostPartial, "the cost leaves out interrupts outside the workers, as they took far longer than these packets could; measure on a quiet machine, or at a higher rate");
        }
        let each = cost(own, napi_ns, irq_ns, count);
        match operations {
            Some(it) => outcome.end.operation_cost = Some(OperationCost::new(it.name, &each)),
            None => outcome.end.cost = Some(each),
        }
        if !ran_alone {
            outcome.note(NoteCode::CostPartial, "the cost is the workers' alone, as interrupts and NAPI threads served other traffic of this test too");
        } else if own.napi_threads.is_none() {
            outcome.note(NoteCode::CostPartial, "the cost leaves out the device's NAPI threads, which cannot be seen from here; run outside the container");
        }
        if ran_alone {
            machine.note_busy_core(own, outcome);
        }
        if let Some(share) = own.steal_share().filter(|&share| own.is_disturbing(share)) {
            outcome.note(NoteCode::Steal, format!("the hypervisor took {} of the workers' time, so the figures are unsteady; run again", percent(share)));
        }
    }
}

/// For TCP, which counts none: full segments with their acknowledgements, and a handshake's worth
/// for each transaction.
fn most_packets(end: &End) -> f64 {
    let [bytes, transactions] = [end.bytes, end.transactions].map(|it| it.unwrap_or(0) as f64);
    end.packets.map_or(bytes / 1000.0 + 8.0 * transactions, |packets| packets as f64)
}

fn cost(own: &Spent, napi_ns: f64, irq_ns: f64, packets: f64) -> Cost {
    let usages = || own.workers.iter().map(|(_, usage)| usage);
    let each = |of: fn(&Usage) -> f64| usages().map(of).sum::<f64>() / packets;
    let counted = |index: usize| {
        let count = |usage: &Usage| Some(usage.cycles_and_instructions?[index] as f64 / packets);
        usages().map(count).sum()
    };
    let step_ns = if irq_ns > 0.0 { own.unit_ns.max(own.tick_ns) } else { own.tick_ns };
    let elsewhere = (napi_ns + irq_ns) / packets;
    Cost {
        user_ns_per_packet: Some(each(|usage| usage.user_ns)),
        kernel_ns_per_packet: Some(each(|usage| usage.kernel_ns) + elsewhere),
        outside_workers_ns_per_packet: (elsewhere > 0.0).then_some(elsewhere),
        resolution_ns_per_packet: Some(step_ns * own.workers.len() as f64 / packets),
        syscalls_per_packet: Some(each(|usage| usage.syscalls as f64)),
        context_switches_per_packet: Some(each(|usage| usage.context_switches as f64)),
        steal_percent: own.steal_share().map(|share| 100.0 * share),
        cycles_per_packet: counted(0),
        instructions_per_packet: counted(1),
    }
}

impl Spent {
    fn works_on(&self, cpu: u32) -> bool {
        self.workers.iter().any(|&(own, _)| own == cpu)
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
struct Machine<'a> {
    main: &'a Spent,
    guest: Option<&'a Spent>,
}

impl Machine<'_> {
    fn main_threads(&self) -> impl Iterator<Item = &NapiThread> {
        self.main.napi_threads.iter().flatten()
    }

    fn guest_threads(&self) -> impl Iterator<Item = &NapiThread> {
        let threads = self.guest.iter().flat_map(|guest| guest.napi_threads.iter().flatten());
        threads.filter(|thread| self.main_threads().all(|other| other.id != thread.id))
    }

    /// The time of the workers and NAPI threads on `cpu`.
    fn known_ns(&self, cpu: u32, of: fn(&Usage) -> f64) -> f64 {
        let workers = self.guest.iter().flat_map(|guest| &guest.workers).chain(&self.main.workers);
        let threads = self.main_threads().chain(self.guest_threads());
        let workers = workers.map(|(cpu, usage)| (*cpu, of(usage)));
        let all = workers.chain(threads.map(|thread| (thread.cpu, thread.cpu_ns)));
        all.filter(|&(on, _)| on == cpu).map(|(_, ns)| ns).sum()
    }

    /// On most kernels, an interrupt's time is also on the clock of the thread that it interrupted.
    fn unclaimed_irq_ns(&self, time: &CpuTime) -> f64 {
        let known_ns = self.known_ns(time.cpu, |usage| usage.gross_kernel_ns);
        let rest_ns = (time.system_ns + time.irq_ns - known_ns).min(time.irq_ns);
        if rest_ns > ROUNDING_UNITS * self.main.unit_ns { rest_ns } else { 0.0 }
    }

    /// The time of `own` in NAPI threads, and in interrupts that no thread's clock has.
    fn beyond_workers(&self, own: &Spent) -> (f64, f64) {
        let is_guest = !std::ptr::eq(own, self.main);
        let napi_ns = if is_guest {
            self.guest_threads().map(|thread| thread.cpu_ns).sum()
        } else {
            self.main_threads().map(|thread| thread.cpu_ns).sum()
        };
        let is_guests =
            |cpu| self.guest.is_some_and(|guest| guest.works_on(cpu)) && !self.main.works_on(cpu);
        let cpus = self.main.cpus.iter().filter(|time| is_guests(time.cpu) == is_guest);
        (napi_ns, cpus.map(|time| self.unclaimed_irq_ns(time)).sum())
    }

    fn note_busy_core(&self, own: &Spent, outcome: &mut Outcome) {
        let others_share = |time: &CpuTime| {
            let busy_ns = time.user_ns + time.system_ns + time.irq_ns;
            let ours_ns = self.known_ns(time.cpu, |it| it.gross_ns) + self.unclaimed_irq_ns(time);
            (time.cpu, (busy_ns - ours_ns) / self.main.elapsed_ns)
        };
        let mut shares =
            self.main.cpus.iter().filter(|time| own.works_on(time.cpu)).map(others_share);
        if let Some((cpu, share)) = shares.find(|&(_, share)| self.main.is_disturbing(share)) {
            outcome.note(NoteCode::BusyCore, format!("other work took {} of CPU {cpu}, which lowers the rate and raises the cost; choose idle --cpus", percent(share.min(1.0))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One packet. The sender fills CPU 0, softirq included. The receiver and a NAPI thread share
    /// CPU 1, and CPU 2 takes interrupts.
    fn end(boot_id: &str, cpu: u32, kernel_ns: f64) -> Outcome {
        let time =
            |cpu, system_ns, irq_ns| CpuTime { cpu, system_ns, irq_ns, ..CpuTime::default() };
        let usage = Usage {
            kernel_ns,
            gross_ns: kernel_ns,
            gross_kernel_ns: kernel_ns,
            ..Usage::default()
        };
        let spent = Spent {
            boot_id: Some(boot_id.into()),
            elapsed_ns: 1000.0,
            tick_ns: 4.0,
            unit_ns: 10.0,
            workers: vec![(cpu, usage)],
            napi_threads: Some(vec![NapiThread { id: 7, cpu: 1, cpu_ns: 200.0 }]),
            cpus: vec![time(0, 410.0, 600.0), time(1, 500.0, 0.0), time(2, 900.0, 50.0)],
        };
        let mut outcome = Outcome { spent: Some(spent), ..Outcome::default() };
        outcome.end.packets = Some(1);
        outcome
    }

    fn kernel_ns(mut ends: [Outcome; 2], ran_alone: bool) -> [Option<f64>; 2] {
        let [sent, received] = &mut ends;
        attribute(Some(sent), Some(received), ran_alone);
        ends.map(|outcome| outcome.end.cost?.kernel_ns_per_packet)
    }

    #[test]
    fn on_one_machine_nothing_is_counted_twice_even_through_a_peer() {
        let sent_over = serde_json::to_string(&end("a", 1, 300.0)).unwrap();
        let ends = [end("a", 0, 1000.0), serde_json::from_str(&sent_over).unwrap()];
        assert_eq!(kernel_ns(ends, true), [Some(1000.0), Some(300.0 + 200.0 + 50.0)]);
    }

    #[test]
    fn on_two_machines_each_end_has_all_of_its_own() {
        let ends = [end("a", 0, 1000.0), end("b", 1, 300.0)];
        assert_eq!(kernel_ns(ends, true), [Some(1250.0), Some(300.0 + 200.0 + 650.0)]);
    }

    #[test]
    fn beside_other_directions_only_the_workers_count() {
        let ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        assert_eq!(kernel_ns(ends, false), [Some(1000.0), Some(300.0)]);
    }

    #[test]
    fn interrupts_far_beyond_what_the_packets_could_take_are_left_out() {
        let mut ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        ends[1].spent.as_mut().unwrap().cpus[2].irq_ns = 40e6;
        let [sent, received] = &mut ends;
        attribute(Some(sent), Some(received), true);
        assert_eq!(received.end.cost.as_ref().unwrap().kernel_ns_per_packet, Some(300.0 + 200.0));
        assert_eq!(received.notes[0].code, NoteCode::CostPartial);
    }

    #[test]
    fn without_packets_or_parts_there_is_no_cost() {
        let mut ends = [end("a", 0, 1000.0), end("a", 1, 300.0)];
        (ends[0].spent, ends[1].end.packets) = (None, Some(0));
        assert_eq!(kernel_ns(ends, true), [None, None]);
    }

    #[test]
    fn steal_and_other_work_on_the_core_are_noted() {
        let mut outcome = end("a", 2, 400.0);
        outcome.spent.as_mut().unwrap().cpus[2].steal_ns = 300.0;
        attribute(Some(&mut outcome), None, true);
        let codes: Vec<_> = outcome.notes.iter().map(|note| note.code.clone()).collect();
        assert_eq!(codes, [NoteCode::BusyCore, NoteCode::Steal]);
        assert_eq!(outcome.end.cost.unwrap().steal_percent, Some(30.0));
    }
}
