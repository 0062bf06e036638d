//! `cargo xtask scenarios`: the long set of drawn scenarios.

use anyhow::{Context, Result};

use crate::shell;

const DEFAULT_COUNT: u64 = 2000;

/// The arguments are the number of scenarios and the first seed.
pub fn run(arguments: &[&str]) -> Result<()> {
    let number = |index: usize, default: u64| {
        arguments
            .get(index)
            .map_or(Ok(default), |text| text.parse())
            .context("COUNT and SEED are numbers")
    };
    let count = number(0, DEFAULT_COUNT)?;
    let first = number(1, 0)?;
    shell::set_up("test")?;
    let mut cargo = shell::cargo_running_as_root()?;
    cargo.env("XDPBENCH_SCENARIOS", format!("{first}..{}", first.saturating_add(count)));
    shell::run(cargo.args([
        "test",
        "--locked",
        "--test=namespaces",
        "scenarios::",
        "--",
        "--test-threads=1",
    ]))
}
