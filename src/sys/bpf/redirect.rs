//! The receive program and its maps.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use aya::maps::{Array, MapData, PerCpuArray, XskMap};

use super::delays::DelayRecorder;
use super::{Buffers, Object, Plain, XdpProgram, failed, is_older_than};
use crate::sys::CallResult;
use crate::sys::xsk::Socket;
use abi::{Filter, Verdicts};

/// The receive program of one device. Its sockets are looked up by queue number alone.
pub struct Redirector {
    pub program: XdpProgram,
    pub buffers: Buffers,
    pub delays: DelayRecorder,
    pub verdicts: VerdictCounters,
    filter: Array<MapData, Plain<Filter>>,
    sockets: XskMap<MapData>,
}

impl Redirector {
    /// The program passes every frame until it has a filter.
    pub fn load(buffers: Buffers) -> CallResult<Self> {
        let mut object = Object::load_for_receiving()?;
        Ok(Self {
            program: object.xdp_program("xdpbench_rx", buffers)?,
            buffers,
            delays: DelayRecorder::of(&mut object),
            filter: object.map("FILTER")?,
            sockets: object.map("SOCKETS")?,
            verdicts: VerdictCounters::of(&mut object)?,
        })
    }

    pub fn set_filter(&mut self, filter: &Filter) -> CallResult<()> {
        // Before Linux 6.6, xdp_do_redirect drops a frame with fragments that is meant for AF_XDP.
        let takes_fragments = (!is_older_than(6, 6)).into();
        self.filter
            .set(0, Plain(Filter { takes_fragments, ..*filter }), 0)
            .map_err(failed("setting the filter"))
    }

    /// The kernel takes a socket out of the map when it is closed.
    pub fn add_socket(&mut self, queue: u32, socket: &Socket) -> CallResult<()> {
        self.sockets
            .set(queue, socket.as_fd().as_raw_fd(), 0)
            .map_err(failed("adding a socket to the map"))
    }
}

/// What a receiving program has done with the packets on its ports.
#[derive(Clone)]
pub struct VerdictCounters(Arc<PerCpuArray<MapData, Plain<Verdicts>>>);

impl VerdictCounters {
    pub(super) fn of(object: &mut Object) -> CallResult<Self> {
        object.map("VERDICTS").map(Arc::new).map(Self)
    }

    pub fn of_each_cpu(&self) -> CallResult<Vec<Verdicts>> {
        let values = self.0.get(&0, 0).map_err(failed("reading the program's counters"))?;
        Ok(values.iter().map(|verdicts| verdicts.0).collect())
    }
}
