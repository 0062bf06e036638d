//! iperf3's control protocol, its client and its server. docs/iperf3.md lists the differences.

pub(crate) mod client;
mod control;
pub(crate) mod failure;
pub mod message;
mod running;
pub(crate) mod server;

use std::time::Duration;

use crate::record::iperf3::{ServerOutput, Test};
use crate::trial::iperf3::Local;

pub const DEFAULT_PORT: u16 = 5201;

/// Sees a test as it happens.
pub trait Observer: Sync {
    /// The control connection is about to be made, or has been accepted.
    fn connecting(&self, test: &Test);
    fn started(&self, test: &Test);
    /// Each direction has one more interval.
    fn interval(&self, test: &Test);
    /// Also after an error.
    fn finished(&self, test: &Test);
    /// All that is printed of `test`, for a client that asks for it.
    fn transcript(&self, test: &Test) -> ServerOutput;
}

/// One end of any number of tests.
pub struct Station<'a> {
    pub local: Local,
    /// `None` makes the whole test one interval.
    pub interval: Option<Duration>,
    pub observer: &'a dyn Observer,
}
