//! The order of the measurements, and which side each belongs to.

use super::*;
use crate::boot::{Acceleration, Outcome};
use crate::experiment::kernels::tests::{ending, machine, printing, probed, switch};
use results::record::CostStatus;

fn request(only: &[&str]) -> Request {
    Request {
        only: only.iter().map(|&word| word.into()).collect(),
        repeats: 2,
        path: LocalPath::Veth,
        time: Duration::from_secs(1),
        cancel: Cancel::default(),
    }
}

/// Each cost's name, pairs and nanoseconds per packet of `send`.
fn costs(document: &Document) -> Vec<(&str, u32, Option<f64>)> {
    let costs = document.mitigation_costs.iter().map(|cost| {
        let ns = cost.engine("send").map(|send| send.ns_per_packet.value.round());
        (&*cost.name, cost.pairs, ns)
    });
    costs.collect()
}

#[test]
fn only_takes_a_name_a_flag_or_a_file_and_lists_the_choices() {
    let select = |only| request(only).select(vec![switch("pti"), switch("mds")]);
    assert_eq!(select(&[]).unwrap().len(), 2);
    for only in [&["pti"], &["nopti"], &["meltdown"]] {
        assert_eq!(select(only), Ok(vec![switch("pti")]));
    }
    assert_eq!(select(&["tsa"]).unwrap_err().remedy.unwrap(), "choose from pti, mds");
    assert!(request(&[]).select(Vec::new()).unwrap_err().cause.starts_with("no mitigation"));
}

#[test]
fn the_first_guest_shows_the_switches_and_counts_as_the_first_round() {
    let (mut document, mut booted) = (Document::new(Vec::new()), Vec::new());
    let boot = |turn, total, config: &BootConfig| {
        booted.push(format!("{turn}/{total} {}: {}", config.name, config.cmdline));
        let mut in_force = vec!["init_on_alloc", "init_on_free", "hardened_usercopy"];
        // The second of the switches has no effect.
        in_force.retain(|&name| name != "init_on_alloc" || !config.cmdline.contains("alloc=0"));
        Ok(printing(&probed(&in_force)))
    };
    let request = request(&["init_on_alloc", "init_on_free"]);
    let system = ("6.1", "init_on_alloc=1");
    let errors = request.in_guests(&machine(Acceleration::Kvm), system, &mut document, boot);
    assert_eq!(errors, Ok(vec![]));
    let expected = [
        "0/1 as booted: init_on_alloc=1",
        "1/6 init_on_alloc off: init_on_alloc=0",
        "2/6 init_on_free off: init_on_alloc=1 init_on_free=0",
        "3/6 as booted: init_on_alloc=1",
        "4/6 init_on_alloc off: init_on_alloc=0",
        "5/6 init_on_free off: init_on_alloc=1 init_on_free=0",
    ];
    assert_eq!(booted, expected);
    assert_eq!(costs(&document), [("init_on_alloc", 2, Some(1000.0)), ("init_on_free", 0, None)]);
    assert_eq!(document.mitigation_costs[1].status, CostStatus::NotSwitched);
}

#[test]
fn a_first_guest_that_fails_is_the_commands_error() {
    let boot = |_, _, _: &BootConfig| Ok(ending(Outcome::Exited(1), ""));
    let document = &mut Document::new(Vec::new());
    let outcome = request(&[]).in_guests(&machine(Acceleration::Kvm), ("6.1", ""), document, boot);
    assert_eq!(outcome, Err(Error::new("as booted: no veth")));
}

#[test]
fn each_round_has_every_side_and_a_switch_that_turns_on_is_priced_the_same() {
    let switches = [switch("pti"), Switch { turns_on: true, ..switch("ssb") }];
    let until = Rounds::Until { precision: 0.003, time_limit: Duration::from_secs(60) };
    for (rounds, pairs) in [(Rounds::Exactly(2), 2), (until, 15)] {
        let mut document = Document::new(Vec::new());
        let errors = request(&[]).in_rounds(&switches, rounds, &mut document, |sides, _| {
            assert_eq!(sides, [None, Some(&switches[0]), Some(&switches[1])]);
            Ok(vec![probed(&["pti"]), probed(&[]), probed(&["pti", "ssb"])])
        });
        let runs = document.runs.iter().step_by(3).take(4);
        let runs = runs.map(|run| (run.parameters.variant.as_deref().unwrap(), run.block()));
        assert!(runs.eq([("as booted", 0), ("pti off", 0), ("ssb on", 0), ("as booted", 1)]));
        let mut costs = costs(&document);
        costs.sort_by_key(|cost| cost.0);
        assert_eq!(costs, [("pti", pairs, Some(1000.0)), ("ssb", pairs, Some(1000.0))]);
        assert_eq!((errors, document.schedule.is_some()), (vec![], rounds == until));
    }
}

#[test]
fn a_failure_or_a_signal_ends_the_rounds_and_keeps_what_was_measured() {
    for is_signal in [false, true] {
        let (request, mut document) = (request(&[]), Document::new(Vec::new()));
        let rounds = Rounds::Exactly(5);
        let errors = request.in_rounds(&[switch("pti")], rounds, &mut document, |_, scheduler| {
            if is_signal {
                request.cancel.request(libc::SIGINT);
            }
            let results = vec![probed(&["pti"]), probed(&[])];
            if scheduler.round() == 1 { Err(Error::new("stuck")) } else { Ok(results) }
        });
        assert_eq!((document.systems.len(), errors.len()), (2, usize::from(!is_signal)));
        assert_eq!(costs(&document), [("pti", 1, None)]);
    }
}
