//! A zero-copy NIC in plain memory that receives what it sends. With it, tests and benchmarks run
//! the real send and receive steps without privilege and without the kernel.

use std::fs::File;
use std::sync::Arc;

use super::ring::{self, Consumer, Producer};
use super::{Descriptor, Grants, Mode, RxQueue, Socket, TxFrames, TxQueue};
use crate::sys::mapping::Mapping;
use crate::sys::{Call, CallResult};

const CHUNK: usize = 2048;

pub struct Nic {
    umem: Arc<Mapping>,
    tx: Consumer<Descriptor>,
    completions: Producer<u64>,
    fill: Consumer<u64>,
    rx: Producer<Descriptor>,
}

impl Nic {
    /// All four rings have `size` slots, and their indices start just before the wrap.
    pub fn new(size: u32) -> CallResult<(Self, TxQueue, RxQueue)> {
        let start = 0_u32.wrapping_sub(3 * size);
        let half = size as usize * CHUNK;
        let umem = Arc::new(Mapping::anonymous(2 * half)?);
        let (tx_ours, tx) = ring::in_memory(size, start)?;
        let (completions, completions_ours) = ring::in_memory(size, start)?;
        let (mut fill_ours, fill) = ring::in_memory(size, start)?;
        let (rx, rx_ours) = ring::in_memory(size, start)?;
        for chunk in (half as u64..).step_by(CHUNK).take(size as usize) {
            fill_ours.produce(1, |slots| slots.fill(chunk));
        }
        // These rings never ask for a wake-up, so any descriptor will do for the socket.
        let socket = Socket(Arc::new(File::open("/dev/null").call("open")?.into()));
        let grants = Grants { mode: Mode::ZeroCopy, ring_size: size, huge_pages: false };
        let tx_queue = TxQueue {
            socket: socket.clone(),
            frames: TxFrames { umem: umem.clone(), len: half },
            ring: tx_ours,
            completions: completions_ours,
            grants,
            budget: None,
            _owner: socket.clone(),
        };
        let rx_queue =
            RxQueue { socket, grants, umem: umem.clone(), ring: rx_ours, fill: fill_ours };
        Ok((Self { umem, tx, completions, fill, rx }, tx_queue, rx_queue))
    }

    /// Moves every frame from the TX ring to the RX ring, and completes them in reverse order.
    pub fn forward(&mut self) {
        let mut sent = Vec::new();
        while self.tx.consume(usize::MAX, |descriptors| sent.extend_from_slice(descriptors)) > 0 {}
        for frame in &sent {
            self.fill.consume(1, |buffer| {
                let len = frame.len as usize;
                let from = self.umem.pointer::<u8>(frame.address as usize, len);
                // SAFETY: both ranges were checked, and the rings have handed both to this side.
                unsafe { from.copy_to(self.umem.pointer(buffer[0] as usize, len), len) };
                self.rx.produce(1, |slots| slots.fill(Descriptor { address: buffer[0], ..*frame }));
            });
        }
        for frame in sent.iter().rev() {
            self.completions.produce(1, |slots| slots.fill(frame.address));
        }
    }
}
