//! The server: one test at a time, for the peers that its access policy admits.

use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};

use super::context::Iperf3Context;
use super::control::{
    Control, Cookie, HELLO_REPLY, POLL_INTERVAL, STEP_TIMEOUT, State, is_readable,
};
use super::failure::{Code, Failure};
use super::test::{Settings, Test};
use super::transfer::{SendLimit, Transfer};
use super::{flows, message};
use crate::control::acceptor::{Acceptor, PendingConnection};
use crate::control::access::AccessPolicy;
use crate::error::{Context, Error, Result};
use crate::sys::ingress::IngressTap;
use crate::sys::{Call, signal, socket};

const MAX_RESULTS_BYTES: u32 = 1 << 20;
const MAX_PARAMETERS_BYTES: u32 = 8192;
/// How long past its time a client may take to end the test.
const GRACE: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A new client waits this long for a test that is already ending.
const ENDING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Server<'a> {
    pub cx: Iperf3Context<'a>,
    pub policy: AccessPolicy,
    pub refuses_ipv4: bool,
    /// Serves one test only.
    pub is_one_off: bool,
    /// For connections that never become a test.
    pub log: fn(&str),
}

/// A TCP stream, and its place in the order of arrival.
type Arrival = (u64, TcpStream);

/// The test that is under way.
struct ActiveTest {
    cookie: Cookie,
    ip: IpAddr,
    arrivals: mpsc::SyncSender<Arrival>,
    is_ending: bool,
}

#[derive(Default)]
struct TestSlot {
    active: Mutex<Option<ActiveTest>>,
    has_served: AtomicBool,
}

impl TestSlot {
    fn active(&self) -> MutexGuard<'_, Option<ActiveTest>> {
        self.active.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mark_ending(&self) {
        if let Some(active) = self.active().as_mut() {
            active.is_ending = true;
        }
    }
}

impl Server<'_> {
    /// Serves until a signal comes, or the one test is over.
    pub fn run(&self, acceptor: &Acceptor) {
        let slot = TestSlot::default();
        acceptor.run(
            || self.is_closing(&slot),
            |stream, peer, pending| {
                if let Err(failure) = self.receive(&slot, stream, peer, pending) {
                    (self.log)(&format!("iperf3: {peer}: {}", failure.line(true)));
                }
            },
        );
    }

    fn is_closing(&self, slot: &TestSlot) -> bool {
        signal::received().is_some() || (self.is_one_off && slot.has_served.load(Ordering::Relaxed))
    }

    fn admit(&self, ip: IpAddr) -> Result<()> {
        if self.refuses_ipv4 && ip.is_ipv4() {
            return Err(Error::new("the server was started with -6"));
        }
        self.policy.admit(ip)
    }

    /// A connection is a new test, a stream of the present one, or one too many.
    fn receive(
        &self,
        slot: &TestSlot,
        stream: TcpStream,
        peer: SocketAddr,
        pending: PendingConnection<'_>,
    ) -> Result<(), Failure> {
        let control = Control::new(stream)?;
        self.admit(peer.ip()).inspect_err(|_| control.abort(&Failure::Busy, true))?;
        let cookie: Cookie = control.read()?;
        signal::wait_for(ENDING_TIMEOUT, || {
            Ok::<_, Failure>(
                slot.active().as_ref().is_none_or(|active| !active.is_ending).then_some(()),
            )
        })?;

        let mut active = slot.active();
        if let Some(active) = active.as_ref().filter(|it| (it.cookie, it.ip) == (cookie, peer.ip()))
        {
            let _ = active.arrivals.try_send((pending.number(), control.0));
            return Ok(());
        } else if active.is_some() || self.is_closing(slot) {
            drop(active);
            control.abort(&Failure::Busy, true);
            return Ok(());
        }
        let (arrivals, arrived) = mpsc::sync_channel(2 * message::MAX_STREAMS as usize);
        *active = Some(ActiveTest { cookie, ip: peer.ip(), arrivals, is_ending: false });
        drop((active, pending));

        let mut test = Test {
            at_server: true,
            host: peer.ip().to_string(),
            port: peer.port(),
            cookie: String::from_utf8_lossy(&cookie).trim_end_matches('\0').into(),
            ..Test::default()
        };
        self.cx.printer.connecting(&test);
        let outcome = self.run_protocol(slot, &control, &arrived, &mut test);
        slot.mark_ending();
        test.failure = outcome.inspect_err(|failure| control.abort(failure, true)).err();
        drop(control);
        self.cx.printer.finished(&test);
        slot.has_served.store(true, Ordering::Relaxed);
        *slot.active() = None;
        Ok(())
    }

    /// How long the test may last.
    fn check(&self, test: &Test) -> Result<Duration, Failure> {
        let settings = &test.settings;
        let streams = f64::from(settings.parallel) * settings.directions().len() as f64;
        let length = if settings.is_udp {
            settings.length
        } else {
            settings.length.min(test.control_mss.max(1))
        };
        let pps = (settings.bitrate > 0)
            .then(|| streams * settings.bitrate as f64 / 8.0 / f64::from(length));
        self.policy.check_rate(pps).map_err(|why| Failure::Refusing(Code::RATE, Some(why)))?;
        if settings.is_udp && settings.directions().contains(&true) {
            self.policy
                .admit_burst(settings.burst.max(1))
                .map_err(|why| Failure::Refusing(Code::BURST, Some(why)))?;
        }
        let time = self
            .policy
            .check_time(settings.time_limit())
            .map_err(|why| Failure::Refusing(Code::DURATION, Some(why)))?;
        Ok(if settings.time_limit().is_some() { time + GRACE } else { time })
    }

    fn run_protocol(
        &self,
        slot: &TestSlot,
        control: &Control,
        arrived: &mpsc::Receiver<Arrival>,
        test: &mut Test,
    ) -> Result<(), Failure> {
        control.0.set_nodelay(true).call("TCP_NODELAY")?;
        test.control_mss = SockRef::from(&control.0).tcp_mss().call("TCP_MAXSEG")?;
        let tap = self.cx.network.tap_ingress(&control.0);
        control.send(State::ParamExchange)?;
        test.settings =
            message::parse_parameters(&control.read_json(MAX_PARAMETERS_BYTES, Code::PARAMETERS)?)?;
        let settings = test.settings.clone();
        let time = self.check(test)?;

        let unready = |failure| match failure {
            Failure::Local(why) => Failure::Refusing(Code::INITIALIZE, Some(why)),
            other => other,
        };
        let sockets = if settings.is_udp {
            accept_udp(control, &settings)
        } else {
            accept_tcp(control, &settings, arrived)
        }
        .map_err(unready)?;
        let cx = Iperf3Context { cpu: self.cx.cpu.or(settings.server_cpu), ..self.cx.clone() };
        let mut flows = flows::open(&cx, test, &sockets, tap.and_then(IngressTap::device))
            .map_err(|why| unready(why.into()))?;

        // A stock client waits for all its bytes, so lost datagrams are made up for until it has
        // them. With both directions, the client's own bytes decide.
        let has_byte_limit =
            !settings.is_udp && settings.omit_seconds == 0 && !settings.bidirectional;
        let bytes = settings.byte_limit().filter(|_| has_byte_limit);
        let limit = SendLimit { time: Some(time), bytes };
        let mut transfer = Transfer::listen(&cx, test, &mut flows, &sockets, limit)
            .map_err(|why| unready(why.into()))?;
        control.send(State::TestStart)?;
        control.send(State::TestRunning)?;
        transfer.start()?;
        let watched = watch(&mut transfer, control, time);
        slot.mark_ending();
        let stopped = transfer.stop();
        let finished = transfer.finish();
        watched?;
        stopped.and(finished)?;

        // A stock client may be waiting in a read for the rest of a block.
        for socket in &sockets {
            let _ = socket.shutdown(Shutdown::Write);
        }

        control.send(State::ExchangeResults)?;
        message::add_results(test, &control.read_json(MAX_RESULTS_BYTES, Code::RESULTS)?)?;
        let output = settings.wants_server_output.then(|| self.cx.printer.transcript(test));
        control.send_json(&message::results(test, output))?;
        control.send(State::DisplayResults)?;
        // Both ends have the results, however the client leaves.
        let _ = control.expect(State::Done);
        Ok(())
    }
}

fn watch(transfer: &mut Transfer<'_>, control: &Control, time: Duration) -> Result<(), Failure> {
    while !is_readable(&control.0, transfer.sample()) && signal::received().is_none() {
        if transfer.elapsed() > time {
            return Err(Code::EXPIRED.into());
        } else if transfer.idle_time() > IDLE_TIMEOUT
            && transfer.test.settings.time_limit().is_none()
        {
            return Err(Code::IDLE.into());
        }
    }
    control.expect(State::TestEnd)
}

/// Calls `attempt` until it has yielded each of the test's streams.
fn gather<T>(
    control: &Control,
    settings: &Settings,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Vec<T>, Failure> {
    control.send(State::CreateStreams)?;
    let started = Instant::now();
    let mut streams = Vec::new();
    while streams.len() < settings.parallel as usize * settings.directions().len() {
        control.expect_nothing(Duration::ZERO)?;
        if started.elapsed() > STEP_TIMEOUT {
            return Err(Failure::Silent);
        }
        streams.extend(attempt()?);
    }
    Ok(streams)
}

fn accept_tcp(
    control: &Control,
    settings: &Settings,
    arrived: &mpsc::Receiver<Arrival>,
) -> Result<Vec<Arc<Socket>>, Failure> {
    let [own, _] = socket::addresses(&control.0)?;
    let mut streams = gather(control, settings, || Ok(arrived.recv_timeout(POLL_INTERVAL).ok()))?;
    streams.sort_by_key(|(number, _)| *number);
    let tuned = |(_, stream): Arrival| {
        let socket = Socket::from(stream);
        flows::tune(&socket, own.is_ipv4(), settings).map(|()| Arc::new(socket))
    };
    Ok(streams.into_iter().map(tuned).collect::<Result<_>>()?)
}

/// Only the control connection's address can open a stream, so no data goes anywhere else.
fn accept_udp(control: &Control, settings: &Settings) -> Result<Vec<Arc<Socket>>, Failure> {
    let [own, client] = socket::addresses(&control.0)?;
    let listen = || -> Result<UdpSocket> {
        let socket = Socket::new(Domain::for_address(own), Type::DGRAM, None).call("socket")?;
        socket.set_reuse_address(true).call("SO_REUSEADDR")?;
        socket.set_read_timeout(Some(POLL_INTERVAL)).call("SO_RCVTIMEO")?;
        flows::tune(&socket, own.is_ipv4(), settings)?;
        socket.bind(&own.into()).context(format!("cannot listen on UDP port {}", own.port()))?;
        Ok(socket.into())
    };
    let mut listener = listen()?;
    gather(control, settings, || match listener.recv_from(&mut [0; 4]) {
        Ok((_, sender)) if sender.ip() == client.ip() => {
            listener.connect(sender).call("connect")?;
            // The next hello follows the reply at once.
            let stream = std::mem::replace(&mut listener, listen()?);
            stream.send(&HELLO_REPLY).context("answering a hello")?;
            Ok(Some(Arc::new(stream.into())))
        }
        _ => Ok(None),
    })
}
