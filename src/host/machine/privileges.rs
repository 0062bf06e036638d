//! This process's capabilities and limits, and advice on raising them.

use std::env;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

/// With the kernel's numbers. Each is displayed as Docker names it, without `CAP_`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Capability {
    NetAdmin = 12,
    NetRaw = 13,
    IpcLock = 14,
    SysAdmin = 21,
    Perfmon = 38,
    Bpf = 39,
}

impl Capability {
    /// What the XDP engines need when not run as root.
    const TO_GRANT: [Self; 5] =
        [Self::NetRaw, Self::NetAdmin, Self::Bpf, Self::Perfmon, Self::IpcLock];

    fn bit(self) -> CapabilitySet {
        CapabilitySet::from_bits_retain(1 << self as u32)
    }

    pub fn is_held(self) -> bool {
        let sets = rustix::thread::capabilities(None);
        let has = |wanted: Self| sets.is_ok_and(|sets| sets.effective.contains(wanted.bit()));
        // The kernel checks the first three against the initial user namespace.
        match self {
            Self::Bpf | Self::Perfmon | Self::IpcLock if is_in_user_namespace() => false,
            Self::Bpf | Self::Perfmon => has(self) || has(Self::SysAdmin),
            _ => has(self),
        }
    }
}

fn is_in_user_namespace() -> bool {
    /// PROC_USER_INIT_INO
    const INITIAL: u64 = 0xEFFF_FFFD;
    rustix::fs::stat("/proc/self/ns/user").is_ok_and(|namespace| namespace.st_ino != INITIAL)
}

/// The capabilities needed to load and attach our XDP programs.
pub const FOR_PROGRAMS: [Capability; 3] =
    [Capability::NetAdmin, Capability::Bpf, Capability::Perfmon];

/// The names of the capabilities in `needed` that this process lacks, if any.
pub fn missing(needed: &[Capability]) -> Option<String> {
    let lacking = needed.iter().filter(|capability| !capability.is_held());
    let names = Vec::from_iter(lacking.map(|capability| format!("CAP_{capability}")));
    (!names.is_empty()).then(|| names.join(", "))
}

/// What the XDP engines need, and neither root nor a file's capabilities can give this process.
fn outside_bounding_set() -> Vec<String> {
    let is_outside =
        |needed: &&Capability| capability_is_in_bounding_set(needed.bit()) == Ok(false);
    Capability::TO_GRANT.iter().filter(is_outside).map(Capability::to_string).collect()
}

/// What this process is confined by, if anything shows that it is.
pub fn container() -> Option<String> {
    let by_file = [("/.dockerenv", "docker"), ("/run/.containerenv", "podman")]
        .into_iter()
        .find_map(|(file, name)| Path::new(file).exists().then(|| name.to_owned()));
    let is_bounded = || !outside_bounding_set().is_empty();
    env::var("container")
        .ok()
        .or_else(|| env::var_os("KUBERNETES_SERVICE_HOST").map(|_| "kubernetes".into()))
        .or(by_file)
        .or_else(|| crate::host::read("/run/systemd/container"))
        .or_else(|| is_bounded().then(|| "a container or a service with few capabilities".into()))
}

pub fn how_to_gain() -> String {
    if is_in_user_namespace() {
        return "run as the host's root, outside this user namespace or rootless container".into();
    }
    let outside = outside_bounding_set();
    // `bprm_caps_from_vfs_caps` refuses to start a file that has a capability outside the set.
    if !outside.is_empty() {
        let user = if rustix::process::geteuid().is_root() { "" } else { " as root," };
        return format!(
            "start the container{user} with --cap-add {}; in Kubernetes that is \
             securityContext.capabilities.add, and in a systemd unit CapabilityBoundingSet",
            outside.join(" --cap-add ")
        );
    }
    let program = env::current_exe().unwrap_or_else(|_| "xdpbench".into());
    let names = Capability::TO_GRANT.map(|name| format!("cap_{name}")).join(",").to_lowercase();
    format!("run with sudo, or grant it once: sudo setcap {names}+ep {}", program.display())
}

/// Raises a soft limit as far as it goes without privilege, and returns it. `None` is unlimited.
pub fn raise_limit(resource: Resource) -> Option<u64> {
    let maximum = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    getrlimit(resource).current
}

/// The bytes that may be locked. `None` is unlimited.
pub fn lockable_bytes() -> Option<u64> {
    raise_limit(Resource::Memlock).filter(|_| !Capability::IpcLock.is_held())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_capability_has_the_kernels_name_and_number() {
        for capability in Capability::TO_GRANT.into_iter().chain([Capability::SysAdmin]) {
            assert_eq!(CapabilitySet::from_name(&capability.to_string()), Some(capability.bit()));
        }
    }
}
