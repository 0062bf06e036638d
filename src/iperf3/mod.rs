//! iperf3's control protocol and its output, on the common runner. Its payload is one of the
//! formats in [`crate::packet::payload`], and docs/iperf3.md lists what differs from iperf3 itself.

pub(crate) mod client;
pub(crate) mod context;
pub(crate) mod control;
mod failure;
mod flows;
pub(crate) mod guard;
mod hello;
pub(crate) mod json;
pub mod message;
mod plausibility;
pub(crate) mod runs;
pub(crate) mod server;
pub(crate) mod test;
pub(crate) mod text;
mod transfer;
