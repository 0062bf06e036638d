//! What is on the wire: frames, checksums and payload formats. Pure.

pub mod flow_stamper;
pub mod flows;
pub mod frame;
pub(crate) mod hello;
pub(crate) mod iperf3;
pub mod mac;
pub mod neighbour;
pub mod parse;
pub mod payload;
pub mod range;
