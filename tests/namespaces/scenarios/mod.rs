//! Whole scenarios, drawn from a seed, and held against nftables' counters and the wall clock.
//!
//! `XDPBENCH_SCENARIOS=FIRST..END` chooses the seeds. `cargo xtask scenarios` runs a long set.

mod causes;
mod check;
mod draw;
mod path;

use std::fmt::Debug;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use rustix::process::Signal;
use serde_json::Value;

use self::check::Checker;
use self::draw::{Command, Fault, Scenario};
use self::path::{Path, Way};
use crate::bed;
use crate::process::Process;

const QUICK_SET: Range<u64> = 0..48;
const QUICK_CAUSES: Range<u64> = 0..8;
/// A scenario mostly waits, so several run at once.
const THREADS: usize = 4;
const MAX_FAILURES: usize = 10;
const STOP_TIME: Duration = Duration::from_millis(350);

#[test]
fn every_drawn_scenario_gives_true_figures() {
    // Only this rare mix has a qdisc drop some segments of datagrams that differ in length.
    let is_rare = |&seed: &u64| {
        let Scenario { engine, length, fault, .. } = Scenario::draw(seed);
        (engine, length, fault) == ("gso", None, Fault::OwnShaper)
    };
    let seeds = seeds(QUICK_SET).chain((QUICK_SET.end..).filter(is_rare).take(4));
    run_all(seeds.collect(), THREADS, Scenario::draw, Path::new, run);
}

#[test]
fn every_drawn_limit_gets_its_cause_or_none() {
    let _lock = bed::lock_trials();
    let starves_receiver = |&seed: &u64| {
        let causes::Scenario { cap, starved, .. } = causes::Scenario::draw(seed);
        (cap, starved) == (causes::Cap::None, Some(causes::Starved::Receiver))
    };
    let seeds = (QUICK_CAUSES.end..).find(starves_receiver).into_iter().chain(seeds(QUICK_CAUSES));
    let (seeds, unknown) = (Vec::from_iter(seeds), AtomicU64::new(0));
    let count = seeds.len() as u64;
    run_all(
        seeds,
        THREADS + 2,
        causes::Scenario::draw,
        || (),
        |scenario, ()| scenario.run(&unknown),
    );
    let unknown = unknown.into_inner();
    let _ = writeln!(io::stderr(), "{unknown} of {count} limits have an unknown cause");
    // A few scenarios are too few for a share.
    assert!(unknown <= (count / 10).max(QUICK_CAUSES.end / 2));
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let seeds = env::var("XDPBENCH_SCENARIOS").map_or(default, |range| {
        let (first, end) = range.split_once("..").expect("FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    assert!(!seeds.is_empty());
    seeds
}

/// Each thread has a `bed` of its own, and a new one after a failure.
fn run_all<S: Debug, B>(
    seeds: Vec<u64>,
    threads: usize,
    draw: fn(u64) -> S,
    bed: fn() -> B,
    run: impl Fn(&S, &mut B) + Sync,
) {
    let (seeds, failures) = (Mutex::new(seeds.into_iter()), Mutex::new(Vec::new()));
    let next =
        || seeds.lock().unwrap().next().filter(|_| failures.lock().unwrap().len() < MAX_FAILURES);
    let work = || {
        let mut own = bed();
        while let Some(seed) = next() {
            let scenario = draw(seed);
            if panic::catch_unwind(panic::AssertUnwindSafe(|| run(&scenario, &mut own))).is_err() {
                failures.lock().unwrap().push(format!("seed {seed} failed: {scenario:?}"));
                own = bed();
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn run(scenario: &Scenario, path: &mut Path) {
    path.prepare(scenario);
    let mut far = match scenario.command {
        Command::TxAndRx => path.far.listen(&format!("--engine {}", scenario.rx_engine)),
        _ => path.far.serve(""),
    };
    let started = Instant::now();
    let mut near = path.near.spawn(&scenario.command_line());
    match scenario.fault {
        Fault::NearStopped => stop_after_start(&mut near, None, scenario),
        Fault::FarStopped => stop_after_start(&mut near, Some(&mut far), scenario),
        _ => {}
    }
    let mut documents = vec![near.finish().exits(0).json()];
    path.await_empty_queues();
    if scenario.command == Command::TxAndRx {
        documents.push(far.drain().exits(0).json());
    } else {
        far.stop(Signal::INT).exits(0);
    }

    let wall_seconds = started.elapsed().as_secs_f64();
    let [out, back] = [Way::Out, Way::Back].map(|way| path.truth(way, scenario));
    let checker = Checker { scenario, wall_seconds, out, back };
    let runs = |document: &Value| document["runs"].as_array().unwrap().clone();
    documents.iter().for_each(crate::packaging::assert_valid);
    documents.iter().flat_map(runs).for_each(|run| checker.check(&run));
}

/// Stops `other`, or else the client, for a while at some point of the run.
fn stop_after_start(client: &mut Process, other: Option<&mut Process>, scenario: &Scenario) {
    client.wait_until("start", |client| client.stderr().contains("sending"));
    thread::sleep(scenario.stop_after);
    let process = other.unwrap_or(client);
    process.signal(Signal::STOP);
    thread::sleep(STOP_TIME);
    process.signal(Signal::CONT);
}
