//! Reads how many datagrams the kernel dropped at full UDP sockets.

use std::sync::Arc;

use parking_lot::Mutex;
use socket2::Socket;

use crate::engine::reader::RxDrops;
use crate::host::read;
use crate::sys::{CallResult, socket};

/// Each socket, and its drops when last read.
#[derive(Default)]
pub struct SocketDrops(Mutex<Vec<(Arc<Socket>, u64)>>);

impl SocketDrops {
    pub fn new(sockets: &[Arc<Socket>]) -> Self {
        Self(Mutex::new(sockets.iter().map(|socket| (socket.clone(), 0)).collect()))
    }

    pub fn sockets(&self) -> Vec<Arc<Socket>> {
        self.0.lock().iter().map(|(socket, _)| socket.clone()).collect()
    }

    pub fn read(&self) -> CallResult<RxDrops> {
        let mut overrun = 0;
        for (socket, total) in self.0.lock().iter_mut() {
            let now =
                socket::drops(&**socket).or_else(|error| drops_in_proc(socket).ok_or(error))?;
            // The kernel's counter has 32 bits, which a flood fills within the hour.
            *total += u64::from(now.wrapping_sub(*total as u32));
            overrun += *total;
        }
        Ok(RxDrops { overrun, socket_overrun: overrun, ..RxDrops::default() })
    }
}

/// For kernels without SO_MEMINFO.
fn drops_in_proc(socket: &Socket) -> Option<u32> {
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let tables = ["/proc/net/udp", "/proc/net/udp6"].map(|path| read(path).unwrap_or_default());
    let mut lines = tables.iter().flat_map(|table| table.lines());
    let line = lines.find(|line| line.split_whitespace().nth(9) == Some(&inode))?;
    line.split_whitespace().last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn old_kernels_show_the_same_drops_in_proc() {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        assert_eq!(drops_in_proc(&socket), None);
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).unwrap();
        assert_eq!(drops_in_proc(&socket), Some(socket::drops(&socket).unwrap()));
    }

    #[test]
    fn drops_keep_rising_when_the_kernels_counter_wraps() {
        let socket = Arc::new(Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
        let drops = SocketDrops(Mutex::new(vec![(socket, u64::from(u32::MAX) - 4)]));
        assert_eq!(drops.read().unwrap().overrun, 1 << 32);
    }
}
