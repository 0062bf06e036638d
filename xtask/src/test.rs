//! `cargo xtask test`: every test, on a machine that may have nothing but Rust.

use std::fs;

use anyhow::{Result, ensure};

use crate::{shell, verify_ebpf};

/// The suites in tests/ that need no privilege. The rest make namespaces and load programs.
const UNPRIVILEGED: [&str; 5] = ["command_line", "ebpf_object", "guest", "layers", "reading"];
/// In the names of the tests whose figures any other test could move, and which so run alone.
const TIMED: &str = "::timed_";
const TEST: [&str; 3] = ["test", "--locked", "--no-fail-fast"];
/// Unit tests move few packets, and optimising them takes longer than running them.
const UNIT: [&str; 2] = ["--lib", "--config=profile.dev.package.xdpbench.opt-level=0"];

pub fn run() -> Result<()> {
    shell::set_up("test")?;
    // Its test would otherwise build it beside the other guests.
    shell::build_arm64("dev")?;
    let (unprivileged, privileged): (Vec<_>, Vec<_>) =
        suites()?.into_iter().partition(|suite| UNPRIVILEGED.contains(&suite.as_str()));

    // Those that need sudo go first, while it still remembers the password.
    let mut outcomes = vec![verify_ebpf::run()];
    // Tests in namespaces mostly wait, and a guest waits for a fifth of its time.
    for (mut cargo, suites, flags) in [
        (shell::cargo_running_as_root()?, &privileged, &["--test-threads=16", "--skip", TIMED][..]),
        (shell::cargo_running_as_root()?, &privileged, &["--test-threads=1", TIMED]),
        (shell::cargo(), &unprivileged, &["--test-threads=3"]),
    ] {
        cargo.args(TEST).args(suites.iter().map(|suite| format!("--test={suite}")));
        outcomes.push(shell::run(cargo.arg("--").args(flags)));
    }
    outcomes.push(shell::run(shell::cargo().args(TEST).args(UNIT)));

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
