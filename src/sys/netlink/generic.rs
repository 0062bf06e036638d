//! Generic netlink, whose families are found by name.

use bytemuck::{Pod, Zeroable};

use super::{Attributes, Body, Netlink};

/// `struct genlmsghdr`
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct GenlMsgHdr {
    cmd: u8,
    version: u8,
    reserved: u16,
}

#[derive(Debug)]
pub struct Family {
    netlink: Netlink,
    id: u16,
}

/// The start of a request for `command`.
pub(super) fn request(command: u8) -> Body {
    const VERSION: u8 = 1;
    Body::new(GenlMsgHdr { cmd: command, version: VERSION, reserved: 0 })
}

/// The attributes of a reply.
pub(super) fn attributes(reply: &[u8]) -> Attributes<'_> {
    Attributes::after::<GenlMsgHdr>(reply)
}

impl Family {
    /// `None` if the kernel does not have the family.
    pub fn open(name: &str) -> Option<Self> {
        let netlink = Netlink::open(libc::NETLINK_GENERIC).ok()?;
        let controller = Self { netlink, id: libc::GENL_ID_CTRL as u16 };
        let body = request(libc::CTRL_CMD_GETFAMILY as u8)
            .with_text(libc::CTRL_ATTR_FAMILY_NAME as u16, name);
        let replies = controller.send(0, body);
        let id = attributes(replies.first()?).array(libc::CTRL_ATTR_FAMILY_ID as u16)?;
        Some(Self { id: u16::from_ne_bytes(id), ..controller })
    }

    /// Sends a request and returns the replies. A refused request has none.
    pub(super) fn send(&self, flags: u16, body: Body) -> Vec<Vec<u8>> {
        self.netlink.request("generic netlink", self.id, flags, body).unwrap_or_default()
    }
}
