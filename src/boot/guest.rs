//! The description of a guest machine, and how its boot ended.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::kernel::Kernel;
use crate::cancel::Cancel;
use crate::host::machine::topology::cpu_field;
use results::error::{Error, Result};

/// A machine to boot: `Guest { cpus: 2, ..Guest::new(&kernel) }`.
#[derive(Clone)]
pub struct Guest<'a> {
    pub kernel: &'a Kernel,
    /// Kernel parameters. They are appended to the built-in ones, and so override them.
    pub cmdline: String,
    pub cpus: u32,
    /// One of QEMU's CPU models. Defaults to the most that the acceleration offers.
    pub cpu_model: Option<String>,
    pub memory_mib: u32,
    pub acceleration: Acceleration,
    /// Each pair is two NICs on a hub of their own. They are `nic0` and `nic1`, `nic2` and `nic3`
    /// and so on, both in the guest and to QEMU's monitor. Their drivers are loaded.
    pub nic_pairs: Vec<Nic>,
    /// Modules to load, in this order and with their dependencies, before the script starts.
    pub modules: Vec<String>,
    /// Host programs, by path or by name, to put on the guest's PATH with their libraries.
    pub programs: Vec<PathBuf>,
    /// Paths in the guest, and their contents. Scripts and ELF files are executable.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The time limit for the boot and the script together, on the host's clock.
    pub deadline: Duration,
    pub cancel: Cancel,
    /// Defaults to `$XDPBENCH_QEMU`, then to `qemu-system-x86_64` on PATH.
    pub qemu: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Acceleration {
    Kvm,
    Emulated,
    /// Emulated, with a clock that advances one nanosecond per instruction, of any CPU. The CPUs
    /// take turns.
    #[strum(serialize = "icount")]
    CountInstructions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nic {
    /// Needs QEMU 8.0 or later.
    Igb,
    /// Has one queue, because a QEMU hub offers no more.
    Virtio,
    /// Without `iommu_platform`, as ordinary VMs have it, and so without zero-copy.
    PlainVirtio,
    /// Sends at most 4,000 frames per second, so that a sender can fill its queue.
    SlowVirtio,
    E1000e,
    /// Has LRO.
    Vmxnet3,
}

/// How a boot ended, and what had been written by then.
#[derive(Debug)]
pub struct Boot {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub console: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The script ran to its end, with this exit status.
    Exited(u8),
    /// The deadline passed first.
    Hung,
    /// The kernel printed nothing, and was given up before the deadline.
    Silent,
    /// The machine stopped first: a panic, an oops or a reset.
    Panicked,
}

impl<'a> Guest<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self {
            kernel,
            cmdline: String::new(),
            cpus: 1,
            cpu_model: None,
            memory_mib: 512,
            acceleration: Acceleration::Emulated,
            nic_pairs: Vec::new(),
            modules: Vec::new(),
            programs: Vec::new(),
            files: Vec::new(),
            deadline: Duration::from_secs(120),
            cancel: Cancel::default(),
            qemu: None,
        }
    }

    /// Each NIC's model, name and MAC address. The guest finds it by the address, and gives it the
    /// name that QEMU uses.
    pub(super) fn nics(&self) -> impl Iterator<Item = (Nic, String, String)> {
        let models = self.nic_pairs.iter().flat_map(|&model| [model; 2]).enumerate();
        models.map(|(index, model)| {
            (model, format!("nic{index}"), format!("52:54:00:00:00:{index:02x}"))
        })
    }
}

impl Acceleration {
    /// /dev/kvm may open on a CPU that cannot run a guest, which then hangs.
    pub fn check_kvm() -> Result<()> {
        if !cpu_field("flags").split(' ').any(|flag| matches!(flag, "vmx" | "svm")) {
            return Err(Error::new("this CPU has neither vmx nor svm").remedy("use emulation"));
        }
        File::options().read(true).write(true).open("/dev/kvm").map(drop).map_err(|error| {
            Error::new(format!("opening /dev/kvm: {error}"))
                .remedy("join the kvm group, or use emulation")
        })
    }
}

impl Boot {
    /// The console's first message about a fatal fault, without its timestamp.
    pub fn panic_message(&self) -> Option<&str> {
        const OPENINGS: [&str; 4] = ["BUG: ", "kernel BUG at", "Oops: ", "Kernel panic"];
        self.console
            .lines()
            .find_map(|line| line.get(OPENINGS.iter().find_map(|opening| line.find(opening))?..))
    }

    /// The console's last lines: enough for a panic's message and its call trace.
    pub fn console_tail(&self) -> String {
        let lines: Vec<_> = self.console.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }
}

impl Nic {
    /// QEMU's device, and the guest's modules for it.
    pub(super) fn device_and_drivers(self) -> (&'static str, &'static [&'static str]) {
        const VIRTIO: &[&str] = &["virtio_pci", "virtio_net"];
        match self {
            Self::Igb => ("igb", &["igb"]),
            // Zero-copy needs the DMA API, which virtio uses only behind a platform IOMMU.
            Self::Virtio => ("virtio-net-pci,iommu_platform=on,disable-legacy=on", VIRTIO),
            Self::PlainVirtio => ("virtio-net-pci", VIRTIO),
            Self::SlowVirtio => ("virtio-net-pci,tx=timer,x-txtimer=2000000,x-txburst=8", VIRTIO),
            Self::Vmxnet3 => ("vmxnet3", &["vmxnet3"]),
            Self::E1000e => ("e1000e", &["e1000e"]),
        }
    }
}
