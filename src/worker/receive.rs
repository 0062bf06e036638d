//! The receive step, and the loop that repeats it.
//!
//! A receiving worker outlives the trials that it counts. Each lends it a tally and later recalls
//! it, so several senders can be counted apart, and none disturbs another by starting or ending.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use super::inlets::Inlets;
use super::meter::{Meter, Reading, Usage};
use super::{Published, Stop};
use crate::engine::receiving::{PATIENCE, Reader};
use crate::measure::tally::Tally;
use crate::packet::stamp::{Kind, Stamped};
use crate::sys::{CallError, clock};

/// The most tallies that a worker holds at once.
pub const MAX_LOANS: usize = 64;
/// Before it hands a tally back, a worker reads what is waiting, but for no longer than this.
pub(super) const FINAL_READ_NS: u64 = 50_000_000;

/// A tally while a worker has it.
pub struct Loan {
    pub tally: Tally,
    pub terms: Arc<Terms>,
    pub home: mpsc::SyncSender<Box<Loan>>,
    /// The worker's meter when it took the loan.
    taken_at: Option<Reading>,
    /// The worker served another loan meanwhile, and cannot tell their costs apart.
    was_shared: bool,
    /// What the loan cost the worker, where that is known.
    pub usage: Option<Usage>,
}

impl Loan {
    pub fn new(tally: Tally, home: mpsc::SyncSender<Box<Loan>>) -> Self {
        Self { tally, terms: Arc::default(), home, taken_at: None, was_shared: false, usage: None }
    }
}

#[derive(Default)]
pub struct Terms {
    /// Packets, bytes and gaps.
    pub counts: Published<3>,
    pub recalled: AtomicBool,
}

/// What a worker shows of itself.
#[derive(Default)]
pub struct Status {
    pub foreign: Published<1>,
    pub fault: OnceLock<CallError>,
}

/// Books each payload to the tally of its run.
pub struct ReceiveStep {
    /// Boxed, as a loan is handed on whole and the worker must not allocate for it.
    pub loans: Vec<Box<Loan>>,
    pub foreign: u64,
    /// When the batch arrived.
    pub now_ns: u64,
}

impl Default for ReceiveStep {
    fn default() -> Self {
        Self { loans: Vec::with_capacity(MAX_LOANS), foreign: 0, now_ns: 0 }
    }
}

impl Reader for ReceiveStep {
    #[inline]
    fn read<'a>(&mut self, payloads: impl Iterator<Item = &'a [u8]>) {
        self.book(payloads);
    }
}

impl ReceiveStep {
    #[inline(always)]
    pub fn book(&mut self, mut payloads: impl Iterator<Item = impl Stamped>) {
        let mut next = payloads.next();
        while let Some(payload) = next {
            let stamp = payload.stamp();
            let loan = stamp
                .and_then(|stamp| self.loans.iter_mut().find(|loan| loan.tally.wants(stamp.key)));
            let kind = || stamp.and_then(|stamp| stamp.key.kind());
            self.foreign +=
                u64::from(loan.is_none() && !matches!(kind(), Some(Kind::Warmup | Kind::Hello)));
            let cursor = loan
                .zip(stamp)
                .and_then(|(loan, first)| Some((loan.tally.cursor(first, self.now_ns)?, first)));
            next = match cursor {
                None => payloads.next(),
                Some((cursor, first)) => {
                    cursor.count_stream(first, payload.payload_len(), &mut payloads)
                }
            };
        }
    }
}

/// Receives until told to stop. Every loan goes home, even after a fault.
pub fn run(
    inlets: Inlets,
    step: ReceiveStep,
    meter: Meter,
    loans: &mpsc::Receiver<Box<Loan>>,
    status: &Status,
    stop: &Stop,
) {
    let mut worker = Worker { inlets, step, meter, loans, status };
    while !stop.is_asked() {
        if !worker.receive(true) {
            worker.step.loans.extend(loans.try_iter());
            worker.meter_new_loans();
        }
        worker.return_recalled_loans();
    }
}

struct Worker<'a> {
    inlets: Inlets,
    step: ReceiveStep,
    meter: Meter,
    loans: &'a mpsc::Receiver<Box<Loan>>,
    status: &'a Status,
}

impl Worker<'_> {
    #[inline]
    fn receive(&mut self, wait: bool) -> bool {
        let Self { inlets, step, loans, status, .. } = self;
        let outcome = inlets.serve(wait, |receiver| {
            // A loan that was made before a packet arrived must be in place before it is read.
            step.loans.extend(loans.try_iter());
            step.now_ns = clock::now_ns();
            receiver.deliver(step);
        });
        for loan in &step.loans {
            let totals = &loan.tally.totals;
            loan.terms.counts.store([totals.packets, totals.bytes, totals.gaps]);
        }
        status.foreign.store([step.foreign]);
        let any = outcome.unwrap_or_else(|fault| {
            let _ = status.fault.set(fault);
            std::thread::sleep(PATIENCE);
            false
        });
        self.meter_new_loans();
        any
    }

    fn reading(&mut self) -> Reading {
        self.meter.read(self.inlets.syscalls(), self.inlets.waiting())
    }

    #[inline]
    fn meter_new_loans(&mut self) {
        if self.step.loans.last().is_some_and(|newest| newest.taken_at.is_none()) {
            let (reading, is_shared) = (self.reading(), self.step.loans.len() > 1);
            for loan in &mut self.step.loans {
                loan.taken_at.get_or_insert(reading);
                loan.was_shared |= is_shared;
            }
        }
    }

    #[inline]
    fn return_recalled_loans(&mut self) {
        let is_recalled = |loan: &Loan| loan.terms.recalled.load(Ordering::Relaxed);
        while let Some(index) = self.step.loans.iter().position(|loan| is_recalled(loan)) {
            let deadline = clock::now_ns() + FINAL_READ_NS;
            while self.receive(false) && self.step.now_ns < deadline {}
            let (mut loan, now) = (self.step.loans.swap_remove(index), self.reading());
            loan.usage = loan.taken_at.filter(|_| !loan.was_shared).map(|then| now.since(&then));
            let _ = loan.home.clone().try_send(loan);
        }
    }
}
