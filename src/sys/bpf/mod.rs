//! Our XDP programs, loaded with aya from the embedded object.
#![expect(unsafe_code, reason = "aya's Pod trait, and the bpf() commands that it lacks")]

mod command;
pub mod count;
pub mod delays;
pub mod dropped;
pub mod live;
pub mod redirect;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;

use aya::maps::{Array, Map, MapError};
use aya::programs::{Program, ProgramError, ProgramFd, RawTracePoint, Xdp};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader, Pod};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::command::AttachMode;
use super::{CallError, CallResult, Errno};

static OBJECT: &[u8] = aya::include_bytes_aligned!("xdpbench.bpf.o");
/// Only the receive programs, without timing. Loading an object creates all of its maps.
static SMALL_OBJECT: &[u8] = aya::include_bytes_aligned!("small.bpf.o");
/// The locked memory that the maps of [`OBJECT`] take, at most, for each CPU.
const LOCKED_BYTES_PER_CPU: u64 = 128 << 10;
const LOAD_ATTEMPTS: usize = 20;
const SIZED_MAPS: [&str; 5] = ["RUN_SLOTS", "STREAM_SLOTS", "RUNS", "STREAMS", "DROPS"];

/// A key or a value of a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises the same, and its derive checks that there is no padding.
unsafe impl<T: bytemuck::Pod> Pod for Plain<T> {}

/// Whether a program accepts frames that span several buffers, as jumbo frames do. Linux 5.18.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buffers {
    Single,
    Multi,
}

/// An attached program. It is detached when this value is dropped or the process ends.
pub struct Attachment(OwnedFd);

impl Attachment {
    pub fn replace(&self, program: &XdpProgram) -> CallResult<()> {
        command::update_link(self.0.as_fd(), program.0.as_fd())
    }
}

/// A loaded XDP program.
pub struct XdpProgram(ProgramFd);

impl XdpProgram {
    /// The program that forwards every frame to the interface `egress`.
    pub fn forwarding(egress: u32) -> CallResult<Self> {
        let mut object = Object::load(&[])?;
        let program = object.xdp_program("xdpbench_forward", Buffers::Single)?;
        let mut map: Array<_, u32> = object.map("EGRESS")?;
        map.set(0, egress, 0).map_err(failed("setting the egress interface"))?;
        Ok(program)
    }

    /// Fails with EBUSY or EEXIST if the device has another program.
    pub fn attach(&self, device: u32, mode: AttachMode) -> CallResult<Attachment> {
        command::create_xdp_link(self.0.as_fd(), device, mode).map(Attachment)
    }
}

/// The object with its maps created, and no program loaded yet.
struct Object(Ebpf);

impl Object {
    /// `sizes` has the entries of those [`SIZED_MAPS`] that need more than one.
    fn load(sizes: &[(&'static str, u32)]) -> CallResult<Self> {
        raise_memory_limit();
        Self::create_maps(OBJECT, sizes)
    }

    /// The small object where the locked-memory limit has no room for the other.
    fn load_for_receiving() -> CallResult<Self> {
        raise_memory_limit();
        let needed = LOCKED_BYTES_PER_CPU * u64::from(cpus()?);
        let has_room = memory_limit().is_none_or(|limit| limit >= needed);
        Self::create_maps(if has_room { OBJECT } else { SMALL_OBJECT }, &[])
    }

    fn create_maps(object: &[u8], sizes: &[(&'static str, u32)]) -> CallResult<Self> {
        // One loader serves every load, as making one parses megabytes of the kernel's BTF.
        static LOADER: LazyLock<Mutex<EbpfLoader<'static>>> = LazyLock::new(Mutex::default);
        let mut loader = LOADER.lock();
        loader.btf(None).map_max_entries("LIVE", cpus()?);
        for &(name, entries) in SIZED_MAPS.map(|name| (name, 1)).iter().chain(sizes) {
            loader.map_max_entries(name, entries);
        }
        loader.load(object).map(Self).map_err(failed("bpf(BPF_MAP_CREATE)"))
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P, ProgramError>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        self.0.program_mut(name).ok_or(ProgramError::NotLoaded)?.try_into()
    }

    fn xdp_program(&mut self, name: &str, buffers: Buffers) -> CallResult<XdpProgram> {
        let suffix = if buffers == Buffers::Multi { "_mb" } else { "" };
        despite_signals(|| {
            let loaded = self.program::<Xdp>(&format!("{name}{suffix}")).and_then(|program| {
                program.load()?;
                Ok(program.fd()?.try_clone()?)
            });
            loaded.map(XdpProgram).map_err(failed("bpf(BPF_PROG_LOAD)"))
        })
    }

    /// The program stays attached for as long as the object lives.
    fn attach_to_tracepoint(&mut self, name: &str, event: &str) -> CallResult<()> {
        despite_signals(|| {
            let attached = self.program::<RawTracePoint>(name).and_then(|program| {
                program.load()?;
                program.attach(event).map(drop)
            });
            attached.map_err(failed("attaching to a tracepoint"))
        })
    }

    fn map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> CallResult<M> {
        let map = self.0.take_map(name).ok_or(MapError::InvalidName { name: name.into() });
        map.and_then(M::try_from).map_err(failed("opening a BPF map"))
    }
}

/// The verifier gives up with EAGAIN when a signal arrives, even one that only stops the process.
fn despite_signals<T>(mut load: impl FnMut() -> CallResult<T>) -> CallResult<T> {
    for _ in 1..LOAD_ATTEMPTS {
        match load() {
            Err(CallError { errno: Errno::AGAIN, .. }) => {}
            other => return other,
        }
    }
    load()
}

/// The bytes that maps may take. Only kernels before 5.11 count them as locked memory.
pub fn memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current.filter(|_| is_older_than(5, 11))
}

fn is_older_than(major: u8, minor: u8) -> bool {
    KernelVersion::current().is_ok_and(|running| running < KernelVersion::new(major, minor, 0))
}

/// It takes CAP_SYS_RESOURCE. Most maps are small, so a failure is ignored.
fn raise_memory_limit() {
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
}

fn cpus() -> CallResult<u32> {
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error);
    cpus.map(|cpus| cpus as u32).map_err(failed("counting CPUs"))
}

/// Converts one of aya's errors, taking the errno from its chain of sources.
fn failed<E: std::error::Error + 'static>(call: &'static str) -> impl Fn(E) -> CallError {
    move |error| {
        let errno =
            std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source())
                .find_map(|error| Errno::from_io_error(error.downcast_ref::<io::Error>()?));
        CallError { call, errno: errno.unwrap_or(Errno::INVAL) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_load_that_a_signal_ended_is_repeated() {
        let attempts = |errno: Errno, failures: usize| {
            let mut count = 0;
            let loaded = despite_signals(|| {
                count += 1;
                if count > failures { Ok(()) } else { Err(CallError { call: "", errno }) }
            });
            (count, loaded.is_ok())
        };
        assert_eq!(attempts(Errno::AGAIN, 3), (4, true));
        assert_eq!(attempts(Errno::AGAIN, usize::MAX), (LOAD_ATTEMPTS, false));
        assert_eq!(attempts(Errno::PERM, 3), (1, false));
    }
}
