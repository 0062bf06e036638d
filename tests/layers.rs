//! The order of the folders in each crate, and that no two files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// In each crate, a folder imports only from those before it. Its own files come after its folders.
const ORDERS: [(&str, &str); 2] = [
    (
        "src",
        "cancel packet measure sys host/machine host/nic host/net host engine plan worker workload \
         runner control iperf3 setup procedure boot experiment cli lib main",
    ),
    (
        "results/src",
        "error text units record framing stats import analysis report/table report/chart \
         report/layout report/summary report/sections report/page report/render report/export lib",
    ),
];
/// What each folder may not import, though it comes earlier.
const FORBIDDEN: [(&str, &str, &str); 6] = [
    ("src", "procedure", "setup control host sys"),
    ("src", "setup", "iperf3"),
    ("src", "boot", "engine plan worker workload runner control iperf3 setup procedure"),
    ("results/src", "analysis", "import"),
    ("results/src", "report", "import"),
    ("results/src", "report/render", "analysis record report/page"),
];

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
        self.imports.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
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
        } else if path.extension().is_some_and(|ending| ending == "rs")
            && !["tests", "testing", "scripted", "described"].contains(&&*name)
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
    let re_export = files[file].re_exports.iter().find(|path| path.last() == absolute.get(depth));
    let source =
        re_export.filter(|path| path.len() > 1).and_then(|path| resolve(file, path, files));
    source.or(Some(file.to_vec()))
}

/// Each file, with another file that it imports from.
fn imports(source: &str) -> BTreeSet<(Module, Module)> {
    let mut files = BTreeMap::new();
    parse_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source), &[], &mut files);
    let mut imports = BTreeSet::new();
    for (from, paths) in &files {
        let targets = paths.imports.iter().filter_map(|path| resolve(from, path, &files));
        imports.extend(targets.filter(|to| to != from).map(|to| (from.clone(), to)));
    }
    assert!(imports.len() > 200, "only {} imports were found", imports.len());
    imports
}

fn describe((from, to): &(Module, Module)) -> String {
    format!("{} imports {}", from.join("::"), to.join("::"))
}

fn is_in(module: &Module, folder: &str) -> bool {
    module
        .join("/")
        .strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    for (source, order) in ORDERS {
        let rank = |module: &Module| order.split(' ').position(|folder| is_in(module, folder));
        // A parent's `mod.rs` has what its folders share.
        let is_upward = |(from, to): &&(Module, Module)| {
            !from.starts_with(to)
                && rank(to).expect("listed here") > rank(from).expect("listed here")
        };
        assert_eq!(Vec::from_iter(imports(source).iter().filter(is_upward).map(describe)), [""; 0]);
    }
}

#[test]
fn some_folders_import_less() {
    for (source, folder, others) in FORBIDDEN {
        let is_forbidden = |(from, to): &&(Module, Module)| {
            is_in(from, folder) && others.split(' ').any(|other| is_in(to, other))
        };
        assert_eq!(
            Vec::from_iter(imports(source).iter().filter(is_forbidden).map(describe)),
            [""; 0]
        );
    }
}

#[test]
fn only_the_command_line_knows_of_signals() {
    let imports = imports("src");
    let others = imports.iter().filter(|(from, to)| is_in(to, "sys/signal") && from[0] != "cli");
    assert_eq!(Vec::from_iter(others.map(describe)), [""; 0]);
}

#[test]
fn no_two_files_import_each_other() {
    for imports in ORDERS.map(|(source, _)| imports(source)) {
        let mutual =
            imports.iter().filter(|(a, b)| a < b && imports.contains(&(b.clone(), a.clone())));
        assert_eq!(Vec::from_iter(mutual.map(describe)), [""; 0]);
    }
}
