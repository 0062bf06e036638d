//! The built binary between private network namespaces, checked by counters that are not its own.
//!
//! Needs root, two CPUs, and iproute2, nftables, iptables, ethtool, tcpdump, iputils-ping, perl and
//! util-linux. Most tests wait more than they work, so run them with `--test-threads=16`.
//! Those named `timed_*` need the machine to themselves.
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

mod bed;
mod bypassing;
mod coexistence;
mod control;
mod corruption;
mod counting_in_kernel;
mod counts;
mod device;
mod diagnosis;
mod doctor;
mod drop_reasons;
mod endings;
mod experiments;
mod fleet;
mod flows;
mod gating;
mod guards;
mod iperf3;
mod iperf3_endings;
mod iperf3_flags;
mod iperf3_hello;
mod iperf3_limits;
mod iperf3_output;
mod iperf3_scripted;
mod limits;
mod loopback;
mod packaging;
mod path_limits;
mod paths;
mod peers;
mod process;
mod receiving;
mod refusals;
mod relay;
mod resets;
mod rfc2544;
mod routing;
mod rtt;
mod scaling;
mod scenarios;
mod search;
mod serving;
mod stateful;
mod suite;
mod survival;
mod tcp;
mod tcp_guards;
mod terminal;
mod traffic;
mod true_causes;
mod true_counts;
mod true_rates;
mod tuning;
mod two_ports;
