//! Measures this host over many boots, each started by kexec.
//!
//! No boot entry gets its flags, so any other kind of restart brings back the original kernel
//! and flags. That also ends the campaign. It cannot loop: every kexec but the last is made after
//! `done` has grown and been saved, and the last starts a boot in which nothing restarts the host.

mod host;
mod state;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use self::host::{RebootHost, ThisHost};
use self::state::{CMDLINE, ENTRY_OPTIONS, FOLDER, PROGRAM, STATE, below};
pub use self::state::{Phase, Plan, RESULT, Side, State};
use super::boots;
use super::mitigations::costs::{self, Sample};
use crate::boot::entries;
use crate::boot::kexec::{self, Installed};
use crate::boot::systemd::{self, OWN_BOOT_FLAG};
use crate::cancel::Cancel;
use crate::host::machine::mitigations::inherited::{Inherited, States};
use crate::host::machine::mitigations::with_flags;
use crate::host::system;
use results::error::{Context, Error, Result};
use results::import;
use results::record::{Document, Note, NoteCode};

/// After a panic, an oops or a root that cannot be mounted, these restart the host the ordinary
/// way.
const SAFETY_FLAGS: &str = "panic=10 oops=panic rd.shell=0 rd.emergency=reboot";
/// What a boot takes besides its measurement. Only for estimates.
const RESTART_TIME: Duration = Duration::from_secs(45);
/// The time that a unit gets after its measurement's deadline, to save and to restart.
const RESTART_ALLOWANCE: Duration = Duration::from_secs(120);

/// A boot's result, and what earlier boots had left on in it.
type Measured = (Document, Option<Inherited>);

impl Side {
    /// `kernel`, with the flags of the running kernel and `flags`.
    pub fn new(name: String, kernel: Installed, flags: &str) -> Self {
        let flags = with_flags(&with_flags(SAFETY_FLAGS, flags), &systemd::boot_flags());
        Self { name, kernel, flags }
    }

    fn cmdline(&self, host: &dyn RebootHost) -> Result<String> {
        let original = fs::read_to_string(below(host.root(), CMDLINE));
        Ok(with_flags(&original.context(format!("reading {CMDLINE}"))?, &self.flags))
    }

    fn boot(&self, host: &dyn RebootHost) -> Result<()> {
        host.kexec(&self.kernel, &self.cmdline(host)?)
    }

    fn is_running(&self, host: &dyn RebootHost) -> bool {
        // `setup_arch` puts a kernel's built-in flags in front.
        host.release() == self.kernel.release
            && self.cmdline(host).is_ok_and(|expected| host.cmdline().ends_with(&expected))
    }
}

/// About how long that many boots take.
pub fn estimate(boots: usize, settle: Duration, measuring_time: Duration) -> Duration {
    let each = RESTART_TIME.saturating_add(settle).saturating_add(measuring_time);
    each.saturating_mul(u32::try_from(boots).unwrap_or(u32::MAX))
}

/// Refuses a host that cannot start a campaign now.
pub fn check_host() -> Result<()> {
    kexec::check_host()?;
    check_is_clean(&ThisHost)
}

/// Tries each kernel that the plan needs, asks the user, and restarts into the first boot.
pub fn start(plan: Plan, document: Document, ask: impl FnOnce() -> Result<()>) -> Result<()> {
    let vulnerabilities = system::describe(None, None).vulnerabilities;
    let state = State::new(plan, Installed::running()?, vulnerabilities, document);
    let sides = state.plan.sides.iter().chain([&state.original]);
    let cmdline = ThisHost.cmdline();
    let mut tried =
        Vec::from_iter(sides.map(|side| (&side.kernel, with_flags(&cmdline, &side.flags))));
    // Of each kernel, the longest command line is the one that may not fit.
    tried.sort_by_key(|(kernel, cmdline)| (&kernel.release, usize::MAX - cmdline.len()));
    tried.dedup_by_key(|(kernel, _)| &kernel.release);
    tried.iter().try_for_each(|(kernel, cmdline)| kernel.check(cmdline))?;
    ask()?;
    let _lock = state::lock()?;
    check_host()?;
    state.start(&ThisHost)
}

/// What both units run.
pub fn resume(cancel: &Cancel) -> Result<()> {
    let _lock = state::lock()?;
    resume_on(&ThisHost, cancel)
}

/// Ends a campaign early, and returns whether the host is restarting for that.
pub fn abort() -> Result<bool> {
    if is_under_way(&ThisHost) == Ok(false) {
        return Err(
            Error::new("no campaign is under way").remedy("--status shows the last one's result")
        );
    }
    if !rustix::process::geteuid().is_root() {
        return Err(Error::new("ending a campaign needs root").remedy("run with sudo"));
    }
    // The unit holds the lock while it measures. It may not be loaded.
    let _ = systemd::control(&["stop", systemd::CONTINUE]);
    let _lock = state::lock()?;
    abort_on(&ThisHost).map(|()| has_our_flags(&ThisHost))
}

/// Whether the running kernel has a campaign's flags: by kexec, or from an entry that copied them.
fn has_our_flags(host: &dyn RebootHost) -> bool {
    host.cmdline().split(' ').any(|flag| flag == OWN_BOOT_FLAG)
}

fn is_under_way(host: &dyn RebootHost) -> Result<bool> {
    let state = State::load(host.root())?;
    Ok(state
        .map_or_else(|| systemd::is_installed(host.root()), |state| state.phase != Phase::Ended))
}

fn check_is_clean(host: &dyn RebootHost) -> Result<()> {
    if is_under_way(host)? {
        return Err(
            Error::new("a campaign is under way").remedy("see --status, or end it with --abort")
        );
    }
    entries::check(host.root(), OWN_BOOT_FLAG)?;
    if has_our_flags(host) {
        return Err(Error::new("this boot has an earlier campaign's flags").remedy("reboot"));
    }
    Ok(())
}

fn resume_on(host: &dyn RebootHost, cancel: &Cancel) -> Result<()> {
    let Ok(Some(mut state)) = State::load(host.root()) else { return end_without_state(host) };
    // A boot counts once, so one from an entry that copied its flags is not measured.
    if state.phase == Phase::Booting && state.plan.side(state.done).is_running(host) {
        return state.advance(host, cancel);
    }
    let original = state.original.cmdline(host);
    state.finish(host)?;
    // The host must not stay on our flags. No unit is left that could restart it again.
    if has_our_flags(host) { host.kexec(&state.original.kernel, &original?) } else { Ok(()) }
}

fn abort_on(host: &dyn RebootHost) -> Result<()> {
    let Ok(Some(mut state)) = State::load(host.root()) else {
        let _ = fs::remove_file(below(host.root(), STATE));
        return end_without_state(host);
    };
    state.was_aborted = true;
    state.phase = Phase::Returning;
    if has_our_flags(host) { state.go_back(host) } else { state.finish(host) }
}

fn end_without_state(host: &dyn RebootHost) -> Result<()> {
    uninstall(host)?;
    if has_our_flags(host) { host.systemctl("reboot") } else { Ok(()) }
}

/// Fails if a boot entry is left with a campaign's flags.
fn uninstall(host: &dyn RebootHost) -> Result<()> {
    let root = host.root();
    let withdrawn = entries::withdraw(root, &below(root, ENTRY_OPTIONS));
    for path in [PROGRAM, CMDLINE, ENTRY_OPTIONS] {
        // It is absent if an earlier attempt was cut off.
        let _ = fs::remove_file(below(root, path));
    }
    let removed = systemd::uninstall(root).and_then(|()| host.systemctl("daemon-reload"));
    entries::check(root, OWN_BOOT_FLAG).and(removed).and(withdrawn)
}

impl State {
    fn new(plan: Plan, kernel: Installed, vulnerabilities: States, document: Document) -> Self {
        Self {
            plan,
            original: Side { name: String::new(), kernel, flags: String::new() },
            vulnerabilities,
            phase: Phase::Booting,
            done: 0,
            was_aborted: false,
            errors: Vec::new(),
            document,
            samples: Vec::new(),
        }
    }

    fn enter(&mut self, phase: Phase, host: &dyn RebootHost) -> Result<()> {
        self.phase = phase;
        state::save_json(&below(host.root(), STATE), self, None)
    }

    fn start(mut self, host: &dyn RebootHost) -> Result<()> {
        self.install(host).and_then(|()| self.plan.side(0).boot(host)).inspect_err(|_| {
            // The first error is the one to report.
            let _ = uninstall(host);
            let _ = fs::remove_file(below(host.root(), STATE));
            let _ = fs::remove_dir(below(host.root(), FOLDER));
        })
    }

    fn install(&mut self, host: &dyn RebootHost) -> Result<()> {
        let (root, cmdline) = (host.root(), host.cmdline());
        host.copy_program(&below(root, PROGRAM))?;
        for (path, text) in [(CMDLINE, &cmdline), (ENTRY_OPTIONS, &entries::options(&cmdline))] {
            state::replace(&below(root, path), text.as_bytes(), 0o600, None)?;
        }
        entries::supply(root, &below(root, ENTRY_OPTIONS))?;
        self.enter(Phase::Booting, host)?;
        let deadline = self.plan.deadline.saturating_add(RESTART_ALLOWANCE);
        systemd::install(root, &format!("{PROGRAM} mitigations --continue"), FOLDER, deadline)
    }

    /// Measures the running boot, and starts the next.
    fn advance(&mut self, host: &dyn RebootHost, cancel: &Cancel) -> Result<()> {
        self.enter(Phase::Measuring, host)?;
        let outcome = self.measure(host, cancel);
        if cancel.is_requested() {
            // The host is shutting down, or `--abort` is about to take over.
            return Ok(());
        }
        self.record(outcome);
        if self.done == self.plan.boots() {
            return self.go_back(host);
        }
        self.enter(Phase::Booting, host)?;
        self.plan.side(self.done).boot(host).or_else(|error| {
            self.errors.push(error.to_string());
            self.go_back(host)
        })
    }

    fn measure(&self, host: &dyn RebootHost, cancel: &Cancel) -> Result<Measured> {
        let Plan { sides, arguments, settle, deadline, switches, .. } = &self.plan;
        // Sides with the same flags seldom inherit anything, so they keep a CPU for each end.
        let least_cpus = if sides.iter().all(|side| side.flags == sides[0].flags) { 2 } else { 1 };
        let earlier = self.document.systems.iter().map(|system| &system.vulnerabilities);
        let earlier = Vec::from_iter(earlier.chain([&self.vulnerabilities]));
        let inherited = host.avoid_inherited(&earlier, least_cpus)?;
        if let Some(Inherited::AutomaticIbrs(what) | Inherited::OnCpu0(what)) = &inherited
            && switches.is_empty()
        {
            let remedy = "boot this side through the boot loader, and `compare`";
            return Err(Error::new(what).remedy(remedy));
        }

        host.sleep(*settle, cancel);
        let [stdout, stderr] = host
            .run(arguments, deadline.saturating_sub(*settle), cancel)?
            .ok_or_else(|| Error::new("the measurement hung, or needs a longer --timeout"))?;
        match import::read(&stdout, &self.plan.side(self.done).name) {
            Ok(result) if !result.runs.is_empty() => Ok((result, inherited)),
            _ => Err(Error::new(boots::error_message(&stderr))),
        }
    }

    fn record(&mut self, outcome: Result<Measured>) {
        let side = self.plan.side(self.done);
        let (mut result, inherited) = outcome.unwrap_or_else(|error| {
            let notes = vec![Note::new(NoteCode::BootFailed, error)];
            (boots::without_figures(&side.kernel.release, &side.flags, notes), None)
        });
        let sides = self.plan.sides.len();
        let round = (self.done / sides) as u32;
        boots::assign(&mut result, &side.name, round, round);
        let switch = (self.done % sides).checked_sub(1);
        self.samples.push(Sample::append(&mut self.document, result, switch, inherited));
        self.done += 1;
    }

    /// Restarts into the original kernel and flags, where [`Self::finish`] runs.
    fn go_back(&mut self, host: &dyn RebootHost) -> Result<()> {
        self.enter(Phase::Returning, host)?;
        self.original.boot(host).or_else(|_| host.systemctl("reboot"))
    }

    /// In a boot that is not ours: keeps the result, and removes all else.
    fn finish(&mut self, host: &dyn RebootHost) -> Result<()> {
        if let Phase::Booting | Phase::Measuring = self.phase {
            let when = if self.phase == Phase::Booting { "before" } else { "while" };
            self.record(Err(Error::new(format!(
                "the host restarted {when} it was measured, as after a panic, a hang or a reset, \
                 which ended the campaign"
            ))));
        }
        let mut steps = Vec::new();
        if self.phase != Phase::Ended && self.done > 0 {
            costs::add(&mut self.document, &self.plan.switches, &self.samples);
            let save = |path: &Path, owner| state::save_json(path, &self.document, owner);
            steps.push(save(&below(host.root(), RESULT), None));
            steps.extend(self.plan.output.as_deref().map(|path| save(path, self.plan.owner)));
        }
        steps.extend([self.repair_entries(host), uninstall(host)]);
        self.errors.extend(steps.into_iter().filter_map(|step| Some(step.err()?.to_string())));
        // The state comes last, so that whoever sees the end finds nothing installed.
        self.enter(Phase::Ended, host)
    }

    /// Puts the original flags back in any boot entry that has copied a side's.
    fn repair_entries(&self, host: &dyn RebootHost) -> Result<()> {
        for entry in entries::having(host.root(), OWN_BOOT_FLAG)? {
            let cmdlines = self.plan.sides.iter().map(|side| side.cmdline(host));
            let cmdlines: Vec<_> = cmdlines.collect::<Result<_>>()?;
            let original = self.original.cmdline(host)?;
            if let Some(text) = entries::repaired(&entry, &cmdlines, &original) {
                let mode = fs::metadata(&entry).context(entry.display())?.mode();
                state::replace(&entry, text.as_bytes(), mode & 0o777, None)?;
            }
        }
        Ok(())
    }
}
