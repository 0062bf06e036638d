//! The control protocol, its client and its server. docs/protocol.md is the specification.

mod channel;
pub mod client;
pub mod dock;
pub mod door;
pub mod guard;
pub mod iperf3;
mod locate;
pub mod protocol;
mod room;
pub mod secret;
pub mod server;
mod session;
