//! One-way UDP streams: `tx`, `rx`, `loopback`, `search`, and iperf3's UDP.
//!
//! The hot paths are [`send_loop`] and [`receive_loop`]. The other files set them up, and turn what
//! they counted into a report.

mod account;
pub(crate) mod answerer;
mod in_kernel;
pub(crate) mod keep_alive;
pub(crate) mod layout;
mod limit;
pub mod receive_loop;
pub(crate) mod receiver;
pub(crate) mod reconcile;
pub(crate) mod rx_pool;
pub mod send_loop;
pub(crate) mod sender;
mod slices;
