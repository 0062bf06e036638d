//! Ties the committed eBPF objects to their sources. tests/ebpf_object.rs includes this file by path.
//!
//! Comparing with a fresh build would need a BPF toolchain, and the very same compiler.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// Each with the features of ebpf/ that it is built with.
pub const OBJECTS: [(&str, &str); 2] =
    [("src/sys/bpf/xdpbench.bpf.o", "full"), ("src/sys/bpf/small.bpf.o", "")];
/// In the format of `sha256sum`.
pub const RECORD: &str = "ebpf/built.sha256";

/// What [`RECORD`] would hold if the objects had just been built from the sources under `root`.
pub fn of_sources_and_objects(root: &Path) -> io::Result<String> {
    let mut files = OBJECTS.map(|(path, _)| PathBuf::from(path)).to_vec();
    collect(root, Path::new("abi"), &mut files)?;
    collect(root, Path::new("ebpf"), &mut files)?;
    files.sort();
    let line = |file: &PathBuf| {
        let digest = Sha256::digest(fs::read(root.join(file))?);
        let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(format!("{hex}  {}\n", file.display()))
    };
    files.iter().map(line).collect()
}

fn collect(root: &Path, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let path = folder.join(entry?.file_name());
        if root.join(&path).is_dir() && path != Path::new("ebpf/target") {
            collect(root, &path, files)?;
        } else if path
            .extension()
            .is_some_and(|kind| kind == "rs" || kind == "toml" || kind == "lock")
        {
            files.push(path);
        }
    }
    Ok(())
}
