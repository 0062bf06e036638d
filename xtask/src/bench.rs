//! `cargo xtask bench`: builds and starts the program in benches/.

use anyhow::Result;

use crate::shell;

pub fn run(arguments: &[&str]) -> Result<()> {
    shell::set_up("bench")?;
    shell::run(shell::cargo().args([
        "build",
        "--locked",
        "--release",
        "--bin=xdpbench",
        "--example=bench",
    ]))?;
    shell::run(
        shell::cargo_running_as_root()?
            .args(["run", "--quiet", "--release", "--example=bench", "--"])
            .args(arguments),
    )
}
