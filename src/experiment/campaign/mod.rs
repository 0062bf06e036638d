//! Measures this host over many boots, each started by kexec.
//!
//! No boot entry gets its flags, so any other kind of restart brings back the original kernel
//! and flags. That also ends the campaign. It cannot loop: every kexec but the last is made after
//! `done` has grown and been saved, and the last starts a boot in which nothing restarts the host.

mod state;

use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use self::state::{CMDLINE, ENTRY_OPTIONS, FOLDER, PROGRAM};
pub use self::state::{Phase, Plan, RESULT, Side, State};
use super::boots;
use super::mitigations::costs;
use crate::boot::entries;
use crate::boot::kexec::{self, Installed};
use crate::boot::systemd::{self, OWN_BOOT_FLAG};
use crate::cancel::Cancel;
use crate::host::machine::mitigations::inherited::{self, Inherited};
use crate::host::machine::mitigations::with_flags;
use crate::host::machine::topology;
use crate::host::{read, system};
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

impl Side {
    /// `kernel`, with the flags of the running kernel and `flags`.
    pub fn new(name: String, kernel: Installed, flags: &str) -> Self {
        let flags = with_flags(&with_flags(SAFETY_FLAGS, flags), &systemd::boot_flags());
        Self { name, kernel, flags }
    }

    fn cmdline(&self) -> Result<String> {
        let original = fs::read_to_string(CMDLINE).context(format!("reading {CMDLINE}"))?;
        Ok(with_flags(&original, &self.flags))
    }

    fn boot(&self) -> Result<()> {
        self.kernel.restart_into(&self.cmdline()?)
    }

    fn is_running(&self) -> bool {
        // `setup_arch` puts a kernel's built-in flags in front.
        system::kernel_release() == self.kernel.release
            && self.cmdline().is_ok_and(|expected| cmdline().ends_with(&expected))
    }
}

fn cmdline() -> String {
    read("/proc/cmdline").unwrap_or_default()
}

/// Whether the running kernel has a campaign's flags: by kexec, or from an entry that copied them.
fn has_our_flags() -> bool {
    cmdline().split(' ').any(|flag| flag == OWN_BOOT_FLAG)
}

fn is_under_way() -> Result<bool> {
    Ok(State::load()?.map_or_else(systemd::is_installed, |state| state.phase != Phase::Ended))
}

/// About how long that many boots take.
pub fn estimate(boots: usize, settle: Duration, measuring_time: Duration) -> Duration {
    let each = RESTART_TIME.saturating_add(settle).saturating_add(measuring_time);
    each.saturating_mul(u32::try_from(boots).unwrap_or(u32::MAX))
}

/// Refuses a host that cannot start a campaign now.
pub fn check_host() -> Result<()> {
    kexec::check_host()?;
    if is_under_way()? {
        return Err(
            Error::new("a campaign is under way").remedy("see --status, or end it with --abort")
        );
    }
    entries::check(Path::new("/"), OWN_BOOT_FLAG)?;
    if has_our_flags() {
        return Err(Error::new("this boot has an earlier campaign's flags").remedy("reboot"));
    }
    Ok(())
}

impl State {
    /// Tries each kernel that the plan needs, and changes nothing.
    pub fn prepare(plan: Plan, document: Document) -> Result<Self> {
        let original =
            Side { name: String::new(), kernel: Installed::running()?, flags: String::new() };
        let sides = plan.sides.iter().chain([&original]);
        let mut tried =
            Vec::from_iter(sides.map(|side| (&side.kernel, with_flags(&cmdline(), &side.flags))));
        // Of each kernel, the longest command line is the one that may not fit.
        tried.sort_by_key(|(kernel, cmdline)| (&kernel.release, usize::MAX - cmdline.len()));
        tried.dedup_by_key(|(kernel, _)| &kernel.release);
        tried.iter().try_for_each(|(kernel, cmdline)| kernel.check(cmdline))?;
        let errors = Vec::new();
        Ok(Self {
            plan,
            original,
            vulnerabilities: system::describe(None, None).vulnerabilities,
            phase: Phase::Booting,
            done: 0,
            was_aborted: false,
            errors,
            document,
        })
    }

    /// Installs the campaign, and restarts the host into its first boot.
    pub fn start(self) -> Result<()> {
        let _lock = state::lock()?;
        check_host()?;
        let started = self.install().and_then(|()| self.boot_next());
        if started.is_err() {
            // The first error is the one to report.
            let _ = uninstall();
            let _ = State::remove();
            let _ = fs::remove_dir(FOLDER);
        }
        started
    }

    fn install(&self) -> Result<()> {
        let program = fs::read("/proc/self/exe").context("reading this program")?;
        state::replace(Path::new(PROGRAM), &program, 0o755, None)?;
        Command::new(PROGRAM).arg("--version").output().map_err(|error| {
            Error::new(format!("running {PROGRAM}: {error}")).remedy("mount /var without noexec")
        })?;
        for (path, text) in [(CMDLINE, cmdline()), (ENTRY_OPTIONS, entries::options(&cmdline()))] {
            state::replace(Path::new(path), text.as_bytes(), 0o600, None)?;
        }
        entries::supply(Path::new("/"), Path::new(ENTRY_OPTIONS))?;
        self.save()?;
        let deadline = self.plan.deadline.saturating_add(RESTART_ALLOWANCE);
        systemd::install(&format!("{PROGRAM} mitigations --continue"), FOLDER, deadline)
    }

    fn boot_next(&self) -> Result<()> {
        self.plan.side(self.done).boot()
    }

    /// A boot counts once, so one from an entry that copied its flags is not expected.
    fn expects_this_boot(&self) -> bool {
        self.phase == Phase::Booting && self.plan.side(self.done).is_running()
    }

    /// Measures the running boot, and starts the next.
    fn advance(&mut self, cancel: &Cancel) -> Result<()> {
        self.phase = Phase::Measuring;
        self.save()?;
        let outcome = self.measure(cancel);
        if cancel.is_requested() {
            // The host is shutting down, or `--abort` is about to take over.
            return Ok(());
        }
        self.record(outcome);
        if self.done == self.plan.boots() {
            return self.go_back();
        }
        self.phase = Phase::Booting;
        self.save()?;
        self.boot_next().or_else(|error| {
            self.errors.push(error.to_string());
            self.go_back()
        })
    }

    fn measure(&self, cancel: &Cancel) -> Result<Document> {
        let inherited = self.avoid_inherited()?;
        let mut result = self.run_measurement(cancel)?;
        if let Some(inherited) = inherited {
            costs::mark(&mut result, inherited);
        }
        Ok(result)
    }

    /// Keeps the measurement off CPU 0, and returns what earlier boots have left on all the same.
    fn avoid_inherited(&self) -> Result<Option<Inherited>> {
        if !cfg!(target_arch = "x86_64") {
            return Ok(None);
        }
        // Sides with the same flags seldom inherit anything, so they keep a CPU for each end.
        let flags = &self.plan.side(0).flags;
        let least = if self.plan.sides.iter().all(|side| side.flags == *flags) { 2 } else { 1 };
        let uses_cpu_0 = !topology::leave_cpu_0(least)?;
        let earlier = self.document.systems.iter().map(|system| &system.vulnerabilities);
        let earlier = Vec::from_iter(earlier.chain([&self.vulnerabilities]));
        match inherited::find(&earlier, &system::describe(None, None).vulnerabilities, uses_cpu_0) {
            Some(Inherited::AutomaticIbrs(what) | Inherited::OnCpu0(what))
                if self.plan.switches.is_empty() =>
            {
                Err(Error::new(what)
                    .remedy("boot this side through the boot loader, and `compare`"))
            }
            inherited => Ok(inherited),
        }
    }

    fn run_measurement(&self, cancel: &Cancel) -> Result<Document> {
        let side = self.plan.side(self.done);
        cancel.sleep(self.plan.settle);

        // Files, as a pipe would fill while nothing reads it.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile_in(FOLDER).context(FOLDER));
        let (mut stdout, mut stderr) = (stdout?, stderr?);
        let mut command = Command::new(env::current_exe().context("finding this program")?);
        command.args(&self.plan.arguments).stdin(Stdio::null());
        command
            .stdout(stdout.try_clone().context(FOLDER)?)
            .stderr(stderr.try_clone().context(FOLDER)?);
        let mut child = command.spawn().context("starting the measurement")?;
        let timeout = self.plan.deadline.saturating_sub(self.plan.settle);
        if cancel.wait_for(timeout, || child.try_wait()).context("measuring")?.is_none() {
            let _ = child.kill();
            return Err(Error::new("the measurement hung, or needs a longer --timeout"));
        }
        let [stdout, stderr] = [&mut stdout, &mut stderr].map(|file| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .map(|_| bytes)
                .unwrap_or_default()
        });
        let result = import::read(&stdout, &side.name).ok().filter(|it| !it.runs.is_empty());
        result.ok_or_else(|| Error::new(boots::error_message(&stderr)))
    }

    fn record(&mut self, outcome: Result<Document>) {
        let side = self.plan.side(self.done);
        let mut result = outcome.unwrap_or_else(|error| {
            let notes = vec![Note::new(NoteCode::BootFailed, error)];
            boots::without_figures(&side.kernel.release, &side.flags, notes)
        });
        let round = (self.done / self.plan.sides.len()) as u32;
        boots::assign(&mut result, &side.name, round, round);
        self.document.append(result);
        self.done += 1;
    }

    /// Restarts into the original kernel and flags, where [`Self::finish`] runs.
    fn go_back(&mut self) -> Result<()> {
        self.phase = Phase::Returning;
        self.save()?;
        self.original.boot().or_else(|_| systemd::shut_down(&["reboot"]))
    }

    /// In a boot that is not ours: keeps the result, and removes all else.
    fn finish(&mut self) -> Result<()> {
        let stage = match self.phase {
            Phase::Booting => Some("before it was measured"),
            Phase::Measuring => Some("while it was measured"),
            Phase::Returning | Phase::Ended => None,
        };
        if let Some(stage) = stage {
            self.record(Err(Error::new(format!(
                "the host restarted {stage}, as after a panic, a hang or a reset, which ended the campaign"
            ))));
        }
        if self.phase != Phase::Ended {
            costs::add(&mut self.document, &self.plan.switches);
            let output = self.plan.output.as_deref().map(|path| (path, self.plan.owner));
            let files =
                [(Path::new(RESULT), None)].into_iter().chain(output).filter(|_| self.done > 0);
            let saved = files.map(|(path, owner)| state::save_json(path, &self.document, owner));
            self.errors.extend(saved.filter_map(Result::err).map(|error| error.to_string()));
        }
        self.errors.extend(self.repair_entries().err().map(|error| error.to_string()));
        // The state comes last, so that whoever sees the end finds nothing installed.
        self.errors.extend(uninstall().err().map(|error| error.to_string()));
        self.phase = Phase::Ended;
        self.save()
    }

    /// Puts the original flags back in any boot entry that has copied a side's.
    fn repair_entries(&self) -> Result<()> {
        for entry in entries::having(Path::new("/"), OWN_BOOT_FLAG)? {
            let cmdlines: Vec<_> =
                self.plan.sides.iter().map(Side::cmdline).collect::<Result<_>>()?;
            if let Some(text) = entries::repaired(&entry, &cmdlines, &self.original.cmdline()?) {
                let mode = fs::metadata(&entry).context(entry.display())?.mode();
                state::replace(&entry, text.as_bytes(), mode & 0o777, None)?;
            }
        }
        Ok(())
    }
}

/// Fails if a boot entry is left with a campaign's flags.
fn uninstall() -> Result<()> {
    let withdrawn = entries::withdraw(Path::new("/"), Path::new(ENTRY_OPTIONS));
    for path in [PROGRAM, CMDLINE, ENTRY_OPTIONS] {
        // It is absent if an earlier attempt was cut off.
        let _ = fs::remove_file(path);
    }
    let removed = systemd::uninstall();
    entries::check(Path::new("/"), OWN_BOOT_FLAG).and(removed).and(withdrawn)
}

/// What both units run.
pub fn resume(cancel: &Cancel) -> Result<()> {
    let _lock = state::lock()?;
    match State::load() {
        Ok(Some(mut state)) if state.expects_this_boot() => state.advance(cancel),
        Ok(Some(mut state)) => {
            let original = state.original.cmdline();
            state.finish()?;
            // The host must not stay on our flags. No unit is left that could restart it again.
            if has_our_flags() { state.original.kernel.restart_into(&original?) } else { Ok(()) }
        }
        _ => {
            uninstall()?;
            if has_our_flags() { systemd::shut_down(&["reboot"]) } else { Ok(()) }
        }
    }
}

/// Ends a campaign early, and returns whether the host is restarting for that.
pub fn abort() -> Result<bool> {
    if is_under_way() == Ok(false) {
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
    match State::load() {
        Ok(Some(mut state)) => {
            state.was_aborted = true;
            state.phase = Phase::Returning;
            if has_our_flags() { state.go_back()? } else { state.finish()? }
        }
        _ => {
            let _ = State::remove();
            uninstall()?;
            if has_our_flags() {
                systemd::shut_down(&["reboot"])?;
            }
        }
    }
    Ok(has_our_flags())
}
