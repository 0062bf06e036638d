//! What one end, client or server, brings to each of its tests.

use std::sync::Arc;
use std::time::Duration;

use super::test::{ServerOutput, Test};
use crate::engine::Engine;
use crate::host::network::Network;

#[derive(Clone)]
pub struct Iperf3Context<'a> {
    pub network: Arc<Network>,
    /// `None` is `auto`.
    pub engine: Option<Engine>,
    pub cpu: Option<u32>,
    /// `None` makes the whole test one interval.
    pub interval: Option<Duration>,
    pub printer: &'a dyn Printer,
}

/// Prints a test as it happens.
pub trait Printer: Sync {
    /// The control connection has been made or accepted.
    fn connecting(&self, test: &Test);
    fn started(&self, test: &Test);
    /// Each direction has one more interval.
    fn interval(&self, test: &Test);
    /// Also called after an error.
    fn finished(&self, test: &Test);
    /// All that is printed of `test`, for a client that asks for it.
    fn transcript(&self, test: &Test) -> ServerOutput;
}
