//! Creating, sizing and binding an AF_XDP socket.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use linux_raw_sys::xdp as uapi;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags as Flags, SocketAddrXdpWithSharedUmem};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::ring::{Consumer, Offsets, Producer};
use super::rx::RxQueue;
use super::socket::{Mode, QueueInfo, Socket};
use super::tx::TxQueue;
use crate::cancel;
use crate::sys::mapping::{HUGE_PAGE, Mapping};
use crate::sys::socket::{SocketOption, option};
use crate::sys::{Call, CallResult, Errno, SetupCall, numa, on_own_thread};

/// The kernel releases a closed socket's queue and locked memory asynchronously. These are the
/// longest waits for each.
const QUEUE_RELEASE: Duration = Duration::from_secs(2);
const MEMORY_RELEASE: Duration = Duration::from_millis(300);
/// Some drivers restart every queue for each one that leaves zero-copy.
const ZERO_COPY_RELEASE: Duration = Duration::from_secs(15);
/// The size of a ring that must exist but is not used.
const UNUSED_RING: u32 = 64;

const XDP_MAX_TX_SKB_BUDGET: SocketOption =
    SocketOption(libc::SOL_XDP, uapi::XDP_MAX_TX_SKB_BUDGET as i32, "XDP_MAX_TX_SKB_BUDGET");

#[derive(Debug, Clone, Copy)]
pub struct Config {
    pub device: u32,
    pub queue: u32,
    pub mode: Mode,
    /// The size of a receive buffer. No frame to send may cross a multiple of it.
    pub chunk: usize,
    pub tx: Option<TxConfig>,
    pub rx: RxConfig,
    /// The preferred NUMA node for the UMEM and the rings.
    pub numa_node: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub struct TxConfig {
    pub bytes: usize,
    pub ring_size: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct RxConfig {
    /// The number of receive buffers: zero or a power of two. A zero-copy socket needs them even if
    /// it only sends, because the queue's ordinary traffic arrives in them.
    pub buffers: u32,
    pub wanted: bool,
}

impl Config {
    /// The smallest configuration that can be bound.
    pub fn minimal(device: u32, queue: u32, mode: Mode) -> Self {
        let tx = Some(TxConfig { bytes: 4096, ring_size: UNUSED_RING });
        let rx = RxConfig { buffers: 0, wanted: false };
        Self { device, queue, mode, chunk: 4096, tx, rx, numa_node: None }
    }

    fn tx_bytes(&self) -> usize {
        self.tx.map_or(0, |tx| tx.bytes).next_multiple_of(rustix::param::page_size())
    }

    /// The size of the UMEM, all of which counts as locked memory.
    pub fn umem_bytes(&self) -> usize {
        self.tx_bytes() + self.rx.buffers as usize * self.chunk
    }
}

/// Checks that this process can create AF_XDP sockets.
pub fn probe() -> CallResult<()> {
    socket().map(drop)
}

/// Opens a queue. A queue can have only one UMEM, so both halves are opened together.
///
/// Each half has its own socket. In copy mode `xsk_poll` also transmits and discards the error, so
/// a receiver that polled the sender's socket would hide TX drops.
pub fn open(config: &Config) -> CallResult<(Option<TxQueue>, Option<RxQueue>)> {
    let Some(node) = config.numa_node else { return open_here(config, QUEUE_RELEASE) };
    on_own_thread(|| {
        numa::prefer(node);
        open_here(config, QUEUE_RELEASE)
    })
}

/// Waits until the driver has released a closed zero-copy socket, which `xp_release_deferred` does
/// after `close` returns. Until then no other socket can bind to the queue. The test is a bind in
/// copy mode, which does not disturb the driver.
pub fn await_release(device: u32, queue: u32) {
    let _ = open_here(&Config::minimal(device, queue, Mode::Copy), ZERO_COPY_RELEASE);
}

/// `timeout` is how long to wait for a queue that is busy.
fn open_here(config: &Config, timeout: Duration) -> CallResult<(Option<TxQueue>, Option<RxQueue>)> {
    let owner = socket()?;
    let (umem, huge_pages) = register_umem(&owner, config)?;
    let numa_node = config.numa_node.and_then(|_| numa::node_of(&umem));
    let info = |ring_size| QueueInfo { mode: config.mode, ring_size, huge_pages, numa_node };

    // Two slots per buffer, as xsk_flush delivers buffers before it releases their slots.
    let mut fill = Ring::Fill.producer(&owner, (2 * config.rx.buffers).max(UNUSED_RING))?;
    let mut chunks = (config.tx_bytes() as u64..).step_by(config.chunk);
    fill.produce(config.rx.buffers as usize, |slots| {
        slots.fill_with(|| chunks.next().unwrap_or(0));
    });
    let completions =
        Ring::Completion.consumer(&owner, config.tx.map_or(UNUSED_RING, |tx| tx.ring_size))?;

    let mut rx = None;
    if config.rx.wanted {
        let ring = Ring::Rx.consumer(&owner, config.rx.buffers)?;
        let info = info(config.rx.buffers);
        rx = Some(RxQueue { socket: owner.clone(), info, umem: umem.clone(), ring, fill });
    }
    let mut tx = None;
    if let Some(TxConfig { bytes, ring_size }) = config.tx {
        let socket = if rx.is_some() { socket()? } else { owner.clone() };
        let ring = Ring::Tx.producer(&socket, ring_size)?;
        let has_budget = config.mode == Mode::Copy
            && XDP_MAX_TX_SKB_BUDGET.set(&socket, ring_size as i32).is_ok();
        let mut queue =
            TxQueue::new(socket, owner.clone(), umem, bytes, ring, completions, info(ring_size));
        queue.budget = has_budget.then_some(ring_size);
        tx = Some(queue);
    }

    bind(&owner, config, timeout)?;
    if let (Some(tx), Some(_)) = (&tx, &rx) {
        let addr = SocketAddrXdp::new(Flags::XDP_SHARED_UMEM, config.device, config.queue);
        let address = SocketAddrXdpWithSharedUmem { addr, shared_umem_fd: owner.as_fd() };
        rustix::net::bind(&tx.socket, &address).call(SetupCall::XdpBind.into())?;
    }
    Ok((tx, rx))
}

fn socket() -> CallResult<Socket> {
    rustix::net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)
        .map(|fd| Socket::new(fd, None))
        .call(SetupCall::XdpSocket.into())
}

fn register_umem(socket: &Socket, config: &Config) -> CallResult<(Arc<Mapping>, bool)> {
    let len = config.umem_bytes();
    // A small UMEM fits the TLB anyway.
    let huge = (len >= HUGE_PAGE).then(|| Mapping::huge(len.next_multiple_of(HUGE_PAGE))).flatten();
    let huge_pages = huge.is_some();
    let umem = huge.map_or_else(|| Mapping::anonymous(len), Ok)?;
    let registration = libc::xdp_umem_reg {
        addr: umem.pointer::<u8>(0, len) as u64,
        len: len as u64,
        chunk_size: config.chunk as u32,
        headroom: 0,
        flags: 0,
        tx_metadata_len: 0,
    };
    // SAFETY: the kernel pins the pages, and writes only to the chunks offered on the fill ring.
    let register = || unsafe { option!(SOL_XDP, XDP_UMEM_REG).set_raw(socket, &registration) };
    retry(Errno::NOBUFS, MEMORY_RELEASE, register)
        .map_err(|error| SetupCall::RegisterUmem.failed(error.errno))?;
    Ok((Arc::new(umem), huge_pages))
}

fn bind(socket: &Socket, config: &Config, timeout: Duration) -> CallResult<()> {
    // Without a mode flag, a refusal of zero-copy would silently give copy mode.
    let mode = match config.mode {
        Mode::Copy => Flags::XDP_COPY,
        Mode::ZeroCopy => Flags::XDP_ZEROCOPY,
    };
    let address =
        SocketAddrXdp::new(mode | Flags::XDP_USE_NEED_WAKEUP, config.device, config.queue);
    let bind = || rustix::net::bind(socket, &address).call(SetupCall::XdpBind.into());
    retry(Errno::BUSY, timeout, bind)?;

    let options: u32 = option!(SOL_XDP, XDP_OPTIONS).get(socket)?;
    let is_zero_copy = options & libc::XDP_OPTIONS_ZEROCOPY != 0;
    if is_zero_copy != (config.mode == Mode::ZeroCopy) {
        return Err(SetupCall::XdpBind.failed(Errno::OPNOTSUPP));
    }
    Ok(())
}

/// Repeats `call` while it fails with `transient`, for up to `timeout`.
fn retry(transient: Errno, timeout: Duration, call: impl Fn() -> CallResult<()>) -> CallResult<()> {
    let attempt = || match call() {
        Err(error) if error.errno == transient => None,
        outcome => Some(outcome),
    };
    cancel::retry(timeout, attempt).unwrap_or_else(call)
}

/// In the order of `struct xdp_mmap_offsets`.
#[derive(Clone, Copy)]
enum Ring {
    Rx,
    Tx,
    Fill,
    Completion,
}

impl Ring {
    fn create<T>(self, socket: &Socket, size: u32) -> CallResult<(Arc<Mapping>, Offsets)> {
        let (size_option, page_offset) = match self {
            Self::Rx => (option!(SOL_XDP, XDP_RX_RING), libc::XDP_PGOFF_RX_RING as u64),
            Self::Tx => (option!(SOL_XDP, XDP_TX_RING), libc::XDP_PGOFF_TX_RING as u64),
            Self::Fill => (option!(SOL_XDP, XDP_UMEM_FILL_RING), libc::XDP_UMEM_PGOFF_FILL_RING),
            Self::Completion => {
                (option!(SOL_XDP, XDP_UMEM_COMPLETION_RING), libc::XDP_UMEM_PGOFF_COMPLETION_RING)
            }
        };
        size_option.set(socket, size as i32)?;
        let all: [Offsets; 4] = option!(SOL_XDP, XDP_MMAP_OFFSETS).get(socket)?;
        if all[Self::Completion as usize] == Offsets::zeroed() {
            // Before Linux 5.4 the structure is shorter, and the rings have no need_wakeup flag.
            return Err(SetupCall::NeedWakeup.failed(Errno::NOSYS));
        }
        let offsets = all[self as usize];
        let len = offsets.desc as usize + size as usize * size_of::<T>();
        Ok((Arc::new(Mapping::shared(socket.as_fd(), page_offset, len)?), offsets))
    }

    fn producer<T: Pod>(self, socket: &Socket, size: u32) -> CallResult<Producer<T>> {
        let (mapping, offsets) = self.create::<T>(socket, size)?;
        // SAFETY: the ring is new, and the kernel is its consumer.
        Ok(unsafe { Producer::new(mapping, offsets, size) })
    }

    fn consumer<T: Pod>(self, socket: &Socket, size: u32) -> CallResult<Consumer<T>> {
        let (mapping, offsets) = self.create::<T>(socket, size)?;
        // SAFETY: the ring is new, and the kernel is its producer.
        Ok(unsafe { Consumer::new(mapping, offsets, size) })
    }
}
