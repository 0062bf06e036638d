//! What is on the wire: frames, checksums and the stamp. Pure.

pub mod abi;
pub mod checksum;
pub mod frame;
pub mod iperf3;
pub mod stamp;
