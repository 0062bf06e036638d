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
//! The UMEM starts with the frames to send, packed closely, and goes on with whole chunks to receive
//! into. The two halves share nothing else, so each can go to a thread of its own.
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
