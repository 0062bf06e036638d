//! Namespaces, routes, counters and private links.

pub mod bypass;
pub mod counters;
pub mod destination;
pub mod namespace_watch;
pub mod napi;
pub mod network;
pub mod path;
pub mod protocols;
pub mod rss;
mod test_port;
pub mod two_ports;
pub mod veth;
