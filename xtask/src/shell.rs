//! Running other programs, from the top of the repository.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    // What cargo told us of our own package. Build scripts that watch these would run again.
    for (name, _) in env::vars_os() {
        let name_text = name.to_string_lossy();
        if name_text.starts_with("CARGO_PKG_") || name_text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

pub fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// A cargo that builds as the caller, and runs what it built as root.
pub fn cargo_running_as_root() -> Result<Command> {
    const THROUGH_SUDO: &str = r#"target.'cfg(all())'.runner = ["sudo", "--preserve-env"]"#;
    let mut cargo = cargo();
    if output(command("id").arg("-u"))? != "0" {
        cargo.args(["--config", THROUGH_SUDO]);
    }
    Ok(cargo)
}

/// Installs what `purpose` needs and this machine lacks.
pub fn set_up(purpose: &str) -> Result<()> {
    run(command(root().join("scripts/setup")).arg(purpose))
}

/// A static xdpbench, built with this cargo profile.
pub fn build_arm64(profile: &str) -> Result<PathBuf> {
    output(command(root().join("scripts/build-arm64")).arg(profile)).map(PathBuf::from)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("starting `{}`", spelled(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", spelled(command));
    Ok(())
}

/// Its standard output, trimmed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("starting `{}`", spelled(command)))?;
    ensure!(output.status.success(), "`{}` failed ({})", spelled(command), output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn spelled(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
