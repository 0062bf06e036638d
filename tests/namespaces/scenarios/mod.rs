//! Whole scenarios, drawn from a seed, and held against nftables' counters and the wall clock.
//!
//! `XDPBENCH_SCENARIOS=FIRST..END` chooses the seeds. `cargo xtask scenarios` runs a long set.

mod check;
mod draw;
mod path;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use rustix::process::Signal;
use serde_json::Value;

use self::check::Checker;
use self::draw::{Command, Fault, Scenario};
use self::path::{Path, Way};
use crate::process::Process;

const QUICK_SET: Range<u64> = 0..48;
/// A scenario mostly waits, so several run at once.
const THREADS: usize = 4;
const MAX_FAILURES: usize = 10;
const STOP_TIME: Duration = Duration::from_millis(350);

#[test]
fn every_drawn_scenario_gives_true_figures() {
    let seeds = env::var("XDPBENCH_SCENARIOS").map_or(QUICK_SET, |range| {
        let (first, end) = range.split_once("..").expect("FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    assert!(!seeds.is_empty());
    let next = AtomicU64::new(seeds.start);
    let failures = Mutex::new(Vec::new());
    let work = || {
        let mut path = Path::new();
        while failures.lock().unwrap().len() < MAX_FAILURES {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if !seeds.contains(&seed) {
                break;
            }
            let scenario = Scenario::draw(seed);
            if panic::catch_unwind(panic::AssertUnwindSafe(|| run(&scenario, &mut path))).is_err() {
                failures.lock().unwrap().push(format!("seed {seed} failed: {scenario:?}"));
                path = Path::new();
            }
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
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
