//! Decides which trial comes next. It knows the network only as [`Trials`], so the tests here run
//! on a scripted device and a scripted clock.

mod diagnosis;
mod fastest;
pub mod limits;
mod rfc2544;
#[cfg(test)]
mod scripted;
mod search;
mod stack_ends;
pub mod sweep;
mod test;
mod trials;

pub use self::test::Test;
pub use self::trials::{Purpose, Trials};
