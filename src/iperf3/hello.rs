//! Opening UDP streams: the client sends a hello from each stream's port, and the server replies.
//!
//! A hello is repeated as an empty datagram. A stock server takes any datagram for a hello, and
//! once the stream is open it would count one of four bytes as data.

use std::mem::MaybeUninit;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::net::{RecvFlags, recv};
use socket2::{Socket, Type};

use super::context::Iperf3Context;
use super::control::{ControlSocket, ControlState, POLL_INTERVAL, STEP_TIMEOUT};
use super::failure::Failure;
use super::test::TestSettings;
use crate::sys::Call;
use crate::sys::socket::{self, is_readable};
use results::error::{Context, Error, Result};

const HELLO: [u8; 4] = *b"9876";
const REPLY: [u8; 4] = *b"6789";
/// The reply of current servers, and that of older ones in both byte orders.
const REPLIES: [[u8; 4]; 3] = [REPLY, 987_654_321_u32.to_le_bytes(), 987_654_321_u32.to_be_bytes()];
const REPEAT_INTERVAL: Duration = Duration::from_millis(500);
/// After this long, the reply is taken for lost and the next stream has its turn.
const REPLY_TIMEOUT: Duration = Duration::from_secs(4);

/// Opens the client's streams, in order.
///
/// A stock server replies only once to each stream, so a stream with no reply may be open all the
/// same. The server starts the test only if all are. No stream has a second turn, because their
/// order decides their IDs and directions.
pub fn greet(sockets: &[Arc<Socket>], control: &ControlSocket) -> Result<(), Failure> {
    let mut deadline = Instant::now() + STEP_TIMEOUT;
    for (index, socket) in sockets.iter().enumerate() {
        let is_last = index + 1 == sockets.len();
        let until = if is_last { deadline } else { deadline.min(Instant::now() + REPLY_TIMEOUT) };
        if open_stream(socket, control, until)? {
            deadline = Instant::now() + STEP_TIMEOUT;
        } else if Instant::now() >= deadline {
            let error = Error::new("unable to read from stream socket: no reply to the hello");
            return Err(error.remedy("open the port for UDP too").into());
        }
    }
    Ok(())
}

/// Whether the server has confirmed the stream by `until`.
fn open_stream(socket: &Socket, control: &ControlSocket, until: Instant) -> Result<bool, Failure> {
    socket.send(&HELLO).context("unable to write to stream socket")?;
    let mut sent = Instant::now();
    while !is_readable(socket, POLL_INTERVAL) {
        if control.has_said(ControlState::TestStart, Duration::ZERO)? {
            return Ok(true);
        } else if Instant::now() >= until {
            return Ok(false);
        } else if sent.elapsed() >= REPEAT_INTERVAL {
            socket.send(&[]).context("unable to write to stream socket")?;
            sent = Instant::now();
        }
    }
    read_reply(socket).context("unable to read from stream socket")?;
    Ok(true)
}

fn read_reply(socket: &Socket) -> io::Result<()> {
    let mut reply = [0; 4];
    let (_, length) = recv(socket, &mut reply, RecvFlags::PEEK | RecvFlags::TRUNC)?;
    // The first data may overtake the reply. It stays in the socket for the receiver.
    if length <= reply.len() {
        recv(socket, &mut reply, RecvFlags::empty())?;
        if !REPLIES.contains(&reply) {
            return Err(io::Error::other("the reply is not iperf3's"));
        }
    }
    Ok(())
}

/// Opens the server's streams. Only the control connection's address can open one, so no data goes
/// anywhere else. The pause of `reply_gap` keeps replies within the server's rate limit.
pub fn accept(
    control: &ControlSocket,
    cx: &Iperf3Context<'_>,
    settings: &TestSettings,
    reply_gap: Duration,
) -> Result<Vec<Arc<Socket>>, Failure> {
    let [own, client] = socket::addresses(&control.stream)?;
    let reply = |stream: &Socket| {
        stream.send(&REPLY).context("answering a hello").map(|_| thread::sleep(reply_gap))
    };
    let mut listener = listen(own, cx, settings)?;
    control.gather_streams(settings.streams(), |streams: &[Arc<Socket>]| {
        // A repeated hello arrives on its stream's connected socket, so it opens no second stream.
        for stream in streams {
            let length = stream.recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_DONTWAIT);
            // A copy that the network made is not empty. It gets no reply, which a stock client
            // would count as data.
            if matches!(length, Ok(0)) {
                reply(stream)?;
            }
        }
        let sender = match listener.recv_from(&mut [0; 4]) {
            Ok((_, sender)) if sender.ip() == client.ip() => sender,
            _ => return Ok(None),
        };
        listener.connect(sender).call("connect")?;
        // The next hello follows the reply at once.
        let next = listen(own, cx, settings)?;
        let stream = Socket::from(std::mem::replace(&mut listener, next));
        reply(&stream)?;
        Ok(Some(Arc::new(stream)))
    })
}

fn listen(own: SocketAddr, cx: &Iperf3Context<'_>, settings: &TestSettings) -> Result<UdpSocket> {
    let socket = cx.open_socket(own.ip(), Type::DGRAM)?;
    socket.set_reuse_address(true).call("SO_REUSEADDR")?;
    socket.set_read_timeout(Some(POLL_INTERVAL)).call("SO_RCVTIMEO")?;
    cx.tune_stream(&socket, own.is_ipv4(), settings)?;
    socket.bind(&own.into()).context(format!("cannot listen on UDP port {}", own.port()))?;
    Ok(socket.into())
}
