//! `cargo xtask dist`: a static binary and a Debian package of it. With `--all`, the same for arm64,
//! and a container image of both.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{image, shell};

pub fn run(is_all: bool) -> Result<()> {
    let target = env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from);
    let target = shell::root().join(target);
    let (dist, arm_dist) = (target.join("dist"), target.join("dist/aarch64"));
    let architecture = shell::output(shell::command("dpkg").arg("--print-architecture"))?;
    if is_all {
        ensure!(architecture == "amd64", "--all needs an x86-64 machine; here, leave it out");
        shell::set_up("arm64")?;
    }
    let binary = dist.join("xdpbench");
    copy(&build_static(&target)?, &binary)?;
    let version = shell::output(shell::command(&binary).arg("--version"))?;
    let version = version.trim_start_matches("xdpbench ");
    let tree = tempfile::tempdir()?;
    lay_out(tree.path())?;
    package(tree.path(), &dist, version, &architecture)?;
    if is_all {
        let arm_binary = arm_dist.join("xdpbench");
        copy(&shell::build_arm64("lto")?, &arm_binary)?;
        package(tree.path(), &arm_dist, version, "arm64")?;
        let binaries = [("amd64", &*binary), ("arm64", &*arm_binary)];
        image::write(&dist.join("xdpbench.oci.tar"), version, &binaries)?;
    }
    Ok(())
}

/// Packs `tree` and the binary in `folder`, into that folder.
fn package(tree: &Path, folder: &Path, version: &str, architecture: &str) -> Result<()> {
    copy(&folder.join("xdpbench"), &tree.join("usr/bin/xdpbench"))?;
    let control = fs::read_to_string(shell::root().join("scripts/debian/control"))?;
    let control = control.replace("@VERSION@", version).replace("@ARCHITECTURE@", architecture);
    fs::create_dir_all(tree.join("DEBIAN"))?;
    fs::write(tree.join("DEBIAN/control"), control)?;
    shell::run(shell::command("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))?;
    let mut pack = shell::command("dpkg-deb");
    shell::run(pack.args(["--root-owner-group", "-Zxz", "--build"]).args([tree, folder]))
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

/// The files that are the same for every architecture. There is no maintainer script, so installing
/// the package neither enables nor starts the server.
fn lay_out(tree: &Path) -> Result<()> {
    let (root, share) = (shell::root(), tree.join("usr/share"));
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
    )
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a path without a folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("copying {}", from.display()))
}
