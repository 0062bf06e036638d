//! The server: one test at a time, for the peers that its access policy admits.

use std::cell::Cell;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::Socket;

use super::context::Iperf3Context;
use super::control::{ControlSocket, ControlState, Cookie, POLL_INTERVAL};
use super::failure::{Code, Failure};
use super::guard::{Guard, Meter};
use super::message::{self, Timing};
use super::test::{Iperf3Test, TestSettings};
use super::transfer::LiveTransfer;
use super::{flows, hello};
use crate::control::acceptor::{Acceptor, PendingConnection};
use crate::plan::Limit;
use crate::sys::ingress::IngressTap;
use crate::sys::socket::{self, is_readable};
use results::error::{Error, Result};

const MAX_RESULTS_BYTES: u32 = 1 << 20;
const MAX_PARAMETERS_BYTES: u32 = 8192;
/// How long a client whose test is cut short may take to send its results.
const CUT_SHORT_TIMEOUT: Duration = Duration::from_secs(5);
/// A new client waits this long for a test that is already ending.
const ENDING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Iperf3Server<'a> {
    pub cx: Iperf3Context<'a>,
    pub guard: Guard,
    pub refuses_ipv4: bool,
    /// Serves one test only.
    pub is_one_off: bool,
    /// How long to wait for a client.
    pub idle_timeout: Option<Duration>,
}

/// Why a server has stopped listening.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    /// A signal came, the one test is over, or output cannot be written.
    ForGood,
    Idle,
}

/// A TCP stream, and its place in the order of arrival.
type ArrivedStream = (u64, TcpStream);

/// The test that is under way.
struct ActiveTest {
    client: (Cookie, IpAddr),
    arrivals: mpsc::SyncSender<ArrivedStream>,
}

#[derive(Default)]
struct TestSlot {
    active: Mutex<Option<ActiveTest>>,
    is_ending: AtomicBool,
    has_served: AtomicBool,
}

impl Iperf3Server<'_> {
    pub fn run(&self, acceptor: &Acceptor) -> Closed {
        let slot = TestSlot::default();
        let last_busy = Cell::new(Instant::now());
        let is_idle = || {
            if acceptor.has_pending() || slot.active.lock().is_some() {
                last_busy.set(Instant::now());
            }
            self.idle_timeout.is_some_and(|timeout| last_busy.get().elapsed() >= timeout)
        };
        acceptor.run(
            || self.is_closing(&slot) || is_idle(),
            |stream, peer, pending| {
                if let Err(failure) = self.receive(&slot, stream, peer, pending) {
                    self.cx.printer.log(&format!("iperf3: {peer}: {}", failure.line(true)));
                }
            },
        );
        if self.is_closing(&slot) { Closed::ForGood } else { Closed::Idle }
    }

    fn is_closing(&self, slot: &TestSlot) -> bool {
        self.cx.network.cancel.is_requested()
            || self.cx.printer.is_broken()
            || (self.is_one_off && slot.has_served.load(Ordering::Relaxed))
    }

    /// A connection is a new test, a stream of the present one, or one too many.
    fn receive(
        &self,
        slot: &TestSlot,
        stream: TcpStream,
        peer: SocketAddr,
        pending: PendingConnection<'_>,
    ) -> Result<(), Failure> {
        let control = ControlSocket::new(stream, self.cx.trace, &self.cx.network.cancel)?;
        let admitted = match self.refuses_ipv4 && peer.is_ipv4() {
            true => Err(Error::new("the server was started with -6")),
            false => self.guard.policy.admit(peer.ip()),
        };
        admitted.inspect_err(|_| control.abort(&Failure::Busy, true))?;
        let cookie: Cookie = control.read()?;
        let has_ended =
            || Ok::<_, Failure>((!slot.is_ending.load(Ordering::Relaxed)).then_some(()));
        self.cx.network.cancel.wait_for(ENDING_TIMEOUT, has_ended)?;

        let client = (cookie, peer.ip());
        let mut active = slot.active.lock();
        if let Some(active) = active.as_ref().filter(|test| test.client == client) {
            let _ = active.arrivals.try_send((pending.number, control.stream));
            return Ok(());
        } else if active.is_some() || self.is_closing(slot) {
            drop(active);
            control.abort(&Failure::Busy, true);
            return Ok(());
        }
        let (arrivals, arrived) = mpsc::sync_channel(2 * message::MAX_STREAMS as usize);
        *active = Some(ActiveTest { client, arrivals });
        drop((active, pending));

        let mut test = Iperf3Test {
            at_server: true,
            host: peer.ip().to_string(),
            port: peer.port(),
            cookie: String::from_utf8_lossy(&cookie).trim_end_matches('\0').into(),
            interval: self.cx.interval,
            ..Iperf3Test::default()
        };
        self.cx.printer.connecting(&test);
        let outcome = self.run_protocol(slot, &control, &arrived, &mut test);
        slot.is_ending.store(true, Ordering::Relaxed);
        test.failure = outcome.inspect_err(|failure| control.abort(failure, true)).err();
        drop(control);
        self.cx.printer.finished(&test);
        slot.has_served.store(true, Ordering::Relaxed);
        *slot.active.lock() = None;
        slot.is_ending.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn run_protocol(
        &self,
        slot: &TestSlot,
        control: &ControlSocket,
        arrived: &mpsc::Receiver<ArrivedStream>,
        test: &mut Iperf3Test,
    ) -> Result<(), Failure> {
        test.control_mss = self.cx.tune_control(&control.stream)?;
        let tap = self.cx.network.tap_ingress(&control.stream);
        control.send(ControlState::ParamExchange)?;
        test.settings =
            message::parse_parameters(&control.read_json(MAX_PARAMETERS_BYTES, Code::Parameters)?)?;
        let settings = test.settings.clone();
        let time = self.guard.admit_request(&settings, test.control_mss)?;

        let unready = |failure| match failure {
            Failure::Local(why) => Failure::Refusing(Code::Initialize, Some(why)),
            other => other,
        };
        let sockets = if settings.is_udp {
            hello::accept(control, &self.cx, &settings, self.guard.frame_gap())
        } else {
            self.accept_tcp(control, &settings, arrived)
        }
        .map_err(unready)?;
        let max_rate = self.guard.admit_streams(&settings, &sockets)?;
        let cx = Iperf3Context { cpu: self.cx.cpu.or(settings.server_cpu), ..self.cx.clone() };
        let mut flows = flows::open(&cx, test, &sockets, tap.and_then(IngressTap::device))
            .map_err(|why| unready(why.into()))?;

        // A stock client waits for all its bytes, so lost datagrams are made up for until it has
        // them. With both directions, the client's own bytes decide.
        let has_byte_limit =
            !settings.is_udp && settings.omit_seconds == 0 && !settings.bidirectional;
        let count = settings.block_limit().filter(|_| has_byte_limit);
        let limit = Limit { time: Some(time), count };
        let mut transfer = LiveTransfer::listen(&cx, test, &mut flows, &sockets, limit, max_rate)
            .map_err(|why| unready(why.into()))?;
        let meter = Meter::new(&self.guard, &settings, &sockets, time);
        control.send(ControlState::TestStart)?;
        control.send(ControlState::TestRunning)?;
        transfer.start()?;
        let watched = watch(&mut transfer, control, meter);
        slot.is_ending.store(true, Ordering::Relaxed);
        let stopped = transfer.stop();
        let finished = transfer.finish();
        let cut_short = watched?;
        stopped.and(finished)?;

        // A stock client may be waiting in a read for the rest of a block.
        for socket in &sockets {
            let _ = socket.shutdown(Shutdown::Write);
        }

        match cut_short {
            None => control.send(ControlState::ExchangeResults)?,
            Some(why) => self.await_early_results(control, test, why)?,
        }
        self.exchange_results(control, test, Timing::Reported)?;
        control.send(ControlState::DisplayResults)?;
        // Both ends have the results, however the client leaves.
        let _ = control.expect(ControlState::Done);
        Ok(())
    }

    /// After the client has been asked for its results early. Succeeds only if the client had just
    /// ended the test itself. Otherwise both ends get both counts, and then the error.
    fn await_early_results(
        &self,
        control: &ControlSocket,
        test: &mut Iperf3Test,
        why: Failure,
    ) -> Result<(), Failure> {
        if is_readable(&control.stream, CUT_SHORT_TIMEOUT) {
            // The results start with their length, whose first byte is 0.
            if control.peek() == Some(ControlState::TestEnd as u8) {
                return control.expect(ControlState::TestEnd);
            } else if control.peek() == Some(0) {
                let _ = self.exchange_results(control, test, Timing::Own);
            }
        }
        Err(why)
    }

    fn exchange_results(
        &self,
        control: &ControlSocket,
        test: &mut Iperf3Test,
        timing: Timing,
    ) -> Result<(), Failure> {
        let results = control.read_json(MAX_RESULTS_BYTES, Code::Results)?;
        message::add_results(test, &results, timing)?;
        let output = test.settings.wants_server_output.then(|| self.cx.printer.transcript(test));
        control.send_json(&message::results(test, output))
    }

    fn accept_tcp(
        &self,
        control: &ControlSocket,
        settings: &TestSettings,
        arrived: &mpsc::Receiver<ArrivedStream>,
    ) -> Result<Vec<Arc<Socket>>, Failure> {
        let [own, _] = socket::addresses(&control.stream)?;
        let mut streams = control
            .gather_streams(settings.streams(), |_| Ok(arrived.recv_timeout(POLL_INTERVAL).ok()))?;
        streams.sort_by_key(|(number, _)| *number);
        let tuned = |(_, stream): ArrivedStream| {
            let socket = Socket::from(stream);
            self.cx.tune_stream(&socket, own.is_ipv4(), settings).map(|()| Arc::new(socket))
        };
        Ok(streams.into_iter().map(tuned).collect::<Result<_>>()?)
    }
}

/// Returns when the client ends the test, or with the limit that cuts it short. In that case the
/// client has been asked for its results.
fn watch(
    transfer: &mut LiveTransfer<'_>,
    control: &ControlSocket,
    mut meter: Meter<'_>,
) -> Result<Option<Failure>, Failure> {
    // A test with a time may idle until that is over.
    let slack = transfer.test.settings.time_limit().map_or(Duration::ZERO, |_| Duration::MAX);
    loop {
        let wait = transfer.sample().min(meter.time.saturating_sub(transfer.elapsed()));
        let within_limits = meter.check(transfer.elapsed(), transfer.bytes_moved);
        if control.needs_attention() {
            return control.expect(ControlState::TestEnd).map(|()| None);
        } else if let Err(why) = within_limits {
            return control.send(ControlState::ExchangeResults).map(|()| Some(why));
        } else if transfer.has_timed_out(slack) {
            return Err(Code::Idle.into());
        }
        is_readable(&control.stream, wait);
    }
}
