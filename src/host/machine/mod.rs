//! CPUs, privileges, mitigations and profiles.

pub mod contention;
pub mod cpu_time;
pub mod drop_reasons;
pub mod mitigations;
pub mod placement;
pub mod privileges;
pub mod profile;
pub mod quota;
pub mod sudo;
pub mod topology;
