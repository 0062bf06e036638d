//! Devices, their drivers, and the XDP programs on them.

pub mod attachments;
pub mod device;
pub mod drivers;
pub mod interrupts;
pub mod offloads;
pub mod refusal;
pub mod tuning;
pub mod xdp_limits;
