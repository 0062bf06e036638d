//! `cargo xtask test`: every test, on a machine that may have nothing but Rust.

use std::fs;

use anyhow::{Result, ensure};

use crate::{shell, verify_ebpf};

/// The suites in tests/ that need no privilege. The rest make namespaces and load programs.
const UNPRIVILEGED: [&str; 4] = ["command_line", "ebpf_object", "guest", "reading"];
const TEST: [&str; 4] = ["test", "--locked", "--no-fail-fast", "--package=xdpbench*"];

pub fn run() -> Result<()> {
    shell::set_up("test")?;
    let (unprivileged, privileged): (Vec<_>, Vec<_>) =
        suites()?.into_iter().partition(|suite| UNPRIVILEGED.contains(&suite.as_str()));
    let selecting = |suite: &String| format!("--test={suite}");

    // Those that need sudo go first, while it still remembers the password.
    let mut outcomes = vec![verify_ebpf::run()];
    let mut cargo = shell::cargo_running_as_root()?;
    cargo.args(TEST).args(privileged.iter().map(selecting));
    // They wait more than they work.
    outcomes.push(shell::run(cargo.args(["--", "--test-threads=16"])));
    outcomes.push(shell::run(shell::cargo().args(TEST).args(unprivileged.iter().map(selecting))));
    outcomes.push(shell::run(shell::cargo().args(TEST).args(["--lib", "--bins"])));

    let failures: Vec<_> =
        outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// As cargo finds them: `tests/NAME.rs` and `tests/NAME/main.rs`.
fn suites() -> Result<Vec<String>> {
    let mut suites = Vec::new();
    for entry in fs::read_dir(shell::root().join("tests"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|kind| kind == "rs") || path.join("main.rs").exists() {
            suites.extend(path.file_stem().map(|name| name.to_string_lossy().into_owned()));
        }
    }
    Ok(suites)
}
