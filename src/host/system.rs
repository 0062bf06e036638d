//! Describes this machine for the result.

use std::collections::{BTreeMap, BTreeSet};

use super::nic::device::Device;
use super::{entries, fields, read, settings};
use crate::sys::usage;
use results::record::{Cpu, System};

const CPUS: &str = "/sys/devices/system/cpu";

/// Describes this machine. The label defaults to the kernel release.
pub fn describe(label: Option<&str>, device: Option<&Device>) -> System {
    let uname = rustix::system::uname();
    let kernel = kernel_release();
    let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
    let cpu_field =
        |name: &str| fields(&cpuinfo).find(|field| field.0 == name).map(|field| field.1.to_owned());
    let status = read("/proc/self/status").unwrap_or_default();
    let vulnerability =
        |name: String| Some((name.clone(), read(format!("{CPUS}/vulnerabilities/{name}"))?));
    let dmi = Dmi::read();
    let is_guest =
        cpu_field("flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
    System {
        label: label.map_or_else(|| kernel.clone(), str::to_owned),
        tags: BTreeMap::new(),
        boot_id: boot_id(),
        settings: settings::gather(&kernel, device),
        kernel: Some(kernel),
        cmdline: read("/proc/cmdline"),
        os: read("/etc/os-release").and_then(|text| {
            text.lines().find_map(|line| {
                Some(line.strip_prefix("PRETTY_NAME=")?.trim_matches('"').to_owned())
            })
        }),
        cpu: Some(Cpu {
            // Arm's /proc/cpuinfo has no model name, only numbers.
            model: cpu_field("model name").or_else(|| {
                Some(format!(
                    "implementer {} part {}",
                    cpu_field("CPU implementer")?,
                    cpu_field("CPU part")?
                ))
            }),
            architecture: Some(uname.machine().to_string_lossy().into_owned()),
            count: Some(fields(&cpuinfo).filter(|field| field.0 == "processor").count())
                .filter(|&count| count > 0),
            microcode: cpu_field("microcode"),
            governor: read(format!("{CPUS}/cpu0/cpufreq/scaling_governor")),
            smt: read(format!("{CPUS}/smt/control")),
        }),
        vulnerabilities: entries(format!("{CPUS}/vulnerabilities"))
            .into_iter()
            .filter_map(vulnerability)
            .collect(),
        speculation: fields(&status)
            .filter(|field| field.0.starts_with("Speculation"))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect(),
        clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        iommu: iommu(),
        hypervisor: dmi
            .hypervisor()
            .map(str::to_owned)
            .or_else(|| is_guest.then(paravirtual_hypervisor)),
        cloud: dmi.cloud().map(str::to_owned),
        machine: Some(format!("{} {}", dmi.vendor, dmi.product).trim().to_owned())
            .filter(|name| !name.is_empty()),
        mitigations: None,
        nic: device.map(Device::to_record),
        null_syscall_ns: usage::null_syscall_ns(),
    }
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

/// Guesses the hypervisor from the clock sources, for guests without DMI such as Firecracker's.
fn paravirtual_hypervisor() -> String {
    let clocks = read("/sys/devices/system/clocksource/clocksource0/available_clocksource")
        .unwrap_or_default();
    let by_clock = [("kvm-clock", "kvm"), ("hyperv", "hyper-v"), ("xen", "xen")]
        .into_iter()
        .find(|(clock, _)| clocks.contains(clock));
    by_clock.map_or("unknown", |(_, name)| name).to_owned()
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
