//! Starts the endpoints of a test, samples them, emits events, and writes the runs.

mod core_distance;
mod cost;
mod event;
mod flow;
mod flow_state;
mod intervals;
mod result;
mod run;
mod sliced;
mod trial;

pub use self::event::{CoreCount, Event, Events, LiveDetail, only_ticks};
pub use self::flow::{Answered, Flow, PlacedEndpoint, Position};
pub use self::intervals::{MAX_INTERVALS, MIN_INTERVAL_SHARE, thin};
pub use self::result::TrialResult;
pub use self::run::{run, sleep_until};
#[cfg(test)]
pub use self::sliced::summarise;
pub use self::sliced::{Slice, SlicedTrial};
pub use self::trial::{Boundary, RunOptions, Trial};
