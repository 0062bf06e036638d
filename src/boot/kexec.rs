//! The kernels that are installed on this host, and starting one without the boot loader.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{image, systemd};
use crate::host::machine::mitigations::version;
use crate::host::{entries, read, system};
use crate::sys::{Errno, kexec};
use results::error::{Context, Error, Result};

const MODULES: &str = "/lib/modules";
const REMEDY: &str = "measure in QEMU: `mitigations --guest KERNEL`, or `kernels` without --reboot";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    /// What `uname -r` prints.
    pub release: String,
    image: PathBuf,
    initramfs: Option<PathBuf>,
}

impl Installed {
    pub fn running() -> Result<Self> {
        Self::find(&system::kernel_release()).map_err(|error| error.remedy(REMEDY))
    }

    /// The running kernel comes first.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = entries(MODULES).iter().filter_map(|name| Self::at(name)).collect();
        all.sort_by_key(|kernel| kernel.release != system::kernel_release());
        all
    }

    /// By its release, or by the path of its image.
    pub fn find(name: &str) -> Result<Self> {
        let all = Self::all();
        let is_named = |kernel: &&Self| kernel.release == name || kernel.image == Path::new(name);
        all.iter().find(is_named).cloned().ok_or_else(|| {
            let releases =
                Vec::from_iter(all.iter().map(|kernel| kernel.release.as_str())).join(", ");
            Error::new(format!(
                "no kernel {name} has both an image in /boot and modules in {MODULES}"
            ))
            .remedy(format!("install it, or name one of those that have: {releases}"))
        })
    }

    /// Where Debian, Red Hat, SUSE and Arch keep them.
    fn at(release: &str) -> Option<Self> {
        let first = |paths: &[String]| paths.iter().map(PathBuf::from).find(|path| path.is_file());
        let package = read(format!("{MODULES}/{release}/pkgbase"));
        let image = first(&[
            format!("/boot/vmlinuz-{release}"),
            format!("/boot/Image-{release}"),
            format!("{MODULES}/{release}/vmlinuz"),
        ])?;
        let initramfs = first(&[
            format!("/boot/initrd.img-{release}"),
            format!("/boot/initramfs-{}.img", package.as_deref().unwrap_or(release)),
            format!("/boot/initrd-{release}"),
        ]);
        Some(Self { release: release.into(), image, initramfs })
    }

    /// Loads it and unloads it again, which shows that `restart_into` would work.
    pub fn check(&self, cmdline: &str) -> Result<()> {
        let has_vmbus = !entries("/sys/bus/vmbus/devices").is_empty();
        check_vmbus(&self.release, std::env::consts::ARCH, has_vmbus)?;
        let needs_initramfs = ["root=UUID=", "root=LABEL=", "root=/dev/mapper/"];
        if self.initramfs.is_none() && needs_initramfs.iter().any(|root| cmdline.contains(root)) {
            let cause = format!("{} has no initramfs in /boot to find the root with", self.release);
            return Err(Error::new(cause).remedy(REMEDY));
        }
        self.load(cmdline)?;
        kexec::unload().context("unloading the kernel that was tried")
    }

    /// Has systemd shut down cleanly and start this kernel. Returns at once.
    pub fn restart_into(&self, cmdline: &str) -> Result<()> {
        self.load(cmdline)?;
        systemd::control(&[
            "--no-block",
            "start",
            "--job-mode=replace-irreversibly",
            "kexec.target",
        ])
        // Since version 255, systemd would otherwise start it at the next ordinary reboot.
        .inspect_err(|_| _ = kexec::unload())
    }

    fn load(&self, cmdline: &str) -> Result<()> {
        let open = |path: &Path| File::open(path).context(format!("opening {}", path.display()));
        let bytes = fs::read(&self.image).context(format!("reading {}", self.image.display()))?;
        let image = if let Some(bare) = image::unpack_arm64(&bytes)? {
            let mut unpacked = tempfile::NamedTempFile::new().context("making a temporary file")?;
            unpacked.write_all(&bare).context("unpacking the kernel")?;
            // The kernel refuses a file that is open for writing.
            open(&unpacked.into_temp_path())?
        } else {
            open(&self.image)?
        };
        let initramfs = self.initramfs.as_deref().map(open).transpose()?;
        let cmdline = CString::new(cmdline).context("the kernel's command line")?;
        kexec::load(&image, initramfs.as_ref(), &cmdline).map_err(|errno| self.refusal(errno))
    }

    fn refusal(&self, errno: Errno) -> Error {
        let is_locked_down =
            read("/sys/kernel/security/lockdown").is_some_and(|modes| !modes.contains("[none]"));
        let why = match errno {
            Errno::NOSYS => "this kernel was built without CONFIG_KEXEC_FILE".into(),
            Errno::PERM | Errno::KEYREJECTED if is_locked_down => {
                "this kernel is in lockdown, and does not trust that image's signature".into()
            }
            _ => errno.to_string(),
        };
        Error::new(format!("kexec cannot load {}: {why}", self.image.display())).remedy(REMEDY)
    }
}

/// Before Linux 7.3 and its `hv_vmbus_syscore_shutdown`, only x86 runs `hv_kexec_handler`.
fn check_vmbus(release: &str, architecture: &str, has_vmbus: bool) -> Result<()> {
    if has_vmbus && architecture == "aarch64" && version(release) < vec![7, 3] {
        return Err(Error::new(format!(
            "on arm64 under Hyper-V, kexec from {release} leaves VMBus connected, so the next \
             kernel may have no disk or network"
        ))
        .remedy("use only Linux 7.3 or later, or restart through the boot loader yourself"));
    }
    Ok(())
}

/// Refuses a host that cannot restart by kexec, or that an ordinary reboot would not restore.
pub fn check_host() -> Result<()> {
    let is_one = |path| read(path).is_some_and(|value| value == "1");
    let container_marks = ["/run/systemd/container", "/.dockerenv", "/run/.containerenv"];
    let kexec_tools = read("/etc/default/kexec").unwrap_or_default();
    let cause = if container_marks.iter().any(|path| Path::new(path).exists()) {
        "this is a container, which cannot restart its host's kernel"
    } else if !Path::new("/sys/kernel/kexec_loaded").exists() {
        "this kernel was built without kexec"
    } else if is_one("/proc/sys/kernel/kexec_load_disabled") {
        "the sysctl kernel.kexec_load_disabled forbids kexec"
    } else if let Err(cause) = systemd::check() {
        cause
    } else if is_one("/sys/kernel/kexec_loaded") {
        "another kernel is already loaded for kexec, which `kexec -u` unloads"
    } else if kexec_tools.lines().any(|line| line.replace('"', "").trim() == "LOAD_KEXEC=true") {
        "LOAD_KEXEC=true in /etc/default/kexec would keep our boot flags through an ordinary reboot"
    } else if !rustix::process::geteuid().is_root() {
        return Err(Error::new("restarting this host needs root").remedy("run with sudo"));
    } else {
        return Ok(());
    };
    Err(Error::new(cause).remedy(REMEDY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arm_under_hyper_v_needs_linux_7_3() {
        for (release, architecture, has_vmbus, is_allowed) in [
            ("6.14.0-1012-azure", "aarch64", true, false),
            ("7.2.12+deb13-cloud-arm64", "aarch64", true, false),
            ("7.3.8+deb13-cloud-arm64", "aarch64", true, true),
            ("7.10-rc1", "aarch64", true, true),
            ("6.1.0-50-cloud-arm64", "aarch64", false, true),
            ("6.14.0-1012-azure", "x86_64", true, true),
        ] {
            assert_eq!(
                check_vmbus(release, architecture, has_vmbus).is_ok(),
                is_allowed,
                "{release}"
            );
        }
    }
}
