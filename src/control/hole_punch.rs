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

/// For the next stream, and for all of them.
const TIMEOUT: Duration = Duration::from_secs(3);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(12);

/// The client's side. It holds the ports until the real receiver takes them.
pub fn open(mut local: SocketAddr, streams: u32) -> Result<Vec<UdpSocket>> {
    local.set_port(0);
    (0..streams).map(|_| UdpSocket::bind(local).context("opening a UDP port")).collect()
}

pub fn send_hellos(sockets: &[UdpSocket], server: SocketAddr, token: u32) {
    // In a fixed order, a policer would let the same few through each time.
    let mut streams = Vec::from_iter(sockets.iter().zip(0..));
    fastrand::shuffle(&mut streams);
    for (socket, stream) in streams {
        let _ = socket.send_to(&hello(stream, token), server); // it is repeated until it is heard
    }
}

pub fn hello(stream: u16, token: u32) -> [u8; STAMP_LEN] {
    Stamp { key: Key::new(Kind::Hello, stream, token), sequence: 0, sent_ns: 0 }.to_bytes()
}

/// The server's side: each stream's port, as seen from `local`.
pub fn listen(local: SocketAddr, client: SocketAddr, token: u32, streams: u32) -> Result<Vec<u16>> {
    let socket = UdpSocket::bind(local)
        .context(format_args!("cannot listen on UDP port {}", local.port()))?;
    socket.set_read_timeout(Some(Duration::from_millis(100))).context("SO_RCVTIMEO")?;
    let mut ports = vec![None; streams as usize];
    let (started, mut found) = (Instant::now(), Instant::now());
    let mut payload = [0; STAMP_LEN];
    while ports.contains(&None) && found.elapsed() < TIMEOUT && started.elapsed() < TOTAL_TIMEOUT {
        let Ok((len, from)) = socket.recv_from(&mut payload) else { continue };
        let key = Stamp::read(&payload[..len]).map(|stamp| stamp.key);
        let hello = key.filter(|key| {
            key.kind() == Some(Kind::Hello) && key.run() == token && from.ip() == client.ip()
        });
        if let Some(port) = hello.and_then(|key| ports.get_mut(usize::from(key.stream())))
            && port.replace(from.port()).is_none()
        {
            found = Instant::now();
            // Once answered, its repeats no longer use up a firewall's allowance of new flows.
            let _ = socket.send_to(&payload, from);
        }
    }
    let heard = ports.iter().flatten().count();
    ports.into_iter().collect::<Option<_>>().ok_or_else(|| {
        if heard > 0 {
            return Error::new(format!("only {heard} of {streams} flows from {} got through", client.ip()))
                .remedy("use fewer --streams, or raise the firewall's limit on flows");
        }
        Error::new(format!("no UDP from {} reached port {}", client.ip(), local.port()))
            .remedy("open that UDP port in the firewalls on the way; any NAT must give UDP and TCP the same address")
    })
}
