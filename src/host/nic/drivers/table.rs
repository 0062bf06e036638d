//! The drivers, as of Linux 7.3. The first row that matches is taken.

use std::time::Duration;

use super::facts::{
    Chunk, Driver, Fact, Rule, VendorBuild, Xdp, XdpTransmit, ZeroCopyCpu, ZeroCopyRule,
};
use crate::sys::ethtool::DriverInfo;
use crate::sys::netlink::link::Link;

impl Driver {
    pub fn of(info: &DriverInfo, link: &Link) -> &'static Self {
        let known = DRIVERS.iter().find(|driver| {
            driver.name == info.name
                && driver.vendor_build.is_none_or(|build| build.matches(&info.version))
        });
        let is_software = link.kind.is_some() || link.is_loopback;
        known.unwrap_or(if is_software { &SOFTWARE } else { &UNKNOWN })
    }
}

const fn by<T>(value: T, source: &'static str) -> Fact<T> {
    Fact { value, source }
}

const fn default<T>(value: T) -> Fact<T> {
    by(value, "")
}

const fn seconds(count: u64, source: &'static str) -> Fact<Duration> {
    by(Duration::from_secs(count), source)
}

/// The defaults for a known driver.
const USUAL: Driver = Driver {
    name: "",
    vendor_build: None,
    is_tested: false,
    is_cloud_or_vf: false,
    xdp: default(Xdp::None),
    version_without_xdp: default(None),
    xdp_transmit: default(XdpTransmit::AnyCpu),
    mtu_limit: default(None),
    takes_multi_buffer: default(false),
    rules: &[],
    rules_hide_features: default(false),
    other_refusals: default(None),
    chunk: default(Chunk::HoldsMtu),
    zero_copy_rule: default(None),
    zero_copy_cpu: default(ZeroCopyCpu::Interrupt),
    has_tx_irqs_first: default(false),
    drops: default(&[]),
    drops_lag: default(Duration::ZERO),
    tx_packets_lag: default(Duration::ZERO),
    hashes_udp_ports: default(None),
};

/// Software devices such as bridges, VLANs and `lo`, which have no rings.
pub const SOFTWARE: Driver = Driver { xdp: default(Xdp::Unknown), ..USUAL };

/// Cautious values that suit most drivers, at the cost of more memory and longer waits.
pub const UNKNOWN: Driver = Driver {
    name: "any other",
    xdp: default(Xdp::Unknown),
    chunk: default(Chunk::Large),
    drops: default(&[&["link.rx_missed_errors", "link.rx_over_errors", "link.rx_fifo_errors"]]),
    drops_lag: seconds(2, ""),
    tx_packets_lag: seconds(10, ""),
    ..USUAL
};

const ENA: Driver = Driver {
    name: "ena",
    is_cloud_or_vf: true,
    xdp: by(Xdp::Native, "ena_set_channels"),
    mtu_limit: by(Some(3498), "ena_xdp_allowed"),
    rules: &[by(Rule::HalfTheQueues, "ena_xdp_legal_queue_count")],
    rules_hide_features: by(true, "ena_set_channels"),
    // In Linux 6.12 and later rx_dropped includes XDP_DROP, which is `xdp-count`'s verdict on every
    // test packet. Amazon's releases before 2.13 take this row too, and may use the second counter.
    drops: by(
        &[&["link.rx_dropped - queue_*_rx_xdp_drop", "link.rx_over_errors"]],
        "ena_get_stats64",
    ),
    drops_lag: seconds(1, "ena_keep_alive_wd"),
    hashes_udp_ports: by(Some(true), "ena_com_set_default_hash_ctrl"),
    ..USUAL
};

const AMAZON_ENA: Driver = Driver {
    vendor_build: Some(VendorBuild { vendor: "Amazon's", suffix: 'g', since: (2, 13) }),
    xdp: by(Xdp::ZeroCopy, "ena_xsk_pool_enable"),
    chunk: by(Chunk::Large, "ena_is_xsk_pool_params_allowed"),
    zero_copy_rule: by(Some(ZeroCopyRule::FullRingDropsStack), "ena_start_xmit"),
    zero_copy_cpu: by(ZeroCopyCpu::Worker, "ena_xdp_xsk_wakeup"),
    drops: by(&[&["link.rx_dropped", "link.rx_over_errors"]], "ena_get_stats64"),
    ..ENA
};

const AMAZON_ENA_2_14: Driver = Driver {
    vendor_build: Some(VendorBuild { vendor: "Amazon's", suffix: 'g', since: (2, 14) }),
    takes_multi_buffer: by(true, "ena_xdp_is_mtu_legal"),
    ..AMAZON_ENA
};

pub const DRIVERS: &[Driver] = &[
    Driver {
        name: "bnxt_en",
        xdp: by(Xdp::Native, "bnxt_xdp_set"),
        mtu_limit: by(Some(3502), "bnxt_xdp_set"),
        takes_multi_buffer: by(true, "bnxt_xdp_set"),
        rules: &[by(Rule::CombinedQueues, "bnxt_xdp_set")],
        other_refusals: by(
            Some("it needs a spare TX ring for each queue, so try fewer: ethtool -L"),
            "bnxt_check_rings",
        ),
        drops: by(&[&["link.rx_missed_errors", "[*]: rx_discards"]], "bnxt_get_ring_stats"),
        drops_lag: seconds(1, "bnxt_timer"),
        tx_packets_lag: seconds(1, "bnxt_timer"),
        hashes_udp_ports: by(Some(true), "bnxt_set_dflt_rss_hash_type"),
        ..USUAL
    },
    Driver {
        name: "e1000e",
        is_tested: true,
        xdp: by(Xdp::None, "e1000e_netdev_ops"),
        drops: by(&[&["rx_missed_errors"]], "e1000e_update_stats"),
        ..USUAL
    },
    Driver {
        vendor_build: Some(VendorBuild { vendor: "Amazon's", suffix: 'g', since: (2, 17) }),
        // XDP has no queues of its own any more.
        rules: &[],
        xdp_transmit: by(
            XdpTransmit::Harmful("lets XDP frames fill the ring that the host's own packets need"),
            "ena_xdp_xmit",
        ),
        ..AMAZON_ENA_2_14
    },
    AMAZON_ENA_2_14,
    AMAZON_ENA,
    ENA,
    Driver {
        name: "gve",
        is_cloud_or_vf: true,
        xdp: by(Xdp::ZeroCopy, "gve_set_netdev_xdp_features"),
        version_without_xdp: by(Some("1.0.0"), "gve_netdev_ops"),
        mtu_limit: by(Some(2032), "gve_verify_xdp_configuration"),
        rules: &[
            // Older versions call hardware GRO LRO.
            by(Rule::NoLro, "gve_verify_xdp_configuration"),
            by(Rule::NoHardwareGro, "gve_verify_xdp_configuration"),
            by(Rule::NoHeaderSplit, "gve_verify_xdp_configuration"),
            by(Rule::RxBufferLen(2048), "gve_verify_xdp_configuration"),
            by(Rule::HalfTheQueues, "gve_verify_xdp_configuration"),
        ],
        chunk: by(Chunk::HoldsMaxMtu, "gve_xsk_pool_enable"),
        zero_copy_cpu: by(ZeroCopyCpu::Worker, "gve_xsk_wakeup"),
        has_tx_irqs_first: by(true, "gve_rx_idx_to_ntfy"),
        drops: by(
            &[&["rx_no_buffers_posted[*]", "rx_queue_drop_cnt[*]"], &["rx_xdp_alloc_fails[*]"]],
            "gve_get_ethtool_stats",
        ),
        drops_lag: seconds(20, "gve_alloc_stats_report"),
        ..USUAL
    },
    Driver {
        name: "hv_netvsc",
        is_cloud_or_vf: true,
        xdp: by(Xdp::Native, "netvsc_xdp_set"),
        mtu_limit: by(Some(3506), "netvsc_xdp_set"),
        rules: &[by(Rule::NoLro, "netvsc_xdp_set")],
        ..USUAL
    },
    Driver {
        name: "i40e",
        xdp: by(Xdp::ZeroCopy, "i40e_xsk_pool_enable"),
        xdp_transmit: by(XdpTransmit::CpuIsQueue, "i40e_xdp_xmit"),
        mtu_limit: by(Some(3046), "i40e_xdp_setup"),
        takes_multi_buffer: by(true, "i40e_xdp_setup"),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "i40e_xsk_wakeup"),
        // Older versions count a full ring in rx_dropped.
        drops: by(
            &[&["rx_missed_errors", "rx_dropped"], &["port.rx_discards"]],
            "i40e_update_vsi_stats",
        ),
        ..USUAL
    },
    Driver {
        name: "iavf",
        is_cloud_or_vf: true,
        xdp: by(Xdp::None, "iavf_netdev_ops"),
        drops: by(&[&["rx_discards"]], "iavf_virtchnl_completion"),
        drops_lag: seconds(3, "iavf_watchdog_task"),
        tx_packets_lag: seconds(3, "iavf_watchdog_task"),
        ..USUAL
    },
    Driver {
        name: "ice",
        xdp: by(Xdp::ZeroCopy, "ice_xsk_pool_setup"),
        mtu_limit: by(Some(3046), "ice_xdp_setup_prog"),
        takes_multi_buffer: by(true, "ice_xdp_setup_prog"),
        other_refusals: by(
            Some("it needs a free TX queue for every second CPU, so try fewer: ethtool -L"),
            "ice_vsi_determine_xdp_res",
        ),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "ice_xsk_wakeup"),
        drops: by(&[&["rx_dropped"], &["rx_dropped.nic"]], "ice_update_vsi_stats"),
        hashes_udp_ports: by(Some(true), "ice_vsi_set_rss_flow_fld"),
        ..USUAL
    },
    Driver {
        name: "idpf",
        is_cloud_or_vf: true,
        xdp: by(Xdp::ZeroCopy, "idpf_xsk_pool_setup"),
        takes_multi_buffer: by(true, "idpf_xdp_setup_prog"),
        other_refusals: by(
            Some("it needs spare TX queues, so try fewer: ethtool -L"),
            "idpf_xdp_setup_prog",
        ),
        zero_copy_cpu: by(ZeroCopyCpu::QueueNumber, "libeth_xsk_wakeup"),
        drops: by(&[&["link.rx_dropped"]], "idpf_get_stats64"),
        drops_lag: seconds(10, "idpf_statistics_task"),
        tx_packets_lag: seconds(10, "idpf_statistics_task"),
        ..USUAL
    },
    Driver {
        name: "igb",
        is_tested: true,
        xdp: by(Xdp::ZeroCopy, "igb_xsk_pool_enable"),
        mtu_limit: by(Some(3046), "igb_xdp_setup"),
        // The NIC takes the buffer's size in whole KiB, so it would use 1024 bytes of a small
        // chunk.
        chunk: by(Chunk::Large, "igb_setup_srrctl"),
        zero_copy_rule: by(Some(ZeroCopyRule::RepeatsBuffers), "igb_alloc_rx_buffers_zc"),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "igb_xsk_wakeup"),
        drops: by(&[&["rx_fifo_errors"]], "igb_update_stats"),
        hashes_udp_ports: by(Some(false), "igb_setup_mrqc"),
        ..USUAL
    },
    Driver {
        name: "igc",
        xdp: by(Xdp::ZeroCopy, "igc_xdp_enable_pool"),
        mtu_limit: by(Some(1500), "igc_xdp_set_prog"),
        chunk: by(Chunk::Large, "igc_configure_rx_ring"),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "igc_xsk_wakeup"),
        drops: by(&[&["rx_fifo_errors"]], "igc_update_stats"),
        hashes_udp_ports: by(Some(false), "igc_setup_mrqc"),
        ..USUAL
    },
    Driver {
        name: "ixgbe",
        xdp: by(Xdp::ZeroCopy, "ixgbe_xsk_pool_enable"),
        mtu_limit: by(Some(3050), "ixgbe_xdp_setup"),
        rules: &[
            by(Rule::NoLro, "ixgbe_xdp_setup"),
            by(Rule::NoVirtualFunctions, "ixgbe_xdp_setup"),
        ],
        other_refusals: by(
            Some("it refuses XDP with DCB on, or with over 128 CPUs (boot with nr_cpus=128)"),
            "ixgbe_xdp_setup",
        ),
        chunk: by(Chunk::Large, "ixgbe_configure_srrctl"),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "ixgbe_xsk_wakeup"),
        drops: by(&[&["rx_no_dma_resources"], &["rx_missed_errors"]], "ixgbe_update_stats"),
        hashes_udp_ports: by(Some(false), "ixgbe_setup_mrqc"),
        ..USUAL
    },
    Driver {
        name: "ixgbevf",
        is_cloud_or_vf: true,
        xdp: by(Xdp::NoRedirect, "ixgbevf_run_xdp"),
        xdp_transmit: by(XdpTransmit::None, "ixgbevf_netdev_ops"),
        hashes_udp_ports: by(Some(false), "ixgbevf_setup_vfmrqc"),
        ..USUAL
    },
    Driver {
        name: "mana",
        is_cloud_or_vf: true,
        xdp: by(Xdp::Native, "mana_xdp_set"),
        xdp_transmit: by(
            XdpTransmit::Harmful("counts the XDP frames that it drops as sent, and logs each one"),
            "mana_xdp_xmit",
        ),
        mtu_limit: by(Some(3506), "mana_xdp_set"),
        drops: by(&[&["hc_rx_discards_no_wqe", "link.rx_missed_errors"]], "mana_get_stats64"),
        drops_lag: seconds(2, "mana_gf_stats_work_handler"),
        ..USUAL
    },
    Driver {
        name: "mlx4_en",
        xdp: by(Xdp::Native, "mlx4_xdp_set"),
        xdp_transmit: by(XdpTransmit::None, "mlx4_netdev_ops"),
        mtu_limit: by(Some(3498), "mlx4_xdp_set"),
        drops: by(&[&["rx_dropped", "rx_fifo_errors"]], "mlx4_en_DUMP_ETH_STATS"),
        drops_lag: seconds(1, "mlx4_en_do_get_stats"),
        tx_packets_lag: seconds(1, "mlx4_en_do_get_stats"),
        hashes_udp_ports: by(Some(true), "mlx4_en_config_rss_steer"),
        ..USUAL
    },
    Driver {
        name: "mlx5_core",
        xdp: by(Xdp::ZeroCopy, "mlx5e_set_xdp_feature"),
        xdp_transmit: by(XdpTransmit::CpuIsQueue, "mlx5e_xdp_xmit"),
        mtu_limit: by(Some(3498), "mlx5e_params_validate_xdp"),
        takes_multi_buffer: by(true, "mlx5e_params_validate_xdp"),
        rules: &[
            by(Rule::NoLro, "mlx5e_xdp_allowed"),
            by(Rule::NoHardwareGro, "mlx5e_xdp_allowed"),
        ],
        rules_hide_features: by(true, "mlx5e_set_xdp_feature"),
        zero_copy_rule: by(Some(ZeroCopyRule::UpperQueuesOnOldKernels), "mlx5e_xsk_setup_pool"),
        zero_copy_cpu: by(ZeroCopyCpu::Interrupt, "mlx5e_xsk_wakeup"),
        drops: by(&[&["rx_out_of_buffer"], &["rx_discards_phy"]], "mlx5e_get_stats"),
        hashes_udp_ports: by(Some(true), "mlx5e_rss_get_default_tt_config"),
        ..USUAL
    },
    Driver {
        name: "veth",
        is_tested: true,
        xdp: by(Xdp::Native, "veth_xdp_set"),
        mtu_limit: by(Some(3506), "veth_xdp_set"),
        takes_multi_buffer: by(true, "veth_xdp_set"),
        other_refusals: by(
            Some(
                "it needs as many RX queues as its peer has TX queues (ethtool -L), and on an old kernel a peer MTU of 3506 at most",
            ),
            "veth_xdp_set",
        ),
        ..USUAL
    },
    Driver {
        name: "virtio_net",
        is_tested: true,
        is_cloud_or_vf: true,
        xdp: by(Xdp::ZeroCopy, "virtnet_xsk_pool_enable"),
        mtu_limit: by(Some(3506), "virtnet_xdp_set"),
        takes_multi_buffer: by(true, "virtnet_xdp_set"),
        other_refusals: by(
            Some("the hypervisor may not let it switch its receive offloads off"),
            "virtnet_xdp_set",
        ),
        zero_copy_rule: by(Some(ZeroCopyRule::VirtioFeatures), "virtnet_xsk_pool_enable"),
        zero_copy_cpu: by(ZeroCopyCpu::Worker, "virtnet_xsk_wakeup"),
        ..USUAL
    },
    Driver {
        name: "vmxnet3",
        is_tested: true,
        xdp: by(Xdp::Native, "vmxnet3_xdp_set"),
        mtu_limit: by(Some(3494), "vmxnet3_xdp_set"),
        drops: by(&[&["pkts rx OOB"]], "vmxnet3_get_ethtool_stats"),
        ..USUAL
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, version: &str) -> &'static Driver {
        let info = DriverInfo { name: name.into(), version: version.into(), ..Default::default() };
        Driver::of(&info, &Link::default())
    }

    #[test]
    fn amazons_ena_is_told_from_mainline_by_its_version() {
        let since = |version| of("ena", version).vendor_build.map(|build| build.since);
        assert_eq!(since("6.8.0-1021-aws"), None);
        assert_eq!(since("2.13.3g"), Some((2, 13)));
        assert_eq!(since("2.17.0g"), Some((2, 17)));
        assert_eq!(since("3.0.0g"), Some((2, 17)));
    }

    #[test]
    fn an_unknown_driver_gets_the_cautious_values() {
        let driver = of("newnic", "1.0");
        assert_eq!(driver.chunk.value, Chunk::Large);
        assert!(driver.drops_lag.value >= Duration::from_secs(2));
        assert!(driver.tx_packets_lag.value >= Duration::from_secs(10));
    }
}
