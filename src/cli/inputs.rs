//! Loading the files and folders named on the command line.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::import;
use crate::measure::text::printable;
use crate::record::Document;
use crate::report::series;

/// What `report` writes, and so what may lie in a folder beside the results.
const REPORT_EXTENSIONS: [&str; 3] = ["html", "csv", "md"];

/// One argument: a file, or a folder of repeats.
pub struct Input {
    /// The shortest name that no other argument has.
    pub name: String,
    pub document: Document,
}

pub fn load(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let inputs = paths.iter().map(|path| {
        let name = match short_name(path) {
            Some(name) if paths.iter().filter(|p| short_name(p) == Some(name)).count() == 1 => {
                name.into()
            }
            _ => path.display().to_string(),
        };
        let document = if path.is_dir() { folder(path, &name) } else { file(path, &name) }?;
        Ok(Input { name, document })
    });
    inputs.collect()
}

/// One document, in which two arguments never share a label and so never pass for repeats.
pub fn merged(mut inputs: Vec<Input>) -> Document {
    if inputs.len() == 1 {
        return inputs.remove(0).document;
    }
    // Runs are sorted by the system that gave the command, so a peer's label may recur.
    let labels_of = |Input { document, .. }: &Input| -> BTreeSet<String> {
        let homes = document.runs.iter().filter_map(|run| series::home(&document.systems, run));
        homes.map(|system| system.label.clone()).collect()
    };
    let labels: Vec<_> = inputs.iter().map(labels_of).collect();
    let mut all = Document::new(Vec::new());
    for Input { name, mut document } in inputs {
        for system in &mut document.systems {
            if labels.iter().filter(|labels| labels.contains(&system.label)).count() > 1 {
                system.label = format!("{} ({name})", system.label);
            }
        }
        all.append(document);
    }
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

fn file(path: &Path, name: &str) -> Result<Document> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        // One byte too many is enough to refuse the file.
        source.take(import::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().map_err(|error| unreadable(path, &error))?;
    import::read(&bytes, name).map_err(|error| at(path, error))
}

fn folder(path: &Path, name: &str) -> Result<Document> {
    let list =
        || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut files = list().map_err(|error| unreadable(path, &error))?;
    files.retain(|file| {
        let is_hidden =
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_report = file.extension().is_some_and(|e| REPORT_EXTENSIONS.iter().any(|r| *r == e));
        file.is_file() && !is_hidden && !is_report
    });
    if files.is_empty() {
        return Err(at(path, Error::new("the folder holds no result").remedy("save some with -o")));
    }
    files.sort();
    let mut document = Document::new(Vec::new());
    for path in &files {
        document.append_repeats(file(path, name)?);
    }
    Ok(document)
}
