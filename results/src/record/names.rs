//! The names in a result that code acts on. `Other` keeps a later release's value as it is.

use serde_with::{DeserializeFromStr, SerializeDisplay};

macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident, $case:literal, $($variant:ident),*) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
        #[derive(strum::Display, strum::EnumString)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[cfg_attr(test, schemars(with = "String", inline, description = ""))]
        #[strum(serialize_all = $case)]
        pub enum $name {
            $($variant,)*
            #[strum(default)]
            Other(String),
        }

        /// A name that the result left out.
        impl Default for $name {
            fn default() -> Self {
                Self::Other(String::new())
            }
        }
    };
}

open_enum! {
    /// What a run measured.
    TestKind, "kebab-case", Udp, Rtt, Search, TcpStream, TcpConnect, TcpHttp, TcpRtt, Limits, Rfc2544
}

open_enum! {
    /// A run's headline figure.
    MetricName, "snake_case",
    SentPps, ReceivedPps, MaxLossPps, BitsPerSecond, TransactionsPerSecond, ConnectionsPerSecond,
    P99Ns, InstructionsPerPacket, InstructionsPerMegabyte, FrameBitsPerSecond, FlowsPerSecond, Flows
}

open_enum! {
    /// What the packets travelled over.
    PathKind, "kebab-case", Nic, Veth, Lo, TwoPorts, Route, Bridge, XdpRedirect
}

open_enum! {
    /// How an XDP program is attached.
    AttachMode, "lowercase", Native, Generic
}

open_enum! {
    /// How an AF_XDP socket is bound.
    BindMode, "lowercase", Copy, ZeroCopy
}

open_enum! {
    /// What kept a search from a higher rate.
    LimitedBy, "lowercase", Path, Generator, Ceiling
}

open_enum! {
    /// One of the figures that `limits` finds.
    LimitKind, "snake_case",
    Pps, FlowPps, BitsPerSecond, FlowBitsPerSecond, Sustained, NewFlowsPerSecond, TrackedFlows
}

open_enum! {
    /// What set a rate. `Ceiling` is the rate that was asked for.
    Bottleneck, "kebab-case",
    SenderCpu, Stalls, ReceiverCpu, CpuQuota, Nic, Policer, Shaper, FlowTable, HostTable, Ceiling,
    Unknown
}

open_enum! {
    /// What a sender's workers saw holding them back.
    HeldBy, "lowercase", Drops, Device, Stalls, Cpu, Quota
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_released_spellings_are_read_and_written() {
        let names = json!(["tcp-rtt", "p99_ns", "max_loss_pps", "zerocopy", "quic"]);
        let expected = (
            TestKind::TcpRtt,
            MetricName::P99Ns,
            MetricName::MaxLossPps,
            BindMode::ZeroCopy,
            TestKind::Other("quic".into()),
        );
        assert_eq!(json!(expected), names);
        assert_eq!(from_value(names).ok(), Some(expected));
    }
}
