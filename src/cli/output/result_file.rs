//! A file that is checked before the work, and replaced whole or not at all after it.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::print;
use crate::cli::invocation;
use crate::host::machine::sudo;
use results::error::{Error, Result};
use results::record::Document;

pub enum ResultFile {
    Regular(PathBuf),
    /// A device or a pipe, which cannot be replaced.
    Special(PathBuf, File),
}

impl ResultFile {
    pub fn check(path: &Path) -> Result<Self> {
        let checked = || match OpenOptions::new().append(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => Ok(Self::Special(path.into(), file)),
            Ok(_) => fs::canonicalize(path).and_then(Self::regular),
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.file_name().is_some() => {
                Self::regular(path.into())
            }
            Err(error) => Err(error),
        };
        checked().map_err(|error| {
            cannot_write(path, &error)
                .remedy("name a file in a folder that exists and that you may write to")
        })
    }

    fn regular(path: PathBuf) -> io::Result<Self> {
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        draft(&path).map(|_| Self::Regular(path))
    }

    pub fn save(self, contents: &str) -> Result<()> {
        let remedy = "an earlier file there is untouched; free some space or choose another place";
        let (outcome, path) = match self {
            Self::Special(path, mut file) => (file.write_all(contents.as_bytes()), path),
            Self::Regular(path) => (replace(&path, contents), path),
        };
        outcome.map_err(|error| cannot_write(&path, &error).remedy(remedy))
    }
}

fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let mut draft = draft(path)?;
    draft.as_file_mut().write_all(contents.as_bytes())?;
    sudo::give(draft.as_file(), sudo::owner_for(path));
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// A temporary file beside `path`, with the permissions that `path` has or would get.
fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let permissions =
        fs::metadata(path).map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let draft =
        tempfile::Builder::new().prefix(".xdpbench").permissions(permissions).tempfile_in(folder);
    // The error is given without the draft's own name.
    draft.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("there is no such folder"),
        kind => kind.into(),
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write {}: {error}", path.display()))
}

/// The result of this command, with no runs yet.
pub fn new_document() -> Document {
    Document::new(
        invocation::arguments().iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    )
}

/// Saves `document` if there is a file for it. A result that cannot be saved is printed, so that it
/// is not lost, unless the caller prints it anyway.
pub fn save_or_print(
    document: &Document,
    file: Option<ResultFile>,
    is_printed: bool,
) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    let json = print::to_json(document)?;
    let saved = file.save(&json);
    if saved.is_err() && !is_printed {
        print::stdout(&json)?;
    }
    saved
}
