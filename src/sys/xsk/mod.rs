//! AF_XDP: a device queue, its memory (the UMEM) and its four rings.
//!
//! ```text
//!            ours                                       the kernel's
//!  send:     free ── stamped ──────▶ TX ring ─────────▶ on its way out
//!             ▲                                              │
//!             └───────────────────── completion ring ◀───────┘
//!
//!  receive:  read ─────────────────▶ fill ring ───────▶ waiting for a packet
//!             ▲                                              │
//!             └───────────────────── RX ring ◀───────────────┘
//! ```
//!
//! The UMEM starts with the TX frames, tightly packed, followed by whole chunks for RX. The TX and
//! RX halves share no memory, so each can run on its own thread.
#![expect(unsafe_code, reason = "the UMEM is shared with the kernel")]

mod open;
pub mod ring;
mod rx;
pub mod simulated;
mod socket;
mod tx;

pub use open::{Config, RxConfig, TxConfig, await_release, open, probe};
pub use ring::Descriptor;
pub use rx::{Frames, PREFETCHES, RxQueue};
pub use socket::{Mode, QueueInfo, Socket, Statistics};
pub use tx::TxQueue;
