//! The TCP workloads: bulk data, request and response, HTTP uploads, and connections per second.
//!
//! Each is a [`connection::Connection`], a state machine that an [`event_loop::EventLoop`] steps.

mod bulk;
pub mod connect;
mod connection;
pub mod endpoint;
mod event_loop;
mod exchange;
mod framing;
pub(super) mod reconcile;
pub mod source;
pub mod tuning;
