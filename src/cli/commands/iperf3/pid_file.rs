//! `--pidfile`: a file that holds the process ID for as long as the process runs.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use results::error::{Context, Error, Result};

/// More than any process ID takes.
const MAX_BYTES: u64 = 32;

/// Removes the file when it is dropped.
pub struct PidFile {
    path: PathBuf,
    file: File,
}

impl PidFile {
    /// Replaces only a file that is empty, or has the ID of a process that is gone.
    pub fn create(path: &Path) -> Result<Self> {
        let step = format!("unable to write PID file {}", path.display());
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path).context(&step)?;
        let refuse = |why: String| Error::new(format!("{step}: {why}")).remedy("name another file");
        if !file.metadata().context(&step)?.is_file() {
            return Err(refuse("it is not a regular file".into()));
        }
        let mut text = String::new();
        (&file).take(MAX_BYTES).read_to_string(&mut text).context(&step)?;
        let id = text.trim().parse().ok();
        if let Some(id) = id.filter(|&id| is_another_process(id)) {
            return Err(refuse(format!("process {id}, which it names, is still running")));
        } else if id.is_none() && !text.trim().is_empty() {
            return Err(refuse("it holds something else".into()));
        }
        let created = Self { path: path.into(), file };
        created.write(std::process::id())?;
        Ok(created)
    }

    /// Leaves the file to the process `id`, which will remove it.
    pub fn hand_over(self, id: u32) -> Result<()> {
        let written = self.write(id);
        std::mem::forget(self);
        written
    }

    fn write(&self, id: u32) -> Result<()> {
        let text = id.to_string();
        let written = self.file.write_all_at(text.as_bytes(), 0);
        written
            .and_then(|()| self.file.set_len(text.len() as u64))
            .context(format!("unable to write PID file {}", self.path.display()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn is_another_process(id: u32) -> bool {
    let pid = i32::try_from(id).ok().and_then(Pid::from_raw);
    id != std::process::id() && pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}
