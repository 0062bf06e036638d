//! Finds a kernel's image and modules, in whichever form they were given.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::image::Image;
use super::modules::Modules;
use super::tools;
use results::error::{Context, Error, Result};

const IMAGE_IN_SOURCE_TREE: &str = "arch/x86/boot/bzImage";

pub struct Kernel {
    pub(super) image: Image,
    pub(super) modules: Modules,
    /// Its build options, if they lie beside the image or at the top of its source tree.
    pub(super) config: Option<Vec<u8>>,
    _unpacked_packages: Vec<TempDir>,
}

impl Kernel {
    /// Opens one kernel from its parts. Each is a .deb, an .rpm, an image, or a folder: an unpacked
    /// package, a modules folder or a built source tree.
    pub fn open(parts: &[impl AsRef<Path>]) -> Result<Self> {
        let mut images = Vec::new();
        let mut files = Vec::new();
        let mut packages = Vec::new();
        for part in parts.iter().map(AsRef::as_ref) {
            if part.is_dir() {
                list_files(part, &mut files)?;
                let built = part.join(IMAGE_IN_SOURCE_TREE);
                if built.is_file() {
                    images.push(built);
                }
            } else if let Some(package) = unpack(part)? {
                list_files(package.path(), &mut files)?;
                packages.push(package);
            } else {
                images.push(part.to_owned());
            }
        }
        if images.is_empty() {
            images.extend(files.iter().filter(|path| is_packaged_image(path)).cloned());
        }
        let image = match images.as_slice() {
            [image] => Image::read(image)?,
            [] => {
                let parts: Vec<_> =
                    parts.iter().map(|part| part.as_ref().to_string_lossy()).collect();
                return Err(Error::new(format!("no kernel image in {}", parts.join(", ")))
                    .remedy("add the package or file that holds vmlinuz, or build bzImage"));
            }
            [first, second, ..] => {
                let (first, second) = (first.display(), second.display());
                return Err(Error::new(format!("{first} and {second} are both kernel images"))
                    .remedy("name one image and its modules folder"));
            }
        };
        let modules = Modules::index(&image.release, &files)?;
        let name = format!("config-{}", image.release);
        let beside =
            [&name, "config", "../../../.config"].map(|name| images[0].with_file_name(name));
        let packaged = files.iter().filter(|path| path.ends_with(&name));
        let config = beside.iter().chain(packaged).find_map(|path| fs::read(path).ok());
        Ok(Self { image, modules, config, _unpacked_packages: packages })
    }

    /// Whether the parts hold this module and all that it needs, or list it as built in.
    pub fn has_module(&self, name: &str) -> bool {
        self.modules.resolve([name].into_iter()).is_ok()
    }

    pub fn is_arm64(&self) -> bool {
        self.image.is_arm64
    }

    /// What `uname -r` prints.
    pub fn release(&self) -> &str {
        &self.image.release
    }
}

fn is_packaged_image(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with("vmlinuz") || name == "bzImage")
}

/// `None` if `file` is no package.
fn unpack(file: &Path) -> Result<Option<TempDir>> {
    let (program, before, between) = match file.extension().and_then(|extension| extension.to_str())
    {
        Some("deb") => ("dpkg-deb", ["-x", "--"], None),
        Some("rpm") => ("bsdtar", ["-x", "-f"], Some("-C")),
        _ => return Ok(None),
    };
    let folder = tempfile::tempdir().context("making a folder to unpack into")?;
    tools::stdout(Command::new(program).args(before).arg(file).args(between).arg(folder.path()))
        .context(format!("unpacking {}", file.display()))?;
    Ok(Some(folder))
}

/// Symbolic links are skipped: a modules folder has one to the whole source tree.
pub(super) fn list_files(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let step = || format!("listing {}", folder.display());
    for entry in fs::read_dir(folder).context(step())? {
        let entry = entry.context(step())?;
        let kind = entry.file_type().context(step())?;
        if kind.is_dir() {
            list_files(&entry.path(), files)?;
        } else if kind.is_file() {
            files.push(entry.path());
        }
    }
    Ok(())
}
