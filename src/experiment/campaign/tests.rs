//! Whole campaigns, on a host whose files are in a temporary folder and whose boots are scripted.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::host::Printed;
use super::*;
use crate::experiment::kernels::tests::{probed, switch};
use results::record::CostStatus;

const ORIGINAL: &str = "initrd=a ro secret=1";
const MEASURING_TIME: Duration = Duration::from_secs(7);
const CUT_OFF: &str = "as after a panic, a hang or a reset, which ended the campaign";

/// What goes wrong in one boot.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KexecRefuses,
    /// The kernel panics before its first process, and the boot loader takes over.
    Panics,
    /// Kexec returns, but an ordinary boot follows with the same flags, from an entry.
    CopiedEntryBoots,
    ResetWhileMeasuring,
    AbortWhileMeasuring,
    MeasurementHangs,
    MeasurementFails,
    InheritsIbrs,
    /// The kernel puts its CONFIG_CMDLINE in front.
    HasBuiltInFlags,
}

struct ScriptedHost {
    root: TempDir,
    /// By the number of the boot. The one that starts the campaign is 0.
    faults: Vec<(usize, Fault)>,
    boot: Cell<usize>,
    /// The release and the command line.
    running: RefCell<(String, String)>,
    next: RefCell<Option<(String, String)>>,
    /// Only waiting and measuring take time.
    clock: Cell<Duration>,
    log: RefCell<Vec<String>>,
}

fn from_boot_loader() -> (String, String) {
    ("6.1".into(), ORIGINAL.into())
}

fn kernel(release: &str) -> Installed {
    serde_json::from_value(json!({ "release": release, "image": "/boot/vmlinuz" })).unwrap()
}

fn side(name: &str, release: &str, flags: &str) -> Side {
    Side { name: name.into(), kernel: kernel(release), flags: format!("{flags} {OWN_BOOT_FLAG}") }
}

/// Two rounds, as booted and with PTI off.
fn mitigations() -> Plan {
    Plan {
        sides: vec![side("as booted", "6.1", "panic=10"), side("pti off", "6.1", "nopti")],
        repeats: 2,
        arguments: vec!["measure".into()],
        settle: Duration::from_secs(10),
        deadline: Duration::from_secs(300),
        switches: vec![switch("pti")],
        ..Plan::default()
    }
}

fn kernels() -> Plan {
    let sides = vec![side("old", "6.1", "panic=10"), side("new", "7.0", "panic=10")];
    Plan { sides, repeats: 1, switches: Vec::new(), ..mitigations() }
}

impl ScriptedHost {
    fn new(faults: &[(usize, Fault)]) -> Self {
        // In memory, as every file of a campaign is synced.
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        for folder in [FOLDER, "/boot/loader/entries"] {
            fs::create_dir_all(below(root.path(), folder)).unwrap();
        }
        Self {
            root,
            faults: faults.into(),
            boot: Cell::new(0),
            running: RefCell::new(from_boot_loader()),
            next: RefCell::default(),
            clock: Cell::default(),
            log: RefCell::default(),
        }
    }

    /// A whole campaign, which has to leave the host as it was.
    fn after(plan: Plan, faults: &[(usize, Fault)]) -> Self {
        let host = Self::new(faults);
        host.start(plan).unwrap();
        host.boot_until_quiet();
        host.assert_is_restored();
        host
    }

    fn start(&self, plan: Plan) -> Result<()> {
        State::new(plan, kernel("6.1"), States::new(), Document::new(Vec::new())).start(self)
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&(self.boot.get(), fault))
    }

    fn note(&self, event: &str) {
        let event = event.replace(OWN_BOOT_FLAG, "OURS").replace(ORIGINAL, "ORIGINAL");
        self.log.borrow_mut().push(event);
    }

    fn reset(&self) {
        self.next.replace(Some(from_boot_loader()));
    }

    /// Starts the kernel that is due, and then the unit that systemd would.
    fn boot_once(&self) {
        self.running.replace(self.next.take().unwrap());
        self.boot.set(self.boot.get() + 1);
        assert!(self.boot.get() < 10, "the host restarts for ever");
        if self.has(Fault::Panics) {
            return self.reset();
        }
        if self.has(Fault::HasBuiltInFlags) {
            self.running.borrow_mut().1.insert_str(0, "console=tty0 ");
        }
        let unit = match has_our_flags(self) {
            true => "xdpbench-campaign.service",
            false => "multi-user.target.wants/xdpbench-campaign-end.service",
        };
        if self.path("/etc/systemd/system").join(unit).exists() {
            resume_on(self, &Cancel::default()).unwrap();
        }
        if self.has(Fault::AbortWhileMeasuring) {
            abort_on(self).unwrap();
        }
    }

    fn boot_until_quiet(&self) {
        while self.next.borrow().is_some() {
            self.boot_once();
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        below(self.root(), path)
    }

    fn state(&self) -> State {
        State::load(self.root()).unwrap().unwrap()
    }

    fn restarts(&self) -> Vec<String> {
        let mut log = self.log.borrow().clone();
        log.retain(|event| event.starts_with("kexec") || event == "reboot");
        log
    }

    fn failures(&self) -> Vec<String> {
        let State { document, errors, .. } = self.state();
        boots::failures(&document).chain(errors).collect()
    }

    /// The names of the files and links below `folder`.
    fn files(folder: &Path) -> Vec<String> {
        let names = crate::host::entries(folder).into_iter();
        let files = names.flat_map(|name| match folder.join(&name) {
            path if path.is_dir() => Self::files(&path),
            _ => vec![name],
        });
        files.collect()
    }

    #[track_caller]
    fn assert_is_restored(&self) {
        assert_eq!(*self.running.borrow(), from_boot_loader());
        let mut left = Self::files(self.root());
        left.retain(|name| !name.ends_with(".json"));
        assert_eq!(left, [""; 0]);
        assert_eq!(check_is_clean(self), Ok(()));
    }
}

impl RebootHost for ScriptedHost {
    fn root(&self) -> &Path {
        self.root.path()
    }

    fn release(&self) -> String {
        self.running.borrow().0.clone()
    }

    fn cmdline(&self) -> String {
        self.running.borrow().1.clone()
    }

    fn copy_program(&self, path: &Path) -> Result<()> {
        fs::write(path, "").context("copying")
    }

    fn kexec(&self, kernel: &Installed, cmdline: &str) -> Result<()> {
        if self.has(Fault::KexecRefuses) {
            return Err(Error::new("kexec refused"));
        }
        self.note(&format!("kexec {} {cmdline}", kernel.release));
        self.next.replace(Some((kernel.release.clone(), cmdline.into())));
        if self.has(Fault::CopiedEntryBoots) {
            self.next.replace(Some(self.running.borrow().clone()));
        }
        Ok(())
    }

    fn systemctl(&self, verb: &str) -> Result<()> {
        self.note(verb);
        if verb == "reboot" {
            self.reset();
        }
        Ok(())
    }

    fn avoid_inherited(&self, earlier: &[&States], least_cpus: u32) -> Result<Option<Inherited>> {
        self.note(&format!("{} earlier, {least_cpus} CPUs", earlier.len()));
        Ok(self.has(Fault::InheritsIbrs).then(|| Inherited::OnCpu0("IBRS stayed on".into())))
    }

    fn sleep(&self, time: Duration, _: &Cancel) {
        self.clock.set(self.clock.get() + time);
    }

    fn run(&self, arguments: &[String], timeout: Duration, cancel: &Cancel) -> Printed {
        self.note(&format!("{} at {:?}", arguments.join(" "), self.clock.get()));
        if self.has(Fault::ResetWhileMeasuring) {
            self.reset();
        }
        if self.has(Fault::ResetWhileMeasuring) || self.has(Fault::AbortWhileMeasuring) {
            cancel.request(libc::SIGTERM);
            return Ok(None);
        }
        if self.has(Fault::MeasurementHangs) {
            self.sleep(timeout, cancel);
            return Ok(None);
        }
        self.sleep(MEASURING_TIME, cancel);
        if self.has(Fault::MeasurementFails) {
            return Ok(Some([Vec::new(), b"note: a\nerror: no veth\n".into()]));
        }
        let result = probed(if self.cmdline().contains("nopti") { &[] } else { &["pti"] });
        Ok(Some([serde_json::to_vec(&result).unwrap(), Vec::new()]))
    }
}

#[test]
fn the_sides_boot_in_turn_and_the_result_is_saved_on_the_original_kernel() {
    let host = ScriptedHost::new(&[]);
    let output = host.path("/costs.json");
    host.start(Plan { output: Some(output.clone()), ..mitigations() }).unwrap();
    host.boot_until_quiet();
    host.assert_is_restored();
    let expected = [
        "kexec 6.1 ORIGINAL panic=10 OURS",
        "1 earlier, 1 CPUs",
        "measure at 10s",
        "kexec 6.1 ORIGINAL nopti OURS",
        "2 earlier, 1 CPUs",
        "measure at 27s",
        "kexec 6.1 ORIGINAL panic=10 OURS",
        "3 earlier, 1 CPUs",
        "measure at 44s",
        "kexec 6.1 ORIGINAL nopti OURS",
        "4 earlier, 1 CPUs",
        "measure at 61s",
        "kexec 6.1 ORIGINAL",
        "daemon-reload",
    ];
    assert_eq!(*host.log.borrow(), expected);

    let State { phase, done, was_aborted, errors, document, .. } = host.state();
    assert_eq!((phase, done, was_aborted, errors), (Phase::Ended, 4, false, vec![]));
    let boots = document.runs.iter().step_by(3);
    assert_eq!(
        Vec::from_iter(boots.map(|run| (run.parameters.variant.as_deref().unwrap(), run.block()))),
        [("as booted", 0), ("pti off", 0), ("as booted", 1), ("pti off", 1)]
    );
    let [cost] = &document.mitigation_costs[..] else { panic!("{document:?}") };
    assert_eq!((&*cost.name, &cost.status, cost.pairs), ("pti", &CostStatus::Measured, 2));
    assert_eq!(cost.engines[0].ns_per_packet.value.round(), 1000.0);
    for file in [output, host.path(RESULT)] {
        assert_eq!(serde_json::from_slice::<Document>(&fs::read(file).unwrap()).unwrap(), document);
    }
}

#[test]
fn sides_with_the_same_flags_keep_two_cpus_and_have_no_costs() {
    let host = ScriptedHost::after(kernels(), &[]);
    assert_eq!(host.log.borrow()[3..5], ["kexec 7.0 ORIGINAL panic=10 OURS", "2 earlier, 2 CPUs"]);
    assert_eq!((host.state().done, host.state().document.mitigation_costs), (2, vec![]));
}

#[test]
fn a_campaign_under_way_has_a_deadline_keeps_the_flags_private_and_admits_no_other() {
    let host = ScriptedHost::new(&[]);
    host.start(mitigations()).unwrap();
    let text = |path| fs::read_to_string(host.path(path)).unwrap();
    assert!(text("/etc/systemd/system/xdpbench-campaign.service").contains("JobTimeoutSec=420\n"));
    assert_eq!(text("/etc/kernel/cmdline"), "ro secret=1");
    for path in [CMDLINE, ENTRY_OPTIONS] {
        assert_eq!(fs::metadata(host.path(path)).unwrap().mode() & 0o777, 0o600);
    }
    assert!(!text(STATE).contains("secret"));
    assert_eq!(check_is_clean(&host).unwrap_err().cause, "a campaign is under way");
    host.boot_once();
    assert_eq!((host.state().phase, host.state().done), (Phase::Booting, 1));
}

#[test]
fn a_first_kexec_that_is_refused_leaves_nothing() {
    let host = ScriptedHost::new(&[(0, Fault::KexecRefuses)]);
    assert_eq!(host.start(mitigations()), Err(Error::new("kexec refused")));
    host.assert_is_restored();
    assert!(!host.path(FOLDER).exists());
}

#[test]
fn a_later_kexec_that_is_refused_ends_in_an_ordinary_reboot() {
    let host = ScriptedHost::after(kernels(), &[(1, Fault::KexecRefuses)]);
    assert_eq!(host.restarts(), ["kexec 6.1 ORIGINAL panic=10 OURS", "reboot"]);
    assert_eq!((host.state().done, host.failures()), (1, vec!["kexec refused".to_owned()]));
}

#[test]
fn a_panic_or_a_reset_fails_its_boot_and_ends_the_campaign() {
    for (fault, when) in [(Fault::Panics, "before"), (Fault::ResetWhileMeasuring, "while")] {
        let host = ScriptedHost::after(mitigations(), &[(2, fault)]);
        assert_eq!((host.restarts().len(), host.state().done), (2, 2));
        let failure = format!("pti off: the host restarted {when} it was measured, {CUT_OFF}");
        assert_eq!(host.failures(), [failure]);
        let saved = fs::read_to_string(host.path(RESULT)).unwrap();
        assert!(saved.contains("boot-failed") && !saved.contains("secret"), "{saved}");
    }
}

#[test]
fn a_kernel_with_built_in_flags_is_the_one_that_was_expected() {
    let host = ScriptedHost::after(kernels(), &[1, 2].map(|boot| (boot, Fault::HasBuiltInFlags)));
    assert_eq!((host.state().done, host.failures()), (2, vec![]));
}

#[test]
fn a_panic_on_the_return_loses_nothing() {
    let host = ScriptedHost::after(kernels(), &[(3, Fault::Panics)]);
    assert_eq!((host.boot.get(), host.state().done, host.failures()), (4, 2, vec![]));
}

#[test]
fn a_boot_from_an_entry_with_our_flags_is_not_measured_and_is_left_again() {
    let host = ScriptedHost::after(mitigations(), &[(1, Fault::CopiedEntryBoots)]);
    assert_eq!(host.restarts()[2..], ["kexec 6.1 ORIGINAL"]);
    let failure = format!("pti off: the host restarted before it was measured, {CUT_OFF}");
    assert_eq!(host.failures(), [failure]);
}

#[test]
fn a_measurement_that_hangs_or_fails_costs_one_boot_and_its_pair() {
    for (fault, why, seconds) in [
        (Fault::MeasurementHangs, "the measurement hung, or needs a longer --timeout", 300 + 51),
        (Fault::MeasurementFails, "no veth", 68),
    ] {
        let host = ScriptedHost::after(mitigations(), &[(1, fault)]);
        assert_eq!(host.failures(), [format!("as booted: {why}")]);
        assert_eq!((host.state().done, host.clock.get().as_secs()), (4, seconds));
        let cost = &host.state().document.mitigation_costs[0];
        assert_eq!((cost.pairs, cost.system), (1, 2));
    }
}

#[test]
fn an_abort_keeps_the_finished_boots_and_blames_none() {
    for boot in [1, 3] {
        let host = ScriptedHost::after(mitigations(), &[(boot, Fault::AbortWhileMeasuring)]);
        assert_eq!(host.restarts()[boot..], ["kexec 6.1 ORIGINAL"]);
        let state = host.state();
        assert_eq!((state.was_aborted, state.done, host.failures()), (true, boot - 1, vec![]));
        assert_eq!(host.path(RESULT).exists(), boot > 1);
    }
}

#[test]
fn an_abort_on_the_original_kernel_restarts_nothing() {
    let host = ScriptedHost::new(&[]);
    host.start(mitigations()).unwrap();
    abort_on(&host).unwrap();
    host.assert_is_restored();
    assert_eq!((host.restarts().len(), host.state().phase), (1, Phase::Ended));
}

#[test]
fn a_damaged_state_ends_in_an_ordinary_reboot_and_abort_removes_it() {
    let host = ScriptedHost::new(&[]);
    host.start(mitigations()).unwrap();
    fs::write(host.path(STATE), "{").unwrap();
    host.boot_until_quiet();
    assert_eq!(host.restarts()[1..], ["reboot"]);
    assert!(check_is_clean(&host).unwrap_err().cause.contains("is damaged"));
    abort_on(&host).unwrap();
    host.assert_is_restored();
}

#[test]
fn what_a_boot_inherited_withholds_a_cost_or_fails_a_kernel() {
    let faults = [(2, Fault::InheritsIbrs), (4, Fault::InheritsIbrs)];
    let host = ScriptedHost::after(mitigations(), &faults);
    let cost = &host.state().document.mitigation_costs[0];
    assert_eq!((&cost.status, cost.pairs), (&CostStatus::NotSwitched, 0));
    assert_eq!(cost.reason.as_deref(), Some("IBRS stayed on"));

    let failure = "new: IBRS stayed on; boot this side through the boot loader, and `compare`";
    assert_eq!(ScriptedHost::after(kernels(), &faults).failures(), [failure]);
}

#[test]
fn an_entry_that_copied_our_flags_is_repaired_and_an_image_is_reported() {
    let host = ScriptedHost::new(&[]);
    host.start(kernels()).unwrap();
    host.boot_once();
    let [entry, image] = ["/boot/loader/entries/a.conf", "/boot/a.efi"].map(|path| host.path(path));
    for file in [&entry, &image] {
        fs::write(file, format!("options {}\n", entries::options(&host.cmdline()))).unwrap();
    }
    host.boot_until_quiet();
    assert_eq!(fs::read_to_string(entry).unwrap(), "options ro secret=1\n");
    let refusal = check_is_clean(&host).unwrap_err();
    assert!(refusal.cause.ends_with(&format!("copied into {}", image.display())));
    assert_eq!(host.failures(), [refusal.to_string()]);
}

#[test]
fn an_output_that_cannot_be_written_is_reported_and_the_rest_is_still_undone() {
    let plan = Plan { output: Some("/proc/absent/costs.json".into()), ..kernels() };
    let host = ScriptedHost::after(plan, &[]);
    let [failure] = &host.failures()[..] else { panic!() };
    assert!(failure.starts_with("writing /proc/absent/costs.json") && host.path(RESULT).exists());
}
