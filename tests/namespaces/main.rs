//! The built binary between private network namespaces, checked by counters that are not its own.
//!
//! Needs root, two CPUs, and iproute2, nftables, ethtool, tcpdump, iputils-ping and util-linux.
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

mod bed;
mod campaigns;
mod coexistence;
mod counts;
mod doctor;
mod endings;
mod iperf3;
mod iperf3_endings;
mod iperf3_scripted;
mod loopback;
mod paths;
mod process;
mod receiving;
mod refusals;
mod traffic;
mod tuning;
