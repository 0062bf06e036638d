//! The engines on ordinary UDP sockets: `send`, `mmsg` and `gso`. They need no privilege.

mod connect;
mod fallback;
mod listen;
mod receive;
mod send;

use std::sync::Arc;

pub use self::connect::{adopt_senders, describe_segmentation, hold_source_port, open_senders};
pub use self::fallback::{FallbackMeter, FallbackReceiver};
pub use self::listen::{adopt_receivers, bind_ports, open_receivers};
pub use self::receive::SocketReceiver;

pub type Shared = Arc<socket2::Socket>;

/// The most messages that sendmmsg and recvmmsg take.
const MAX_BATCH: u32 = 1024;
const DEFAULT_BATCH: u32 = 64;
