//! What the unit tests of this crate and of results/ share.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Property tests see the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5301),
        failure_persistence: None,
        ..Default::default()
    }
}

fn in_project(path: &str) -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|folder| folder.join("docs").is_dir()).unwrap().join(path)
}

/// Checks that a file of the project holds `expected`. With `INSTA_UPDATE=always`, rewrites it.
pub fn assert_file(path: &str, expected: &str) {
    let file = in_project(path);
    if env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        fs::write(&file, expected).unwrap();
    }
    let is_current = fs::read_to_string(file).unwrap() == expected;
    assert!(is_current, "{path} is out of date; run again with INSTA_UPDATE=always");
}

/// As [`assert_file`], for the end of a page: all that follows the comment that names `source`.
pub fn assert_generated(page: &str, source: &str, expected: &str) {
    let marker = format!("<!-- Generated from {source} -->\n\n");
    let text = fs::read_to_string(in_project(page)).unwrap();
    let (introduction, _) = text.split_once(&marker).unwrap();
    assert_file(page, &format!("{introduction}{marker}{expected}"));
}
