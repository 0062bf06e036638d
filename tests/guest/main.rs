//! Tests on other kernels and real drivers, in QEMU. They need `scripts/setup test`.
//!
//! `machines.rs` says which cases run in which guest. Logic is tested elsewhere, on scripted hosts:
//! a test belongs here only if it needs a kernel, a driver or a real boot.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod arm64;
mod bed;
mod boot;
mod faults;
mod host_care;
mod instructions;
mod kernels;
mod kernels_command;
mod live;
mod machines;
mod mitigations;
mod peers;
mod rebooting;
mod stacked;
mod stand_in;
mod traffic;
mod two_ports;
mod zero_copy;
