//! The settings that may explain why two systems differ. Counters are left out, so that identical
//! systems compare equal.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;

use super::machine::quota::CpuQuota;
use super::nic::device::{Deferral, Device};
use super::nic::interrupts;
use super::read;
use crate::sys::netlink::nftables;

/// Sysctls that the kernel derives from the memory size are left out, as they vary between boots.
const SYSCTLS: &str = "net.core.rmem_default net.core.rmem_max net.core.wmem_default \
    net.core.wmem_max net.core.netdev_budget net.core.netdev_budget_usecs \
    net.core.netdev_max_backlog net.core.netdev_tstamp_prequeue net.core.dev_weight \
    net.core.busy_poll net.core.busy_read net.core.default_qdisc net.core.gro_normal_batch \
    net.core.rps_sock_flow_entries net.core.skb_defer_max net.core.bpf_jit_enable \
    net.core.bpf_jit_harden net.ipv4.ip_forward net.ipv4.ip_early_demux net.ipv4.udp_early_demux \
    net.ipv4.conf.all.rp_filter net.ipv4.tcp_congestion_control net.ipv4.tcp_timestamps \
    net.ipv4.tcp_sack net.ipv4.tcp_autocorking net.ipv4.tcp_tw_reuse kernel.bpf_stats_enabled \
    kernel.numa_balancing";
/// Prefixes of the kernel build options that cost time on every packet or system call.
const OPTIONS: &str = "HZ= NO_HZ_ PREEMPT= PREEMPT_NONE= PREEMPT_VOLUNTARY= PREEMPT_LAZY= \
    PREEMPT_DYNAMIC= PREEMPT_RT= IRQ_TIME_ACCOUNTING VIRT_CPU_ACCOUNTING MITIGATION_ RETPOLINE \
    RETHUNK PAGE_TABLE_ISOLATION HARDENED_USERCOPY FORTIFY_SOURCE INIT_ON_ INIT_STACK_ \
    STACKPROTECTOR RANDOMIZE_KSTACK_OFFSET RANDOM_KMALLOC SLAB_FREELIST_ LIST_HARDENED DEBUG_LIST \
    DEBUG_PREEMPT ZERO_CALL_USED_REGS CFI X86_KERNEL_IBT KASAN= UBSAN= PROVE_LOCKING MEMCG= \
    NF_TABLES=";
const FILES: [(&str, &str); 7] = [
    ("idle.driver", "/sys/devices/system/cpu/cpuidle/current_driver"),
    ("idle.governor", "/sys/devices/system/cpu/cpuidle/current_governor_ro"),
    ("cpus.isolated", "/sys/devices/system/cpu/isolated"),
    ("preemption", "/sys/kernel/debug/sched/preempt"),
    ("security_modules", "/sys/kernel/security/lsm"),
    ("netfilter.iptables", "/proc/net/ip_tables_names"),
    ("netfilter.ip6tables", "/proc/net/ip6_tables_names"),
];

pub fn gather(kernel: &str, device: Option<&Device>) -> BTreeMap<String, String> {
    let mut settings = build_options(&kernel_config(kernel).unwrap_or_default());
    let sysctls = SYSCTLS
        .split(' ')
        .map(|name| (format!("sysctl.{name}"), format!("/proc/sys/{}", name.replace('.', "/"))));
    for (key, path) in sysctls.chain(FILES.map(|(key, path)| (key.into(), path.into()))) {
        if let Some(text) = read(path) {
            settings.insert(key, words(text.split_whitespace()));
        }
    }

    let has_conntrack = Path::new("/proc/sys/net/netfilter/nf_conntrack_max").exists();
    let conntrack = if has_conntrack { "loaded" } else { "not loaded" };
    settings.insert("netfilter.conntrack".into(), conntrack.into());
    // Query nftables only if it is loaded: the query would load it, and so change the system.
    let has_nftables = Path::new("/sys/module/nf_tables").exists()
        || settings.get("config.NF_TABLES").is_some_and(|value| value == "y");
    if let Some(mut tables) = has_nftables.then(nftables::table_names).flatten() {
        tables.sort();
        settings.insert("netfilter.nftables".into(), words(tables.iter().map(String::as_str)));
    }
    settings.extend(CpuQuota::current().map(|quota| ("cpus.quota".into(), quota.in_words())));
    settings.extend(device.into_iter().flat_map(of_device));
    settings
}

fn words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let text = Vec::from_iter(words).join(" ");
    if text.is_empty() { "none".into() } else { text }
}

fn kernel_config(kernel: &str) -> Option<String> {
    read(format!("/boot/config-{kernel}")).or_else(|| {
        let file = std::fs::File::open("/proc/config.gz").ok()?;
        let mut text = String::new();
        GzDecoder::new(file).read_to_string(&mut text).ok().map(|_| text)
    })
}

fn build_options(config: &str) -> BTreeMap<String, String> {
    let prefixes: Vec<_> = OPTIONS.split(' ').collect();
    let option = |line: &str| {
        let unset =
            line.strip_prefix("# CONFIG_").and_then(|rest| rest.strip_suffix(" is not set"));
        let (name, value) = unset
            .map(|name| (name, "n"))
            .or_else(|| line.strip_prefix("CONFIG_")?.split_once('='))?;
        let whole = format!("{name}=");
        let matters = prefixes.iter().any(|start| whole.starts_with(start));
        matters.then(|| (format!("config.{name}"), value.to_owned()))
    };
    config.lines().filter_map(option).collect()
}

fn of_device(device: &Device) -> impl Iterator<Item = (String, String)> {
    let qdisc = device.link.qdisc.clone().map(|qdisc| ("qdisc".into(), qdisc));
    // One key per offload, so that a comparison names the one that differs.
    let offloads = device.features.iter().map(|name| (format!("offload.{name}"), "on".into()));
    let cpus = |irq: &u32| read(format!("/proc/irq/{irq}/smp_affinity_list"));
    let affinities = Vec::from_iter(interrupts::of(device).iter().filter_map(cpus)).join(" ");
    let affinities = (!affinities.is_empty()).then(|| ("irq_affinity".into(), affinities));
    let state = |is_on| if is_on { "on" } else { "off" }.to_owned();
    let flags = device.private_flags.iter();
    let flags = flags.map(move |(name, &is_on)| (format!("private_flag.{name}"), state(is_on)));
    let deferral = device.deferral.into_iter().flat_map(|Deferral { polls, timeout_ns }| {
        [("napi_defer_hard_irqs", polls), ("gro_flush_timeout", timeout_ns)]
    });
    let deferral = deferral.map(|(name, value)| (name.into(), value.to_string()));
    let split = device.rx_buffers.splits_headers.then(|| ("header_split".into(), state(true)));
    offloads.chain(qdisc).chain(affinities).chain(flags).chain(deferral).chain(split)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_options_that_matter_are_kept_whether_set_or_not() {
        let config = "CONFIG_HZ=250\nCONFIG_HZ_250=y\n# CONFIG_PREEMPT is not set\nCONFIG_USB=y\n";
        let expected = [("config.HZ", "250"), ("config.PREEMPT", "n")];
        assert_eq!(build_options(config), expected.map(|(k, v)| (k.into(), v.into())).into());
    }
}
