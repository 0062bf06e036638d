//! Finding and running the host's programs, and decompressing files.

use std::env;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use flate2::read::MultiGzDecoder;

use results::error::{Context, Error, Result};

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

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
    if_successful(output(command)?)
}

pub fn if_successful(Output { status, stdout, stderr }: Output) -> Result<Vec<u8>> {
    if status.success() {
        return Ok(stdout);
    }
    Err(Error::new(format!("{status}: {}", String::from_utf8_lossy(&stderr).trim())))
}

/// Decompresses gzip, xz or zstd. Any other data is returned unchanged.
pub fn decompress(data: &[u8]) -> Result<Vec<u8>> {
    if data.starts_with(GZIP_MAGIC) {
        let mut unpacked = Vec::new();
        MultiGzDecoder::new(data).read_to_end(&mut unpacked).context("decompressing gzip")?;
        Ok(unpacked)
    } else if data.starts_with(XZ_MAGIC) {
        decompress_with("xz", data)
    } else if data.starts_with(ZSTD_MAGIC) {
        decompress_with("zstd", data)
    } else {
        Ok(data.to_vec())
    }
}

fn decompress_with(program: &str, data: &[u8]) -> Result<Vec<u8>> {
    let file = tempfile::tempfile().and_then(|file| file.write_all_at(data, 0).map(|()| file));
    let input = file.context("writing a temporary file")?;
    stdout(Command::new(program).arg("-dc").stdin(input))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn gzip_is_decompressed_and_a_truncated_file_is_an_error() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(b"\x7fELF module").unwrap();
        let packed = encoder.finish().unwrap();
        assert_eq!(decompress(&packed).unwrap(), b"\x7fELF module");
        assert!(decompress(&packed[..packed.len() - 4]).is_err());
    }
}
