//! The receive program and its maps.

use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Array, MapData, PerCpuArray, XskMap};

use super::{Object, XdpProgram, failed};
use crate::packet::abi::{Filter, Verdicts};
use crate::sys::CallResult;
use crate::sys::xsk::Socket;

/// Serves one device: its sockets are found by queue alone.
pub struct Redirector {
    pub program: XdpProgram,
    sockets: XskMap<MapData>,
    verdicts: PerCpuArray<MapData, Verdicts>,
}

impl Redirector {
    pub fn load(filter: &Filter) -> CallResult<Self> {
        let mut object = Object::load()?;
        let program = object.xdp_program("xdpbench_rx")?;
        let mut filters: Array<MapData, Filter> = object.map("FILTER")?;
        filters.set(0, filter, 0).map_err(failed("setting the filter"))?;
        Ok(Self { program, sockets: object.map("SOCKETS")?, verdicts: object.map("VERDICTS")? })
    }

    pub fn add_socket(&mut self, queue: u32, socket: &Socket) -> CallResult<()> {
        self.sockets
            .set(queue, socket.as_fd().as_raw_fd(), 0)
            .map_err(failed("adding a socket to the map"))
    }

    pub fn verdicts(&self) -> CallResult<Verdicts> {
        let per_cpu = self.verdicts.get(&0, 0).map_err(failed("reading the program's counters"))?;
        let sum = |counter: fn(&Verdicts) -> u64| per_cpu.iter().map(counter).sum();
        Ok(Verdicts {
            redirected: sum(|cpu| cpu.redirected),
            foreign: sum(|cpu| cpu.foreign),
            unserved: sum(|cpu| cpu.unserved),
            oversize: sum(|cpu| cpu.oversize),
        })
    }
}
