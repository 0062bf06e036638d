//! The maps in which a receiving program records one-way delays.

use std::sync::{Arc, Mutex, PoisonError};

use aya::maps::{Array, MapData, PerCpuArray, PerCpuValues};

use super::{Object, failed};
use crate::measure::delays::{DelayOptions, Delays};
use crate::sys::{CallResult, clock};

const STEP: &str = "timing packets in the XDP program";

#[derive(Clone)]
pub struct DelayRecorder(Arc<Mutex<Maps>>);

struct Maps {
    options: Array<MapData, DelayOptions>,
    delays: PerCpuArray<MapData, Delays>,
}

impl DelayRecorder {
    pub(super) fn of(object: &mut Object) -> CallResult<Self> {
        let maps = Maps { options: object.map("DELAY_OPTIONS")?, delays: object.map("DELAYS")? };
        Ok(Self(Arc::new(Mutex::new(maps))))
    }

    /// `run` is the stamps' key with stream 0.
    pub fn begin(&self, run: u64) -> CallResult<()> {
        let mut maps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cpus = maps.delays.get(&0, 0).map_err(failed(STEP))?.len();
        let empty = PerCpuValues::try_from(vec![Delays::NONE; cpus]).map_err(failed(STEP))?;
        maps.delays.set(0, empty, 0).map_err(failed(STEP))?;
        let options = DelayOptions { run, clock_offset_ns: clock::namespace_offset_ns() as u64 };
        maps.options.set(0, options, 0).map_err(failed(STEP))
    }

    /// Stops recording, and returns what each CPU has seen.
    pub fn end(&self) -> CallResult<Vec<Delays>> {
        let mut maps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        maps.options.set(0, DelayOptions::default(), 0).map_err(failed(STEP))?;
        Ok(maps.delays.get(&0, 0).map_err(failed(STEP))?.to_vec())
    }
}
