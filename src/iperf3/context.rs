//! What one end, client or server, brings to each of its tests.

use std::sync::Arc;
use std::time::Duration;

use super::control::Trace;
use super::sockets::SocketOptions;
use super::test::{Iperf3Test, ServerOutput};
use crate::engine::Engine;
use crate::host::net::network::Network;

#[derive(Clone)]
pub struct Iperf3Context<'a> {
    pub network: Arc<Network>,
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub cpu: Option<u32>,
    /// `None` makes the whole test one interval.
    pub interval: Option<Duration>,
    pub sockets: SocketOptions,
    /// How long this end's receivers may get nothing.
    pub receive_timeout: Option<Duration>,
    pub trace: Trace,
    pub printer: &'a dyn Printer,
}

/// Prints a test as it happens.
pub trait Printer: Sync {
    /// The control connection has been made or accepted.
    fn connecting(&self, test: &Iperf3Test);
    fn started(&self, test: &Iperf3Test);
    /// Each direction has one more interval.
    fn interval(&self, test: &Iperf3Test);
    /// Also called after an error.
    fn finished(&self, test: &Iperf3Test);
    /// All that is printed of `test`, for a client that asks for it.
    fn transcript(&self, test: &Iperf3Test) -> ServerOutput;
    /// A line about a connection that never became a test.
    fn log(&self, line: &str);
    /// Whether some output could not be written, so that a further test would be lost.
    fn is_broken(&self) -> bool;
}
