//! The two units that carry a campaign from boot to boot.
//!
//! [`CONTINUE`] is never enabled: only a boot with [`OWN_BOOT_FLAG`] starts it. Every other boot
//! starts [`FINISH`], which measures nothing, never restarts the host, and removes both.

use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use signal_hook::consts::{SIGHUP, SIGTERM};

use super::tools;
use results::error::{Context, Result};

pub const CONTINUE: &str = "xdpbench-campaign.service";
const FINISH: &str = "xdpbench-campaign-end.service";
pub const OWN_BOOT_FLAG: &str = "systemd.wants=xdpbench-campaign.service";

const UNITS: &str = "etc/systemd/system";
const ENABLED: &str = "etc/systemd/system/multi-user.target.wants";

/// The units that update a host unasked, kernels included.
const UPDATERS: [&str; 9] = [
    "apt-daily-upgrade.timer",
    "unattended-upgrades.service",
    "dnf-automatic.timer",
    "dnf-automatic-install.timer",
    "dnf5-automatic.timer",
    "transactional-update.timer",
    "os-update.timer",
    "bootc-fetch-apply-updates.timer",
    "zincati.service",
];

/// The boot flags that start [`CONTINUE`], and none of this host's [`UPDATERS`].
pub fn boot_flags() -> String {
    let folders = [UNITS, "usr/lib/systemd/system", "lib/systemd/system"]
        .map(|folder| Path::new("/").join(folder));
    let found =
        UPDATERS.iter().filter(|unit| folders.iter().any(|folder| folder.join(unit).exists()));
    found.map(|unit| format!("systemd.mask={unit} ")).chain([OWN_BOOT_FLAG.into()]).collect()
}

pub fn is_installed(root: &Path) -> bool {
    root.join(UNITS).join(CONTINUE).exists()
}

/// The error is why systemd cannot carry a campaign here.
pub fn check() -> Result<(), &'static str> {
    // It is what reads `systemd.wants=`.
    let generator = "lib/systemd/system-generators/systemd-debug-generator";
    if !Path::new("/run/systemd/system").exists() {
        Err("this host was not started by systemd, which is needed to go on after each boot")
    } else if !["/", "/usr"].iter().any(|root| Path::new(root).join(generator).exists()) {
        Err("this systemd lacks systemd-debug-generator, and so cannot start a unit by a boot flag")
    } else {
        Ok(())
    }
}

/// Both units run `command`. A boot that has not finished it by `deadline` ends in an ordinary
/// reboot.
pub fn install(root: &Path, command: &str, folder: &str, deadline: Duration) -> Result<()> {
    // SELinux lets systemd start a shell, and not a program in /var.
    let common = format!("RequiresMountsFor={folder}\nAfter=multi-user.target\n");
    let service = format!("Type=oneshot\nExecStart=/bin/sh -c 'exec {command}'\n");
    let seconds = deadline.as_secs();
    let continuing = format!(
        "[Unit]\nDescription=xdpbench: measure this boot, and start the next\n{common}\
         ConditionPathExists=!/proc/vmcore\n\
         JobTimeoutSec={seconds}\nJobTimeoutAction=reboot-force\n\n\
         [Service]\n{service}FailureAction=reboot\n"
    );
    let finishing = format!(
        "[Unit]\nDescription=xdpbench: save the result, and remove the campaign\n{common}\
         ConditionKernelCommandLine=!{OWN_BOOT_FLAG}\n\n\
         [Service]\n{service}"
    );
    let (units, enabled) = (root.join(UNITS), root.join(ENABLED));
    let write_all = || {
        fs::create_dir_all(&enabled)?;
        fs::write(units.join(CONTINUE), continuing)?;
        fs::write(units.join(FINISH), finishing)?;
        symlink(units.join(FINISH), enabled.join(FINISH))
    };
    write_all().context(format!("writing units in {}", units.display()))
}

pub fn uninstall(root: &Path) -> Result<()> {
    for (folder, name) in [(UNITS, CONTINUE), (ENABLED, FINISH), (UNITS, FINISH)] {
        let path = root.join(folder).join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.context(format!("removing {}", path.display()))?,
        }
    }
    Ok(())
}

/// A shutdown ends every process of the caller's unit, which can include systemctl before it has
/// exited. That is no failure.
pub fn control(arguments: &[&str]) -> Result<()> {
    let output = tools::output(Command::new("systemctl").args(arguments))?;
    if matches!(output.status.signal(), Some(SIGTERM | SIGHUP)) {
        return Ok(());
    }
    tools::if_successful(output).map(drop).context(format!("systemctl {}", arguments.join(" ")))
}
