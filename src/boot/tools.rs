//! The host's programs: finding them, and asking them things.

use std::env;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::error::{Context, Error, Result};

/// Looks a bare name up on PATH, and in the sbin folders that a user's PATH leaves out.
pub fn find(program: &Path) -> Option<PathBuf> {
    let found = if program.components().count() > 1 {
        Some(program.to_owned()).filter(|path| path.is_file())
    } else {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    };
    std::path::absolute(found?).ok()
}

/// Runs a program to its end, whatever its exit status.
pub fn output(command: &mut Command) -> Result<Output> {
    let program = command.get_program().display().to_string();
    command.output().map_err(|error| {
        Error::new(format!("running {program}: {error}")).remedy(format!("install {program}"))
    })
}

/// The standard output of a program that has to succeed.
pub fn stdout(command: &mut Command) -> Result<Vec<u8>> {
    let Output { status, stdout, stderr } = output(command)?;
    if status.success() {
        return Ok(stdout);
    }
    Err(Error::new(format!("{status}: {}", String::from_utf8_lossy(&stderr).trim())))
}

/// Undoes xz, zstd or gzip. Anything else is returned as it is.
pub fn decompress(data: &[u8]) -> Result<Vec<u8>> {
    let program = match data {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "xz",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd",
        [0x1f, 0x8b, ..] => "gzip",
        _ => return Ok(data.to_vec()),
    };
    let input = tempfile::tempfile()
        .and_then(|mut file| file.write_all(data).and_then(|()| file.rewind()).map(|()| file))
        .context("writing a temporary file")?;
    stdout(Command::new(program).arg("-dc").stdin(input))
}
