//! Bulk data, written to or read from a connection that stays open.

use std::net::TcpStream;
use std::sync::Arc;

use rustix::fs::sendfile;

use super::connection::{Connection, Fault, Io, Next};
use super::source::Source;
use crate::measure::pacer::Schedule;
use crate::sys::socket::unsent_bytes;
use crate::worker::counters::Counts;

/// No event signals that all data is acknowledged, so SIOCOUTQ is polled this often.
const FLUSH_POLL_NS: u64 = 1_000_000;

/// Counts the bytes that the socket accepts.
pub struct BulkWriter {
    pub stream: Arc<TcpStream>,
    /// The bytes of one write.
    pub block: u64,
    pub byte_limit: u64,
    /// When each write is due.
    pub schedule: Option<Schedule>,
    /// This many writes are due together.
    pub burst: u64,
    /// At the end, wait until all that was written is acknowledged.
    pub flushes: bool,
    pub source: Source,
}

impl Connection for BulkWriter {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        if io.is_ending() || counts.bytes == self.byte_limit {
            if !self.flushes || unsent_bytes(&self.stream)? == 0 {
                return Ok(Next::Never);
            }
            // A connection that was reset keeps its unsent bytes. Only a call reports the reset.
            io.send(&self.stream, &[])?;
            return Ok(Next::At(io.now_ns + FLUSH_POLL_NS));
        }
        if let Some(schedule) = self.schedule {
            let writes = counts.bytes / self.block;
            let due_ns = schedule.due_ns(io.start_ns, writes - writes % self.burst);
            if io.now_ns < due_ns {
                return Ok(Next::At(due_ns));
            }
        }
        if let Some(due_ns) = io.delay() {
            return Ok(Next::At(due_ns));
        }
        let mut offset = counts.bytes % self.block;
        let length = (self.block - offset).min(self.byte_limit - counts.bytes) as usize;
        let stream = &*self.stream;
        let sent = match &self.source {
            Source::Random => io.send_buffer(stream, length),
            Source::Block(block) => io.send(stream, &block[offset as usize..][..length]),
            Source::File(file) => {
                io.count_write("sendfile", sendfile(stream, file, Some(&mut offset), length))
            }
        }?;
        let Some(sent) = sent else { return Ok(Next::Blocked) };
        counts.bytes += sent as u64;
        Ok(Next::Now)
    }
}

/// Reads until the connection is closed, or until it has been stopped and nothing more is queued.
pub struct BulkReader(pub Arc<TcpStream>);

impl Connection for BulkReader {
    fn step(&mut self, io: &mut Io, counts: &mut Counts) -> Result<Next, Fault> {
        let Some(received) = io.receive(&self.0)? else {
            return Ok(if io.is_ending() { Next::Never } else { Next::Blocked });
        };
        counts.bytes += received as u64;
        Ok(Next::Now)
    }
}
