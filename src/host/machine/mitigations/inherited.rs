//! Mitigations that an x86 CPU keeps through kexec, while the new kernel says that they are off.
//!
//! `spectre_v2_apply_mitigation` sets EFER's bit for Automatic IBRS and nothing clears it, and
//! `setup_real_mode` hands it to every CPU. `cpu_select_mitigations` clears SPEC_CTRL's bits only
//! in its own copy, so the boot CPU may keep them. `x86_spec_ctrl_setup_ap` writes the other CPUs'.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::host::machine::topology::cpu_field;

const EFER: u64 = 0xc000_0080;
const SPEC_CTRL: u64 = 0x48;

/// A boot's files in /sys/devices/system/cpu/vulnerabilities.
pub type States = BTreeMap<String, String>;

/// One bit of a model-specific register.
struct MsrBit {
    name: &'static str,
    register: u64,
    bit: u32,
    file: &'static str,
    /// Whether a kernel whose file says this has set the bit.
    is_set_in: fn(&str) -> bool,
}

const fn spec_ctrl(
    name: &'static str,
    bit: u32,
    file: &'static str,
    is_set_in: fn(&str) -> bool,
) -> MsrBit {
    MsrBit { name, register: SPEC_CTRL, bit, file, is_set_in }
}

const IBRS: MsrBit = spec_ctrl("IBRS", 0, "spectre_v2", |state| {
    // Later clauses name IBRS_FW and PBRSB-eIBRS, whatever the mode.
    state.split([';', ',']).next().is_some_and(|mode| mode.contains("IBRS"))
});
/// What AMD has in its place. sysfs has the same words for both.
const AUTOMATIC_IBRS: MsrBit = MsrBit { name: "Automatic IBRS", register: EFER, bit: 21, ..IBRS };
const OTHERS: [MsrBit; 3] = [
    spec_ctrl("STIBP", 1, "spectre_v2", |state| {
        state.contains("STIBP: always-on") || state.contains("STIBP: forced")
    }),
    spec_ctrl("SSBD", 2, "spec_store_bypass", |state| state.ends_with("Bypass disabled")),
    spec_ctrl("BHI_DIS_S", 10, "spectre_v2", |state| state.contains("BHI_DIS_S")),
];

/// Each has the words that say what was left on.
#[derive(Debug, PartialEq, Eq)]
pub enum Inherited {
    /// Every CPU has it, and nothing else was left on.
    AutomaticIbrs(String),
    OnCpu0(String),
}

/// What `earlier` boots have left on in this one, for work that does or does not use CPU 0.
pub fn find(earlier: &[&States], now: &States, uses_cpu_0: bool) -> Option<Inherited> {
    let is_amd = matches!(cpu_field("vendor_id").as_str(), "AuthenticAMD" | "HygonGenuine");
    find_with(earlier, now, uses_cpu_0, is_amd, read_register)
}

fn find_with(
    earlier: &[&States],
    now: &States,
    uses_cpu_0: bool,
    is_amd: bool,
    read_register: impl Fn(u64) -> Option<u64>,
) -> Option<Inherited> {
    let mut controls = OTHERS.iter().chain([if is_amd { &AUTOMATIC_IBRS } else { &IBRS }]);
    controls.find_map(|&MsrBit { name, register, bit, file, is_set_in }| {
        let has_set = |states: &States| states.get(file).is_some_and(|state| is_set_in(state));
        let is_dropped = earlier.iter().any(|states| has_set(states)) && !has_set(now);
        if !is_dropped || (register == SPEC_CTRL && !uses_cpu_0) {
            return None;
        }
        let what = match read_register(register) {
            Some(value) if (value >> bit) & 1 == 0 => return None,
            Some(_) => format!("kexec left {name} on"),
            None => format!("kexec may have left {name} on"),
        };
        Some(match register {
            EFER => Inherited::AutomaticIbrs(format!("{what}, until a boot through the firmware")),
            _ => Inherited::OnCpu0(format!("{what} in CPU 0, and there are too few other CPUs")),
        })
    })
}

/// Of CPU 0.
fn read_register(register: u64) -> Option<u64> {
    // It may be built in or missing. Either way, opening the device tells.
    let _ = Command::new("modprobe").arg("msr").output();
    let mut bytes = [0; 8];
    File::open("/dev/cpu/0/msr").ok()?.read_exact_at(&mut bytes, register).ok()?;
    Some(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFF: &str = "Vulnerable; IBPB: disabled; STIBP: disabled; PBRSB-eIBRS: Vulnerable";
    const ZEN_3: &str =
        "Mitigation: Retpolines; IBRS_FW; STIBP: always-on; PBRSB-eIBRS: Not affected";
    const ZEN_4: &str =
        "Mitigation: Enhanced / Automatic IBRS; STIBP: always-on; BHI: Not affected";
    const SKYLAKE: &str = "Mitigation: IBRS, IBPB: conditional, STIBP: conditional";
    const RETPOLINES: &str =
        "Mitigation: Retpolines, IBPB: conditional, IBRS_FW, STIBP: conditional";
    const SAPPHIRE: &str = "Mitigation: Enhanced / Automatic IBRS; BHI: BHI_DIS_S";
    const SAPPHIRE_BHI_OFF: &str = "Mitigation: Enhanced / Automatic IBRS; BHI: Vulnerable";

    /// `registers` are EFER and SPEC_CTRL, if they can be read.
    fn left(before: &str, now: &str, uses_cpu_0: bool, registers: Option<[u64; 2]>) -> String {
        let states = |state: &str| States::from([("spectre_v2".into(), state.into())]);
        let read = |register| Some(registers?[usize::from(register == SPEC_CTRL)]);
        let is_amd = [ZEN_3, ZEN_4].contains(&before);
        match find_with(&[&states(before)], &states(now), uses_cpu_0, is_amd, read) {
            Some(Inherited::AutomaticIbrs(what)) => what.split(',').next().unwrap().to_owned(),
            Some(Inherited::OnCpu0(what)) => what.split(", ").next().unwrap().to_owned(),
            None => String::new(),
        }
    }

    #[test]
    fn automatic_ibrs_is_on_unless_its_register_says_otherwise() {
        assert_eq!(left(ZEN_4, OFF, false, Some([0x20_0d01, 2])), "kexec left Automatic IBRS on");
        assert_eq!(left(ZEN_4, OFF, false, None), "kexec may have left Automatic IBRS on");
        assert_eq!(left(ZEN_4, OFF, false, Some([0xd01, 2])), "");
        assert_eq!(left(ZEN_4, ZEN_4, true, None), "");
        assert_eq!(left(ZEN_3, OFF, false, None), "");
        assert_eq!(left(SAPPHIRE, OFF, false, None), "");
    }

    #[test]
    fn spec_ctrl_counts_only_where_cpu_0_does_the_work() {
        for (before, now, spec_ctrl, expected) in [
            (SKYLAKE, OFF, Some(1), "kexec left IBRS on in CPU 0"),
            (SKYLAKE, RETPOLINES, None, "kexec may have left IBRS on in CPU 0"),
            (SKYLAKE, OFF, Some(0), ""),
            (RETPOLINES, OFF, None, ""),
            (SAPPHIRE, OFF, Some(0x401), "kexec left BHI_DIS_S on in CPU 0"),
            (SAPPHIRE, SAPPHIRE_BHI_OFF, Some(1), ""),
            (ZEN_3, OFF, Some(2), "kexec left STIBP on in CPU 0"),
        ] {
            let registers = spec_ctrl.map(|value| [0xd01, value]);
            assert_eq!(left(before, now, true, registers), expected, "{before}, then {now}");
            assert_eq!(left(before, now, false, registers), "", "{before}, then {now}");
        }
        assert_eq!(left(ZEN_4, OFF, true, Some([0x20_0d01, 2])), "kexec left STIBP on in CPU 0");
    }
}
