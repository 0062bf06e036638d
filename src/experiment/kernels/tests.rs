//! The turns of guests, on scripted boots.

use super::*;
use crate::experiment::mitigations::probe::ENGINES;
use crate::host::machine::mitigations::Switch;
use results::record::{End, Run, Status, System};

pub fn switch(name: &str) -> Switch {
    let members = vec![name.into()];
    Switch { name: name.into(), members, how: format!("no{name}"), turns_on: false }
}

/// What one boot measures. Each mitigation in force adds 1,000 ns to the 1,000 of a packet.
pub fn probed(in_force: &[&str]) -> Document {
    let mitigations = Some(in_force.iter().map(|&name| (name.into(), "on".into())).collect());
    let pps = Some(1e6 / (1 + in_force.len()) as f64);
    let runs = ENGINES.map(|engine| {
        let sender = Some(End { engine: Some(engine.name().into()), pps, ..End::default() });
        Run { status: Status::Complete, sender, ..Run::default() }
    });
    let systems = vec![System { mitigations, ..System::default() }];
    Document { systems, runs: runs.into(), ..Document::new(Vec::new()) }
}

pub fn machine(acceleration: Acceleration) -> Machine {
    Machine {
        binary: PathBuf::new(),
        acceleration,
        cpus: 1,
        cpu_model: None,
        deadline: Duration::from_secs(9),
        cancel: Cancel::default(),
    }
}

pub fn printing(result: &Document) -> Boot {
    Boot { stdout: serde_json::to_vec(result).unwrap(), ..ending(Outcome::Exited(0), "") }
}

pub fn ending(outcome: Outcome, console: &str) -> Boot {
    Boot {
        outcome,
        stdout: Vec::new(),
        stderr: b"error: no veth\n".into(),
        console: console.into(),
    }
}

fn two_kernels() -> Vec<BootConfig> {
    combinations(["6.1", "7.0"].into_iter(), &[String::new()])
}

#[test]
fn every_kernel_gets_every_command_line_under_a_name_of_its_own() {
    let configs = combinations(["6.1"; 3].into_iter(), &["", "nopti"].map(String::from));
    let names = ["6.1", "6.1 nopti", "6.1 #2", "6.1 nopti #2", "6.1 #3", "6.1 nopti #3"];
    assert_eq!(Vec::from_iter(configs.iter().map(|config| &config.name)), names);
    assert_eq!((configs[3].kernel, &*configs[3].cmdline), (1, "nopti"));
}

#[test]
fn the_configs_take_turns_and_each_run_says_that_it_was_a_guests() {
    let mut booted = Vec::new();
    let boot = |turn, total, config: &BootConfig| {
        booted.push((turn, total, config.kernel));
        Ok(printing(&probed(&[])))
    };
    let (results, errors) = machine(Acceleration::Kvm).take_turns(&two_kernels(), 0..4, boot);
    assert_eq!((booted, errors), (vec![(0, 4, 0), (1, 4, 1), (2, 4, 0), (3, 4, 1)], vec![]));
    let sides = results.iter().map(|result| (&*result.systems[0].label, result.runs[0].block));
    let expected = [("6.1", Some(0)), ("7.0", Some(0)), ("6.1", Some(1)), ("7.0", Some(1))];
    assert_eq!(Vec::from_iter(sides), expected);
    for run in results.iter().flat_map(|result| &result.runs) {
        assert_eq!(run.parameters.other["guest"], "kvm");
        assert!(run.has_note(NoteCode::VirtualMachine));
    }
}

#[test]
fn a_guest_that_fails_is_a_result_whose_cause_is_told_once() {
    let panic = "[ 1.0] Kernel panic - not syncing\nCall Trace";
    let silent =
        "the guest printed nothing, and was given up; KVM may not work here, so try --emulate";
    for (outcome, console, code, cause) in [
        (
            Outcome::Panicked,
            panic,
            NoteCode::GuestPanicked,
            "the guest panicked: Kernel panic - not syncing",
        ),
        (
            Outcome::Panicked,
            "",
            NoteCode::GuestPanicked,
            "the guest reset or stopped with no console message",
        ),
        (Outcome::Hung, "", NoteCode::GuestHung, "the guest hung, or needs more than --timeout 9"),
        (Outcome::Silent, "", NoteCode::GuestHung, silent),
        (Outcome::Exited(1), "", NoteCode::GuestFailed, "no veth"),
    ] {
        let boot = |_, _, config: &BootConfig| {
            Ok(if config.kernel == 0 { ending(outcome, console) } else { printing(&probed(&[])) })
        };
        let (results, errors) = machine(Acceleration::Kvm).take_turns(&two_kernels(), 0..4, boot);
        assert_eq!(errors, [Error::new(format!("6.1: {cause}"))]);
        let failed = results.iter().map(|result| result.runs[0].status == Status::Failed);
        assert_eq!(Vec::from_iter(failed), [true, false, true, false]);
        assert_eq!(results[0].runs[0].notes[0], Note::new(code, cause));
        assert_eq!(results[0].runs[0].has_note(NoteCode::GuestConsole), !console.is_empty());
    }
}

#[test]
fn a_failure_on_the_host_ends_the_turns_and_is_no_error_after_a_signal() {
    for is_signal in [false, true] {
        let machine = machine(Acceleration::Emulated);
        let (results, errors) = machine.take_turns(&two_kernels(), 0..4, |turn, _, _| {
            if turn == 1 && is_signal {
                machine.cancel.request(libc::SIGINT);
            }
            if turn == 1 { Err(Error::new("no QEMU")) } else { Ok(printing(&probed(&[]))) }
        });
        assert_eq!((results.len(), errors.len()), (1, usize::from(!is_signal)));
    }
}
