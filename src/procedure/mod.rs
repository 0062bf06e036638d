//! Decides which trial comes next. It knows the network only as [`Trials`], so the tests here run
//! on a scripted device and a scripted clock.

mod diagnosis;
mod fastest;
mod floods;
pub(crate) mod limits;
mod probe;
mod rfc2544;
pub mod scheduler;
#[cfg(test)]
mod scripted;
mod search;
mod stack_ends;
mod sustain;
pub(crate) mod sweep;
mod test;
pub(crate) mod tracking;
mod trials;
mod tuning;

pub(crate) use self::test::Test;
pub(crate) use self::trials::{Purpose, Trials, worse_direction};
