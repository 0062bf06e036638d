//! The ways of moving a batch of packets. Each declares its [`Capabilities`] and is opened by
//! [`open`]. It sends through [`transmit::Transmit`] and receives through [`receiver::Receiver`].

pub(crate) mod advice;
mod kind;
mod open;
pub(crate) mod opened;
pub mod reader;
pub mod receiver;
mod socket;
pub(crate) mod spec;
pub mod transmit;
pub mod xdp;

pub use self::kind::{Capabilities, Engine};
pub(crate) use self::open::{open, would_bypass, would_duplicate};
pub(crate) use self::socket::listen::connect_many;
pub use self::spec::EngineOptions;
