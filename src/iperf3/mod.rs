//! iperf3's control protocol and its output, on the common runner. Its payload is one of the
//! formats in [`crate::packet::payload`], and docs/iperf3.md lists what differs from iperf3 itself.

pub(crate) mod client;
pub(crate) mod context;
mod control;
mod failure;
mod flows;
pub(crate) mod json;
pub mod message;
pub(crate) mod runs;
pub(crate) mod server;
pub(crate) mod test;
pub(crate) mod text;
mod transfer;

pub(crate) const DEFAULT_PORT: u16 = 5201;
