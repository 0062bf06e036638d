//! Keeps a campaign's boot flags out of the boot loader's entries.
//!
//! When a kernel is installed, systemd's `90-loaderentry.install` and `60-ukify.install` copy
//! /proc/cmdline into its entry, unless a file gives them a command line.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::kernel::list_files;
use crate::host::machine::mitigations::split_cmdline;
use results::error::{Context, Error, Result};

const CMDLINE: &str = "etc/kernel/cmdline";
const VENDORS_CMDLINE: &str = "usr/lib/kernel/cmdline";
/// Where boot entries lie, and what they are made from.
const PLACES: [&str; 4] = ["boot", "efi", "etc/kernel", "etc/default"];
/// No unified kernel image is as large. A rescue disk's image may be, and may not fit in memory.
const LARGEST_ENTRY: u64 = 512 << 20;

/// What `kernel-install` takes of `cmdline`.
pub fn options(cmdline: &str) -> String {
    let mut words = split_cmdline(cmdline);
    words.retain(|word| !word.starts_with("BOOT_IMAGE=") && !word.starts_with("initrd="));
    words.join(" ")
}

/// Makes new entries take their options from `file`, unless the host has a file of its own.
pub fn supply(root: &Path, file: &Path) -> Result<()> {
    let link = root.join(CMDLINE);
    if link.is_file() || root.join(VENDORS_CMDLINE).is_file() {
        return Ok(());
    }
    let made = fs::create_dir_all(link.with_file_name("")).and_then(|()| symlink(file, &link));
    made.context(format!("making {}", link.display())).map_err(|error| {
        error.remedy("write the host's boot flags there, so that no kernel update copies ours")
    })
}

/// Undoes [`supply`].
pub fn withdraw(root: &Path, file: &Path) -> Result<()> {
    let link = root.join(CMDLINE);
    if !fs::read_link(&link).is_ok_and(|target| target == file) {
        return Ok(());
    }
    fs::remove_file(&link).context(format!("removing {}", link.display()))
}

/// The files that have `flag`. Unified kernel images are among them.
pub fn having(root: &Path, flag: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for place in PLACES.map(|place| root.join(place)).iter().filter(|place| place.is_dir()) {
        list_files(place, &mut files)?;
    }
    files.retain(|file| fs::metadata(file).is_ok_and(|file| file.len() <= LARGEST_ENTRY));
    let flag = flag.as_bytes();
    let mut found = Vec::new();
    for file in files {
        let bytes = fs::read(&file).context(format!("reading {}", file.display()))?;
        if bytes.windows(flag.len()).any(|window| window[0] == flag[0] && window == flag) {
            found.push(file);
        }
    }
    Ok(found)
}

/// Fails if a file has `flag`.
pub fn check(root: &Path, flag: &str) -> Result<()> {
    let files = Vec::from_iter(having(root, flag)?.iter().map(|file| file.display().to_string()));
    if files.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "a campaign's boot flags, which may turn mitigations off, were copied into {}",
        files.join(", ")
    ))
    .remedy("remove them there, or install that kernel again, before the next reboot"))
}

/// The text of `entry` with `original` in place of any of `cmdlines`. `None` unless it is a text
/// entry: an image may be signed, and GRUB's environment has a fixed size.
pub fn repaired(entry: &Path, cmdlines: &[String], original: &str) -> Option<String> {
    entry.extension().filter(|extension| *extension == "conf")?;
    let repair =
        |text: String, cmdline: &String| text.replace(&options(cmdline), &options(original));
    Some(cmdlines.iter().fold(fs::read_to_string(entry).ok()?, repair))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, path: &str, contents: &str) -> PathBuf {
        let path = root.join(path);
        fs::create_dir_all(path.with_file_name("")).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[test]
    fn a_command_line_is_supplied_only_where_there_is_none_and_only_ours_is_removed() {
        for (own, during, after) in [
            (None, Some("ours"), None),
            (Some(CMDLINE), Some("theirs"), Some("theirs")),
            (Some(VENDORS_CMDLINE), None, None),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path();
            let ours = write(root, "campaign/options", "ours");
            let _ = own.map(|path| write(root, path, "theirs"));
            let shown = || fs::read_to_string(root.join(CMDLINE)).ok();
            supply(root, &ours).unwrap();
            assert_eq!(shown().as_deref(), during);
            withdraw(root, &ours).unwrap();
            assert_eq!(shown().as_deref(), after);
        }
    }

    #[test]
    fn copied_flags_are_found_in_text_and_images_and_text_is_repaired() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        write(root, "boot/loader/entries/old.conf", "options ro pti=on\n");
        assert_eq!(check(root, "ours"), Ok(()));

        let entry = write(root, "boot/loader/entries/new.conf", "options ro nopti ours id=1\n");
        let image = write(root, "efi/EFI/Linux/new.efi", "MZ\0\0ro nopti ours\0");
        assert_eq!(having(root, "ours"), Ok(vec![entry.clone(), image.clone()]));
        assert!(check(root, "ours").unwrap_err().cause.ends_with("EFI/Linux/new.efi"));

        let cmdlines = ["initrd=a ro pti=on ours", "initrd=a ro nopti ours"].map(String::from);
        let repair = |file| repaired(file, &cmdlines, "initrd=a ro pti=on");
        assert_eq!(repair(&entry).as_deref(), Some("options ro pti=on id=1\n"));
        assert_eq!(repair(&image), None);
    }
}
