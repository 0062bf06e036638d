//! `cargo xtask build-ebpf`: compiles ebpf/ into the objects that the binary embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{digest, shell};

const TARGET: &str = "bpfel-unknown-none";

struct Toolchain {
    cargo: Command,
    /// The sources of `core`, if it is built here.
    library: Option<PathBuf>,
    strip: &'static str,
}

pub fn run() -> Result<()> {
    let root = shell::root();
    for (path, features) in digest::OBJECTS {
        fs::write(root.join(path), build(root, features)?)?;
    }
    Ok(fs::write(root.join(digest::RECORD), digest::of_sources_and_objects(root)?)?)
}

fn build(root: &Path, features: &str) -> Result<Vec<u8>> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let cargo_home = cargo_home.context("neither CARGO_HOME nor HOME is set")?;
    let Toolchain { mut cargo, library, strip } =
        if is_debian_12() { debian()? } else { rustup()? };

    // BTF names each source file. The registry's folder exists only once something is fetched.
    shell::run(shell::cargo().args(["fetch", "--locked", "--manifest-path=ebpf/Cargo.toml"]))?;
    let mut renamed = vec![(root.join("ebpf"), "."), (root.join("abi"), "abi")];
    renamed.extend(library.map(|library| (library, "rust")));
    let registries = fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten().flatten();
    renamed.extend(registries.map(|registry| (registry.path(), "crates")));
    let mut flags = vec!["-Cdebuginfo=2".to_owned(), "-Clink-arg=--btf".to_owned()];
    // Without it, every word of a frame is put together from single bytes.
    flags.push("-Clink-arg=--cpu-features=+allows-misaligned-mem-access".to_owned());
    // The first set of instructions has no "less than", and takes two jumps for it.
    flags.push("-Ctarget-cpu=v2".to_owned());
    flags.extend(
        renamed.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );

    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain([cargo_home.join("bin")]))?;
    cargo.current_dir(root.join("ebpf")).env("PATH", path);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo.args(["build", "--release", "--locked", "--target", TARGET, "--target-dir", "target"]);
    shell::run(cargo.args(["--no-default-features", "--features", features]))?;

    // DWARF goes, and BTF stays.
    let built = root.join("ebpf/target").join(TARGET).join("release/xdpbench-ebpf");
    let stripped = built.with_extension("o");
    shell::run(shell::command(strip).arg("-g").arg(&built).arg("-o").arg(&stripped))?;
    let object = fs::read(&stripped)?;
    for local in [root, &cargo_home] {
        let local = local.to_string_lossy();
        ensure!(!String::from_utf8_lossy(&object).contains(&*local), "the object names {local}");
    }
    Ok(object)
}

fn is_debian_12() -> bool {
    fs::read_to_string("/etc/debian_version").is_ok_and(|version| version.starts_with("12."))
}

/// Debian's compiler comes with `core` built for BPF.
fn debian() -> Result<Toolchain> {
    shell::set_up("ebpf")?;
    let mut cargo = shell::command("/usr/bin/cargo");
    cargo.env("RUSTC", "/usr/bin/rustc");
    Ok(Toolchain { cargo, library: None, strip: "llvm-strip-22" })
}

/// Anywhere else, `core` is built from rustup's sources.
fn rustup() -> Result<Toolchain> {
    for (tool, remedy) in
        [("bpf-linker", "cargo install bpf-linker"), ("llvm-strip", "install LLVM")]
    {
        shell::output(shell::command(tool).arg("--version"))
            .with_context(|| format!("{tool} is missing: {remedy}"))?;
    }
    let sysroot = shell::output(shell::command("rustc").args(["--print", "sysroot"]))?;
    let library = Path::new(&sysroot).join("lib/rustlib/src/rust");
    if !library.exists() {
        shell::run(shell::command("rustup").args(["component", "add", "rust-src"]))?;
    }
    let mut cargo = shell::cargo();
    cargo.arg("-Zbuild-std=core");
    Ok(Toolchain { cargo, library: Some(library), strip: "llvm-strip" })
}
