//! The guest's whole file system, as an uncompressed cpio archive.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::guest::Guest;
use super::tools;
use results::error::{Context, Error, Result};

const FOLDER: u32 = 0o040_755;
const EXECUTABLE: u32 = 0o100_755;
const PLAIN: u32 = 0o100_644;

pub fn build(guest: &Guest, script: &str) -> Result<Vec<u8>> {
    let mut tree = Tree::default();
    for folder in ["dev", "etc", "proc", "run", "sys", "tmp", "var/run"] {
        tree.add(Path::new(folder), FOLDER, Vec::new());
    }
    tree.add_file("init", include_str!("init.sh"));
    tree.add_file("guest/shell", include_str!("shell.sh"));
    tree.add_file("guest/script", script);

    tree.add_program("bin", Path::new("busybox"))?;
    for program in &guest.programs {
        tree.add_program("usr/local/bin", program)?;
    }

    let drivers = guest.nic_pairs.iter().flat_map(|nic| nic.device_and_drivers().1).copied();
    let names = drivers.chain(guest.modules.iter().map(String::as_str));
    let mut load_order = String::new();
    for module in guest.kernel.modules.resolve(names)? {
        load_order += &format!("{}\n", module.name);
        tree.add_file(format!("guest/modules/{}.ko", module.name), module.elf);
    }
    tree.add_file("guest/load-order", load_order);

    let nics: String = guest.nics().map(|(_, name, mac)| format!("{name} {mac}\n")).collect();
    tree.add_file("guest/nics", nics);

    if let Some(config) = &guest.kernel.config {
        tree.add_file(format!("boot/config-{}", guest.kernel.release()), config.as_slice());
    }
    for (path, contents) in &guest.files {
        tree.add_file(path, contents.as_slice());
    }
    tree.archive().context("packing the guest's files")
}

/// Sorted by path, which puts a folder before its contents, as the kernel needs.
#[derive(Default)]
struct Tree(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Tree {
    fn add(&mut self, path: &Path, mode: u32, contents: Vec<u8>) {
        let path = path.strip_prefix("/").unwrap_or(path);
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            self.0.insert(folder.to_owned(), (FOLDER, Vec::new()));
        }
        self.0.insert(path.to_owned(), (mode, contents));
    }

    fn add_file(&mut self, path: impl AsRef<Path>, contents: impl Into<Vec<u8>>) {
        let contents = contents.into();
        let runs = contents.starts_with(b"#!") || contents.starts_with(b"\x7fELF");
        self.add(path.as_ref(), if runs { EXECUTABLE } else { PLAIN }, contents);
    }

    fn add_program(&mut self, folder: &str, program: &Path) -> Result<()> {
        let found = tools::find(program).ok_or_else(|| {
            let program = program.display();
            Error::new(format!("the guest needs {program}, which this machine lacks"))
                .remedy(format!("install {program}, or put it on PATH"))
        })?;
        let mut copies = libraries(&found)?;
        copies.push((Path::new(folder).join(found.file_name().unwrap_or_default()), found));
        for (in_guest, on_host) in copies {
            let contents = fs::read(&on_host).context(format!("reading {}", on_host.display()))?;
            self.add_file(in_guest, contents);
        }
        Ok(())
    }

    fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = Vec::new();
        for (path, (mode, contents)) in &self.0 {
            let size = u32::try_from(contents.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
            let header = cpio::NewcBuilder::new(&path.to_string_lossy()).mode(*mode);
            let mut entry = header.write(&mut archive, size);
            entry.write_all(contents)?;
            entry.finish()?;
        }
        cpio::newc::trailer(archive)
    }
}

/// Where each of a program's shared libraries goes in the guest, and where it is on the host.
fn libraries(program: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    // ldd fails on a static program, and lists nothing, which is the right answer.
    let listing = tools::output(Command::new("ldd").arg(program))?.stdout;
    let mut libraries = Vec::new();
    for line in String::from_utf8_lossy(&listing).lines().map(str::trim) {
        let line = line.rsplit_once(" (0x").map_or(line, |(before_address, _)| before_address);
        match line.split_once(" => ") {
            Some((name, "not found")) => {
                return Err(Error::new(format!("{} needs {name}", program.display()))
                    .remedy("install that library"));
            }
            Some((name, path)) => libraries.push((Path::new("/lib").join(name), path.into())),
            // The loader, which the program names by its full path.
            None if line.starts_with('/') => libraries.push((line.into(), line.into())),
            None => {}
        }
    }
    Ok(libraries)
}
