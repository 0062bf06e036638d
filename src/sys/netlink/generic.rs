//! Generic netlink, whose families are found by name.

use super::{Attributes, Body, Netlink};

pub struct Family {
    netlink: Netlink,
    id: u16,
}

impl Family {
    /// `None` if the kernel does not have the family.
    pub fn open(name: &str) -> Option<Self> {
        let netlink = Netlink::open(libc::NETLINK_GENERIC).ok()?;
        let controller = Self { netlink, id: libc::GENL_ID_CTRL as u16 };
        let name = Body::default().with_text(libc::CTRL_ATTR_FAMILY_NAME as u16, name);
        let replies = controller.request(libc::CTRL_CMD_GETFAMILY as u8, 0, name);
        let id = Attributes(replies.first()?).array(libc::CTRL_ATTR_FAMILY_ID as u16)?;
        Some(Self { id: u16::from_ne_bytes(id), ..controller })
    }

    /// Returns the attributes of each reply. A refused request has no replies.
    pub(super) fn request(&self, command: u8, flags: u16, attributes: Body) -> Vec<Vec<u8>> {
        const VERSION: u8 = 1;
        let genlmsghdr = [command, VERSION, 0, 0];
        let body = Body([&genlmsghdr, attributes.as_ref()].concat());
        let replies = self.netlink.request("generic netlink", self.id, flags, body);
        let after_header = |reply: &Vec<u8>| Some(reply.get(genlmsghdr.len()..)?.to_vec());
        replies.iter().flatten().filter_map(after_header).collect()
    }
}
