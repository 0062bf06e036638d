//! One direction of one iperf test, whichever form it was read from.

use super::counts::Counts;
use crate::record::{Interval, Note, NoteCode};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tool {
    Iperf2,
    #[default]
    Iperf3,
}

/// What the client was told to do.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Asked {
    pub length: Option<u32>,
    pub stream_bitrate: Option<f64>,
    pub stream_pps: Option<f64>,
    pub burst: Option<u32>,
    pub streams: Option<u32>,
    pub seconds: Option<f64>,
    pub omit_seconds: Option<f64>,
    pub reverse: bool,
    /// UDP GSO or GRO.
    pub offloaded: bool,
    /// Any other flags that may change the result.
    pub flags: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Transfer {
    pub tool: Tool,
    pub version: Option<String>,
    pub line: usize,
    pub started: Option<String>,
    /// Which end wrote the log, if it shows that.
    pub at_server: Option<bool>,
    /// The port and address from which the first stream was connected.
    pub origin: Option<(u16, String)>,
    pub udp: bool,
    pub reverse: bool,
    pub bidirectional: bool,
    /// The other end's address.
    pub host: Option<String>,
    pub streams: Option<u32>,
    /// The datagram length, where the output states it.
    pub length: Option<u32>,
    pub asked: Option<Asked>,
    /// Bytes and bit rates have three digits only.
    pub rounded: bool,
    /// The output shows that its first seconds were omitted.
    pub omits: bool,
    /// Both ends' figures come from one set, as older iperf3 releases print it for UDP.
    pub has_single_summary: bool,
    pub sender: Option<Counts>,
    pub receiver: Option<Counts>,
    pub intervals: Vec<Interval>,
    /// Why the run does not count.
    pub flaw: Option<Note>,
}

pub fn cut_short(why: impl ToString) -> Note {
    Note::new(NoteCode::CutShort, why)
}

pub fn unreadable(line: usize) -> Note {
    Note::new(NoteCode::Unreadable, format!("line {line} is not a row as iperf prints it"))
}

impl Transfer {
    /// `both` has the sender's bytes and the receiver's loss.
    pub fn set_single_summary(&mut self, both: Counts) {
        self.has_single_summary = true;
        self.sender = Some(both.as_sent());
        self.receiver = Some(Counts { bytes: None, ..both });
    }

    pub fn is_at_server(&self) -> bool {
        self.at_server == Some(true)
    }

    pub fn omits(&self) -> bool {
        self.omits || self.asked.as_ref().is_some_and(|asked| asked.omit_seconds.is_some())
    }

    /// Whether it has any row, readable or not.
    pub fn has_figures(&self) -> bool {
        self.sender.or(self.receiver).is_some()
            || !self.intervals.is_empty()
            || self.flaw.as_ref().is_some_and(|note| note.code == NoteCode::Unreadable)
    }
}
