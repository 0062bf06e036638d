//! Turns a plan into open flows: on this host, between two of its ports, or with a peer.

mod flows;
mod loopback;
mod peer;
mod testbed;
mod two_ports;

pub use self::flows::open;
pub use self::testbed::{Host, Testbed};
