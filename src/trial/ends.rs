//! What a trial needs of its ends, whether they are on this host or on a peer.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::cost::Spent;
use super::plan::Load;
use crate::error::{Error, Result};
use crate::record::{End, Latency, Metric, Note, NoteCode};

/// An end's counts since it was started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
    pub gaps: u64,
    pub foreign: u64,
    /// Requests that were answered.
    pub transactions: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            packets: self.packets + other.packets,
            bytes: self.bytes + other.bytes,
            dropped: self.dropped + other.dropped,
            gaps: self.gaps + other.gaps,
            foreign: self.foreign + other.foreign,
            transactions: self.transactions + other.transactions,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// `None` while a peer's answer is late.
    pub counts: Option<Counts>,
    /// It has done its load or cannot go on. Its outcome says which.
    pub is_over: bool,
}

/// What an end knows of itself: at first its set-up, in the end its figures too.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub end: End,
    pub notes: Vec<Note>,
    /// One of the notes says why.
    pub has_failed: bool,
    /// Dropped by its NIC.
    pub nic_drops: u64,
    /// Left to the stack by its XDP program, and not received from there.
    pub unserved: u64,
    /// The part of an AF_XDP receiver's `dropped` that its fallback sockets dropped.
    pub socket_drops: u64,
    pub latency: Option<Latency>,
    /// Where the headline figure is not a packet rate.
    pub metric: Option<Metric>,
    /// The parts of the end's cost, which is worked out once the other end's are known.
    pub spent: Option<Spent>,
    /// What that cost is divided by, where it is not packets.
    pub operations: Option<Operations>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operations {
    pub name: String,
    pub count: f64,
}

impl Operations {
    pub fn megabytes(bytes: u64) -> Self {
        Self { name: "megabyte".into(), count: bytes as f64 / 1e6 }
    }
}

impl Outcome {
    pub fn note(&mut self, code: NoteCode, message: impl ToString) {
        self.notes.push(Note::new(code, message));
    }

    pub fn fail(&mut self, code: NoteCode, error: &Error) {
        self.has_failed = true;
        self.note(code, error);
    }
}

/// A sender or a receiver that is set up. It can be started and finished many times.
pub trait Participant {
    /// The engine, set-up and notes, without figures. A sender of requests has 0 transactions.
    fn opened(&self) -> &Outcome;

    /// A sender starts to send `load`, and a receiver to count it.
    fn start(&mut self, load: &Load) -> Result<()>;

    fn progress(&mut self) -> Result<Progress>;

    /// Tells a receiver how many packets were sent to it, so that it can look for the missing ones.
    fn expect(&mut self, _packets: u64) {}

    /// Stops if it has not. An error means that not even partial figures are to be had.
    fn finish(&mut self) -> Result<Outcome>;
}

pub(super) fn not_started() -> Error {
    Error::new("no load is under way")
}
