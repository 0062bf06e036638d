//! Blocking netlink requests.
//!
//! Replies are read attribute by attribute, and only those asked for. A parser of whole messages
//! fails on the first attribute whose size it does not expect, and we must run from Linux 3.10 on.

mod generic;
pub mod link;
pub mod netdev;
pub mod nftables;
pub mod rings;
pub mod route;
pub mod tc;
pub mod xfrm;

use bytemuck::Pod;
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NlasIterator,
};
use netlink_sys::{Socket, SocketAddr};
use parking_lot::Mutex;

use super::{Call, CallError, CallResult, Errno, read_prefix};

const NLMSG_HDRLEN: usize = size_of::<libc::nlmsghdr>();
const NLA_HDRLEN: usize = size_of::<libc::nlattr>();
const NLMSG_ALIGNTO: usize = 4;

/// A netlink socket. It stays in the network namespace that it was opened in.
pub struct Netlink(Mutex<Socket>);

/// A socket to which the kernel reports changes in its namespace.
pub struct Notifications(Socket);

impl Notifications {
    /// `groups` is a mask of `RTMGRP_*`.
    pub fn subscribe(groups: u32) -> CallResult<Self> {
        let mut socket = Socket::new(libc::NETLINK_ROUTE as isize).call("socket(AF_NETLINK)")?;
        socket.bind(&SocketAddr::new(0, groups)).call("bind(AF_NETLINK)")?;
        Ok(Self(socket))
    }

    /// ENOBUFS means that there were too many to queue.
    pub fn have_come(&self) -> bool {
        let received = self.0.recv(&mut &mut [0; NLMSG_HDRLEN][..], libc::MSG_DONTWAIT);
        matches!(received.call("recv"), Ok(_) | Err(CallError { errno: Errno::NOBUFS, .. }))
    }
}

/// A request's fixed header and attributes, or the value of a nested attribute.
#[derive(Default)]
struct Body(Vec<u8>);

impl Body {
    fn new(header: impl Pod) -> Self {
        Self(bytemuck::bytes_of(&header).to_vec())
    }

    fn with(mut self, kind: u16, value: impl AsRef<[u8]>) -> Self {
        let attribute = [DefaultNla::new(kind, value.as_ref().to_vec())];
        let start = self.0.len();
        self.0.resize(start + attribute.as_slice().buffer_len(), 0);
        attribute.as_slice().emit(&mut self.0[start..]);
        self
    }

    fn with_text(self, kind: u16, text: &str) -> Self {
        self.with(kind, format!("{text}\0"))
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Copy, Default)]
struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    /// A reply's fixed header, and the attributes after it.
    fn with_header<Header: Pod>(reply: &'a [u8]) -> Option<(Header, Self)> {
        Some((read_prefix(reply)?, Self(&reply[size_of::<Header>()..])))
    }

    fn all(self, kind: u16) -> impl Iterator<Item = &'a [u8]> {
        let attributes = NlasIterator::new(self.0).map_while(Result::ok);
        attributes.filter(move |nla| nla.kind() == kind).filter_map(|nla| {
            let len = usize::from(nla.length());
            nla.into_inner().get(NLA_HDRLEN..len)
        })
    }

    fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    fn nested(self, kind: u16) -> Self {
        Self(self.bytes(kind).unwrap_or_default())
    }

    fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.bytes(kind)?.try_into().ok()
    }

    fn u32(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_ne_bytes)
    }

    fn text(self, kind: u16) -> Option<String> {
        self.bytes(kind).map(text)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

impl Netlink {
    pub fn route() -> CallResult<Self> {
        Self::open(libc::NETLINK_ROUTE)
    }

    fn open(protocol: i32) -> CallResult<Self> {
        let socket = Socket::new(protocol as isize).call("socket(AF_NETLINK)")?;
        Ok(Self(Mutex::new(socket)))
    }

    /// Sends one request and returns the body of each reply.
    fn request(
        &self,
        call: &'static str,
        kind: u16,
        flags: u16,
        body: Body,
    ) -> CallResult<Vec<Vec<u8>>> {
        let mut request = [&[0; NLMSG_HDRLEN], body.as_ref()].concat();
        let len = request.len() as u32;
        let mut header = NetlinkBuffer::new(&mut request);
        header.set_length(len);
        header.set_message_type(kind);
        header.set_flags(NLM_F_REQUEST | NLM_F_ACK | flags);

        let socket = self.0.lock();
        socket.send(&request, 0).call(call)?;
        let mut replies = Vec::new();
        loop {
            let (datagram, _) = socket.recv_from_full().call(call)?;
            let mut rest = datagram.as_slice();
            while let Ok(message) = NetlinkBuffer::new_checked(rest) {
                if let NLMSG_ERROR | NLMSG_DONE = message.message_type() {
                    // Both messages start with a negative errno, or with 0 for success.
                    return match read_prefix::<i32>(message.payload()).unwrap_or(0) {
                        0.. => Ok(replies),
                        code => Err(CallError { call, errno: Errno::from_raw_os_error(-code) }),
                    };
                }
                replies.push(message.payload().to_vec());
                let padded_len = (message.length() as usize).next_multiple_of(NLMSG_ALIGNTO);
                rest = rest.get(padded_len..).unwrap_or_default();
            }
        }
    }
}
