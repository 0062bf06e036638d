//! A campaign's plan and progress, kept in one folder that only root may write to.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::boot::kexec::Installed;
use crate::experiment::mitigations::costs::Sample;
use crate::host::machine::mitigations::Switch;
use crate::host::machine::mitigations::inherited::States;
use crate::host::machine::sudo::{self, Owner};
use results::error::{Context, Error, Result};
use results::record::Document;

pub const FOLDER: &str = "/var/lib/xdpbench-campaign";
pub const RESULT: &str = "/var/lib/xdpbench-campaign/result.json";
/// A copy, so that an upgrade or a home folder that is not mounted cannot stop a campaign.
pub const PROGRAM: &str = "/var/lib/xdpbench-campaign/xdpbench";
/// The host's command line, which may hold secrets, so only root may read it.
pub const CMDLINE: &str = "/var/lib/xdpbench-campaign/cmdline";
/// The same, as a new boot entry is to have it.
pub const ENTRY_OPTIONS: &str = "/var/lib/xdpbench-campaign/entry-options";
pub const STATE: &str = "/var/lib/xdpbench-campaign/state.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    pub kernel: Installed,
    /// What it adds to the host's command line.
    #[serde(default)]
    pub flags: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// They boot in turn.
    pub sides: Vec<Side>,
    pub repeats: u32,
    /// The arguments of an xdpbench that prints one boot's result.
    pub arguments: Vec<String>,
    /// About how long that takes.
    pub measuring_time: Duration,
    /// The wait before it.
    pub settle: Duration,
    /// A boot that takes longer has hung.
    pub deadline: Duration,
    /// What the sides after the first switch, if the result is to have costs of mitigations.
    pub switches: Vec<Switch>,
    /// Another place for the result, as an absolute path.
    pub output: Option<PathBuf>,
    pub owner: Option<Owner>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The next boot has been started, and has not begun to measure.
    Booting,
    Measuring,
    /// The original kernel and flags come next.
    Returning,
    /// They are back, and nothing is installed.
    Ended,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub plan: Plan,
    pub original: Side,
    /// What the original boot said of its mitigations.
    #[serde(default)]
    pub vulnerabilities: States,
    pub phase: Phase,
    /// The boots that have a result or a failure. It only ever grows.
    pub done: usize,
    pub was_aborted: bool,
    /// What went wrong outside the boots.
    pub errors: Vec<String>,
    pub document: Document,
    #[serde(default)]
    pub samples: Vec<Sample>,
}

impl Plan {
    pub fn boots(&self) -> usize {
        self.sides.len() * self.repeats as usize
    }

    pub fn side(&self, boot: usize) -> &Side {
        &self.sides[boot % self.sides.len()]
    }
}

impl State {
    /// `None` if no campaign has run here.
    pub fn load(root: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(below(root, STATE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(format!("reading {STATE}"))?,
        };
        let state =
            serde_json::from_slice(&bytes).ok().filter(|state: &Self| state.plan.boots() > 0);
        state.map(Some).ok_or_else(|| {
            Error::new(format!("{STATE} is damaged, or from another release"))
                .remedy("run `xdpbench mitigations --abort`")
        })
    }
}

/// One of the paths above, on a host whose `/` is `root`.
pub fn below(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

/// Makes the folder if need be, and locks it until the file is closed.
pub fn lock() -> Result<File> {
    let opened = DirBuilder::new().recursive(true).mode(0o755).create(FOLDER);
    let folder = opened.and_then(|()| File::open(FOLDER)).context(format!("opening {FOLDER}"))?;
    let metadata = fs::symlink_metadata(FOLDER).context(FOLDER)?;
    // Root runs what lies there.
    if metadata.uid() != 0 || metadata.mode() & 0o022 != 0 {
        return Err(
            Error::new(format!("others than root can write to {FOLDER}")).remedy("remove it")
        );
    }
    folder.lock().context(format!("locking {FOLDER}"))?;
    Ok(folder)
}

pub fn save_json(path: &Path, value: &impl Serialize, owner: Option<Owner>) -> Result<()> {
    let json = serde_json::to_string_pretty(value).context("writing JSON")? + "\n";
    replace(path, json.as_bytes(), 0o644, owner)
}

/// Replaces `path` whole or not at all, even if the power fails. A link there is not followed.
pub fn replace(path: &Path, contents: &[u8], mode: u32, owner: Option<Owner>) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".xdpbench", folder)?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        sudo::give(draft.as_file(), owner);
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().context(format!("writing {}", path.display()))
}
