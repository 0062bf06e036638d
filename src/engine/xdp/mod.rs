//! The engines that write and read whole frames: `xdp-copy`, `xdp-zerocopy`, `xdp-live` and
//! `xdp-count`.

pub(super) mod count;
pub(super) mod live;
mod open_receivers;
mod open_senders;
mod program;
pub mod receive;
pub mod send;
mod setup;
#[cfg(test)]
mod tests;
mod yielding;

use super::opened::OpenEngine;
use super::spec::OpenSpec;
use crate::sys::xsk::Mode;
use results::error::Result;

/// Opens AF_XDP sockets. Receivers come first, because they open both halves of a shared queue.
pub(super) fn open(spec: &OpenSpec<'_>, mode: Mode, opened: &mut OpenEngine) -> Result<()> {
    open_receivers::open(spec, mode, opened)?;
    open_senders::open(spec, mode, opened)
}
