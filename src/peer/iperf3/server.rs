//! The server: one test at a time, for the peers that its guard admits.

use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use socket2::{Domain, SockRef, Socket, Type};

use super::control::{Control, Cookie, HELLO_REPLY, PATIENCE, POLL_INTERVAL, State, is_readable};
use super::failure::{Code, Failure};
use super::running::{Running, tune};
use super::{Station, message};
use crate::error::{Context, Error, Result};
use crate::peer::door::{Door, Ticket};
use crate::peer::guard::Guard;
use crate::record::iperf3::{Settings, Test};
use crate::sys::ingress::IngressTap;
use crate::sys::{Call, signal, socket};
use crate::trial::iperf3::{Local, Quota};

const MAX_PARAMETERS: u32 = 8192;
/// How long past its time a client may take to end the test.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_IDLE: Duration = Duration::from_secs(120);
/// A test that is being wound up does not make the server busy for the next.
const WINDING_UP: Duration = Duration::from_secs(5);

pub struct Server<'a> {
    pub station: Station<'a>,
    pub guard: Guard,
    pub refuses_ipv4: bool,
    /// Serves one test only.
    pub is_one_off: bool,
    /// For connections that never become a test.
    pub log: fn(&str),
}

/// A TCP stream, and its place in the order of arrival.
type Arrival = (u64, TcpStream);

/// The test that is under way.
struct Tenant {
    cookie: Cookie,
    ip: IpAddr,
    arrivals: mpsc::SyncSender<Arrival>,
    is_leaving: bool,
}

#[derive(Default)]
struct Tenancy {
    tenant: Mutex<Option<Tenant>>,
    has_served: AtomicBool,
}

impl Tenancy {
    fn tenant(&self) -> MutexGuard<'_, Option<Tenant>> {
        self.tenant.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn give_notice(&self) {
        self.tenant().iter_mut().for_each(|tenant| tenant.is_leaving = true);
    }
}

impl Server<'_> {
    /// Serves until a signal comes, or the one test is over.
    pub fn run(&self, door: &Door) {
        let tenancy = Tenancy::default();
        door.run(
            || self.is_closing(&tenancy),
            |stream, peer, ticket| {
                if let Err(failure) = self.receive(&tenancy, stream, peer, ticket) {
                    (self.log)(&format!("iperf3: {peer}: {}", failure.words(true)));
                }
            },
        );
    }

    fn is_closing(&self, tenancy: &Tenancy) -> bool {
        signal::received().is_some()
            || (self.is_one_off && tenancy.has_served.load(Ordering::Relaxed))
    }

    fn admit(&self, ip: IpAddr) -> Result<()> {
        if self.refuses_ipv4 && ip.is_ipv4() {
            return Err(Error::new("the server was started with -6"));
        }
        self.guard.admit(ip)
    }

    /// A connection is a new test, a stream of the present one, or one too many.
    fn receive(
        &self,
        tenancy: &Tenancy,
        stream: TcpStream,
        peer: SocketAddr,
        ticket: Ticket<'_>,
    ) -> Result<(), Failure> {
        let control = Control::new(stream)?;
        self.admit(peer.ip()).inspect_err(|_| control.give_up(&Failure::Busy, true))?;
        let cookie: Cookie = control.read()?;
        signal::wait_for(WINDING_UP, || {
            Ok::<_, Failure>(
                tenancy.tenant().as_ref().is_none_or(|tenant| !tenant.is_leaving).then_some(()),
            )
        })?;

        let mut tenant = tenancy.tenant();
        if let Some(tenant) = tenant.as_ref().filter(|it| (it.cookie, it.ip) == (cookie, peer.ip()))
        {
            let _ = tenant.arrivals.try_send((ticket.number(), control.0));
            return Ok(());
        } else if tenant.is_some() || self.is_closing(tenancy) {
            drop(tenant);
            control.give_up(&Failure::Busy, true);
            return Ok(());
        }
        let (arrivals, arrived) = mpsc::sync_channel(2 * message::MAX_STREAMS as usize);
        *tenant = Some(Tenant { cookie, ip: peer.ip(), arrivals, is_leaving: false });
        drop((tenant, ticket));

        let mut test = Test {
            at_server: true,
            host: peer.ip().to_string(),
            port: peer.port(),
            cookie: String::from_utf8_lossy(&cookie).trim_end_matches('\0').into(),
            ..Test::default()
        };
        self.station.observer.connecting(&test);
        let outcome = self.converse(tenancy, &control, &arrived, &mut test);
        tenancy.give_notice();
        test.error = outcome
            .inspect_err(|failure| control.give_up(failure, true))
            .err()
            .map(|failure| failure.words(true));
        drop(control);
        self.station.observer.finished(&test);
        tenancy.has_served.store(true, Ordering::Relaxed);
        *tenancy.tenant() = None;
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
        self.guard.check_rate(pps).map_err(|why| Failure::Refusing(Code::RATE, Some(why)))?;
        let time = self
            .guard
            .check_time(settings.time_limit())
            .map_err(|why| Failure::Refusing(Code::DURATION, Some(why)))?;
        Ok(if settings.time_limit().is_some() { time + GRACE } else { time })
    }

    fn converse(
        &self,
        tenancy: &Tenancy,
        control: &Control,
        arrived: &mpsc::Receiver<Arrival>,
        test: &mut Test,
    ) -> Result<(), Failure> {
        control.0.set_nodelay(true).call("TCP_NODELAY")?;
        test.control_mss = SockRef::from(&control.0).tcp_mss().call("TCP_MAXSEG")?;
        let tap = self.station.local.network.tap_ingress(&control.0);
        control.send(State::ParamExchange)?;
        test.settings =
            message::parse_parameters(&control.read_json(MAX_PARAMETERS, Code::PARAMETERS)?)?;
        let (settings, time) = (test.settings.clone(), self.check(test)?);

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
        let local = Local {
            cpu: self.station.local.cpu.or(settings.server_cpu),
            ingress: tap.and_then(IngressTap::device),
            ..self.station.local.clone()
        };
        let mut running = Running::open(&self.station, &local, test, &sockets)
            .map_err(|why| unready(why.into()))?;
        control.send(State::TestStart)?;
        control.send(State::TestRunning)?;

        // A stock client waits for all its bytes, so lost datagrams are made up for until it has them.
        // With both directions, the client's own bytes decide.
        let has_quota = !settings.is_udp && settings.omit_seconds == 0 && !settings.bidirectional;
        let bytes = settings.byte_limit().filter(|_| has_quota);
        running.start(Quota { time: Some(time), bytes })?;
        let watched = watch(&mut running, control, time);
        tenancy.give_notice();
        let stopped = running.stop();
        watched?;
        stopped?;
        // A stock client may be waiting in a read for the rest of a block.
        for socket in &sockets {
            let _ = socket.shutdown(Shutdown::Write);
        }

        control.send(State::ExchangeResults)?;
        running.read_results(control)?;
        let output =
            settings.wants_server_output.then(|| self.station.observer.transcript(running.test));
        control.send_json(&message::results(running.test, output))?;
        control.send(State::DisplayResults)?;
        // Both ends have the results, however the client leaves.
        let _ = control.expect(State::Done);
        Ok(())
    }
}

fn watch(running: &mut Running<'_>, control: &Control, time: Duration) -> Result<(), Failure> {
    while !is_readable(&control.0, running.look()) && signal::received().is_none() {
        if running.elapsed() > time {
            return Err(Code::EXPIRED.into());
        } else if running.idle() > LONGEST_IDLE && running.test.settings.time_limit().is_none() {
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
    let (started, mut streams) = (Instant::now(), Vec::new());
    while streams.len() < settings.parallel as usize * settings.directions().len() {
        control.expect_nothing(Duration::ZERO)?;
        if started.elapsed() > PATIENCE {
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
        tune(&socket, own.is_ipv4(), settings).map(|()| Arc::new(socket))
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
        tune(&socket, own.is_ipv4(), settings)?;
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
