//! The socket options and calls that neither socket2 nor rustix has.
#![expect(unsafe_code, reason = "raw socket options")]

use std::os::fd::{AsFd, AsRawFd};

use super::{Call, CallResult, checked};

/// An option's level, number and name.
#[derive(Debug, Clone, Copy)]
pub struct SocketOption(pub i32, pub i32, pub &'static str);

pub const RECEIVE_BUFFER_FORCE: SocketOption =
    SocketOption(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, "SO_RCVBUFFORCE");
pub const SEND_BUFFER_FORCE: SocketOption =
    SocketOption(libc::SOL_SOCKET, libc::SO_SNDBUFFORCE, "SO_SNDBUFFORCE");
pub const IP_RECVERR: SocketOption = SocketOption(libc::SOL_IP, libc::IP_RECVERR, "IP_RECVERR");
pub const IPV6_RECVERR: SocketOption =
    SocketOption(libc::SOL_IPV6, libc::IPV6_RECVERR, "IPV6_RECVERR");
pub const IP_MTU: SocketOption = SocketOption(libc::SOL_IP, libc::IP_MTU, "IP_MTU");
pub const IPV6_MTU: SocketOption = SocketOption(libc::SOL_IPV6, libc::IPV6_MTU, "IPV6_MTU");
pub const UDP_SEGMENT: SocketOption = SocketOption(libc::SOL_UDP, 103, "UDP_SEGMENT");
pub const UDP_GRO: SocketOption = SocketOption(libc::SOL_UDP, 104, "UDP_GRO");

/// A kernel structure that is valid whatever its bytes.
///
/// # Safety
/// The type holds nothing but integers.
pub unsafe trait Plain: Copy {}
// SAFETY: integers.
unsafe impl Plain for i32 {}
// SAFETY: integers.
unsafe impl Plain for u32 {}
// SAFETY: integers.
unsafe impl Plain for u64 {}
// SAFETY: an array of integers.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

impl SocketOption {
    /// For options that take a number. One that takes an address needs [`Self::set_raw`].
    pub fn set(self, socket: impl AsFd, value: i32) -> CallResult<()> {
        // SAFETY: no socket option treats an int as an address.
        unsafe { self.set_raw(socket, &value) }
    }

    /// # Safety
    /// Memory whose address is in `value` must be fit for what the option does with it.
    pub(super) unsafe fn set_raw<T>(self, socket: impl AsFd, value: &T) -> CallResult<()> {
        let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the kernel reads `len` bytes of `value`.
        let returned =
            unsafe { libc::setsockopt(fd, self.0, self.1, (&raw const *value).cast(), len) };
        checked(returned).map(drop).call(self.2)
    }

    /// What an older kernel does not fill in stays zero.
    pub fn get<T: Plain>(self, socket: impl AsFd) -> CallResult<T> {
        // SAFETY: `T` is plain.
        let mut value: T = unsafe { std::mem::zeroed() };
        let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes, and `T` is plain.
        let returned =
            unsafe { libc::getsockopt(fd, self.0, self.1, (&raw mut value).cast(), &mut len) };
        checked(returned).map(|_| value).call(self.2)
    }
}

/// Makes the socket's own calls run the device's NAPI, in place of interrupts.
pub fn prefer_busy_poll(socket: impl AsFd, budget: u32) -> CallResult<()> {
    const MICROSECONDS: i32 = 20;
    SocketOption(libc::SOL_SOCKET, 69, "SO_PREFER_BUSY_POLL").set(&socket, 1)?;
    SocketOption(libc::SOL_SOCKET, 46, "SO_BUSY_POLL").set(&socket, MICROSECONDS)?;
    SocketOption(libc::SOL_SOCKET, 70, "SO_BUSY_POLL_BUDGET").set(&socket, budget as i32)
}

/// The datagrams that a socket had no room for. Linux 4.12.
pub fn drops(socket: impl AsFd) -> CallResult<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    let info: [u32; 9] = SocketOption(libc::SOL_SOCKET, 55, "SO_MEMINFO").get(socket)?;
    Ok(info[SK_MEMINFO_DROPS])
}

/// The memory held by datagrams that have not yet left the host.
pub fn unsent_bytes(socket: impl AsFd) -> CallResult<u64> {
    let mut bytes = 0_i32;
    // SAFETY: SIOCOUTQ, which is TIOCOUTQ, writes one int.
    let returned =
        unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    checked(returned).map(|_| bytes as u64).call("SIOCOUTQ")
}
