//! The control protocol, its client and its server. docs/protocol.md is the specification.

mod channel;
pub(crate) mod client;
pub(crate) mod dock;
pub(crate) mod door;
pub(crate) mod guard;
pub mod iperf3;
mod locate;
pub mod protocol;
mod room;
pub(crate) mod secret;
pub(crate) mod server;
mod session;
