//! Tests on other kernels and real drivers, in QEMU. They need `scripts/setup test`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bed;
mod boot;
mod faults;
mod host_care;
mod instruction_profile;
mod kernels;
mod kernels_command;
mod live;
mod mitigations;
mod peers;
mod rebooting;
mod stacked;
mod stand_in;
mod traffic;
mod two_ports;
mod zero_copy;
