//! The maps in which a receiving program records one-way delays.

use std::sync::Arc;

use aya::maps::{Array, MapData, PerCpuArray, PerCpuValues};
use parking_lot::{Mutex, MutexGuard};

use super::{Object, Plain, cpus, failed};
use crate::sys::{CallError, CallResult, Errno, clock};
use abi::delays::{DelayOptions, Delays};

const STEP: &str = "timing packets in the XDP program";

#[derive(Clone)]
pub struct DelayRecorder(Option<Arc<Mutex<Maps>>>);

struct Maps {
    options: Array<MapData, Plain<DelayOptions>>,
    delays: PerCpuArray<MapData, Plain<Delays>>,
}

impl DelayRecorder {
    pub(super) fn of(object: &mut Object) -> Self {
        let maps = object.map("DELAY_OPTIONS").ok().zip(object.map("DELAYS").ok());
        Self(maps.map(|(options, delays)| Arc::new(Mutex::new(Maps { options, delays }))))
    }

    /// Fails for the small object, which has none.
    fn maps(&self) -> CallResult<MutexGuard<'_, Maps>> {
        let call = "timing packets, which needs more locked memory (ulimit -l unlimited)";
        let maps = self.0.as_ref().ok_or(CallError { call, errno: Errno::NOMEM })?;
        Ok(maps.lock())
    }

    /// `run` is the stamps' key with stream 0.
    pub fn begin(&self, run: u64) -> CallResult<()> {
        let mut maps = self.maps()?;
        let empty = vec![Plain(Delays::NONE); cpus()? as usize];
        let empty = PerCpuValues::try_from(empty).map_err(failed(STEP))?;
        maps.delays.set(0, empty, 0).map_err(failed(STEP))?;
        let options = DelayOptions { run, clock_offset_ns: clock::namespace_offset_ns() as u64 };
        maps.options.set(0, Plain(options), 0).map_err(failed(STEP))
    }

    /// Stops recording, and returns what each CPU has seen.
    pub fn end(&self) -> CallResult<Vec<Delays>> {
        let mut maps = self.maps()?;
        maps.options.set(0, Plain(DelayOptions::default()), 0).map_err(failed(STEP))?;
        Ok(maps.delays.get(&0, 0).map_err(failed(STEP))?.iter().map(|delays| delays.0).collect())
    }
}
