//! Describes this machine for the result.

use std::collections::{BTreeMap, BTreeSet};

use super::machine::mitigations::kernel_log;
use super::nic::device::Device;
use super::{entries, field, fields, read, settings};
use crate::sys::usage;
use results::record::{Cpu, System};

const CPUS: &str = "/sys/devices/system/cpu";
const CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0";

/// Describes this machine. The label defaults to the kernel release.
pub fn describe(label: Option<&str>, device: Option<&Device>) -> System {
    let kernel = kernel_release();
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let status = read("/proc/self/status").unwrap_or_default();
    let speculation = fields(&status).filter(|(name, _)| name.starts_with("Speculation"));
    let dmi = Dmi::read();
    let machine = format!("{} {}", dmi.vendor, dmi.product).trim().to_owned();
    System {
        label: label.unwrap_or(&kernel).into(),
        boot_id: boot_id(),
        settings: settings::gather(&kernel, device),
        kernel: Some(kernel),
        cmdline: read("/proc/cmdline"),
        os: os(),
        cpu: Some(cpu(&cpuinfo)),
        vulnerabilities: vulnerabilities(),
        speculation: speculation.map(|(name, value)| (name.into(), value.into())).collect(),
        clock_source: read(format!("{CLOCKS}/current_clocksource")),
        iommu: iommu(),
        hypervisor: dmi.hypervisor().or_else(|| hypervisor_without_dmi(&cpuinfo)).map(String::from),
        cloud: dmi.cloud().map(String::from),
        machine: (!machine.is_empty()).then_some(machine),
        nic: device.map(Device::to_record),
        null_syscall_ns: usage::null_syscall_ns(),
        ..System::default()
    }
}

fn os() -> Option<String> {
    let release = read("/etc/os-release")?;
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').into())
}

fn cpu(cpuinfo: &str) -> Cpu {
    let field = |name| field(cpuinfo, name).map(String::from);
    let arm_model = || Some(arm_model(&field("CPU implementer")?, &field("CPU part")?));
    let count = fields(cpuinfo).filter(|&(name, _)| name == "processor").count();
    Cpu {
        model: field("model name").or_else(arm_model),
        architecture: Some(rustix::system::uname().machine().to_string_lossy().into()),
        count: (count > 0).then_some(count),
        microcode: field("microcode"),
        governor: read(format!("{CPUS}/cpu0/cpufreq/scaling_governor")),
        smt: read(format!("{CPUS}/smt/control")),
    }
}

/// Arm's /proc/cpuinfo has only the numbers of arch/arm64/include/asm/cputype.h.
fn arm_model(implementer: &str, part: &str) -> String {
    match (implementer, part) {
        ("0x41", "0xd0c") => "Neoverse N1".into(),
        ("0x41", "0xd49") => "Neoverse N2".into(),
        ("0x41", "0xd40") => "Neoverse V1".into(),
        ("0x41", "0xd4f") => "Neoverse V2".into(),
        _ => format!("implementer {implementer} part {part}"),
    }
}

fn vulnerabilities() -> BTreeMap<String, String> {
    let folder = format!("{CPUS}/vulnerabilities");
    let with_state = |name| read(format!("{folder}/{name}")).map(|state| (name, state));
    entries(&folder).into_iter().filter_map(with_state).collect()
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn boot_id() -> Option<String> {
    read("/proc/sys/kernel/random/boot_id")
}

fn iommu() -> Option<String> {
    const GROUPS: &str = "/sys/kernel/iommu_groups";
    let kind =
        |group: &String| read(format!("{GROUPS}/{group}/type")).unwrap_or_else(|| "on".into());
    let kinds: BTreeSet<_> = entries(GROUPS).iter().map(kind).collect();
    let sysfs_is_there = std::path::Path::new("/sys/kernel").exists();
    sysfs_is_there
        .then(|| if kinds.is_empty() { "off".into() } else { Vec::from_iter(kinds).join(", ") })
}

/// For a guest whose DMI is unknown or absent, such as Firecracker's.
fn hypervisor_without_dmi(cpuinfo: &str) -> Option<&'static str> {
    if cfg!(target_arch = "aarch64") {
        let board = read("/sys/firmware/devicetree/base/compatible").unwrap_or_default();
        return arm_hypervisor(
            &board,
            &kernel_log(),
            !entries("/sys/bus/virtio/devices").is_empty(),
        );
    }
    field(cpuinfo, "flags")?.split(' ').find(|&flag| flag == "hypervisor")?;
    let clocks = read(format!("{CLOCKS}/available_clocksource")).unwrap_or_default();
    let known = [("kvm-clock", "kvm"), ("hyperv", "hyper-v"), ("xen", "xen")];
    Some(known.iter().find(|(clock, _)| clocks.contains(clock)).map_or("unknown", |(_, name)| name))
}

/// Arm has no CPU flag for it. A hypervisor keeps EL2 for itself, so its guests start at EL1. Where
/// the log does not say, virtual devices do.
fn arm_hypervisor(board: &str, log: &str, has_virtio: bool) -> Option<&'static str> {
    if log.contains("KVM: hypervisor services detected") {
        return Some("kvm");
    }
    let is_guest = board.contains("dummy-virt")
        || log.contains("started at EL1")
        || (has_virtio && !log.contains("started at EL2"));
    is_guest.then_some("unknown")
}

#[derive(Default)]
struct Dmi {
    vendor: String,
    product: String,
    bios: String,
    asset_tag: String,
}

impl Dmi {
    fn read() -> Self {
        let [vendor, product, bios, asset_tag] =
            ["sys_vendor", "product_name", "bios_version", "chassis_asset_tag"]
                .map(|name| read(format!("/sys/class/dmi/id/{name}")).unwrap_or_default());
        Self { vendor, product, bios, asset_tag }
    }

    fn cloud(&self) -> Option<&'static str> {
        Some(match (self.vendor.as_str(), self.asset_tag.as_str()) {
            (_, "7783-7084-3265-9085-8269-3286-77") => "azure",
            (_, "OracleCloud.com") => "oracle",
            ("Amazon EC2", _) => "aws",
            ("Xen", _) if self.bios.contains("amazon") => "aws",
            ("Google", _) if self.product == "Google Compute Engine" => "gcp",
            ("Alibaba Cloud", _) => "alibaba",
            ("DigitalOcean", _) => "digitalocean",
            ("Hetzner", _) => "hetzner",
            _ => return None,
        })
    }

    fn hypervisor(&self) -> Option<&'static str> {
        Some(match (self.vendor.as_str(), self.product.as_str()) {
            ("Microsoft Corporation", "Virtual Machine") => "hyper-v",
            ("Amazon EC2", instance) if !instance.contains(".metal") => "nitro",
            (_, "Google Compute Engine" | "KVM") => "kvm",
            ("QEMU", _) => "qemu",
            ("Xen", _) => "xen",
            ("VMware, Inc.", _) => "vmware",
            (_, "VirtualBox") => "virtualbox",
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm_guest_is_known_without_dmi() {
        let kvm = "smccc: KVM: hypervisor services detected (0x00000003)";
        let [guest, host] = [1, 2].map(|level| format!("CPU: All CPU(s) started at EL{level}"));
        for (board, log, has_virtio, expected) in [
            ("", kvm, false, Some("kvm")),
            ("linux,dummy-virt", "", false, Some("unknown")),
            ("", &guest, false, Some("unknown")),
            ("", "", true, Some("unknown")),
            ("", &host, true, None),
            ("raspberrypi,5-model-b", "", false, None),
        ] {
            assert_eq!(arm_hypervisor(board, log, has_virtio), expected, "{board} {log}");
        }
    }

    #[test]
    fn clouds_and_hypervisors_are_recognised() {
        let known = |vendor: &str, product: &str, asset_tag: &str| {
            let dmi = Dmi {
                vendor: vendor.into(),
                product: product.into(),
                asset_tag: asset_tag.into(),
                ..Dmi::default()
            };
            (dmi.cloud(), dmi.hypervisor())
        };
        let azure = "7783-7084-3265-9085-8269-3286-77";
        assert_eq!(
            known("Microsoft Corporation", "Virtual Machine", azure),
            (Some("azure"), Some("hyper-v"))
        );
        assert_eq!(known("Microsoft Corporation", "Virtual Machine", ""), (None, Some("hyper-v")));
        assert_eq!(known("Amazon EC2", "c7gn.metal", ""), (Some("aws"), None));
        assert_eq!(known("Dell Inc.", "PowerEdge R650", ""), (None, None));
    }
}
