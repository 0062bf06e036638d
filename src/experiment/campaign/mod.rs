//! Measures this host over many boots, each started by kexec.
//!
//! The boot loader is never touched, so any other kind of restart brings back the original kernel
//! and flags. That also ends the campaign. It cannot loop: every kexec but the last is made after
//! `done` has grown and been saved, and the last starts a boot in which nothing restarts the host.

mod state;

use std::convert::Infallible;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use self::state::{FOLDER, PROGRAM};
pub use self::state::{Phase, Plan, RESULT, Side, State};
use super::boots;
use super::mitigations::costs;
use crate::boot::kexec::{self, Installed};
use crate::boot::systemd::{self, OWN_BOOT_FLAG};
use crate::host::machine::mitigations::with_flags;
use crate::host::{read, system};
use crate::sys::signal;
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
        let cmdline = with_flags(&with_flags(&cmdline(), SAFETY_FLAGS), flags);
        // Appended, as the host may have a `systemd.wants=` of its own.
        let cmdline = match cmdline.split_once(" -- ") {
            Some((for_kernel, for_init)) => format!("{for_kernel} {OWN_BOOT_FLAG} -- {for_init}"),
            None => format!("{cmdline} {OWN_BOOT_FLAG}"),
        };
        Self { name, kernel, cmdline }
    }
}

fn cmdline() -> String {
    read("/proc/cmdline").unwrap_or_default()
}

/// Whether a campaign started the running kernel.
pub fn is_own_boot() -> bool {
    cmdline().split(' ').any(|flag| flag == OWN_BOOT_FLAG)
}

/// About how long that many boots take.
pub fn estimate(boots: usize, settle: Duration, measuring_time: Duration) -> Duration {
    let each = RESTART_TIME.saturating_add(settle).saturating_add(measuring_time);
    each.saturating_mul(u32::try_from(boots).unwrap_or(u32::MAX))
}

/// Refuses a host that cannot start a campaign now.
pub fn check_host() -> Result<()> {
    kexec::check_host()?;
    if is_own_boot() || State::load()?.is_some_and(|state| state.phase != Phase::Ended) {
        return Err(
            Error::new("a campaign is under way").remedy("see --status, or end it with --abort")
        );
    }
    Ok(())
}

impl State {
    /// Tries each kernel that the plan needs, and changes nothing.
    pub fn prepare(plan: Plan, document: Document) -> Result<Self> {
        let original =
            Side { name: String::new(), kernel: Installed::running()?, cmdline: cmdline() };
        let mut sides: Vec<_> = plan.sides.iter().chain([&original]).collect();
        // Of each kernel, the longest command line is the one that may not fit.
        sides.sort_by_key(|side| (&side.kernel.release, usize::MAX - side.cmdline.len()));
        sides.dedup_by_key(|side| &side.kernel.release);
        sides.iter().try_for_each(|side| side.kernel.check(&side.cmdline))?;
        let errors = Vec::new();
        Ok(Self {
            plan,
            original,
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
        self.save()?;
        let deadline = self.plan.deadline.saturating_add(RESTART_ALLOWANCE);
        systemd::install(&format!("{PROGRAM} mitigations --continue"), FOLDER, deadline)
    }

    fn boot_next(&self) -> Result<()> {
        let side = self.plan.side(self.done);
        side.kernel.restart_into(&side.cmdline)
    }

    /// Measures the running boot if it is the one that was expected, and starts the next.
    fn advance(&mut self) -> Result<()> {
        if self.phase != Phase::Booting {
            return self.go_back();
        }
        self.phase = Phase::Measuring;
        self.save()?;
        let outcome = self.measure();
        if signal::received().is_some() {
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

    fn measure(&self) -> Result<Document> {
        let side = self.plan.side(self.done);
        let release = system::kernel_release();
        if release != side.kernel.release || cmdline() != side.cmdline {
            return Err(Error::new(format!("{release} booted in its place, with {}", cmdline())));
        }
        let Ok(_) = signal::wait_for(self.plan.settle, || Ok::<Option<()>, Infallible>(None));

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
        if signal::wait_for(timeout, || child.try_wait()).context("measuring")?.is_none() {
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
            boots::without_figures(&side.kernel.release, &side.cmdline, notes)
        });
        boots::assign(&mut result, &side.name, (self.done / self.plan.sides.len()) as u32);
        self.document.append(result);
        self.done += 1;
    }

    /// Restarts into the original kernel and flags, where [`Self::finish`] runs.
    fn go_back(&mut self) -> Result<()> {
        self.phase = Phase::Returning;
        self.save()?;
        let restarted = self.original.kernel.restart_into(&self.original.cmdline);
        restarted.or_else(|_| systemd::shut_down(&["reboot"]))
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
        // The state comes last, so that whoever sees the end finds nothing installed.
        self.errors.extend(uninstall().err().map(|error| error.to_string()));
        self.phase = Phase::Ended;
        self.save()
    }
}

fn uninstall() -> Result<()> {
    // It is absent if an earlier attempt was cut off.
    let _ = fs::remove_file(PROGRAM);
    systemd::uninstall()
}

/// What both units run.
pub fn resume() -> Result<()> {
    let _lock = state::lock()?;
    match State::load() {
        Ok(Some(mut state)) if is_own_boot() => state.advance(),
        Ok(Some(mut state)) => state.finish(),
        // The unit's failure is an ordinary reboot.
        _ if is_own_boot() => Err(Error::new(format!("{FOLDER} has no campaign to go on with"))),
        _ => uninstall(),
    }
}

/// Ends a campaign early, and returns whether the host is restarting for that.
pub fn abort() -> Result<bool> {
    if State::load().is_ok_and(|state| state.is_none_or(|state| state.phase == Phase::Ended))
        && !is_own_boot()
    {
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
            if is_own_boot() { state.go_back()? } else { state.finish()? }
        }
        _ => {
            let _ = State::remove();
            uninstall()?;
            if is_own_boot() {
                systemd::shut_down(&["reboot"])?;
            }
        }
    }
    Ok(is_own_boot())
}
