//! The socket options and calls that neither socket2 nor rustix has.
#![expect(unsafe_code, reason = "raw socket options")]

use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use bytemuck::Pod;
use linux_raw_sys::net::{self as uapi, tcp_info};
use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, InterfaceIndexOrAddress, SockRef, Socket, Type};

use super::{Call, CallError, CallResult, Errno, checked};

/// An option's level, number and name.
#[derive(Debug, Clone, Copy)]
pub struct SocketOption(pub i32, pub i32, pub &'static str);

/// The option that libc has under these names.
macro_rules! option {
    ($level:ident, $name:ident) => {
        $crate::sys::socket::SocketOption(libc::$level, libc::$name, stringify!($name))
    };
}
pub(super) use option;

pub const SEND_BUFFER_FORCE: SocketOption = option!(SOL_SOCKET, SO_SNDBUFFORCE);
pub const IP_RECVERR: SocketOption = option!(SOL_IP, IP_RECVERR);
pub const IPV6_RECVERR: SocketOption = option!(SOL_IPV6, IPV6_RECVERR);
pub const UDP_SEGMENT: SocketOption = option!(SOL_UDP, UDP_SEGMENT);
pub const UDP_GRO: SocketOption = option!(SOL_UDP, UDP_GRO);
/// Leaves the choice of a source port to `connect`, which can reuse one across destinations.
pub const IP_BIND_ADDRESS_NO_PORT: SocketOption = option!(SOL_IP, IP_BIND_ADDRESS_NO_PORT);
/// The longest retransmission timeout, in milliseconds. Linux 6.15.
pub const TCP_RTO_MAX_MS: SocketOption =
    SocketOption(libc::SOL_TCP, uapi::TCP_RTO_MAX_MS as i32, "TCP_RTO_MAX_MS");
const SO_MAX_PACING_RATE: SocketOption =
    SocketOption(libc::SOL_SOCKET, uapi::SO_MAX_PACING_RATE as i32, "SO_MAX_PACING_RATE");

impl SocketOption {
    /// Sets an integer option. An option that takes a pointer needs [`Self::set_raw`].
    pub fn set(self, socket: impl AsFd, value: i32) -> CallResult<()> {
        // SAFETY: no socket option treats an int as an address.
        unsafe { self.set_raw(socket, &value) }
    }

    /// # Safety
    /// Any pointer in `value` must be valid for what the option does with it.
    pub(super) unsafe fn set_raw<T>(self, socket: impl AsFd, value: &T) -> CallResult<()> {
        let Self(level, number, name) = self;
        let fd = socket.as_fd().as_raw_fd();
        let len = size_of::<T>() as libc::socklen_t;
        // SAFETY: the kernel reads `len` bytes of `value`.
        let returned =
            unsafe { libc::setsockopt(fd, level, number, (&raw const *value).cast(), len) };
        checked(returned).map(drop).call(name)
    }

    /// Reads the option. Fields that an older kernel does not have are zero.
    pub fn get<T: Pod>(self, socket: impl AsFd) -> CallResult<T> {
        // SAFETY: any bytes are a valid `Pod`.
        unsafe { self.get_raw(socket) }.map(|(value, _)| value)
    }

    /// As [`Self::get`], for libc's structures, which do not implement `Pod`. Also returns how
    /// many bytes the kernel filled.
    ///
    /// # Safety
    /// Any bytes must be a valid `T`.
    pub(super) unsafe fn get_raw<T>(self, socket: impl AsFd) -> CallResult<(T, usize)> {
        let Self(level, number, name) = self;
        let fd = socket.as_fd().as_raw_fd();
        let mut len = size_of::<T>() as libc::socklen_t;
        // SAFETY: the caller promises that zeros are a valid `T`.
        let mut value: T = unsafe { std::mem::zeroed() };
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `T`.
        let returned =
            unsafe { libc::getsockopt(fd, level, number, (&raw mut value).cast(), &mut len) };
        checked(returned).call(name)?;
        Ok((value, len as usize))
    }
}

/// The state of a TCP connection, from TCP_INFO.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TcpInfo {
    /// Segments retransmitted since the connection began.
    pub retransmits: u64,
    pub cwnd_bytes: u64,
    pub rtt_us: u32,
    pub rtt_variance_us: u32,
    pub path_mtu: u32,
    /// With acknowledgements and retransmissions. It wraps.
    pub segments_sent: u32,
    /// Reordering events since the connection began. Linux 4.19.
    pub reorderings: Option<u32>,
    /// The window that the peer offers. Linux 5.4.
    pub send_window_bytes: Option<u32>,
}

pub fn tcp_info(socket: impl AsFd) -> io::Result<TcpInfo> {
    // SAFETY: `struct tcp_info` holds only integers.
    let info = unsafe { option!(SOL_TCP, TCP_INFO).get_raw::<tcp_info>(socket) };
    let (info, filled) = info.map_err(|error| error.errno)?;
    Ok(TcpInfo {
        retransmits: info.tcpi_total_retrans.into(),
        cwnd_bytes: u64::from(info.tcpi_snd_cwnd) * u64::from(info.tcpi_snd_mss),
        rtt_us: info.tcpi_rtt,
        rtt_variance_us: info.tcpi_rttvar,
        path_mtu: info.tcpi_pmtu,
        segments_sent: info.tcpi_segs_out,
        reorderings: (filled > offset_of!(tcp_info, tcpi_reord_seen))
            .then_some(info.tcpi_reord_seen),
        send_window_bytes: (filled > offset_of!(tcp_info, tcpi_snd_wnd))
            .then_some(info.tcpi_snd_wnd),
    })
}

/// Creates and binds a socket. With no `ip` it binds to the dual-stack wildcard address, or to
/// IPv4's on a host without IPv6.
pub fn bind(
    ip: Option<IpAddr>,
    port: u16,
    kind: Type,
    prepare: impl Fn(&Socket) -> CallResult<()>,
) -> CallResult<Socket> {
    let bind_to = |ip: IpAddr| {
        let address = SocketAddr::new(ip, port);
        let socket = Socket::new(Domain::for_address(address), kind, None).call("socket")?;
        if ip.is_ipv6() {
            socket.set_only_v6(false).call("IPV6_V6ONLY")?;
        }
        prepare(&socket)?;
        socket.bind(&address.into()).call("bind").map(|()| socket)
    };
    match bind_to(ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into())) {
        Err(CallError { errno: Errno::AFNOSUPPORT, .. }) if ip.is_none() => {
            bind_to(Ipv4Addr::UNSPECIFIED.into())
        }
        outcome => outcome,
    }
}

/// Joins a multicast group for as long as the returned socket is open. With no `device`, the
/// routing table chooses one.
pub fn join_group(group: IpAddr, device: Option<u32>) -> CallResult<Socket> {
    let socket =
        Socket::new(Domain::for_address((group, 0).into()), Type::DGRAM, None).call("socket")?;
    let device = device.unwrap_or(0);
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(device))
        }
        IpAddr::V6(group) => socket.join_multicast_v6(&group, device),
    }
    .call("joining the group")?;
    Ok(socket)
}

/// Sends from `source`, though the socket may be bound to every address of both IP versions.
pub fn send_from(
    socket: &Socket,
    source: IpAddr,
    mut to: SocketAddr,
    bytes: &[u8],
) -> io::Result<usize> {
    let mapped = |ip| if let IpAddr::V4(ip) = ip { ip.to_ipv6_mapped().into() } else { ip };
    let is_ipv6 = socket.local_addr()?.is_ipv6();
    if is_ipv6 {
        to.set_ip(mapped(to.ip()));
    }
    // `in_pktinfo` and `in6_pktinfo`, with no interface.
    let (level, kind, info) = match if is_ipv6 { mapped(source) } else { source } {
        IpAddr::V4(ip) => (libc::SOL_IP, libc::IP_PKTINFO, [[0; 4], ip.octets(), [0; 4]].concat()),
        IpAddr::V6(ip) => {
            (libc::SOL_IPV6, libc::IPV6_PKTINFO, [&ip.octets()[..], &[0; 4]].concat())
        }
    };
    let length = size_of::<libc::cmsghdr>() + info.len();
    let control =
        [&length.to_ne_bytes()[..], &level.to_ne_bytes(), &kind.to_ne_bytes(), &info].concat();
    let (to, buffers) = (to.into(), [io::IoSlice::new(bytes)]);
    let message =
        socket2::MsgHdr::new().with_addr(&to).with_buffers(&buffers).with_control(&control);
    socket.sendmsg(&message, libc::MSG_DONTWAIT)
}

/// Converts an IPv4-mapped IPv6 address to plain IPv4.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// A connected socket's own address and its peer's.
pub fn addresses(socket: &impl AsFd) -> CallResult<[SocketAddr; 2]> {
    let socket = SockRef::from(socket);
    let of_ip = |found: io::Result<socket2::SockAddr>| {
        found?.as_socket().map(canonical).ok_or(io::Error::from(Errno::AFNOSUPPORT))
    };
    Ok([
        of_ip(socket.local_addr()).call("getsockname")?,
        of_ip(socket.peer_addr()).call("getpeername")?,
    ])
}

pub fn is_readable(socket: &impl AsFd, within: Duration) -> bool {
    let within = super::clock::timespec(within);
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&within)).is_ok_and(|ready| ready > 0)
}

/// Sets the receive buffer's size. Without CAP_NET_ADMIN, net.core.rmem_max caps it.
pub fn grow_receive_buffer(socket: &Socket, bytes: i32) -> CallResult<()> {
    option!(SOL_SOCKET, SO_RCVBUFFORCE)
        .set(socket, bytes)
        .or_else(|_| socket.set_recv_buffer_size(bytes as usize).call("SO_RCVBUF"))
}

/// Sets the IPv4 type of service, or the IPv6 traffic class.
pub fn set_tos(socket: &Socket, is_ipv4: bool, tos: u8) -> CallResult<()> {
    match is_ipv4 {
        true => socket.set_tos_v4(tos.into()).call("IP_TOS"),
        false => socket.set_tclass_v6(tos.into()).call("IPV6_TCLASS"),
    }
}

/// TCP keeps to this rate by itself, and UDP only under the fq qdisc.
pub fn set_max_pacing_rate(socket: impl AsFd, bytes_per_second: u64) -> CallResult<()> {
    // SAFETY: the value is an integer. Before Linux 4.20 the kernel reads 32 bits of it.
    unsafe { SO_MAX_PACING_RATE.set_raw(socket, &bytes_per_second) }
}

/// Leases an IPv6 flow label, and returns the address to connect to so that packets carry it.
pub fn lease_flow_label(
    socket: impl AsFd,
    mut destination: SocketAddrV6,
    label: NonZeroU32,
) -> CallResult<SocketAddrV6> {
    /// `struct in6_flowlabel_req`
    #[repr(C)]
    #[derive(Default)]
    struct FlowLabelRequest {
        destination: [u8; 16],
        label: u32,
        action: u8,
        share: u8,
        flags: u16,
        expires: u16,
        linger: u16,
        padding: u32,
    }
    const IPV6_FL_A_GET: u8 = 0;
    const IPV6_FL_S_ANY: u8 = 255;
    const IPV6_FL_F_CREATE: u16 = 1;

    let request = FlowLabelRequest {
        destination: destination.ip().octets(),
        label: label.get().to_be(),
        action: IPV6_FL_A_GET,
        share: IPV6_FL_S_ANY,
        flags: IPV6_FL_F_CREATE,
        ..FlowLabelRequest::default()
    };
    // SAFETY: the request holds no pointer, and the kernel writes to it only if the label is 0.
    unsafe { option!(SOL_IPV6, IPV6_FLOWLABEL_MGR).set_raw(&socket, &request) }?;
    option!(SOL_IPV6, IPV6_FLOWINFO_SEND).set(&socket, 1)?;
    destination.set_flowinfo(label.get().to_be());
    Ok(destination)
}

/// Makes the socket's own calls run the device's NAPI, in place of interrupts.
pub fn prefer_busy_poll(socket: impl AsFd, budget: u32) -> CallResult<()> {
    const MICROSECONDS: i32 = 20;
    option!(SOL_SOCKET, SO_PREFER_BUSY_POLL).set(&socket, 1)?;
    option!(SOL_SOCKET, SO_BUSY_POLL).set(&socket, MICROSECONDS)?;
    option!(SOL_SOCKET, SO_BUSY_POLL_BUDGET).set(&socket, budget as i32)
}

/// The number of datagrams dropped because the receive buffer was full. Linux 4.12.
pub fn drops(socket: impl AsFd) -> CallResult<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let info: [u32; DROPS + 1] = option!(SOL_SOCKET, SO_MEMINFO).get(socket)?;
    Ok(info[DROPS])
}

/// The memory held by datagrams that have not yet left the host.
pub fn unsent_bytes(socket: impl AsFd) -> CallResult<u64> {
    let mut bytes = 0_i32;
    // SAFETY: SIOCOUTQ, which is TIOCOUTQ, writes one int.
    let returned =
        unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    checked(returned).map(|_| bytes as u64).call("SIOCOUTQ")
}
