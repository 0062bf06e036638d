//! Traffic control: qdiscs and filters.

use bytemuck::{Pod, Zeroable};
use netlink_packet_core::NLM_F_DUMP;

use super::{Attributes, Body, Netlink};
use crate::sys::{CallResult, read_prefix};

const TC_H_ROOT: u32 = u32::MAX;
/// The parents of the filters of a `clsact` qdisc. An `ingress` qdisc has only the first.
pub const INGRESS_FILTERS: u32 = 0xFFFF_FFF2;
pub const EGRESS_FILTERS: u32 = 0xFFFF_FFF3;
const TCA_FQ_FLOW_MAX_RATE: u16 = 7;
const TCA_CAKE_BASE_RATE64: u16 = 2;

/// `struct tcmsg`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct TcMsg {
    tcm_family: u8,
    padding: [u8; 3],
    tcm_ifindex: u32,
    tcm_handle: u32,
    tcm_parent: u32,
    tcm_info: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Qdisc {
    pub kind: String,
    pub handle: u32,
    is_root: bool,
    /// It may delay or drop packets while the device has room for them.
    pub shapes: bool,
    /// The drops and the backlog include those of its children.
    pub drops: u32,
    pub queued: u32,
}

impl Qdisc {
    fn parse(reply: &[u8], device: u32) -> Option<Self> {
        let (header, attributes) = Attributes::with_header::<TcMsg>(reply)?;
        let kind = attributes.text(libc::TCA_KIND).filter(|_| header.tcm_ifindex == device)?;
        let options = attributes.nested(libc::TCA_OPTIONS);
        // `struct tc_stats`, whose count of bytes takes two words.
        let [_, _, _packets, drops, _overlimits, _bps, _pps, queued]: [u32; 8] =
            attributes.bytes(libc::TCA_STATS).and_then(read_prefix).unwrap_or_default();
        let shapes = match kind.as_str() {
            "noqueue" | "noop" | "mq" | "mqprio" | "multiq" | "prio" | "pfifo_fast" | "pfifo"
            | "bfifo" | "sfq" | "codel" | "fq_codel" | "pie" | "fq_pie" | "clsact" | "ingress" => {
                false
            }
            // `fq_dump` gives no limit as ~0, and `cake_dump` as 0.
            "fq" => options.u32(TCA_FQ_FLOW_MAX_RATE) != Some(u32::MAX),
            "cake" | "cake_mq" => options.array(TCA_CAKE_BASE_RATE64) != Some([0; 8]),
            _ => true,
        };
        let is_root = header.tcm_parent == TC_H_ROOT;
        Some(Self { kind, handle: header.tcm_handle, is_root, shapes, drops, queued })
    }
}

impl Netlink {
    /// All of a device's qdiscs, children included.
    pub fn qdiscs(&self, device: u32) -> CallResult<Vec<Qdisc>> {
        let body = Body::new(TcMsg::default());
        let replies = self.request("RTM_GETQDISC", libc::RTM_GETQDISC, NLM_F_DUMP, body)?;
        Ok(replies.iter().filter_map(|reply| Qdisc::parse(reply, device)).collect())
    }

    /// The root qdisc. Its counts are zero for a device without one.
    pub fn qdisc_statistics(&self, device: u32) -> CallResult<Qdisc> {
        Ok(self.qdiscs(device)?.into_iter().find(|qdisc| qdisc.is_root).unwrap_or_default())
    }

    /// `parent` is a qdisc's handle, [`INGRESS_FILTERS`] or [`EGRESS_FILTERS`].
    pub fn has_filters(&self, device: u32, parent: u32) -> bool {
        let body = Body::new(TcMsg { tcm_ifindex: device, tcm_parent: parent, ..TcMsg::default() });
        let replies = self.request("RTM_GETTFILTER", libc::RTM_GETTFILTER, NLM_F_DUMP, body);
        replies.is_ok_and(|replies| !replies.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(kind: &str, options: Body) -> bool {
        let reply = Body::new(TcMsg::default())
            .with_text(libc::TCA_KIND, kind)
            .with(libc::TCA_OPTIONS, options);
        Qdisc::parse(reply.as_ref(), 0).unwrap().shapes
    }

    #[test]
    fn a_default_qdisc_shapes_only_when_it_is_given_a_rate() {
        for kind in ["noqueue", "pfifo_fast", "mq", "fq_codel"] {
            assert!(!shapes(kind, Body::default()), "{kind}");
        }
        for kind in ["tbf", "htb", "hfsc", "netem", "taprio"] {
            assert!(shapes(kind, Body::default()), "{kind}");
        }
        let fq = |rate: u32| Body::default().with(TCA_FQ_FLOW_MAX_RATE, rate.to_ne_bytes());
        assert_eq!([u32::MAX, 125_000].map(|rate| shapes("fq", fq(rate))), [false, true]);
        let cake = |rate: u64| Body::default().with(TCA_CAKE_BASE_RATE64, rate.to_ne_bytes());
        assert_eq!([0, 125_000].map(|rate| shapes("cake", cake(rate))), [false, true]);
    }
}
