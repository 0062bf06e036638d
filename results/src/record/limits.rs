//! The most that a host and a single flow can send over a path, and what sets each limit.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bottleneck, LimitKind, Trial};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Limits {
    pub pps: Option<FoundLimit>,
    pub flow_pps: Option<FoundLimit>,
    /// Of Ethernet frames, with their FCS.
    pub bits_per_second: Option<FoundLimit>,
    pub flow_bits_per_second: Option<FoundLimit>,
    pub new_flows_per_second: Option<FoundLimit>,
    pub tracked_flows: Option<FoundLimit>,
    pub sustained: Option<Sustained>,
    /// These are the limits from the peer to this host.
    pub is_reverse: Option<bool>,
    /// The limits from the peer to this host, where both directions were measured.
    pub reverse: Option<Box<Limits>>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FoundLimit {
    pub value: f64,
    pub limited_by: Bottleneck,
    /// Our own ends were the limit or were stalled, so the NIC and the path may carry more.
    pub lower_bound: bool,
    /// What showed the cause, for people.
    pub evidence: String,
    /// The other limit that set this figure, where it has none of its own.
    pub same_as: Option<LimitKind>,
    pub frame_bytes: u32,
    pub flows: u32,
    /// The flows that were tried, if only `flows` of them got anything through.
    pub flows_tried: Option<u32>,
    /// The packets per second of each repeated measurement.
    pub estimates: Vec<f64>,
    /// In the order run.
    pub trials: Vec<Trial>,
}

/// The peak, held for a long time.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Sustained {
    pub seconds: f64,
    pub frame_bytes: u32,
    /// Until the allowance ran out, or else throughout.
    pub pps: f64,
    pub bits_per_second: f64,
    /// No cap was met before any fall, or the sender was stalled, so the path may carry more.
    pub lower_bound: Option<bool>,
    /// When the path's allowance ran out.
    pub ran_out_seconds: Option<f64>,
    /// When the rate fell for another reason, which is `fell_by`.
    pub fell_seconds: Option<f64>,
    pub fell_by: Option<Bottleneck>,
    /// Absent if the rate held.
    pub after_pps: Option<f64>,
    pub after_bits_per_second: Option<f64>,
    /// One of our own ends made it fall, or the sender was stalled.
    pub after_lower_bound: Option<bool>,
}

impl Limits {
    /// Those that were found, the host's first.
    pub fn found(&self) -> impl Iterator<Item = (LimitKind, &FoundLimit)> {
        let all = [
            (LimitKind::Pps, &self.pps),
            (LimitKind::BitsPerSecond, &self.bits_per_second),
            (LimitKind::FlowPps, &self.flow_pps),
            (LimitKind::FlowBitsPerSecond, &self.flow_bits_per_second),
            (LimitKind::NewFlowsPerSecond, &self.new_flows_per_second),
            (LimitKind::TrackedFlows, &self.tracked_flows),
        ];
        all.into_iter().filter_map(|(kind, limit)| Some((kind, limit.as_ref()?)))
    }
}

impl LimitKind {
    pub fn is_of_one_flow(&self) -> bool {
        matches!(self, Self::FlowPps | Self::FlowBitsPerSecond)
    }

    /// Whether it is a limit of connection tracking.
    pub fn counts_flows(&self) -> bool {
        matches!(self, Self::NewFlowsPerSecond | Self::TrackedFlows)
    }

    pub fn counts_bits(&self) -> bool {
        matches!(self, Self::BitsPerSecond | Self::FlowBitsPerSecond)
    }
}

impl FoundLimit {
    /// Whether a NIC or the path caps packets or bits, though stalls may have kept the figure below that.
    pub fn is_cap(&self) -> bool {
        matches!(self.limited_by, Bottleneck::Nic | Bottleneck::Policer | Bottleneck::Shaper)
    }
}
