//! Each mitigation, its boot flag, and how to tell that it is in force.
//!
//! The flags are from the kernel's Documentation/admin-guide/kernel-parameters.txt. The states are
//! from arch/x86/kernel/cpu/bugs.c and arch/arm64/kernel/proton-pack.c. A state that begins with
//! `Vulnerable` can still cost time, and one that begins with `Mitigation` can be the hardware's.

use results::record::System;

/// Arm's `cpu_show_spectre_v2` says this in place of what it mitigates, and only if that includes BHB.
const ARM_WITH_BPF: &str = "Vulnerable: Unprivileged eBPF enabled";

/// What a booted kernel shows of its mitigations.
pub struct BootState<'a> {
    pub system: &'a System,
    /// /proc/cmdline, which a record does not have whole.
    pub cmdline: &'a str,
    /// The `flags` line of /proc/cpuinfo.
    pub cpu_flags: &'a str,
    pub log: &'a str,
}

pub struct Mitigation {
    pub name: &'static str,
    /// Turns it off.
    pub flag: &'static str,
    /// Its file in /sys/devices/system/cpu/vulnerabilities, if it has one.
    pub file: &'static str,
    /// One VERW instruction serves all of these, and stays until the last is off.
    pub uses_verw: bool,
    architecture: Option<&'static str>,
    /// Whether the text of its file shows it in force.
    is_shown: fn(&str) -> bool,
    /// Whether it is in force though its file does not show that.
    is_hidden: fn(&BootState<'_>) -> bool,
}

const fn x86(name: &'static str, flag: &'static str, is_shown: fn(&str) -> bool) -> Mitigation {
    let architecture = Some("x86_64");
    let is_hidden = |_: &BootState<'_>| false;
    Mitigation { name, flag, file: name, uses_verw: false, architecture, is_shown, is_hidden }
}

const fn arm(name: &'static str, flag: &'static str, test: fn(&str) -> bool) -> Mitigation {
    Mitigation { architecture: Some("aarch64"), ..x86(name, flag, test) }
}

const fn verw(name: &'static str, flag: &'static str) -> Mitigation {
    Mitigation { uses_verw: true, ..x86(name, flag, |state| state.contains(": Clear ")) }
}

const fn hardening(
    name: &'static str,
    flag: &'static str,
    is_hidden: fn(&BootState<'_>) -> bool,
) -> Mitigation {
    Mitigation { file: "", architecture: None, is_hidden, ..x86(name, flag, |_| false) }
}

fn is_mitigated(state: &str) -> bool {
    state.starts_with("Mitigation")
}

pub const MITIGATIONS: [Mitigation; 23] = [
    // On a CPU that is not affected, sysfs does not show that PTI was forced on.
    Mitigation {
        file: "meltdown",
        is_hidden: |boot| boot.cpu_flags.split(' ').any(|flag| flag == "pti"),
        ..x86("pti", "nopti", is_mitigated)
    },
    // KASLR forces it on CPUs without E0PD, such as Graviton2.
    Mitigation {
        file: "meltdown",
        is_hidden: |boot| boot.log.contains("detected: Kernel page table isolation"),
        ..arm("pti", "kpti=0", is_mitigated)
    },
    x86("spectre_v1", "nospectre_v1", |state| state.contains("usercopy/swapgs barriers")),
    x86("spectre_v2", "nospectre_v2", |state| {
        is_mitigated(state) || state.starts_with("Vulnerable: ")
    }),
    Mitigation {
        is_hidden: |boot| {
            boot.system.vulnerabilities.get("spectre_v2").is_some_and(|state| state == ARM_WITH_BPF)
                && boot.log.contains("detected: Spectre-v2")
        },
        ..arm("spectre_v2", "nospectre_v2", |state| state.contains("Branch predictor hardening"))
    },
    Mitigation {
        file: "spectre_v2",
        ..x86("spectre_bhi", "spectre_bhi=off", |state| {
            state.contains("BHI: BHI_DIS_S") || state.contains("BHI: SW loop")
        })
    },
    Mitigation {
        file: "spectre_v2",
        ..arm("spectre_bhb", "nospectre_bhb", |state| {
            state.ends_with(", BHB") || state == ARM_WITH_BPF
        })
    },
    // Enhanced IBRS belongs to spectre_v2, and stays with `retbleed=off`.
    x86("retbleed", "retbleed=off", |state| is_mitigated(state) && !state.contains("Enhanced")),
    x86("spec_rstack_overflow", "spec_rstack_overflow=off", |state| {
        let is_idle = state.contains("SMT disabled") || state.contains("VMEXIT");
        (is_mitigated(state) && !is_idle) || state.starts_with("Vulnerable: Safe RET")
    }),
    x86("indirect_target_selection", "indirect_target_selection=off", |state| {
        is_mitigated(state) && !state.contains("Vulnerable")
    }),
    verw("mds", "mds=off"),
    verw("tsx_async_abort", "tsx_async_abort=off"),
    verw("mmio_stale_data", "mmio_stale_data=off"),
    verw("reg_file_data_sampling", "reg_file_data_sampling=off"),
    x86("tsa", "tsa=off", |state| state.contains(": Clear ") && !state.ends_with(": VM")),
    x86("gather_data_sampling", "gather_data_sampling=off", |state| {
        is_mitigated(state) && !state.contains("locked")
    }),
    x86("srbds", "srbds=off", |state| state == "Mitigation: Microcode"),
    // "Via prctl" leaves it off for every thread that does not ask.
    x86("spec_store_bypass", "spec_store_bypass_disable=off", |state| state.ends_with("disabled")),
    // The kernel turns it on for itself at each entry.
    arm("spec_store_bypass", "ssbd=force-off", is_mitigated),
    hardening("init_on_alloc", "init_on_alloc=0", |boot| {
        boot.clears_heap("alloc", "init_on_alloc", "INIT_ON_ALLOC_DEFAULT_ON")
    }),
    hardening("init_on_free", "init_on_free=0", |boot| {
        boot.clears_heap("free", "init_on_free", "INIT_ON_FREE_DEFAULT_ON")
    }),
    hardening("hardened_usercopy", "hardened_usercopy=off", |boot| {
        let default = boot.option("HARDENED_USERCOPY_DEFAULT_ON").unwrap_or(true);
        // The flag came in 4.19.
        boot.option("HARDENED_USERCOPY") == Some(true)
            && version(boot.system.kernel.as_deref().unwrap_or_default()) >= vec![4, 19]
            && boot.flag("hardened_usercopy").unwrap_or(default)
    }),
    hardening("randomize_kstack_offset", "randomize_kstack_offset=off", |boot| {
        let default = boot.option("RANDOMIZE_KSTACK_OFFSET_DEFAULT");
        default.is_some_and(|default| boot.flag("randomize_kstack_offset").unwrap_or(default))
    }),
];

impl Mitigation {
    pub fn applies_to(&self, system: &System) -> bool {
        let actual = system.cpu.as_ref().and_then(|cpu| cpu.architecture.as_deref());
        self.architecture.is_none() || self.architecture == actual
    }

    /// Whether `system` was recorded with a mitigation of this name in force.
    pub fn is_listed_by(&self, system: &System) -> bool {
        system.mitigations.as_ref().is_some_and(|all| all.contains_key(self.name))
    }

    /// `None` unless it is in force.
    pub fn state(&self, evidence: &BootState<'_>) -> Option<String> {
        let state = evidence.system.vulnerabilities.get(self.file).map_or("", String::as_str);
        let shown = (self.is_shown)(state).then_some(state);
        let shown = shown.or_else(|| (self.is_hidden)(evidence).then_some("on"));
        shown.filter(|_| self.applies_to(evidence.system)).map(str::to_owned)
    }
}

impl BootState<'_> {
    /// By the line that `report_meminit` logs, or without it by the command line and the build.
    fn clears_heap(&self, when: &str, flag: &str, default: &str) -> bool {
        match self.log.lines().find(|line| line.contains("mem auto-init: stack:")) {
            Some(line) => line.contains(&format!("heap {when}:on")),
            None => self.option(default).is_some_and(|default| self.flag(flag).unwrap_or(default)),
        }
    }

    /// `None` if the kernel has no such build option.
    fn option(&self, name: &str) -> Option<bool> {
        self.system.settings.get(&format!("config.{name}")).map(|value| value == "y")
    }

    /// The value of a boolean boot flag, unless the kernel logged that it does not know the flag.
    fn flag(&self, name: &str) -> Option<bool> {
        let mut lines = self.log.lines();
        if lines.any(|line| line.contains("Unknown kernel command line") && line.contains(name)) {
            return None;
        }
        let words = self.cmdline.split(' ').take_while(|word| *word != "--");
        let value = words.filter_map(|word| word.strip_prefix(name)?.strip_prefix('=')).last()?;
        Some(matches!(value, "1" | "y" | "Y" | "on"))
    }
}

/// The numbers that a kernel's release begins with.
pub fn version(release: &str) -> Vec<u32> {
    release.split(['.', '-']).map_while(|number| number.parse().ok()).collect()
}
