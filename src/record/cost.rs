//! What a packet cost one end.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub user_ns_per_packet: Option<f64>,
    pub kernel_ns_per_packet: Option<f64>,
    /// The smallest step that the two times above can show.
    pub resolution_ns_per_packet: Option<f64>,
    pub syscalls_per_packet: Option<f64>,
    pub context_switches_per_packet: Option<f64>,
    pub steal_percent: Option<f64>,
    pub cycles_per_packet: Option<f64>,
    pub instructions_per_packet: Option<f64>,
}
