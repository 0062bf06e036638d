//! The machine that a run happened on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::redact;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct System {
    pub label: String,
    /// What the user said of it, such as a commit or a build.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(serialize_with = "redact::serialize", deserialize_with = "redact::deserialize")]
    pub tags: BTreeMap<String, String>,
    /// The command that measured it, in a document that merges several commands' results.
    #[serde(serialize_with = "redact::serialize", deserialize_with = "redact::deserialize")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    pub boot_id: Option<String>,
    pub kernel: Option<String>,
    /// With the values only of the parameters that bear on performance and mitigations.
    #[serde(serialize_with = "redact::serialize", deserialize_with = "redact::deserialize")]
    pub cmdline: Option<String>,
    pub os: Option<String>,
    pub cpu: Option<Cpu>,
    /// Every file of /sys/devices/system/cpu/vulnerabilities, whole.
    pub vulnerabilities: BTreeMap<String, String>,
    /// The Speculation lines of /proc/self/status.
    pub speculation: BTreeMap<String, String>,
    /// The mitigations in force that have a switch, each with its state. Only `mitigations` records
    /// them.
    pub mitigations: Option<BTreeMap<String, String>>,
    pub clock_source: Option<String>,
    /// `off`, or the domain types in use.
    pub iommu: Option<String>,
    pub hypervisor: Option<String>,
    pub cloud: Option<String>,
    /// DMI's vendor and product, which on some clouds is the instance type.
    pub machine: Option<String>,
    pub nic: Option<Nic>,
    /// The time of a system call that does nothing.
    pub null_syscall_ns: Option<f64>,
    /// Other settings that may explain a difference: sysctls, kernel options, offloads.
    pub settings: BTreeMap<String, String>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Cpu {
    pub model: Option<String>,
    pub architecture: Option<String>,
    pub count: Option<usize>,
    pub microcode: Option<String>,
    pub governor: Option<String>,
    pub smt: Option<String>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Nic {
    pub name: String,
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub bus: Option<String>,
    pub mtu: Option<u32>,
    pub rx_queues: Option<u32>,
    pub tx_queues: Option<u32>,
    pub speed_mbps: Option<u32>,
    pub numa_node: Option<u32>,
}
