//! Loading the files and folders named on the command line.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::Itertools;

use super::output::print;
use results::analysis::history::HistoryEntry;
use results::analysis::series;
use results::error::{Error, Result};
use results::import::{self, SeenRuns};
use results::record::{Document, Run};
use results::text::printable;

/// What our reports are, and so what may lie in a folder beside the results.
const REPORT_EXTENSIONS: [&str; 7] = ["html", "csv", "md", "svg", "xml", "ktap", "folded"];

/// One argument: a file, or a folder of repeats.
pub struct Input {
    /// The shortest name that no other argument has.
    pub name: String,
    pub document: Document,
    pub is_folder: bool,
    /// Why each file of a folder that was left out cannot be read.
    pub unreadable: Vec<Error>,
}

/// Loads the arguments. One that holds no run is named on standard error and passed over, unless it
/// is among the first `required`, or no other is left.
/// An error comes with the index of its argument.
pub fn load(paths: &[PathBuf], required: usize) -> Result<Vec<Input>, (usize, Error)> {
    let uses = series::count_each(paths.iter().filter_map(|path| short_name(split_label(path).1)));
    let mut inputs = Vec::new();
    for (index, argument) in paths.iter().enumerate() {
        let (label, path) = split_label(argument);
        let name = match short_name(path) {
            _ if let Some(label) = label => label.into(),
            Some(name) if uses[name] == 1 => name.into(),
            _ => path.display().to_string(),
        };
        // A path that cannot be opened is a mistake in the command, and always an error.
        let is_folder = path.is_dir();
        let mut unreadable = Vec::new();
        let document = match is_folder {
            true => folder(path, &name, &mut unreadable),
            false => parse(path, &bytes(path).map_err(|error| (index, error))?, &name),
        };
        let is_last_chance = inputs.is_empty() && index + 1 == paths.len();
        match document {
            Ok(mut document) => {
                if let Some(label) = label {
                    relabel(&mut document, label);
                }
                inputs.push(Input { name, document, is_folder, unreadable });
            }
            Err(error) if index < required || is_last_chance => return Err((index, error)),
            Err(error) => warn(&error),
        }
    }
    Ok(inputs)
}

/// `NAME=FILE`, unless a file has that whole name.
fn split_label(argument: &Path) -> (Option<&str>, &Path) {
    let parts = argument.to_str().and_then(|text| text.split_once('='));
    match parts.filter(|(label, _)| !label.is_empty() && !argument.exists()) {
        Some((label, path)) => (Some(label), Path::new(path)),
        None => (None, argument),
    }
}

/// Names the systems that gave the commands. Several keep their own labels after the name.
fn relabel(document: &mut Document, name: &str) {
    let labels = home_labels(document);
    // A kernel's variant repeats its system's label.
    let variants = document.runs.iter_mut().filter_map(|run| run.parameters.variant.as_mut());
    let names = document.systems.iter_mut().map(|system| &mut system.label).chain(variants);
    for label in names.filter(|label| labels.contains(*label)) {
        *label = if labels.len() == 1 { name.into() } else { format!("{name} {label}") };
    }
}

/// Runs are sorted by the system that gave the command, so a peer's label may recur.
fn home_labels(document: &Document) -> BTreeSet<String> {
    let homes = document.runs.iter().filter_map(|run| series::home(&document.systems, run));
    homes.map(|system| system.label.clone()).collect()
}

fn warn(error: &Error) {
    print::message("warning", &error.to_string());
}

/// One document, in which two arguments never share a label and so never pass for repeats.
pub fn merged(mut inputs: Vec<Input>) -> Document {
    if inputs.len() == 1 {
        return inputs.remove(0).document;
    }
    let uses = series::count_each(inputs.iter().flat_map(|input| home_labels(&input.document)));
    let mut documents = vec![Document::new(Vec::new())];
    for Input { name, mut document, .. } in inputs {
        for system in &mut document.systems {
            if system.command.is_empty() {
                system.command.clone_from(&document.command);
            }
            if uses.get(&system.label).is_some_and(|&count| count > 1) {
                system.label = format!("{} ({name})", system.label);
            }
        }
        documents.push(document);
    }
    let mut all = import::concatenate(documents, Document::append);
    import::join_ends(&mut all);
    all
}

fn short_name(path: &Path) -> Option<&str> {
    if path == Path::new("-") {
        return Some("stdin");
    }
    // What follows the last dot of `linux-6.12` is no extension.
    let extension = path.extension().and_then(|extension| extension.to_str());
    let has_extension = extension.is_some_and(|text| text.chars().all(char::is_alphabetic));
    if has_extension { path.file_stem() } else { path.file_name() }?.to_str()
}

/// Names the file in an error. Both may hold anything.
fn at(path: &Path, error: Error) -> Error {
    Error { cause: printable(&format!("{}: {}", path.display(), error.cause)), ..error }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    at(path, Error::new(error.to_string()).remedy("name a result, a log or a folder of them"))
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One byte too many is enough to refuse the file.
    let most = import::MAX_BYTES as u64 + 1;
    let read = match path == Path::new("-") {
        true => io::stdin().take(most).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    read.map(|_| bytes).map_err(|error| unreadable(path, &error))
}

fn parse(path: &Path, bytes: &[u8], name: &str) -> Result<Document> {
    let contents = import::read_with_warnings(bytes, name).map_err(|error| at(path, error))?;
    for warning in contents.warnings {
        warn(&at(path, warning));
    }
    Ok(contents.document)
}

/// Each result of these files and folders, and why each other file in the folders cannot be read.
/// Only one file is in memory at a time.
pub fn history_entries(paths: &[PathBuf]) -> Result<(Vec<HistoryEntry>, Vec<Error>)> {
    let mut files = Vec::new();
    for path in paths {
        let is_folder = path.is_dir();
        let own = if is_folder { files_in(path)? } else { vec![path.clone()] };
        if own.is_empty() {
            return Err(without_result(path));
        }
        files.extend(own.into_iter().map(|file| (file, is_folder)));
    }
    let files =
        files.iter().unique_by(|(file, _)| fs::canonicalize(file).unwrap_or_else(|_| file.clone()));
    let (mut entries, mut unreadable, mut seen) = (Vec::new(), Vec::new(), SeenRuns::default());
    let (hasher, mut logs) = (RandomState::new(), HashSet::new());
    for (place, (file, is_in_folder)) in
        files.enumerate().sorted_by_cached_key(|(_, (file, _))| precedence(file))
    {
        let name = short_name(file).unwrap_or_default();
        match bytes(file).and_then(|bytes| parse(file, &bytes, name)) {
            Ok(mut document) => {
                seen.remove_from(&mut document);
                // Only its bytes can tell that a log without a date is a copy.
                let is_undated = |run: &Run| run.started.is_none() && run.source.is_some();
                if document.runs.iter().all(is_undated)
                    && !logs.insert(hasher.hash_one(bytes(file)?))
                {
                    continue;
                }
                let own = HistoryEntry::all_of(&document, &file.display().to_string());
                entries.extend(own.into_iter().map(|entry| (place, entry)));
            }
            Err(error) if *is_in_folder => unreadable.push(error),
            Err(error) => return Err(error),
        }
    }
    unreadable.iter().for_each(warn);
    if entries.is_empty() {
        return Err(without_result(&paths[0]));
    }
    entries.sort_by_key(|(place, _)| *place);
    Ok((entries.into_iter().map(|(_, entry)| entry).collect(), unreadable))
}

/// A run counts in the file that comes first by this: its own, and not a report of many, a link or a copy.
fn precedence(file: &Path) -> Option<(u64, bool, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), file.is_symlink(), metadata.modified().ok()?))
}

fn without_result(folder: &Path) -> Error {
    at(folder, Error::new("the folder holds no result").remedy("save some with -o"))
}

/// In the order of their names, with numbers by their value. An editor's backups are left out.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    let list =
        || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut files = list().map_err(|error| unreadable(path, &error))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        let is_hidden = name.starts_with(b".") || name.ends_with(b"~");
        let is_report = file
            .extension()
            .is_some_and(|found| REPORT_EXTENSIONS.iter().any(|known| *known == found));
        file.is_file() && !is_hidden && !is_report
    });
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(files)
}

fn folder(path: &Path, name: &str, unreadable: &mut Vec<Error>) -> Result<Document> {
    let mut documents = vec![Document::new(Vec::new())];
    let mut seen = SeenRuns::default();
    for file in &files_in(path)? {
        match bytes(file).and_then(|bytes| parse(file, &bytes, name)) {
            Ok(mut document) => {
                seen.remove_from(&mut document);
                documents.push(document);
            }
            Err(error) => unreadable.push(error),
        }
    }
    unreadable.iter().for_each(warn);
    documents[0].command = documents[documents.len() - 1].command.clone();
    let mut document = import::concatenate(documents, Document::append_repeats);
    if document.runs.is_empty() {
        return Err(without_result(path));
    }
    import::join_ends(&mut document);
    Ok(document)
}
