//! What is on the wire: frames, checksums and payload formats. Pure.

#[allow(dead_code, reason = "some of it is for the XDP programs alone")]
mod checksum;
pub mod flow_stamper;
pub mod flows;
pub mod frame;
pub(crate) mod iperf3;
pub mod mac;
pub mod neighbour;
pub mod parse;
pub mod payload;
pub mod range;
