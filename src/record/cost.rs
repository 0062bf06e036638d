//! What a packet cost one end.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub user_ns_per_packet: Option<f64>,
    pub kernel_ns_per_packet: Option<f64>,
    /// The part of the kernel's time in NAPI threads, and in interrupts that no worker's clock has.
    pub outside_workers_ns_per_packet: Option<f64>,
    /// The smallest step that the times above can show.
    pub resolution_ns_per_packet: Option<f64>,
    pub syscalls_per_packet: Option<f64>,
    pub context_switches_per_packet: Option<f64>,
    pub steal_percent: Option<f64>,
    pub cycles_per_packet: Option<f64>,
    pub instructions_per_packet: Option<f64>,
}

impl Cost {
    pub fn ns_per_packet(&self) -> Option<f64> {
        Some(self.user_ns_per_packet? + self.kernel_ns_per_packet?)
    }
}
