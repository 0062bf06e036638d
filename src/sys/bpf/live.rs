//! The program that sends live frames, and the tracepoints that count them.

use std::os::fd::AsFd;

use aya::maps::{Array, IterableMap, Map, MapData};

use super::{Buffers, Object, Plain, XdpProgram, command, failed};
use crate::sys::namespace::Namespace;
use crate::sys::{Call, CallResult, Errno};
use abi::Live;

pub struct LiveFrames {
    pub program: XdpProgram,
    states: Array<MapData, Plain<Live>>,
    /// Owns the tracepoints' links.
    _object: Object,
}

impl LiveFrames {
    /// Loads the programs, and fails if the kernel does not allow live frames. Nothing is sent.
    pub fn load(buffers: Buffers) -> CallResult<Self> {
        let mut object = Object::load(&[])?;
        let program = object.xdp_program("xdpbench_live", buffers)?;
        command::run_live(program.0.as_fd(), &[0; 64], 1)?;
        object.attach_to_tracepoint("xdpbench_sent", "xdp_devmap_xmit")?;
        object.attach_to_tracepoint("xdpbench_denied", "xdp_redirect_err")?;
        Ok(Self { program, states: object.map("LIVE")?, _object: object })
    }

    /// A runner for a thread that is pinned to `cpu` and sends on a device in `namespace`.
    pub fn runner(&self, cpu: usize, namespace: Option<&Namespace>) -> CallResult<Runner> {
        let program = XdpProgram(self.program.0.try_clone().call("dup")?);
        let map = self.states.map().fd().as_fd().try_clone_to_owned().call("dup")?;
        let states = MapData::from_fd(map).and_then(|map| Map::Array(map).try_into());
        let states = states.map_err(failed("opening a BPF map"))?;
        Ok(Runner { program, states, cpu: cpu as u32, namespace: namespace.cloned() })
    }
}

pub struct Runner {
    program: XdpProgram,
    states: Array<MapData, Plain<Live>>,
    cpu: u32,
    namespace: Option<Namespace>,
}

impl Runner {
    pub fn syscalls_per_run(&self) -> u64 {
        3 + u64::from(self.namespace.is_some())
    }

    /// Sends `count` copies of `frame`, stamped from `state` on, and returns the state after them.
    /// A signal ends the call early, which the state shows.
    pub fn run(&mut self, frame: &[u8], state: Live, count: u32) -> CallResult<Live> {
        // BPF_PROG_RUN looks the ifindex up in the calling thread's namespace. In the wrong
        // namespace the frames would leave by some other interface.
        if let Some(namespace) = &self.namespace {
            namespace.join()?;
        }
        self.states.set(self.cpu, Plain(state), 0).map_err(failed("bpf(BPF_MAP_UPDATE_ELEM)"))?;
        if let Err(error) = command::run_live(self.program.0.as_fd(), frame, count)
            && error.errno != Errno::INTR
        {
            return Err(error);
        }
        Ok(self.states.get(&self.cpu, 0).map_err(failed("bpf(BPF_MAP_LOOKUP_ELEM)"))?.0)
    }
}
