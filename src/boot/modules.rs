//! Turns module names into the files to load, in order.
//!
//! Packages come without modules.dep, so dependencies are read from the modules themselves.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use object::{LittleEndian, Object, ObjectSection, read::elf::ElfFile64};

use super::tools;
use results::error::{Context, Error, Result};

pub struct Modules {
    release: String,
    /// Files by module name. A folder such as /lib/modules has one per kernel release.
    loadable: HashMap<String, Vec<PathBuf>>,
    built_in: HashSet<String>,
}

pub struct Module {
    pub name: String,
    pub elf: Vec<u8>,
}

impl Modules {
    pub fn index(release: &str, files: &[PathBuf]) -> Result<Self> {
        let mut loadable = HashMap::<_, Vec<_>>::new();
        let mut built_in = HashSet::new();
        for path in files {
            if let Some(name) = module_name(path) {
                loadable.entry(name).or_default().push(path.clone());
            } else if path.ends_with("modules.builtin") {
                let list =
                    fs::read_to_string(path).context(format!("reading {}", path.display()))?;
                built_in.extend(list.lines().map(Path::new).filter_map(module_name));
            }
        }
        Ok(Self { release: release.to_owned(), loadable, built_in })
    }

    /// The named modules and their dependencies, in load order, without those that are built in.
    pub fn resolve<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Result<Vec<Module>> {
        let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
        names.try_for_each(|name| self.visit(name, &mut seen, &mut ordered))?;
        Ok(ordered)
    }

    fn visit(&self, name: &str, seen: &mut HashSet<String>, order: &mut Vec<Module>) -> Result<()> {
        let name = name.replace('-', "_");
        if !seen.insert(name.clone()) {
            return Ok(());
        }
        let Some(elf) = self.read(&name)? else {
            if self.built_in.contains(&name) {
                return Ok(());
            }
            return Err(Error::new(format!("kernel {} has no module {name}", self.release))
                .remedy("add the package or folder that holds its modules and modules.builtin"));
        };
        for dependency in modinfo(&elf, "depends").unwrap_or_default().split_terminator(',') {
            self.visit(dependency, seen, order)?;
        }
        order.push(Module { name, elf });
        Ok(())
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        for path in self.loadable.get(name).into_iter().flatten() {
            let step = format!("reading {}", path.display());
            let elf = tools::decompress(&fs::read(path).context(&step)?).context(&step)?;
            let built_for = modinfo(&elf, "vermagic").and_then(|magic| magic.split(' ').next());
            if built_for == Some(&self.release) {
                return Ok(Some(elf));
            }
        }
        Ok(None)
    }
}

/// The kernel treats `-` and `_` in a module's name as the same.
fn module_name(path: &Path) -> Option<String> {
    let (name, extension) = path.file_name()?.to_str()?.split_once('.')?;
    matches!(extension, "ko" | "ko.xz" | "ko.zst" | "ko.gz").then(|| name.replace('-', "_"))
}

fn modinfo<'a>(elf: &'a [u8], key: &str) -> Option<&'a str> {
    let elf = ElfFile64::<LittleEndian>::parse(elf).ok()?;
    let entries = elf.section_by_name(".modinfo")?.data().ok()?.split(|&byte| byte == 0);
    entries
        .filter_map(|entry| str::from_utf8(entry).ok())
        .find_map(|entry| entry.strip_prefix(key)?.strip_prefix('='))
}
