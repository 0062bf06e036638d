//! What our own code adds to the kernel's work: each engine against a bare loop.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::bed::{Pair, Process, number_after};
use crate::paths::into_rx;
use crate::rounds::{Rounds, median};
use crate::sending::{blind, ours};
use crate::turns::in_turns;

/// Enough for `gso` to fill a socket, and for any reader to empty it.
const FILLING: Duration = Duration::from_millis(30);
const READING: Duration = Duration::from_millis(35);
const FILLINGS: usize = 10;

/// No sender on one core keeps a reader busy. So the socket is filled while its reader is stopped.
struct Reader {
    /// The `schedstat` of the thread that reads.
    clock: PathBuf,
    reader: Process,
    sender: Process,
    pair: Pair,
}

fn cpu_ns(clock: &Path) -> Result<f64> {
    number_after(&format!(":{}", fs::read_to_string(clock)?), ":")
}

impl Reader {
    fn start(line: &str) -> Result<Self> {
        let pair = Pair::new()?;
        let reader = pair.far.serve(line, 5301)?;
        let sender = pair.near.spawn(&ours("gso"))?;
        sender.until("traffic", || Ok(pair.far.datagrams_read()? > 1e5))?;
        [&sender, &reader].into_iter().try_for_each(|program| program.signal(Signal::STOP))?;
        let threads = fs::read_dir(reader.folder()?.join("task"))?.flatten();
        let clocks = threads.map(|thread| thread.path().join("schedstat"));
        let clock = clocks.max_by_key(|clock| cpu_ns(clock).unwrap_or(0.0) as u64);
        Ok(Self { clock: clock.context("no thread")?, reader, sender, pair })
    }

    /// Datagrams for each second of its CPU time.
    fn read_full_socket(&self) -> Result<f64> {
        let counts = || anyhow::Ok([self.pair.far.datagrams_read()?, cpu_ns(&self.clock)?]);
        let before = counts()?;
        for (program, time) in [(&self.sender, FILLING), (&self.reader, READING)] {
            program.signal(Signal::CONT)?;
            sleep(time);
            program.signal(Signal::STOP)?;
        }
        let after = counts()?;
        Ok(1e9 * (after[0] - before[0]) / (after[1] - before[1]))
    }
}

fn reading_in_turns(readers: &[Reader]) -> Result<Vec<f64>> {
    let mut rates = vec![Vec::new(); readers.len()];
    for _ in 0..FILLINGS {
        for (reader, rates) in readers.iter().zip(&mut rates) {
            rates.push(reader.read_full_socket()?);
        }
    }
    Ok(rates.iter().map(|rates| median(rates)).collect())
}

fn compare<T>(
    rounds: usize,
    names: [&'static str; 2],
    starts: [&dyn Fn() -> Result<T>; 2],
    measure: fn(Vec<T>) -> Result<Vec<f64>>,
    target: f64,
) -> Result<()> {
    let contenders = [(names[0], starts[0]), (names[1], starts[1])];
    Rounds::settle(rounds, "pps", &contenders, measure)?.compare(names[0], names[1], target);
    println!();
    Ok(())
}

pub fn measure(rounds: usize) -> Result<()> {
    for (engine, bare, target) in
        [("send", "bare-send", 0.98), ("xdp-copy", "bare-xdp", 0.99), ("gso", "bare-gso", 0.99)]
    {
        let line = format!("taskset -c 1 bench --be {bare}");
        compare(
            rounds,
            [engine, bare],
            [&|| blind(&ours(engine)), &|| blind(&line)],
            in_turns,
            target,
        )?;
    }
    for (name, engine, bare) in
        [("rx send", "send", "bare-recv"), ("rx mmsg", "mmsg", "bare-recvmmsg")]
    {
        let own = format!("xdpbench rx --cpus 0 --engine {engine}");
        let line = format!("taskset -c 0 bench --be {bare}");
        let starts = [&(|| Reader::start(&own)) as _, &(|| Reader::start(&line)) as _];
        compare(rounds, [name, bare], starts, |readers| reading_in_turns(&readers), 0.98)?;
    }
    Ok(())
}

/// `xdp-count` against a program that only drops.
pub fn counting(rounds: usize) -> Result<()> {
    let sender = ours("xdp-copy");
    let names = ["tx into xdp-count", "tx into xdp-bench drop"];
    compare(rounds, names, [&|| into_rx("xdp-count", &sender), &|| blind(&sender)], in_turns, 0.95)
}
