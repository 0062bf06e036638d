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
    /// The name that `ethtool -i` shows.
    pub name: &'static str,
    /// Distinguishes an out-of-tree driver from the mainline one of the same name.
    pub vendor_build: Option<VendorBuild>,
    /// Whether the tests run this driver. If not, the facts come from its source alone.
    pub is_tested: bool,
    /// The NIC is attached to a cloud's fabric or an SR-IOV switch, not to a learning switch.
    pub is_cloud_or_vf: bool,

    /// The best XDP support that the driver has with any settings.
    pub xdp: Fact<Xdp>,
    /// The mainline driver's version, if it has no XDP in kernels that list no XDP features.
    pub version_without_xdp: Fact<Option<&'static str>>,
    pub xdp_transmit: Fact<XdpTransmit>,
    /// The largest MTU for a single-buffer program, on 4 KiB pages.
    pub mtu_limit: Fact<Option<u32>>,
    /// A multi-buffer program lifts that limit.
    pub takes_multi_buffer: Fact<bool>,
    /// The conditions that a native program needs.
    pub rules: &'static [Fact<Rule>],
    /// While a rule is violated, the driver advertises no XDP features.
    pub rules_hide_features: Fact<bool>,
    /// Advice for a refusal whose cause cannot be detected from user space.
    pub other_refusals: Fact<Option<&'static str>>,

    pub chunk: Fact<Chunk>,
    pub zero_copy_rule: Fact<Option<ZeroCopyRule>>,
    pub zero_copy_cpu: Fact<ZeroCopyCpu>,
    /// The first half of the device's interrupts serves only the stack's transmit queues.
    pub has_tx_irqs_first: Fact<bool>,

    /// The counters of packets dropped for lack of a buffer. Each inner list is one stage; its
    /// counters overlap, so the largest is taken. The stages are summed. `*` stands for a queue
    /// number, and `link.` for the statistics that every device has. `A - B` is a difference.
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
    /// The vendor's versions are MAJOR.MINOR.PATCH and this letter. A mainline driver reports the
    /// kernel's release.
    pub suffix: char,
    /// The first version that the row describes.
    pub since: (u32, u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Xdp {
    Unknown,
    None,
    /// The driver runs programs but drops redirected packets, so AF_XDP needs generic mode.
    NoRedirect,
    Native,
    ZeroCopy,
}

/// How `ndo_xdp_xmit`, by which `xdp-live` sends, chooses its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XdpTransmit {
    None,
    AnyCpu,
    /// The queue number is the CPU number. Sending fails on CPUs beyond the last queue.
    CpuIsQueue,
    /// The driver takes the frames, and this is why it must not be given any.
    Harmful(&'static str),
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

/// The size that a zero-copy receive buffer must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chunk {
    HoldsMtu,
    /// The buffer must hold the largest MTU that the device supports.
    HoldsMaxMtu,
    /// 4096 bytes at any MTU.
    Large,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZeroCopyRule {
    /// Needs VIRTIO_F_ACCESS_PLATFORM and VIRTIO_F_RING_RESET, though it is always advertised.
    VirtioFeatures,
    /// Before Linux 6.1, zero-copy on queue Q uses queue Q plus the number of queues.
    UpperQueuesOnOldKernels,
    /// Short of buffers at its ring's end, it leaves a stale descriptor, and then delivers a whole
    /// ring of buffers again. From then on, packets overwrite each other.
    RepeatsBuffers,
    /// The stack shares the TX ring. While that is full its packets are dropped, not queued.
    FullRingDropsStack,
}

/// The CPU on which the driver transmits for a zero-copy socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZeroCopyCpu {
    /// The CPU of the queue's interrupt, which the kick raises.
    Interrupt,
    /// The worker's CPU, inside the kick, unless an interrupt has already scheduled NAPI.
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
