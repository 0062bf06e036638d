//! The switches of described hosts.

use super::*;
use results::record::Cpu;

const DEBIAN: &str = "INIT_ON_ALLOC_DEFAULT_ON=y INIT_ON_FREE_DEFAULT_ON=n HARDENED_USERCOPY=y \
    RANDOMIZE_KSTACK_OFFSET_DEFAULT=y";
const SWAPGS: &str =
    "spectre_v1: Mitigation: usercopy/swapgs barriers and __user pointer sanitization";
const PRCTL: &str = "spec_store_bypass: Mitigation: Speculative Store Bypass disabled via prctl";

#[derive(Default, Clone)]
struct Described {
    is_arm: bool,
    kernel: &'static str,
    cmdline: &'static str,
    config: &'static str,
    cpu_flags: &'static str,
    log: &'static str,
    /// As `grep . *` prints them in the folder of vulnerabilities.
    states: Vec<&'static str>,
}

impl Described {
    fn system(&self) -> System {
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let options = self.config.split(' ').filter_map(|option| option.split_once('='));
        let architecture = if self.is_arm { "aarch64" } else { "x86_64" };
        let mut system = System {
            kernel: Some(self.kernel.into()),
            cpu: Some(Cpu { architecture: Some(architecture.into()), ..Cpu::default() }),
            vulnerabilities: self
                .states
                .iter()
                .filter_map(|line| line.split_once(": "))
                .map(owned)
                .collect(),
            settings: options
                .map(|(name, value)| owned((&format!("config.{name}"), value)))
                .collect(),
            ..System::default()
        };
        let Self { cmdline, cpu_flags, log, .. } = *self;
        let evidence = BootState { system: &system, cmdline, cpu_flags, log };
        system.mitigations = Some(shown_by(&evidence));
        system
    }

    fn flags(&self) -> Vec<String> {
        boot_switches(&self.system()).into_iter().skip(1).map(|switch| switch.how).collect()
    }
}

fn skylake() -> Described {
    let states = vec![
        "gather_data_sampling: Mitigation: Microcode",
        "itlb_multihit: KVM: Mitigation: VMX disabled",
        "l1tf: Mitigation: PTE Inversion; VMX: conditional cache flushes, SMT vulnerable",
        "mds: Mitigation: Clear CPU buffers; SMT vulnerable",
        "meltdown: Mitigation: PTI",
        "mmio_stale_data: Vulnerable: Clear CPU buffers attempted, no microcode; SMT vulnerable",
        "retbleed: Mitigation: IBRS",
        "spectre_v2: Mitigation: IBRS; IBPB: conditional; RSB filling; BHI: Not affected",
        "srbds: Mitigation: Microcode",
        "tsx_async_abort: Mitigation: TSX disabled",
        SWAPGS,
        PRCTL,
    ];
    Described { cpu_flags: "fpu pti ssbd", states, ..Described::default() }
}

#[test]
fn old_intel_has_one_switch_for_all_that_clear_buffers() {
    let expected = [
        "nopti",
        "nospectre_v1",
        "nospectre_v2",
        "retbleed=off",
        "mds=off mmio_stale_data=off",
        "gather_data_sampling=off",
        "srbds=off",
    ];
    assert_eq!(skylake().flags(), expected);

    let system = skylake().system();
    let switches = boot_switches(&system);
    assert_eq!(switches[0].how, format!("mitigations=off {}", expected.join(" ")));
    assert_eq!(switches[5].name, "mds+mmio_stale_data");
    assert_eq!(
        without_switch(&system),
        ["itlb_multihit", "l1tf", "spec_store_bypass", "tsx_async_abort"]
    );
    for (word, name) in
        [("meltdown", "pti"), ("nopti", "pti"), ("mds", "mds+mmio_stale_data"), (ALL, ALL)]
    {
        let named = switches.iter().filter(|switch| switch.is_named(word));
        assert_eq!(Vec::from_iter(named.map(|switch| &switch.name)), [name]);
    }
}

#[test]
fn new_intel_has_branch_history_and_no_pti() {
    let states = vec![
        "gather_data_sampling: Mitigation: Microcode (locked)",
        "indirect_target_selection: Mitigation: Aligned branch/return thunks",
        "meltdown: Not affected",
        "reg_file_data_sampling: Mitigation: Clear Register File",
        "retbleed: Mitigation: Enhanced IBRS",
        "spectre_v2: Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; BHI: BHI_DIS_S",
        SWAPGS,
        PRCTL,
    ];
    let host = Described { states, ..Described::default() };
    let expected = [
        "nospectre_v1",
        "nospectre_v2",
        "spectre_bhi=off",
        "indirect_target_selection=off",
        "reg_file_data_sampling=off",
    ];
    assert_eq!(host.flags(), expected);
    assert_eq!(Described { cpu_flags: "pti", ..host }.flags()[0], "nopti");
}

#[test]
fn each_zen_has_its_own_return_thunks() {
    let flags = |states: &[&'static str]| {
        Described { states: states.into(), ..Described::default() }.flags()
    };
    let retpolines = "spectre_v2: Mitigation: Retpolines; IBPB: conditional; STIBP: always-on";
    let zen2 = [
        retpolines,
        "retbleed: Mitigation: untrained return thunk; SMT enabled with STIBP protection",
        "spec_rstack_overflow: Mitigation: Safe RET",
    ];
    assert_eq!(flags(&zen2), ["nospectre_v2", "retbleed=off", "spec_rstack_overflow=off"]);
    assert_eq!(flags(&["spec_rstack_overflow: Mitigation: SMT disabled"]), [""; 0]);
    let zen3 = [
        retpolines,
        "retbleed: Not affected",
        "spec_rstack_overflow: Vulnerable: Safe RET, no microcode",
        "tsa: Vulnerable: No microcode",
    ];
    assert_eq!(flags(&zen3), ["nospectre_v2", "spec_rstack_overflow=off"]);
    let zen4 = [
        "spectre_v2: Mitigation: Enhanced / Automatic IBRS; STIBP: always-on; BHI: Not affected",
        "spec_rstack_overflow: Mitigation: Safe RET",
        "tsa: Mitigation: Clear CPU buffers",
    ];
    assert_eq!(flags(&zen4), ["nospectre_v2", "spec_rstack_overflow=off", "tsa=off"]);
}

#[test]
fn unprivileged_bpf_hides_none_of_arms_mitigations() {
    let states = vec!["spectre_v2: Vulnerable: Unprivileged eBPF enabled"];
    let with_csv2 = Described { is_arm: true, states, ..Described::default() };
    assert_eq!(with_csv2.flags(), ["nospectre_bhb"]);
    let hardened = Described { log: "CPU features: detected: Spectre-v2", ..with_csv2 };
    assert_eq!(hardened.flags(), ["nospectre_v2", "nospectre_bhb"]);
}

#[test]
fn graviton_has_arms_flags_and_none_for_its_hardware() {
    let states = vec![
        "meltdown: Not affected",
        "spectre_v1: Mitigation: __user pointer sanitization",
        "spectre_v2: Mitigation: CSV2, BHB",
        PRCTL,
    ];
    let graviton3 = Described { is_arm: true, states, ..Described::default() };
    assert_eq!(graviton3.flags(), ["nospectre_bhb", "ssbd=force-off"]);
    let log = "CPU features: detected: Kernel page table isolation (KPTI)";
    assert_eq!(
        Described { log, ..graviton3 }.flags(),
        ["kpti=0", "nospectre_bhb", "ssbd=force-off"]
    );
}

#[test]
fn rhel_7_has_its_own_words_and_no_flag_for_usercopy() {
    let host = Described {
        kernel: "3.10.0-1160.el7.x86_64",
        config: "HARDENED_USERCOPY=y",
        cpu_flags: "kaiser ibrs",
        states: vec![
            "meltdown: Mitigation: PTI",
            "spectre_v1: Mitigation: Load fences, usercopy/swapgs barriers and __user pointer sanitization",
            "spectre_v2: Vulnerable: Retpoline without IBPB",
            "spec_store_bypass: Mitigation: Speculative Store Bypass disabled via prctl and seccomp",
        ],
        ..Described::default()
    };
    assert_eq!(host.flags(), ["nopti", "nospectre_v1", "nospectre_v2"]);
}

#[test]
fn a_host_with_everything_off_has_no_switch() {
    let states = vec![
        "mds: Vulnerable; SMT vulnerable",
        "meltdown: Vulnerable",
        "spec_rstack_overflow: Vulnerable: Microcode, no safe RET",
        "spectre_v1: Vulnerable: __user pointer sanitization and usercopy barriers only; no swapgs barriers",
        "spectre_v2: Vulnerable; IBPB: disabled; STIBP: disabled; BHI: Vulnerable",
    ];
    assert_eq!(boot_switches(&Described { states, ..Described::default() }.system()), []);
}

#[test]
fn hardening_is_read_from_the_log_before_the_command_line() {
    let debian = Described { kernel: "6.1.0-50-amd64", config: DEBIAN, ..Described::default() };
    let defaults = ["init_on_alloc=0", "hardened_usercopy=off", "randomize_kstack_offset=off"];
    assert_eq!(debian.flags(), defaults);

    let cmdline = "init_on_alloc=0 init_on_free=1 hardened_usercopy=off randomize_kstack_offset=0";
    let switched = Described { cmdline, ..debian };
    assert_eq!(switched.flags(), ["init_on_free=0"]);
    let log = "6,1,0,-;mem auto-init: stack:off, heap alloc:on, heap free:off\n\
        5,2,0,-;Unknown kernel command line parameters \"hardened_usercopy=off\", will be passed";
    assert_eq!(Described { log, ..switched }.flags(), defaults[..2]);
}

#[test]
fn flags_replace_their_opposites_and_stay_before_those_of_init() {
    let cmdline = r#"ro pti=on dyndbg="file a.c +p" init-on-alloc=1 -- single pti=on"#;
    let expected = r#"ro dyndbg="file a.c +p" nopti init_on_alloc=0 -- single pti=on"#;
    assert_eq!(with_flags(cmdline, "nopti init_on_alloc=0"), expected);
    assert_eq!(with_flags(cmdline, ""), cmdline);
    let units = "systemd.mask=a systemd.wants=b";
    assert_eq!(with_flags(units, units), format!("{units} {units}"));
}
