//! The client: it asks for one test, and decides when that ends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, Type};

use super::context::Iperf3Context;
use super::control::{ControlSocket, ControlState, Cookie, POLL_INTERVAL, STEP_TIMEOUT};
use super::failure::{Code, Failure};
use super::message::{self, Timing};
use super::test::{Iperf3Test, TestSettings};
use super::transfer::LiveTransfer;
use super::{flows, hello};
use crate::plan::Limit;
use crate::sys::ingress::IngressTap;
use crate::sys::{Call, socket};
use results::error::{Context, Error, Result};

/// Room for the output of a long test, which a server's results may hold.
const MAX_RESULTS_BYTES: u32 = 64 << 20;
/// A stock server drops what it has not read when the test ends. Its time includes this pause.
const DRAIN: Duration = Duration::from_millis(5);
/// How often to poll for an end that is not at a known time.
const FINE_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// After this, the rest of a limited number of datagrams is taken for lost.
const LAST_DATAGRAM_WAIT: Duration = Duration::from_secs(2);

pub struct Iperf3Client<'a> {
    pub cx: Iperf3Context<'a>,
    /// As the user named it.
    pub host: String,
    /// Tried in turn.
    pub addresses: Vec<SocketAddr>,
    pub source: Option<IpAddr>,
    /// The first stream's port. Each further stream takes the next.
    pub source_port: Option<u16>,
    /// For the control connection.
    pub connect_timeout: Option<Duration>,
    /// A UDP length of 0 stands for the control connection's MSS.
    pub settings: TestSettings,
}

impl Iperf3Client<'_> {
    /// The printer is told what went wrong, if anything did.
    pub fn run(&self) {
        let mut test = Iperf3Test {
            host: self.host.clone(),
            port: self.addresses.first().map_or(0, SocketAddr::port),
            settings: self.settings.clone(),
            interval: self.cx.interval,
            ..Iperf3Test::default()
        };
        let outcome = self.connect().and_then(|(control, server)| {
            self.run_protocol(&control, server, &mut test)
                .inspect_err(|failure| control.abort(failure, false))
        });
        test.failure = outcome.err();
        self.cx.printer.finished(&test);
    }

    /// A `port` of 0 is any.
    fn open_socket(&self, server: SocketAddr, kind: Type, port: u16) -> Result<Socket> {
        let socket = self.cx.open_socket(server.ip(), kind)?;
        if port != 0 && kind == Type::STREAM {
            // The last test's connection from this port may be in TIME_WAIT.
            socket.set_reuse_address(true).call("SO_REUSEADDR")?;
        }
        if self.source.is_some() || port != 0 {
            let any = match server {
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            let address = SocketAddr::new(self.source.unwrap_or(any), port);
            socket.bind(&address.into()).context(format!("binding to {address}"))?;
        }
        Ok(socket)
    }

    /// Connects a TCP socket. A signal ends the wait.
    fn dial(&self, socket: &Socket, server: SocketAddr, timeout: Duration) -> Result<()> {
        socket.set_nonblocking(true).call("FIONBIO")?;
        let attempt = || match socket.connect(&server.into()) {
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some).map_err(|error| Error::new(error.to_string())),
        };
        let connected = self.cx.network.cancel.wait_for(timeout, attempt)?;
        connected.ok_or_else(|| Error::new("Connection timed out"))?;
        Ok(socket.set_nonblocking(false).call("FIONBIO")?)
    }

    fn connect(&self) -> Result<(ControlSocket, SocketAddr), Failure> {
        let timeout = self.connect_timeout.unwrap_or(STEP_TIMEOUT);
        let cancel = &self.cx.network.cancel;
        let mut why = Error::new("the host has no such address");
        for &server in &self.addresses {
            let socket = self.open_socket(server, Type::STREAM, 0);
            match socket.and_then(|socket| self.dial(&socket, server, timeout).map(|()| socket)) {
                Ok(socket) => {
                    return Ok((ControlSocket::new(socket.into(), self.cx.trace, cancel)?, server));
                }
                Err(_) if cancel.is_requested() => return Err(Failure::Interrupted),
                Err(error) => why = error,
            }
        }
        Err(Error::new(format!("unable to connect to server: {why}")).into())
    }

    fn connect_streams(&self, server: SocketAddr, cookie: &Cookie) -> Result<Vec<Arc<Socket>>> {
        let settings = &self.settings;
        let kind = if settings.is_udp { Type::DGRAM } else { Type::STREAM };
        let mut sockets = Vec::new();
        for index in 0..settings.streams() as u16 {
            let port = self.source_port.map_or(0, |first| first.saturating_add(index));
            let socket = self.open_socket(server, kind, port)?;
            self.cx.tune_stream(&socket, server.is_ipv4(), settings)?;
            let server = match (server, settings.flow_label) {
                (SocketAddr::V6(server), Some(label)) => {
                    socket::lease_flow_label(&socket, server, label)
                        .context("unable to set IPv6 flow label")?
                        .into()
                }
                _ => server,
            };
            if settings.is_udp {
                socket.connect(&server.into()).call("connect")?;
            } else {
                self.dial(&socket, server, STEP_TIMEOUT).context("unable to connect stream")?;
                socket.send(cookie).context("unable to send cookie to server")?;
            }
            sockets.push(Arc::new(socket));
        }
        Ok(sockets)
    }

    fn run_protocol(
        &self,
        control: &ControlSocket,
        server: SocketAddr,
        test: &mut Iperf3Test,
    ) -> Result<(), Failure> {
        let mut cookie: Cookie = [0; _];
        cookie[..36].fill_with(|| fastrand::lowercase() as u8);
        test.cookie = String::from_utf8_lossy(&cookie[..36]).into();
        test.control_mss = self.cx.tune_control(&control.stream)?;
        if test.settings.length == 0 {
            test.settings.length = test.control_mss;
        }
        let settings = test.settings.clone();
        let tap = self.cx.network.tap_ingress(&control.stream);
        // A busy server may have closed already, and what it said first is the better error.
        let _ = control.write(&cookie);
        control.expect(ControlState::ParamExchange)?;
        self.cx.printer.connecting(test);
        control.send_json(&message::parameters(&settings))?;
        control.expect(ControlState::CreateStreams)?;

        let sockets = self.connect_streams(server, &cookie)?;
        // The server's clock starts with the last hello, so the engines are opened before.
        let mut flows = flows::open(&self.cx, test, &sockets, tap.and_then(IngressTap::device))?;
        if settings.is_udp {
            hello::greet(&sockets, control)?;
        }
        // How many bytes the omitted time takes is not known in advance.
        let count = settings.block_limit().filter(|_| settings.omit_seconds == 0);
        let limit = Limit { time: settings.time_limit(), count };
        let mut transfer = LiveTransfer::listen(&self.cx, test, &mut flows, &sockets, limit, None)?;
        control.expect(ControlState::TestStart)?;
        control.expect(ControlState::TestRunning)?;
        transfer.start()?;
        let watched = watch(&mut transfer, control, &settings);
        let stopped = transfer.stop();
        let ended = watched.and_then(|()| end_test(control, &settings, stopped));
        let finished = transfer.finish();
        ended?;
        finished?;

        control.expect(ControlState::ExchangeResults)?;
        control.send_json(&message::results(test, None))?;
        let results = control.read_json(MAX_RESULTS_BYTES, Code::Results)?;
        message::add_results(test, &results, Timing::Reported)?;
        // A server that has cut the test short says so here.
        control.expect(ControlState::DisplayResults)?;
        let _ = control.send(ControlState::Done);
        Ok(())
    }
}

fn end_test(
    control: &ControlSocket,
    settings: &TestSettings,
    stopped: Result<()>,
) -> Result<(), Failure> {
    // When a stream fails because the server has, the control connection has the better reason.
    let wait = match (&stopped, settings.reverse) {
        (Err(_), _) => 4 * POLL_INTERVAL,
        (Ok(()), true) => Duration::ZERO,
        (Ok(()), false) => DRAIN,
    };
    // A server that cuts a test short asks for the results before it is told to.
    if control.has_said(ControlState::ExchangeResults, wait)? {
        return Ok(());
    }
    stopped?;
    control.send(ControlState::TestEnd)
}

/// Returns when the test is over.
fn watch(
    transfer: &mut LiveTransfer<'_>,
    control: &ControlSocket,
    settings: &TestSettings,
) -> Result<(), Failure> {
    let block_bits = 8.0 * f64::from(settings.length) * f64::from(settings.burst.max(1));
    let gap = Duration::from_secs_f64(
        settings.paced_bitrate().map_or(0.0, |rate| block_bits / rate as f64),
    );
    let time = settings.time_limit();
    let limit = settings.byte_limit();
    // A sender with a limit finishes by itself.
    let is_ended_here = settings.reverse || (limit.is_some() && settings.omit_seconds > 0);
    loop {
        let wait = transfer.sample();
        let left = time.map_or(Duration::MAX, |time| time.saturating_sub(transfer.elapsed()));
        let is_rest_lost = settings.is_udp
            && transfer.measured_bytes() > 0
            && transfer.idle_time() > LAST_DATAGRAM_WAIT + 2 * gap;
        let is_due = left.is_zero()
            || limit.is_some_and(|limit| transfer.measured_bytes() >= limit || is_rest_lost);
        if transfer.is_over() || (is_ended_here && is_due) {
            return Ok(());
        } else if transfer.has_timed_out(gap) {
            return Err(Code::Idle.into());
        }
        let wait =
            if limit.is_some() || left.is_zero() { FINE_POLL_INTERVAL } else { wait.min(left) };
        if control.has_said(ControlState::ExchangeResults, wait)? {
            return Ok(());
        }
    }
}
