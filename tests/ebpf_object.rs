//! The committed eBPF objects are those that their sources give. This needs no BPF toolchain.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../xtask/src/digest.rs"]
mod digest;

use std::fs;
use std::path::Path;

#[test]
fn the_objects_were_built_from_these_sources() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let recorded = fs::read_to_string(root.join(digest::RECORD)).unwrap();
    let found = digest::of_sources_and_objects(root).unwrap();
    assert!(
        found == recorded,
        "the objects are out of date: run cargo xtask build-ebpf\nbuilt from:\n{recorded}now:\n{found}"
    );
}
