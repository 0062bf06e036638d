//! The limit: loops that do nothing but kick the kernel. They stamp nothing and count nothing.
//!
//! Each runs in a second thread, as a worker does. The kernel then takes a reference to the socket in
//! every call (`fdget`).

use std::net::UdpSocket;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use results::error::Error;
use xdpbench::host::net::network::Network;
use xdpbench::packet::frame::{Headers, Template};
use xdpbench::sys::mmsg::Messages;
use xdpbench::sys::socket::{UDP_SEGMENT, grow_receive_buffer};
use xdpbench::sys::xsk::{self, Config, Mode, RxConfig, TxConfig};

use crate::bed::{FAR, FAR_MAC, NEAR};

pub fn xdp() -> Result<()> {
    const FRAMES: usize = 256;
    const STRIDE: usize = 64;
    let link = Network::current(&Default::default())?.device_named("eth0")?.link;
    let tx = Some(TxConfig { bytes: FRAMES * STRIDE, ring_size: FRAMES as u32 });
    let config = Config {
        device: link.index,
        queue: 0,
        mode: Mode::Copy,
        chunk: 2048,
        tx,
        rx: RxConfig { buffers: 0, wanted: false },
        numa_node: None,
    };
    let mut queue = xsk::open(&config)?.0.context("no TX ring")?;
    let headers = Headers {
        source_mac: link.mac.unwrap_or_default(),
        destination_mac: FAR_MAC.parse().map_err(Error::new)?,
        vlan: None,
        source: NEAR.parse()?,
        destination: FAR.parse()?,
        dscp: 0,
        ttl: 64,
    };
    let frame = Template::new(&headers, 16)?.bytes;
    queue.build_pools(&[&frame], FRAMES);
    loop {
        queue.submit::<0>(0, FRAMES, 0, |_| ());
        let _ = queue.socket.kick();
        queue.reap();
    }
}

pub fn gso() -> Result<()> {
    let socket = UdpSocket::bind((NEAR, 0))?;
    socket.connect((FAR, 5301))?;
    UDP_SEGMENT.set(&socket, 16)?;
    loop {
        let _ = socket.send(&[0; 128 * 16]);
    }
}

pub fn send() -> Result<()> {
    let socket = UdpSocket::bind((NEAR, 0))?;
    socket.connect((FAR, 5301))?;
    loop {
        let _ = socket.send(&[0; 16]);
    }
}

/// On the same kind of socket as `rx`: both IP versions, and its buffer.
pub fn receive(is_batched: bool) -> Result<()> {
    let socket = UdpSocket::bind(("::", 5301))?;
    grow_receive_buffer(&socket2::SockRef::from(&socket), 8 << 20)?;
    let (mut buffer, mut messages) = ([0; 2048], Messages::new(64, 2048)?);
    loop {
        if is_batched {
            let _ = messages.receive(socket.as_fd(), true);
        } else {
            let _ = socket.recv(&mut buffer);
        }
    }
}
