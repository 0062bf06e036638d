//! The kinds of fact that the table records about a driver.

use std::time::Duration;

/// A value, and the kernel function that shows it. A default has no source.
#[derive(Debug, Clone, Copy)]
pub struct Fact<T> {
    pub value: T,
    pub source: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub struct Driver {
    /// As `ethtool -i` has it.
    pub name: &'static str,
    /// Tells an out-of-tree driver from the mainline one of the same name.
    pub vendor_build: Option<VendorBuild>,
    /// Whether the tests run it. The rest is from its source alone.
    pub is_tested: bool,
    /// Behind it is a cloud's fabric or an SR-IOV switch, and not a learning switch.
    pub is_cloud_or_vf: bool,

    /// The most that it offers, whatever its present settings hide.
    pub xdp: Fact<Xdp>,
    pub xdp_transmit: Fact<XdpTransmit>,
    /// The largest MTU for a single-buffer program, on 4 KiB pages.
    pub mtu_limit: Fact<Option<u32>>,
    /// A multi-buffer program lifts that limit.
    pub takes_multi_buffer: Fact<bool>,
    /// What makes it refuse a native program.
    pub rules: &'static [Fact<Rule>],
    /// While one of them is broken, it advertises no XDP at all.
    pub rules_hide_features: Fact<bool>,
    /// A refusal that only the driver can see coming, and what to do about it.
    pub other_refusals: Fact<Option<&'static str>>,

    pub chunk: Fact<Chunk>,
    pub zero_copy_rule: Fact<Option<ZeroCopyRule>>,
    pub zero_copy_cpu: Fact<ZeroCopyCpu>,
    /// The first half of its interrupts serves only the stack's transmit queues.
    pub has_tx_irqs_first: Fact<bool>,

    /// Where packets that found no buffer are counted. Each inner list is one stage, whose counters
    /// overlap, so the largest counts. The stages add up. `*` stands for a queue's number, and
    /// `link.` for the statistics that every device has.
    pub drops: Fact<&'static [&'static [&'static str]]>,
    /// How old those counters can be, after `ethtool -S` has asked for them.
    pub drops_lag: Fact<Duration>,
    /// How old the link's `tx_packets` can be.
    pub tx_packets_lag: Fact<Duration>,
    /// Whether RSS spreads UDP by its ports by default. `None` if the source does not show it.
    pub hashes_udp_ports: Fact<Option<bool>>,
}

#[derive(Debug, Clone, Copy)]
pub struct VendorBuild {
    pub vendor: &'static str,
    /// Its version is MAJOR.MINOR.PATCH and this letter. A mainline driver's is the kernel's release.
    pub suffix: char,
    /// The first version that the row describes.
    pub since: (u32, u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Xdp {
    Unknown,
    None,
    /// It runs a program, but drops what that redirects. AF_XDP needs generic mode there.
    NoRedirect,
    Native,
    ZeroCopy,
}

/// How `ndo_xdp_xmit`, by which `xdp-live` sends, chooses its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XdpTransmit {
    None,
    AnyCpu,
    /// By the CPU's number, and it fails past the last queue.
    CpuIsQueue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    NoLro,
    NoHardwareGro,
    NoHeaderSplit,
    RxBufferLen(u32),
    /// As many RX as TX queues, and half the maximum at most: XDP's transmit queues take the rest.
    HalfTheQueues,
    CombinedQueues,
    NoVirtualFunctions,
}

/// What a zero-copy receive buffer has to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chunk {
    HoldsMtu,
    /// It compares the buffer with the largest MTU that the device could have.
    HoldsMaxMtu,
    /// 4096 bytes at any MTU.
    Large,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZeroCopyRule {
    /// VIRTIO_F_ACCESS_PLATFORM and VIRTIO_F_RING_RESET, though zero-copy is always advertised.
    VirtioFeatures,
    /// Before Linux 6.1, the zero-copy twin of queue Q is Q plus the number of queues.
    UpperQueuesOnOldKernels,
}

/// Where the driver's half of zero-copy sending runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZeroCopyCpu {
    /// The kick only raises the queue's interrupt.
    Interrupt,
    /// Inside the kick, unless an interrupt has scheduled NAPI already.
    Worker,
    /// On the CPU that has the queue's number.
    QueueNumber,
}

impl VendorBuild {
    pub(super) fn matches(self, version: &str) -> bool {
        let numbers = version.strip_suffix(self.suffix).unwrap_or_default().split('.');
        let numbers: Result<Vec<u32>, _> = numbers.map(str::parse).collect();
        matches!(numbers.as_deref(), Ok(&[major, minor, _]) if (major, minor) >= self.since)
    }
}
