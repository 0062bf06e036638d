//! The list of engines, and what each can do. Code outside this folder goes by the capabilities.

use crate::measure::pacer::SLACK_NS;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    Send,
    Mmsg,
    Gso,
    XdpCopy,
    XdpLive,
    XdpZerocopy,
    XdpCount,
}

#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// Packets go through UDP sockets and the kernel's stack. Such an engine works on any
    /// interface, but is not told of every drop.
    pub uses_stack: bool,
    /// Each worker binds a device queue, which no other socket can then have.
    pub binds_queues: bool,
    /// What one worker can be expected to send on a slow cloud core. `None` if it does not send.
    pub typical_pps: Option<f64>,
    pub can_receive: bool,
    /// One worker can send and receive single packets, as request and response need.
    pub can_exchange: bool,
    pub can_batch: bool,
    /// It writes any [`crate::packet::payload::Format`], and not only the stamp.
    pub takes_any_format: bool,
    /// It can give each packet other addresses and ports.
    pub varies_flows: bool,
    /// It hands the kernel one large datagram per batch, to be segmented later.
    pub segments: bool,
    /// Where a call has a high fixed cost: pace in bursts, so as to make about this many per
    /// second.
    pub paced_calls_per_second: Option<f64>,
    /// How long one call may take, and so how late the pacer must let it be.
    pub pacing_slack_ns: u64,
}

const SOCKET: Capabilities = Capabilities {
    uses_stack: true,
    binds_queues: false,
    typical_pps: Some(200e3),
    can_receive: true,
    can_exchange: true,
    can_batch: true,
    takes_any_format: true,
    varies_flows: false,
    segments: false,
    paced_calls_per_second: None,
    pacing_slack_ns: SLACK_NS,
};

const AF_XDP: Capabilities = Capabilities {
    uses_stack: false,
    binds_queues: true,
    typical_pps: Some(500e3),
    varies_flows: true,
    ..SOCKET
};

impl Engine {
    /// From the engine that bypasses the least of the kernel to the one that bypasses the most.
    const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
    /// What `auto` tries, in this order.
    pub const AUTO: [Self; 3] = [Self::XdpZerocopy, Self::XdpCopy, Self::PORTABLE];
    /// The fastest engine that works on every kernel and interface, without privilege.
    pub const PORTABLE: Self = Self::Mmsg;

    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Send => Capabilities { can_batch: false, ..SOCKET },
            Self::Mmsg => SOCKET,
            Self::Gso => Capabilities {
                can_exchange: false,
                segments: true,
                typical_pps: Some(800e3),
                ..SOCKET
            },
            Self::XdpCopy => AF_XDP,
            Self::XdpZerocopy => Capabilities { typical_pps: Some(8e6), ..AF_XDP },
            Self::XdpCount => Capabilities {
                binds_queues: false,
                typical_pps: None,
                can_exchange: false,
                can_batch: false,
                takes_any_format: false,
                ..AF_XDP
            },
            Self::XdpLive => Capabilities {
                binds_queues: false,
                typical_pps: Some(3e6),
                can_receive: false,
                can_exchange: false,
                takes_any_format: false,
                varies_flows: false,
                paced_calls_per_second: Some(1000.0),
                pacing_slack_ns: 50_000_000,
                ..AF_XDP
            },
        }
    }

    pub fn senders() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|engine| engine.can_send())
    }

    pub fn receivers() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|engine| engine.capabilities().can_receive)
    }

    pub fn can_send(self) -> bool {
        self.capabilities().typical_pps.is_some()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn uses_stack(self) -> bool {
        self.capabilities().uses_stack
    }

    /// The engines that `auto` tries after this one.
    pub fn slower(self) -> impl Iterator<Item = Self> {
        Self::AUTO.into_iter().skip_while(move |&engine| engine != self).skip(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_know_the_order_that_auto_has() {
        assert_eq!(results::analysis::workload::AUTO, Engine::AUTO.map(Engine::name));
    }
}
