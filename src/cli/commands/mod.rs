//! One module per command: its flags, and the plans that they stand for.

pub mod compare;
pub mod doctor;
pub mod history;
pub mod iperf3;
pub mod kernels;
pub mod limits;
pub mod loopback;
pub mod mitigations;
pub mod report;
pub mod rfc2544;
pub mod rtt;
pub mod rx;
pub mod search;
pub mod serve;
pub mod suite;
pub mod tcp;
pub mod tx;
