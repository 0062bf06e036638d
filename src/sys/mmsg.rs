//! Buffers for a batch of datagrams, with their headers for sendmmsg and recvmmsg.
#![expect(unsafe_code, reason = "the headers point into the buffers")]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{iter, mem, ptr, slice};

use rustix::net::{RecvFlags, SendFlags};

use super::mapping::Mapping;
use super::socket::UDP_GRO;
use super::{CallResult, Errno, checked};

/// Room for the one control message asked for: UDP_GRO's segment size.
#[repr(C)]
struct GroControl {
    header: libc::cmsghdr,
    segment_len: i32,
}

/// Out of line, as in the C library. Under AMD's Safe RET, the first return after a system call slows
/// the next one by a fifth, and that cost of the mitigation is one that every program pays.
#[inline(never)]
pub fn send_one(socket: BorrowedFd<'_>, datagram: &[u8]) -> Result<usize, Errno> {
    rustix::net::send(socket, datagram, SendFlags::empty())
}

/// Out of line, as [`send_one`] is.
#[inline(never)]
fn receive_one(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
    flags: RecvFlags,
) -> Result<usize, Errno> {
    rustix::net::recv(socket, buffer, flags).map(|(_, len)| len)
}

pub struct Messages {
    buffers: Mapping,
    stride: usize,
    vectors: Vec<libc::iovec>,
    controls: Vec<GroControl>,
    headers: Vec<libc::mmsghdr>,
}

// SAFETY: every pointer inside points at memory that the same value owns.
unsafe impl Send for Messages {}

impl Messages {
    /// `count` zeroed buffers of `capacity` bytes. Only the pages that get used take memory.
    pub fn new(count: usize, capacity: usize) -> CallResult<Self> {
        // One extra cache line per buffer spreads their starts over the cache sets.
        let stride = capacity.next_multiple_of(128) + 64;
        let buffers = Mapping::anonymous(count * stride)?;
        let vector = |index| libc::iovec {
            iov_base: buffers.pointer::<u8>(index * stride, capacity).cast(),
            iov_len: capacity,
        };
        let mut vectors: Vec<_> = (0..count).map(vector).collect();
        // SAFETY: both are C structures of integers and pointers, for which zero is valid.
        let zeroed = |_| unsafe { mem::zeroed::<(libc::mmsghdr, GroControl)>() };
        let (mut headers, controls): (Vec<_>, Vec<_>) = (0..count).map(zeroed).unzip();
        for (index, header) in headers.iter_mut().enumerate() {
            header.msg_hdr.msg_iov = vectors.as_mut_ptr().wrapping_add(index);
            header.msg_hdr.msg_iovlen = 1;
        }
        Ok(Self { buffers, stride, vectors, controls, headers })
    }

    #[inline]
    pub fn buffer(&mut self, index: usize) -> &mut [u8] {
        let vector = self.vectors[index];
        // SAFETY: the vector describes its own part of `buffers`, and `self` is borrowed whole.
        unsafe { slice::from_raw_parts_mut(vector.iov_base.cast(), vector.iov_len) }
    }

    /// Has the kernel copy no more than `len` bytes of a datagram. The rest of it reads as zeros.
    pub fn truncate(&mut self, len: usize) {
        self.vectors.iter_mut().for_each(|vector| vector.iov_len = vector.iov_len.min(len));
    }

    /// Sends the first `count` buffers, whole, on a connected socket.
    pub fn send(&mut self, socket: BorrowedFd<'_>, count: usize) -> Result<usize, Errno> {
        let headers = self.headers[..count].as_mut_ptr();
        // SAFETY: `count` headers are there, each pointing at its buffer.
        checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers, count as u32, 0) })
    }

    /// Fills buffers by recvmmsg. With `wait`, blocks for the first datagram.
    pub fn receive(&mut self, socket: BorrowedFd<'_>, wait: bool) -> Result<usize, Errno> {
        let flags = if wait { libc::MSG_WAITFORONE } else { libc::MSG_DONTWAIT };
        let flags = flags | libc::MSG_TRUNC; // for the whole length of a truncated datagram
        let fd = socket.as_raw_fd();
        let count = self.headers.len() as u32;
        // SAFETY: each header points at its own buffer and, if at any, at its own `GroControl`.
        checked(unsafe {
            libc::recvmmsg(fd, self.headers.as_mut_ptr(), count, flags as _, ptr::null_mut())
        })
    }

    /// As [`Self::receive`], for a socket with UDP_GRO, where one buffer may get many datagrams.
    pub fn receive_coalesced(
        &mut self,
        socket: BorrowedFd<'_>,
        wait: bool,
    ) -> Result<usize, Errno> {
        for (header, control) in self.headers.iter_mut().zip(&mut self.controls) {
            control.header.cmsg_type = 0;
            header.msg_hdr.msg_control = (&raw mut *control).cast();
            header.msg_hdr.msg_controllen = size_of::<GroControl>() as _;
        }
        self.receive(socket, wait)
    }

    /// Fills up to `most` buffers, with a recv for each. An error after the first is not reported.
    pub fn receive_singly(
        &mut self,
        socket: BorrowedFd<'_>,
        wait: bool,
        most: usize,
    ) -> Result<usize, Errno> {
        let mut flags =
            if wait { RecvFlags::TRUNC } else { RecvFlags::TRUNC | RecvFlags::DONTWAIT };
        for index in 0..most {
            match receive_one(socket, self.buffer(index), flags) {
                Ok(len) => self.headers[index].msg_len = len as u32,
                Err(errno) if index == 0 => return Err(errno),
                Err(_) => return Ok(index),
            }
            flags |= RecvFlags::DONTWAIT;
        }
        Ok(most)
    }

    /// The datagrams in the first `count` buffers.
    #[inline]
    pub fn datagrams(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        // `flat_map` over `chunks` takes several times as many instructions per packet.
        let (mut indices, mut rest, mut segment_len) = (0..count, &[][..], 0);
        iter::from_fn(move || {
            if rest.is_empty() {
                (rest, segment_len) = self.received(indices.next()?);
            }
            let datagram;
            (datagram, rest) = rest.split_at(segment_len.min(rest.len()));
            Some(datagram)
        })
    }

    /// What a buffer got, and the length of each datagram in it.
    #[inline]
    fn received(&self, index: usize) -> (&[u8], usize) {
        let len = self.headers[index].msg_len as usize;
        let control = &self.controls[index];
        let start = self.buffers.pointer::<u8>(index * self.stride, len);
        // SAFETY: `pointer` checked the range, and nothing writes while `self` is borrowed.
        let bytes = unsafe { slice::from_raw_parts(start, len) };
        let is_coalesced = control.header.cmsg_type == UDP_GRO.1;
        (bytes, if is_coalesced { (control.segment_len as usize).max(1) } else { len })
    }
}
