//! Finds the way back to a client's UDP ports, through any NAT.
//!
//! The client sends a hello from each port, carrying a token that it was told over the control
//! connection. The server sends only to where those came from, and only if that is the control
//! connection's own address.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use abi::STAMP_LEN;
use abi::stamp::{Key, Kind, Stamp};
use results::error::{Context, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The client's side. It holds the ports until the real receiver takes them.
pub fn open(mut local: SocketAddr, streams: u32) -> Result<Vec<UdpSocket>> {
    local.set_port(0);
    (0..streams).map(|_| UdpSocket::bind(local).context("opening a UDP port")).collect()
}

pub fn send_hellos(sockets: &[UdpSocket], server: SocketAddr, token: u32) {
    for (socket, stream) in sockets.iter().zip(0..) {
        let hello = Stamp { key: Key::new(Kind::Hello, stream, token), sequence: 0, sent_ns: 0 };
        let _ = socket.send_to(&hello.to_bytes(), server); // it is repeated until it is heard
    }
}

/// The server's side: each stream's port, as seen from `local`.
pub fn listen(local: SocketAddr, client: SocketAddr, token: u32, streams: u32) -> Result<Vec<u16>> {
    let socket = UdpSocket::bind(local)
        .context(format_args!("cannot listen on UDP port {}", local.port()))?;
    socket.set_read_timeout(Some(Duration::from_millis(100))).context("SO_RCVTIMEO")?;
    let mut ports = vec![None; streams as usize];
    let started = Instant::now();
    let mut payload = [0; STAMP_LEN];
    while ports.contains(&None) && started.elapsed() < TIMEOUT {
        let Ok((len, from)) = socket.recv_from(&mut payload) else { continue };
        let key = Stamp::read(&payload[..len]).map(|stamp| stamp.key);
        let hello = key.filter(|key| {
            key.kind() == Some(Kind::Hello) && key.run() == token && from.ip() == client.ip()
        });
        if let Some(port) = hello.and_then(|key| ports.get_mut(usize::from(key.stream()))) {
            *port = Some(from.port());
        }
    }
    ports.into_iter().collect::<Option<_>>().ok_or_else(|| {
        Error::new(format!("no UDP from {} reached port {}", client.ip(), local.port()))
            .remedy("open that UDP port in the firewalls on the way; any NAT must give UDP and TCP the same address")
    })
}
