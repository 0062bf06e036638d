//! What one end of a run did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AttachMode, BindMode, Cost, HeldBy, OperationCost};

/// Among a run's counters where it opened flows: how many more each table of connections takes.
pub const KERNEL_TABLE_ROOM: &str = "conntrack.available";
pub const ENA_TABLE_ROOM: &str = "conntrack_allowance_available";

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct End {
    /// Index into the document's `systems`.
    pub system: usize,
    pub engine: Option<String>,
    pub setup: Option<Setup>,
    /// Sender: accepted by the device. Receiver: a duplicated packet counts once.
    pub packets: Option<u64>,
    /// Payload bytes.
    pub bytes: Option<u64>,
    /// Sender: dropped on the way to the device. Receiver: dropped at its own ring or socket.
    pub dropped: Option<u64>,
    pub seconds: Option<f64>,
    pub pps: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Worker>,
    pub cost: Option<Cost>,
    /// Replaces `cost` in tests that count something other than packets.
    pub operation_cost: Option<OperationCost>,
    /// For a UDP sender at full speed, or short of its rate.
    pub held_by: Option<HeldBy>,
    /// For a UDP sender: how long its least disturbed worker did not run, in gaps of over 1 ms.
    pub stalled_seconds: Option<f64>,
    /// For a UDP receiver with workers: how late it read its last packet.
    pub late_seconds: Option<f64>,
    /// How long its cgroup was out of CPU quota. Absent without a quota.
    pub throttled_seconds: Option<f64>,
    /// For a UDP sender: the flows that the far end answered beforehand.
    pub answered_flows: Option<u64>,
    /// TCP segments sent again.
    pub retransmits: Option<u64>,

    pub lost: Option<u64>,
    /// Reordered packets, as in RFC 4737.
    pub reordered: Option<u64>,
    pub duplicates: Option<u64>,
    /// Interarrival jitter, as in RFC 3550.
    pub jitter_ns: Option<f64>,
    /// Streams seen.
    pub streams: Option<u64>,
    /// UDP on the port that was not this test's.
    pub foreign: Option<u64>,
    /// Packets so late that they cannot be distinguished from duplicates. Not in `packets`.
    pub outside_window: Option<u64>,
    /// Packets of streams that did not fit in the stream table. Not in `packets`.
    pub untracked: Option<u64>,
    /// The part of `packets` that got past the XDP program, and was read from a UDP socket.
    pub via_stack: Option<u64>,
    /// Packets that arrived with a wrong checksum. Not in `packets`.
    pub bad_checksums: Option<u64>,
    /// Requests that were answered, or connections that were made.
    pub transactions: Option<u64>,

    /// How far each of the link's and the driver's error counters rose.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, u64>,
    /// This run's packets that this end's kernel dropped, in any namespace, by the kernel's reason.
    pub drop_reasons: Option<BTreeMap<String, u64>>,
    /// The keys whose figures include other tests that ran at the same time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<String>,
}

impl End {
    /// A receiver's lost packets, as a share of those that should have arrived.
    pub fn loss_ratio(&self) -> Option<f64> {
        let lost = self.lost?;
        let expected = self.packets?.saturating_add(lost);
        (expected > 0).then(|| lost as f64 / expected as f64)
    }

    pub fn is_unsegmented(&self) -> bool {
        self.setup.as_ref().and_then(|setup| setup.segmented) == Some(false)
    }

    /// What the cost is divided by, such as `megabyte`, where that is not packets.
    pub fn cost_operation(&self) -> Option<&str> {
        let cost = self.operation_cost.as_ref().filter(|_| self.cost.is_none())?;
        Some(&cost.operation)
    }

    /// The unit that the cost is per, such as `packet` or `megabyte`, and that cost.
    pub fn cost_per_unit(&self) -> Option<(&str, Cost)> {
        let of_operations =
            self.operation_cost.as_ref().map(|cost| (&*cost.operation, cost.each()));
        self.cost.clone().map(|cost| ("packet", cost)).or(of_operations)
    }

    /// The CPUs of its workers, and those on which the driver worked for them.
    pub fn cpus(&self) -> BTreeSet<usize> {
        let drivers = self.workers.iter().filter_map(|worker| Some(worker.driver_cpu? as usize));
        self.workers.iter().map(|worker| worker.cpu).chain(drivers).collect()
    }

    /// Sets the time that the packets took, and with it every rate.
    pub fn set_seconds(&mut self, seconds: f64) {
        let rate = |packets: Option<u64>| packets.map(|packets| packets as f64 / seconds);
        self.seconds = Some(seconds);
        self.pps = rate(self.packets);
        for worker in &mut self.workers {
            worker.pps = rate(worker.packets);
        }
    }
}

/// The configuration that an end really ran with.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Setup {
    pub iface: Option<String>,
    /// What counted the packets.
    pub counted_by: Option<String>,
    pub batch: Option<u32>,
    pub source: Option<String>,
    pub destination: Option<String>,
    pub destination_mac: Option<String>,
    /// How the XDP program is attached: `native` or `generic`.
    pub attach_mode: Option<AttachMode>,
    /// How the AF_XDP socket is bound: `copy` or `zerocopy`.
    pub bind_mode: Option<BindMode>,
    pub need_wakeup: Option<bool>,
    /// Frames per socket.
    pub frames: Option<u32>,
    pub frame_stride_bytes: Option<u32>,
    /// XDP_MAX_TX_SKB_BUDGET, where the kernel has it.
    pub tx_budget: Option<u32>,
    pub huge_pages: Option<bool>,
    /// The NUMA node of the AF_XDP buffers, where the NIC has one.
    pub numa_node: Option<u32>,
    pub busy_poll: Option<bool>,
    /// Whether a receiver leaves out packets with a wrong checksum.
    pub verifies_checksums: Option<bool>,
    pub prefetch: Option<bool>,
    pub threaded_napi: Option<bool>,
    pub socket_buffer_bytes: Option<u64>,
    /// TCP's congestion control.
    pub congestion: Option<String>,
    /// With `gso`: whether the datagrams were segmented.
    pub segmented: Option<bool>,
    /// The driver can deliver a zero-copy buffer twice.
    pub may_duplicate: Option<bool>,
    /// A shaping qdisc, tc filter or tcx program that the engine bypassed.
    pub bypassed_tc: Option<String>,
    /// `nftables`, `iptables` or `IPsec`, if the engine bypassed its rules.
    pub bypassed_firewall: Option<String>,
    /// The faster engines that `auto` tried first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
    /// What each engine gave when `fastest` tried it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<Tried>,
    /// What the chosen engine gave with each placement and batch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tuned: Vec<Tuned>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Tuned {
    pub cpus: Vec<u32>,
    pub batch: Option<u32>,
    /// The mean of its trials.
    pub pps: f64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Tried {
    pub engine: String,
    /// Received where there is a receiver, and otherwise sent.
    pub pps: Option<f64>,
    pub ns_per_packet: Option<f64>,
    /// Why it has no rate.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Refusal {
    pub engine: String,
    pub reason: String,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Worker {
    pub cpu: usize,
    pub queue: Option<u32>,
    /// In place of `queue`, when the worker served several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<u32>,
    /// With AF_XDP, the CPU on which the driver handled this worker's packets.
    pub driver_cpu: Option<u32>,
    pub packets: Option<u64>,
    pub pps: Option<f64>,
}
