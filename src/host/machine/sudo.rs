//! Under sudo, the files that a command writes belong to the user who ran it.

use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path};
use std::{env, fs};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    user: u32,
    group: u32,
}

/// Who should own what is about to be written at `path`. `None` leaves it to this process, which
/// keeps somebody else's file in somebody else's folder from being given away.
pub fn owner_for(path: &Path) -> Option<Owner> {
    let id = |name| env::var(name).ok()?.parse().ok();
    let owner = Owner { user: id("SUDO_UID")?, group: id("SUDO_GID")? };
    let owns = |path: &Path| fs::metadata(path).is_ok_and(|file| file.uid() == owner.user);
    let is_theirs =
        !path.exists() || owns(path) || path::absolute(path).ok()?.parent().is_some_and(owns);
    (rustix::process::geteuid().is_root() && is_theirs).then_some(owner)
}

/// Some file systems have no owners, so a failure is ignored.
pub fn give(file: impl AsFd, owner: Option<Owner>) {
    if let Some(Owner { user, group }) = owner {
        let _ = fchown(file, Some(user), Some(group));
    }
}
