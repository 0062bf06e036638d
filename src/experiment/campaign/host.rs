//! What a campaign asks of its host besides files: the running kernel, restarts, time and the
//! measurement. Tests script it.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use super::state::{self, FOLDER};
use crate::boot::kexec::Installed;
use crate::boot::systemd;
use crate::cancel::Cancel;
use crate::host::machine::mitigations::inherited::{self, Inherited, States};
use crate::host::machine::topology;
use crate::host::{read, system};
use results::error::{Context, Result};

pub trait RebootHost {
    /// The folder that stands for `/`.
    fn root(&self) -> &Path;
    fn release(&self) -> String;
    fn cmdline(&self) -> String;
    fn copy_program(&self, path: &Path) -> Result<()>;
    /// Returns at once, while the host shuts down.
    fn kexec(&self, kernel: &Installed, cmdline: &str) -> Result<()>;
    fn systemctl(&self, verb: &str) -> Result<()>;
    /// Leaves CPU 0 if `least_cpus` others remain, and returns what `earlier` boots have left on
    /// all the same.
    fn avoid_inherited(&self, earlier: &[&States], least_cpus: u32) -> Result<Option<Inherited>>;
    fn sleep(&self, time: Duration, cancel: &Cancel);
    /// Runs xdpbench, and returns its output and its errors. `None` if it had to be killed.
    fn run(&self, arguments: &[String], timeout: Duration, cancel: &Cancel) -> Printed;
}

pub type Printed = Result<Option<[Vec<u8>; 2]>>;

pub struct ThisHost;

impl RebootHost for ThisHost {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn release(&self) -> String {
        system::kernel_release()
    }

    fn cmdline(&self) -> String {
        read("/proc/cmdline").unwrap_or_default()
    }

    fn copy_program(&self, path: &Path) -> Result<()> {
        let program = fs::read("/proc/self/exe").context("reading this program")?;
        state::replace(path, &program, 0o755, None)?;
        let ran = Command::new(path).arg("--version").output().map(drop);
        ran.context(format!("running {}", path.display()))
            .map_err(|error| error.remedy("mount /var without noexec"))
    }

    fn kexec(&self, kernel: &Installed, cmdline: &str) -> Result<()> {
        // A power cut must find the units whole.
        rustix::fs::sync();
        kernel.restart_into(cmdline)
    }

    fn systemctl(&self, verb: &str) -> Result<()> {
        systemd::control(&[verb])
    }

    fn avoid_inherited(&self, earlier: &[&States], least_cpus: u32) -> Result<Option<Inherited>> {
        if !cfg!(target_arch = "x86_64") {
            return Ok(None);
        }
        let uses_cpu_0 = !topology::leave_cpu_0(least_cpus)?;
        Ok(inherited::find(earlier, &system::describe(None, None).vulnerabilities, uses_cpu_0))
    }

    fn sleep(&self, time: Duration, cancel: &Cancel) {
        cancel.sleep(time);
    }

    fn run(&self, arguments: &[String], timeout: Duration, cancel: &Cancel) -> Printed {
        let run = || -> io::Result<_> {
            // Files, as a pipe would fill while nothing reads it.
            let files = [tempfile::tempfile_in(FOLDER)?, tempfile::tempfile_in(FOLDER)?];
            let mut command = Command::new(env::current_exe()?);
            command.args(arguments).stdin(Stdio::null());
            let mut child =
                command.stdout(files[0].try_clone()?).stderr(files[1].try_clone()?).spawn()?;
            if cancel.wait_for(timeout, || child.try_wait())?.is_none() {
                return child.kill().map(|()| None);
            }
            let mut printed = [Vec::new(), Vec::new()];
            for (mut file, bytes) in files.into_iter().zip(&mut printed) {
                file.rewind()?;
                file.read_to_end(bytes)?;
            }
            Ok(Some(printed))
        };
        run().context("running the measurement")
    }
}
