//! `cargo xtask dist`: a static binary, and a Debian package of it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::shell;

pub fn run() -> Result<()> {
    let target =
        env::var_os("CARGO_TARGET_DIR").map_or_else(|| shell::root().join("target"), PathBuf::from);
    let dist = shell::root().join(&target).join("dist");
    let binary = dist.join("xdpbench");
    copy(&build_static(&shell::root().join(target))?, &binary)?;

    let tree = dist.join("package");
    if tree.exists() {
        fs::remove_dir_all(&tree)?;
    }
    lay_out(&tree, &binary)?;
    shell::run(shell::command("chmod").args(["-R", "u=rwX,go=rX"]).arg(&tree))?;
    shell::run(
        shell::command("dpkg-deb")
            .args(["--root-owner-group", "-Zxz", "--build"])
            .arg(&tree)
            .arg(&dist),
    )?;
    Ok(fs::remove_dir_all(tree)?)
}

/// With the C library linked in, it needs nothing of the system but Linux 3.2.
fn build_static(target: &Path) -> Result<PathBuf> {
    let host = shell::output(shell::command("rustc").args(["--print", "host-tuple"]))?;
    // Naming the target keeps the flag away from procedural macros, which cannot be static.
    let mut cargo = shell::cargo();
    cargo.args(["build", "--locked", "--profile=lto", "--bin=xdpbench", "--target", &host]);
    shell::run(cargo.env("RUSTFLAGS", "-Ctarget-feature=+crt-static -Cstrip=symbols"))?;
    Ok(target.join(host).join("lto/xdpbench"))
}

/// No maintainer script, so installing the package neither enables nor starts the server.
fn lay_out(tree: &Path, binary: &Path) -> Result<()> {
    let (root, share) = (shell::root(), tree.join("usr/share"));
    copy(binary, &tree.join("usr/bin/xdpbench"))?;
    copy(
        &root.join("scripts/debian/xdpbench.service"),
        &tree.join("usr/lib/systemd/system/xdpbench.service"),
    )?;
    copy(&root.join("LICENSE"), &share.join("doc/xdpbench/copyright"))?;
    copy(&root.join("README.md"), &share.join("doc/xdpbench/README.md"))?;
    shell::run(
        shell::command("cp").args(["-r", "CHANGELOG.md", "docs"]).arg(share.join("doc/xdpbench")),
    )?;
    shell::run(
        shell::cargo().args(["run", "--locked", "--quiet", "--example=manuals", "--"]).arg(&share),
    )?;
    shell::run(
        shell::command("gzip").args(["-9", "--no-name", "--recursive"]).arg(share.join("man")),
    )?;

    let version = shell::output(shell::command(binary).arg("--version"))?;
    let control = fs::read_to_string(root.join("scripts/debian/control"))?
        .replace("@VERSION@", version.trim_start_matches("xdpbench "))
        .replace(
            "@ARCHITECTURE@",
            &shell::output(shell::command("dpkg").arg("--print-architecture"))?,
        );
    fs::create_dir(tree.join("DEBIAN"))?;
    Ok(fs::write(tree.join("DEBIAN/control"), control)?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a path without a folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("copying {}", from.display()))
}
