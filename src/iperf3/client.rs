//! The client: it asks for one test, and decides when that ends.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recv};
use socket2::{Domain, SockRef, Socket, Type};

use super::context::Iperf3Context;
use super::control::{
    Control, Cookie, HELLO, HELLO_REPLY, POLL_INTERVAL, STEP_TIMEOUT, State, is_readable,
};
use super::failure::{Code, Failure};
use super::test::{Settings, Test};
use super::transfer::{SendLimit, Transfer};
use super::{flows, message};
use crate::error::{Context, Error, Result};
use crate::sys::ingress::IngressTap;
use crate::sys::{Call, signal};

/// Room for the output of a long test, which a server's results may hold.
const MAX_RESULTS_BYTES: u32 = 64 << 20;
/// The reply of current servers, and that of older ones in both byte orders.
const HELLO_REPLIES: [[u8; 4]; 3] =
    [HELLO_REPLY, 987_654_321_u32.to_le_bytes(), 987_654_321_u32.to_be_bytes()];
/// A stock server drops what it has not read when the test ends. Its time includes this pause.
const DRAIN: Duration = Duration::from_millis(5);
/// How often to poll for an end that is not at a known time.
const FINE_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// As iperf3's `--rcv-timeout`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// After this, the rest of a limited number of datagrams is taken for lost.
const LAST_DATAGRAM_WAIT: Duration = Duration::from_secs(2);

pub struct Request {
    /// As the user named it.
    pub host: String,
    /// Tried in turn.
    pub addresses: Vec<SocketAddr>,
    pub source: Option<IpAddr>,
    /// A UDP length of 0 stands for the control connection's MSS.
    pub settings: Settings,
}

/// The test says what went wrong, if anything did.
pub fn run(cx: &Iperf3Context<'_>, request: &Request) -> Test {
    let port = request.addresses.first().map_or(0, SocketAddr::port);
    let mut test = Test {
        host: request.host.clone(),
        port,
        settings: request.settings.clone(),
        ..Test::default()
    };
    let outcome = connect(request).and_then(|(control, server)| {
        run_protocol(cx, request, &control, server, &mut test)
            .inspect_err(|failure| control.abort(failure, false))
    });
    test.failure = outcome.err();
    cx.printer.finished(&test);
    test
}

fn socket(request: &Request, server: SocketAddr, kind: Type) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(server), kind, None).call("socket")?;
    if let Some(ip) = request.source {
        socket.bind(&SocketAddr::new(ip, 0).into()).context(format!("binding to {ip}"))?;
    }
    Ok(socket)
}

/// Connects a TCP socket. A signal ends the wait.
fn dial(socket: &Socket, server: SocketAddr) -> Result<()> {
    socket.set_nonblocking(true).call("FIONBIO")?;
    let connected = signal::wait_for(STEP_TIMEOUT, || match socket.connect(&server.into()) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    });
    connected
        .map_err(|error| Error::new(error.to_string()))?
        .ok_or_else(|| Error::new("Connection timed out"))?;
    Ok(socket.set_nonblocking(false).call("FIONBIO")?)
}

fn connect(request: &Request) -> Result<(Control, SocketAddr), Failure> {
    let mut why = Error::new("the host has no such address");
    for &server in &request.addresses {
        match socket(request, server, Type::STREAM)
            .and_then(|socket| dial(&socket, server).map(|()| socket))
        {
            Ok(socket) => return Ok((Control::new(socket.into())?, server)),
            Err(_) if signal::received().is_some() => return Err(Failure::Interrupted),
            Err(error) => why = error,
        }
    }
    Err(Error::new(format!("unable to connect to server: {why}")).into())
}

fn run_protocol(
    cx: &Iperf3Context<'_>,
    request: &Request,
    control: &Control,
    server: SocketAddr,
    test: &mut Test,
) -> Result<(), Failure> {
    let mut cookie: Cookie = [0; _];
    cookie[..36].fill_with(|| fastrand::lowercase() as u8);
    test.cookie = String::from_utf8_lossy(&cookie[..36]).into();
    control.0.set_nodelay(true).call("TCP_NODELAY")?;
    test.control_mss = SockRef::from(&control.0).tcp_mss().call("TCP_MAXSEG")?;
    if test.settings.length == 0 {
        test.settings.length = test.control_mss;
    }
    let settings = test.settings.clone();
    let tap = cx.network.tap_ingress(&control.0);
    // A busy server may have closed already, and what it said first is the better error.
    let _ = control.write(&cookie);
    control.expect(State::ParamExchange)?;
    cx.printer.connecting(test);
    control.send_json(&message::parameters(&settings))?;
    control.expect(State::CreateStreams)?;

    let mut sockets = Vec::new();
    for _ in 0..settings.parallel as usize * settings.directions().len() {
        let socket =
            socket(request, server, if settings.is_udp { Type::DGRAM } else { Type::STREAM })?;
        flows::tune(&socket, server.is_ipv4(), &settings)?;
        if settings.is_udp {
            socket.connect(&server.into()).call("connect")?;
        } else {
            dial(&socket, server).context("unable to connect stream")?;
            socket.send(&cookie).context("unable to send cookie to server")?;
        }
        sockets.push(Arc::new(socket));
    }
    // The server's clock starts with the last hello, so the engines are opened before.
    let mut flows = flows::open(cx, test, &sockets, tap.and_then(IngressTap::device))?;
    if settings.is_udp {
        sockets.iter().try_for_each(|socket| greet(socket, control))?;
    }
    // How many bytes the omitted time takes is not known in advance.
    let bytes = settings.byte_limit().filter(|_| settings.omit_seconds == 0);
    let limit = SendLimit { time: settings.time_limit(), bytes };
    let mut transfer = Transfer::listen(cx, test, &mut flows, &sockets, limit)?;
    control.expect(State::TestStart)?;
    control.expect(State::TestRunning)?;
    transfer.start()?;
    let watched = watch(&mut transfer, control, &settings);
    let stopped = transfer.stop();
    let ended = watched.and_then(|()| end_test(control, &settings, stopped));
    let finished = transfer.finish();
    ended?;
    finished?;

    control.expect(State::ExchangeResults)?;
    control.send_json(&message::results(test, None))?;
    message::add_results(test, &control.read_json(MAX_RESULTS_BYTES, Code::RESULTS)?)?;
    control.expect(State::DisplayResults)?;
    let _ = control.send(State::Done);
    Ok(())
}

fn end_test(control: &Control, settings: &Settings, stopped: Result<()>) -> Result<(), Failure> {
    // When a stream fails because the server has, the control connection has the better reason.
    control.expect_nothing(match (&stopped, settings.reverse) {
        (Err(_), _) => 4 * POLL_INTERVAL,
        (Ok(()), true) => Duration::ZERO,
        (Ok(()), false) => DRAIN,
    })?;
    stopped?;
    control.send(State::TestEnd)
}

/// The hello is sent once only: a stock server would take a second for data.
fn greet(socket: &Socket, control: &Control) -> Result<(), Failure> {
    socket.send(&HELLO).context("unable to write to stream socket")?;
    let started = Instant::now();
    while !is_readable(socket, POLL_INTERVAL) {
        // The start of the test may overtake the last reply. Any other state is a failure.
        if control.has_other_than(State::TestStart) || signal::received().is_some() {
            control.expect_nothing(Duration::ZERO)?;
        } else if started.elapsed() > STEP_TIMEOUT {
            let error = Error::new("unable to read from stream socket: no reply to the hello");
            return Err(error.remedy("open the port for UDP too").into());
        }
    }
    let mut reply = [0; 4];
    let (_, length) = recv(socket, &mut reply, RecvFlags::PEEK | RecvFlags::TRUNC)
        .context("unable to read from stream socket")?;
    // The first data may overtake the reply too. It stays in the socket for the receiver.
    if length <= reply.len() {
        recv(socket, &mut reply, RecvFlags::empty())
            .context("unable to read from stream socket")?;
        if !HELLO_REPLIES.contains(&reply) {
            return Err(
                Error::new("unable to read from stream socket: the reply is not iperf3's").into()
            );
        }
    }
    Ok(())
}

/// Returns when the test is over.
fn watch(
    transfer: &mut Transfer<'_>,
    control: &Control,
    settings: &Settings,
) -> Result<(), Failure> {
    let block_bits = 8.0 * f64::from(settings.length) * f64::from(settings.burst.max(1));
    let gap = Duration::from_secs_f64(if settings.bitrate > 0 {
        block_bits / settings.bitrate as f64
    } else {
        0.0
    });
    let time = settings.time_limit();
    let limit = settings.byte_limit();
    // A sender with a limit finishes by itself.
    let is_ended_here = settings.reverse || (limit.is_some() && settings.omit_seconds > 0);
    loop {
        let wait = transfer.sample();
        let left = time.map_or(Duration::MAX, |time| time.saturating_sub(transfer.elapsed()));
        let has_timed_out = settings.is_udp
            && transfer.measured_bytes() > 0
            && transfer.idle_time() > LAST_DATAGRAM_WAIT + 2 * gap;
        let is_due = left.is_zero()
            || limit.is_some_and(|limit| transfer.measured_bytes() >= limit || has_timed_out);
        if transfer.is_over() || (is_ended_here && is_due) {
            return Ok(());
        } else if transfer.idle_time() > IDLE_TIMEOUT + gap {
            return Err(Code::IDLE.into());
        }
        control.expect_nothing(if limit.is_some() || left.is_zero() {
            FINE_POLL_INTERVAL
        } else {
            wait.min(left)
        })?;
    }
}
