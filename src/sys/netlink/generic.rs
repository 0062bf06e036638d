//! Generic netlink, whose families are found by name.

use super::{Attributes, Body, Netlink};

/// `struct genlmsghdr`
pub const HEADER_LEN: usize = 4;

#[derive(Debug)]
pub struct Family {
    netlink: Netlink,
    id: u16,
}

/// The start of a request for `command`.
pub(super) fn request(command: u8) -> Body {
    const VERSION: u8 = 1;
    Body::new(&[command, VERSION, 0, 0])
}

impl Family {
    /// `None` on a kernel without it.
    pub fn open(name: &str) -> Option<Self> {
        let netlink = Netlink::open(libc::NETLINK_GENERIC).ok()?;
        let controller = Self { netlink, id: libc::GENL_ID_CTRL as u16 };
        let body = request(libc::CTRL_CMD_GETFAMILY as u8)
            .with_text(libc::CTRL_ATTR_FAMILY_NAME as u16, name);
        let replies = controller.ask(0, body);
        let id = Attributes::after(HEADER_LEN, replies.first()?)
            .array(libc::CTRL_ATTR_FAMILY_ID as u16)?;
        Some(Self { id: u16::from_ne_bytes(id), ..controller })
    }

    /// The replies, of which a refused request has none.
    pub(super) fn ask(&self, flags: u16, body: Body) -> Vec<Vec<u8>> {
        self.netlink.request("generic netlink", self.id, flags, body).unwrap_or_default()
    }
}
