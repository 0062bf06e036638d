//! `cargo xtask verify-ebpf`: builds and starts the program in bin/verify-ebpf, which links libbpf.

use anyhow::{Context, Result};

use crate::shell;

pub fn run() -> Result<()> {
    let mut cargo = shell::cargo_running_as_root()?;
    cargo.args(["run", "--locked", "--package=xtask", "--features=libbpf", "--bin=verify-ebpf"]);
    shell::run(&mut cargo)
        .context("verifying the eBPF object, with what `scripts/setup test` installs")
}
