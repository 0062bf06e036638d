//! Bulk data, written to or read from connected streams.
//!
//! The [`Crew`] that is returned has the byte counters, the stop flag and the final report. The
//! streams stay open, and can be pumped again.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::crew::{Crew, Orders};
use super::lane::{Fault, Io, Lane, Next, Tally};
use crate::error::Result;
use crate::measure::pacer::share;
use crate::sys::socket::unsent_bytes;

/// Nothing signals that all is acknowledged, so it is asked this often.
const FLUSH_PERIOD_NS: u64 = 1_000_000;
/// For lanes that have nothing to complete, to take the step in which they say so.
const LEAST_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct Writing {
    /// Bytes a call.
    pub block: usize,
    pub time: Option<Duration>,
    /// Of all streams together, which share them evenly.
    pub bytes: Option<u64>,
    /// Of each stream.
    pub bits_per_second: Option<f64>,
    /// At the end, wait this long at most until all that was written is acknowledged.
    pub flush: Option<Duration>,
}

/// Counts the bytes that the sockets accept.
pub fn write(streams: &[Arc<TcpStream>], cpus: &[u32], plan: Writing) -> Result<Crew> {
    let block = plan.block.max(1);
    let writer = |(index, stream): (usize, &Arc<TcpStream>)| Writer {
        stream: stream.clone(),
        block: block as u64,
        quota: share(plan.bytes, index, streams.len()),
        ns_per_byte: plan.bits_per_second.map(|bits| 8e9 / bits),
        flushes: plan.flush.is_some(),
    };
    let orders = Orders {
        buffer_bytes: block,
        time: plan.time,
        grace: plan.flush.unwrap_or(LEAST_GRACE),
        is_paced: plan.bits_per_second.is_some(),
        is_timed: false,
    };
    Crew::start(streams.iter().enumerate().map(writer).collect(), cpus, orders)
}

/// Reads `block` bytes a call at most, until each stream is closed, which is [`Fault::Closed`]. Once
/// stopped, it still reads what has arrived, for a second at most.
pub fn read(streams: &[Arc<TcpStream>], cpus: &[u32], block: usize) -> Result<Crew> {
    let orders = Orders { buffer_bytes: block, grace: LEAST_GRACE, ..Orders::default() };
    Crew::start(streams.iter().cloned().map(Reader).collect(), cpus, orders)
}

struct Writer {
    stream: Arc<TcpStream>,
    block: u64,
    quota: u64,
    ns_per_byte: Option<f64>,
    flushes: bool,
}

impl Lane for Writer {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.stream.as_fd())
    }

    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        if io.is_ending() || tally.bytes == self.quota {
            if !self.flushes || unsent_bytes(&self.stream)? == 0 {
                return Ok(Next::Never);
            }
            // A connection that was reset keeps its count, and only a call tells.
            io.send(&self.stream, &[])?;
            return Ok(Next::At(io.now_ns + FLUSH_PERIOD_NS));
        }
        let into_block = tally.bytes % self.block;
        if let Some(ns_per_byte) = self.ns_per_byte {
            let offset_ns = (tally.bytes - into_block) as f64 * ns_per_byte;
            let due_ns = io.start_ns.saturating_add(offset_ns as u64);
            if io.now_ns < due_ns {
                return Ok(Next::At(due_ns));
            }
        }
        let length = (self.block - into_block).min(self.quota - tally.bytes);
        let Some(sent) = io.send_buffer(&self.stream, length as usize)? else {
            return Ok(Next::Blocked);
        };
        tally.bytes += sent as u64;
        Ok(Next::Now)
    }
}

struct Reader(Arc<TcpStream>);

impl Lane for Reader {
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }

    fn step(&mut self, io: &mut Io, tally: &mut Tally) -> Result<Next, Fault> {
        let Some(received) = io.receive(&self.0)? else {
            return Ok(if io.is_ending() { Next::Never } else { Next::Blocked });
        };
        tally.bytes += received as u64;
        Ok(Next::Now)
    }
}
