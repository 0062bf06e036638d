//! The CPU quota of this process's cgroup, as a container's CPU limit sets it.

use std::path::{Path, PathBuf};

use crate::host::read;

const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Debug, Clone, PartialEq)]
pub struct CpuQuota {
    /// In cores.
    pub share: f64,
    folder: PathBuf,
}

impl CpuQuota {
    pub fn current() -> Option<Self> {
        Self::find(&read("/proc/self/cgroup")?, Path::new(MOUNT))
    }

    /// The least of the cgroup and its parents. A container may see its own cgroup as the mount.
    fn find(cgroups: &str, mount: &Path) -> Option<Self> {
        let hierarchies = cgroups.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let has_cpu =
                controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
            has_cpu.then(|| (mount.join(controllers), Path::new(path.trim_start_matches('/'))))
        });
        let folders =
            hierarchies.flat_map(|(root, own)| own.ancestors().map(move |path| root.join(path)));
        folders.filter_map(Self::of).min_by(|one, other| one.share.total_cmp(&other.share))
    }

    fn of(folder: PathBuf) -> Option<Self> {
        let file = |name| read(folder.join(name));
        let of_v1 =
            || Some(format!("{} {}", file("cpu.cfs_quota_us")?, file("cpu.cfs_period_us")?));
        let text = file("cpu.max").or_else(of_v1)?;
        let (quota, period) = text.split_once(' ')?;
        let share = quota.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?;
        Some(Self { share, folder })
    }

    /// Since the cgroup was made, and summed over the CPUs.
    pub fn throttled_seconds(&self) -> Option<f64> {
        read(self.folder.join("cpu.stat"))?.lines().find_map(|line| match line.split_once(' ')? {
            ("throttled_usec", count) => Some(count.parse::<f64>().ok()? / 1e6),
            ("throttled_time", count) => Some(count.parse::<f64>().ok()? / 1e9),
            _ => None,
        })
    }

    /// Such as `25% of a core`.
    pub fn in_words(&self) -> String {
        format!("{:.0}% of a core", 100.0 * self.share)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn find(cgroups: &str, files: &[(&str, &str)]) -> Option<(f64, Option<f64>)> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(name, text)| (mount.path().join(name), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        CpuQuota::find(cgroups, mount.path()).map(|quota| (quota.share, quota.throttled_seconds()))
    }

    #[test]
    fn the_least_quota_of_either_version_is_found() {
        let nested = [
            ("pod/cpu.max", "25000 100000"),
            ("pod/cpu.stat", "usage_usec 9\nthrottled_usec 1500000"),
            ("pod/job/cpu.max", "200000 100000"),
        ];
        assert_eq!(find("0::/pod/job", &nested), Some((0.25, Some(1.5))));
        assert_eq!(find("0::/", &[("cpu.max", "max 100000")]), None);
        let v1 = |quota| {
            let files = [
                ("cpu,cpuacct/cpu.cfs_quota_us", quota),
                ("cpu,cpuacct/cpu.cfs_period_us", "100000"),
                ("cpu,cpuacct/cpu.stat", "throttled_time 2000000000"),
            ];
            find("3:memory:/docker/1\n2:cpu,cpuacct:/docker/1", &files)
        };
        assert_eq!([v1("50000"), v1("-1")], [Some((0.5, Some(2.0))), None]);
    }
}
