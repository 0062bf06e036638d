//! This process's capabilities and limits, and advice on raising them.

use std::env;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

/// The capabilities that the XDP engines need when not run as root, by Docker's names.
const TO_GRANT: [(&str, CapabilitySet); 5] = [
    ("NET_RAW", CapabilitySet::NET_RAW),
    ("NET_ADMIN", CapabilitySet::NET_ADMIN),
    ("BPF", CapabilitySet::BPF),
    ("PERFMON", CapabilitySet::PERFMON),
    ("IPC_LOCK", CapabilitySet::IPC_LOCK),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    NetRaw,
    NetAdmin,
    Bpf,
    Perfmon,
    IpcLock,
    SysAdmin,
}

impl Capability {
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    fn definition(self) -> (&'static str, CapabilitySet) {
        match self {
            Self::NetRaw => ("CAP_NET_RAW", CapabilitySet::NET_RAW),
            Self::NetAdmin => ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
            Self::Bpf => ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
            Self::Perfmon => ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
            Self::IpcLock => ("CAP_IPC_LOCK", CapabilitySet::IPC_LOCK),
            Self::SysAdmin => ("CAP_SYS_ADMIN", CapabilitySet::SYS_ADMIN),
        }
    }

    pub fn is_held(self) -> bool {
        // The kernel checks these against the initial user namespace.
        let is_global = matches!(self, Self::Bpf | Self::Perfmon | Self::IpcLock);
        let sets = rustix::thread::capabilities(None);
        sets.is_ok_and(|sets| sets.effective.intersects(self.definition().1))
            && !(is_global && is_in_user_namespace())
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
    let names: Vec<_> =
        needed.iter().filter(|capability| !capability.is_held()).map(|c| c.name()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Those of [`TO_GRANT`] that neither root nor a file's capabilities can give this process.
fn outside_bounding_set() -> Vec<&'static str> {
    let outside =
        TO_GRANT.iter().filter(|(_, set)| capability_is_in_bounding_set(*set) == Ok(false));
    outside.map(|(name, _)| *name).collect()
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
    let names = TO_GRANT.map(|(name, _)| format!("cap_{}", name.to_lowercase())).join(",");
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
