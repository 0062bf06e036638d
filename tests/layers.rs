//! The order of the folders in src/, and that no two files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// A folder imports only from those before it.
const ORDER: [&str; 17] = [
    "error",
    "packet",
    "record",
    "measure",
    "import",
    "sys",
    "host",
    "engine",
    "plan",
    "worker",
    "workload",
    "runner",
    "control",
    "iperf3",
    "boot",
    "experiment",
    "report",
];
/// These may import from every folder.
const ON_TOP: [&str; 3] = ["cli", "lib", "main"];

type Module = Vec<String>;

/// The paths that one file names, outside its tests.
#[derive(Default)]
struct Paths {
    imports: Vec<Module>,
    re_exports: Vec<Module>,
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_private = matches!(item.vis, Visibility::Inherited);
        let list = if is_private { &mut self.imports } else { &mut self.re_exports };
        flatten(&item.tree, Vec::new(), list);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.imports.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn flatten(tree: &UseTree, prefix: Module, paths: &mut Vec<Module>) {
    let with = |name: &syn::Ident| [prefix.clone(), vec![name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, with(&path.ident), paths),
        UseTree::Name(name) => paths.push(with(&name.ident)),
        UseTree::Rename(rename) => paths.push(with(&rename.ident)),
        UseTree::Glob(_) => paths.push(prefix),
        UseTree::Group(group) => {
            group.items.iter().for_each(|tree| flatten(tree, prefix.clone(), paths));
        }
    }
}

fn parse_folder(folder: &Path, module: &[String], files: &mut BTreeMap<Module, Paths>) {
    for entry in fs::read_dir(folder).expect("a folder") {
        let path = entry.expect("an entry").path();
        let name = path.file_stem().expect("a name").to_string_lossy().into_owned();
        let child = [module, std::slice::from_ref(&name)].concat();
        if path.is_dir() {
            parse_folder(&path, &child, files);
        } else if path.extension().is_some_and(|it| it == "rs")
            && !["tests", "testing"].contains(&&*name)
        {
            let text = fs::read_to_string(&path).expect("a source file");
            let paths = files.entry(if name == "mod" { module.to_vec() } else { child });
            paths.or_default().visit_file(&syn::parse_file(&text).expect("Rust"));
        }
    }
}

/// The file that defines what `path` names in the file `from`, through any re-exports.
fn resolve(from: &[String], path: &[String], files: &BTreeMap<Module, Paths>) -> Option<Module> {
    let supers = path.iter().take_while(|segment| *segment == "super").count();
    let absolute = match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "self" => [from, &path[1..]].concat(),
        _ => [&from[..from.len() - supers], &path[supers..]].concat(),
    };
    let depth = (1..=absolute.len()).rfind(|&depth| files.contains_key(&absolute[..depth]))?;
    let file = &absolute[..depth];
    let re_export = files[file].re_exports.iter().find(|it| it.last() == absolute.get(depth));
    let source = re_export.filter(|it| it.len() > 1).and_then(|it| resolve(file, it, files));
    source.or(Some(file.to_vec()))
}

/// Each file, with another file that it imports from.
fn imports() -> BTreeSet<(Module, Module)> {
    let mut files = BTreeMap::new();
    parse_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut files);
    let mut imports = BTreeSet::new();
    for (from, paths) in &files {
        let targets = paths.imports.iter().filter_map(|path| resolve(from, path, &files));
        imports.extend(targets.filter(|to| to != from).map(|to| (from.clone(), to)));
    }
    assert!(imports.len() > 500, "only {} imports were found", imports.len());
    imports
}

fn describe((from, to): &(Module, Module)) -> String {
    format!("{} imports {}", from.join("::"), to.join("::"))
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    let rank = |module: &Module| {
        let mut folders = ORDER.iter().chain(&ON_TOP);
        folders.position(|folder| *folder == module[0]).expect("a folder that is listed here")
    };
    let imports = imports();
    let upward = imports.iter().filter(|(from, to)| rank(to) > rank(from));
    assert_eq!(upward.map(describe).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn reports_read_only_records() {
    let allowed = ["error", "record", "measure", "report"];
    let imports = imports();
    let others =
        imports.iter().filter(|(from, to)| from[0] == "report" && !allowed.contains(&&*to[0]));
    assert_eq!(others.map(describe).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_two_files_import_each_other() {
    let imports = imports();
    let mutual = imports.iter().filter(|(a, b)| a < b && imports.contains(&(b.clone(), a.clone())));
    assert_eq!(mutual.map(describe).collect::<Vec<_>>(), [""; 0]);
}
