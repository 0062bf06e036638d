//! This process's capabilities and limits, and advice on raising them.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

/// The capabilities that the XDP engines need when not run as root.
const FILE_CAPABILITIES: &str = "cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock";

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

pub fn how_to_gain() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "xdpbench".into());
    format!(
        "run with sudo, or grant it once: sudo setcap {FILE_CAPABILITIES}+ep {}",
        program.display()
    )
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
