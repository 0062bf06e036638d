//! Our control protocol, its client and its server. docs/protocol.md is the specification.

pub(crate) mod acceptor;
pub(crate) mod access;
mod channel;
pub(crate) mod client;
mod convert;
mod data_connections;
mod hole_punch;
pub(crate) mod secret;
pub(crate) mod server;
pub(crate) mod server_state;
mod session;
mod shared_pools;
mod timeline;
pub mod wire;
