//! iperf3's UDP streams, on our engines, with one worker a direction.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use socket2::{SockAddr, Socket};

use super::{Local, Mover, Quota};
use crate::engine::Obtained;
use crate::engine::agreed::Agreed;
use crate::engine::receiving::{Meter, ReceiveSpec, Receiver, Receivers};
use crate::engine::sending::{Lane, SendSpec, Senders};
use crate::engine::xdp::SpareQueues;
use crate::error::{Context, Error, Result};
use crate::host::path::{Path, Wishes};
use crate::measure::pacer::Pacer;
use crate::measure::tally::Tally;
use crate::measure::units::grouped;
use crate::packet::frame::Ports;
use crate::packet::iperf3::Counter;
use crate::packet::stamp::Key;
use crate::record::iperf3::{Direction, Figures, Settings};
use crate::record::{Note, Worker};
use crate::sys::{CallResult, clock};
use crate::worker::inlets::Inlets;
use crate::worker::iperf3::{Interpreter, Restamper};
use crate::worker::receive::{Loan, ReceiveStep};
use crate::worker::send::{self, Fault, Job, Report, SendStep};
use crate::worker::{Pinned, Published};

/// Like iperf3, a sender that was held up makes up for it at once.
const CATCH_UP_NS: u64 = 100_000_000;
/// At a set rate, the turn passes to the next stream at least this often, so that all keep that rate.
const TURNS_A_SECOND: f64 = 10_000.0;

/// What both directions share.
struct Opener<'a> {
    local: &'a Local,
    settings: &'a Settings,
    path: Path,
    counter: Counter,
}

pub fn open(
    local: &Local,
    settings: &Settings,
    mut parts: Vec<(&mut Direction, &[Arc<Socket>])>,
) -> Result<Vec<Box<dyn Mover>>> {
    let first = parts
        .iter()
        .flat_map(|(_, sockets)| *sockets)
        .next()
        .ok_or_else(|| Error::new("a test needs a stream"))?;
    let source = Some(address(first.local_addr())?.ip());
    let wishes = Wishes { source, dscp: Some(settings.tos >> 2), ..Wishes::default() };
    let path = Path::to(&local.network, address(first.peer_addr())?, &wishes)?;
    let counter = if settings.wide_counters { Counter::Wide } else { Counter::Narrow };
    let opener = Opener { local, settings, path, counter };

    // The receiver comes first, as it opens both halves of each queue.
    let received = parts.iter_mut().enumerate().find(|(_, (direction, _))| !direction.is_sent);
    let receiver = received
        .map(|(index, (direction, sockets))| {
            opener.receiver(sockets, direction).map(|it| (index, it))
        })
        .transpose()?;
    let mut movers = Vec::<Box<dyn Mover>>::new();
    for (direction, sockets) in parts.iter_mut().filter(|(direction, _)| direction.is_sent) {
        let spare = receiver.as_ref().map(|(_, receiver)| &receiver.spare);
        movers.push(Box::new(opener.sender(sockets, spare, direction)?));
    }
    if let Some((index, receiver)) = receiver {
        movers.insert(index, Box::new(receiver));
    }
    Ok(movers)
}

fn address(found: io::Result<SockAddr>) -> Result<SocketAddr> {
    found.context("a stream's address")?.as_socket().ok_or_else(|| Error::new("a stream is not IP"))
}

fn outgoing_ports(sockets: &[Arc<Socket>]) -> Result<Vec<Ports>> {
    let ports = |socket: &Arc<Socket>| {
        Ok(Ports {
            source: address(socket.local_addr())?.port(),
            destination: address(socket.peer_addr())?.port(),
        })
    };
    sockets.iter().map(ports).collect()
}

fn describe(Obtained { engine, setup, notes }: Obtained, cpu: u32, direction: &mut Direction) {
    let end = &mut direction.end;
    (end.engine, end.setup) = (Some(engine.to_string()), Some(setup));
    end.workers = vec![Worker { cpu: cpu as usize, ..Worker::default() }];
    direction.notes = notes;
}

impl Opener<'_> {
    fn agreed<'a>(&self, sockets: &'a [Arc<Socket>], is_sent: bool) -> Agreed<'a> {
        let Settings { length, tos, gso, .. } = *self.settings;
        let reasons = [
            (
                self.path.check_length(length as usize).is_err(),
                "datagrams longer than the MTU travel in fragments",
            ),
            (length < 16, "the XDP program takes no payload below 16 bytes"),
            (is_sent && tos & 3 != 0, "only a socket sets the ECN bits"),
            (!is_sent && gso, "the client's batches may arrive uncut"),
        ];
        let needs_stack = reasons.into_iter().find_map(|(holds, why)| holds.then_some(why));
        Agreed { wish: self.local.engine, sockets, needs_stack }
    }

    fn cpu(&self, is_sent: bool) -> Result<u32> {
        Ok(self.local.cpus(self.path.device.numa_node, is_sent, 1)?[0])
    }

    fn sender(
        &self,
        sockets: &[Arc<Socket>],
        spare: Option<&SpareQueues>,
        direction: &mut Direction,
    ) -> Result<Sending> {
        let cpu = self.cpu(true)?;
        let spec = SendSpec {
            network: &self.local.network,
            path: &self.path,
            lanes: &[Lane { cpu, queue: 0, streams: outgoing_ports(sockets)? }],
            lengths: &[self.settings.length as usize],
            batch: None,
            busy_poll: false,
            queues_matter: false,
            ports_matter: true,
            spare,
        };
        let (mut engines, obtained) = self.agreed(sockets, true).open_senders(&spec)?;
        let highest: Arc<[_]> = sockets.iter().map(|_| Published::default()).collect();
        let (counter, retries_drops) = (self.counter, obtained.engine.is_socket());
        let restamper = engines.lanes.pop().map(|engine| Restamper {
            engine,
            counter,
            retries_drops,
            highest: highest.clone(),
        });
        describe(obtained, cpu, direction);
        let shares_cpu = self.settings.bidirectional && cpu == self.cpu(false)?;
        Ok(Sending {
            shift: Shift::on(cpu),
            settings: self.settings.clone(),
            shares_cpu,
            restamper,
            highest,
            engines,
        })
    }

    fn receiver(&self, sockets: &[Arc<Socket>], direction: &mut Direction) -> Result<Receiving> {
        let (cpu, length) = (self.cpu(false)?, self.settings.length as usize);
        let incoming = |out: Ports| Ports { source: out.destination, destination: out.source };
        let streams: Vec<_> = outgoing_ports(sockets)?.into_iter().map(incoming).collect();
        let spec = ReceiveSpec {
            network: &self.local.network,
            device: Some(&self.path.device),
            address: None,
            only_on_device: false,
            ports: &Vec::from_iter(streams.iter().map(|ports| ports.destination)),
            queues: None,
            workers: 1,
            longest: Some(length),
            batch: None,
            busy_poll: false,
            shared_with_sender: self.settings.bidirectional,
        };
        let (Receivers { all, meter, spare, .. }, obtained) =
            self.agreed(sockets, false).open_receivers(&spec)?;
        describe(obtained, cpu, direction);
        let counts: Arc<[_]> = sockets.iter().map(|_| Published::default()).collect();
        // The loan is never recalled: it comes back with the worker.
        let mut step = ReceiveStep::default();
        step.loans.push(Box::new(Loan::new(
            Tally::new(None, sockets.len(), None),
            mpsc::sync_channel(0).0,
        )));
        let interpreter =
            Interpreter { step, counter: self.counter, length, streams, counts: counts.clone() };
        Ok(Receiving {
            shift: Shift::on(cpu),
            ready: Some((interpreter, all)),
            length: length as u64,
            counts,
            meter,
            spare,
        })
    }
}

/// A worker that is told to stop, and waited for, at the latest when this is dropped.
struct Shift<T: Send + 'static> {
    cpu: u32,
    /// The worker, too, sets it as it ends.
    is_over: Arc<AtomicBool>,
    worker: Option<Pinned<T>>,
}

impl<T: Send + 'static> Shift<T> {
    fn on(cpu: u32) -> Self {
        Self { cpu, is_over: Arc::default(), worker: None }
    }

    fn start(
        &mut self,
        role: &str,
        work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    ) -> Result<()> {
        let is_over = self.is_over.clone();
        self.worker = Some(Pinned::spawn(role, self.cpu, move || {
            let outcome = work(&is_over);
            is_over.store(true, Ordering::Relaxed);
            outcome
        })?);
        Ok(())
    }

    fn end(&mut self) -> Result<Option<T>> {
        self.is_over.store(true, Ordering::Relaxed);
        self.worker.take().map(Pinned::join).transpose()
    }
}

impl<T: Send + 'static> Drop for Shift<T> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

struct Sending {
    /// Its result is the report, and when sending began.
    shift: Shift<(Report, u64)>,
    settings: Settings,
    shares_cpu: bool,
    restamper: Option<Restamper>,
    highest: Arc<[Published<1>]>,
    engines: Senders,
}

impl Sending {
    fn job(settings: &Settings, quota: Quota, shares_cpu: bool) -> Job {
        let (streams, length, start_ns) = (settings.parallel, settings.length, clock::now_ns());
        let bitrate = settings.bitrate as f64 * f64::from(streams);
        let pps = (bitrate > 0.0).then(|| bitrate / 8.0 / f64::from(length));
        let (count, burst) =
            (quota.bytes.map(|bytes| bytes.div_ceil(length.into())), settings.burst.max(1));
        let paced_turn = pps
            .filter(|_| streams > 1)
            .map_or(u32::MAX, |pps| burst.max((pps / TURNS_A_SECOND) as u32));
        let turn =
            count.map_or(u64::MAX, |count| count / u64::from(streams)).clamp(1, paced_turn.into());
        let after = |seconds: f64| start_ns.saturating_add((seconds * 1e9) as u64);
        Job {
            // The restamper replaces the keys.
            step: SendStep::new((0..streams).map(|_| Key(0)), vec![turn as u32]),
            pacer: pps.map(|pps| Pacer::new(pps, burst, start_ns, CATCH_UP_NS)),
            count: count.unwrap_or(u64::MAX),
            start_ns,
            deadline_ns: quota.time.map_or(u64::MAX, |time| after(time.as_secs_f64())),
            paced_end_ns: count.zip(pps).map_or(0, |(count, pps)| after(count as f64 / pps)),
            shares_cpu,
        }
    }
}

impl Mover for Sending {
    fn start(&mut self, quota: Quota) -> Result<()> {
        let Some(mut restamper) = self.restamper.take() else { return Ok(()) };
        let (settings, shares_cpu) = (self.settings.clone(), self.shares_cpu);
        self.shift.start("tx", move |stop| {
            let job = Self::job(&settings, quota, shares_cpu);
            let start_ns = job.start_ns;
            (send::run(&mut restamper, job, |_| !stop.load(Ordering::Relaxed)), start_ns)
        })
    }

    fn counts(&self) -> Vec<Figures> {
        let figures = |[packets]: [u64; 1]| Figures {
            packets,
            bytes: packets * u64::from(self.settings.length),
            ..Figures::default()
        };
        self.highest.iter().map(Published::load).map(figures).collect()
    }

    fn is_done(&self) -> bool {
        self.shift.is_over.load(Ordering::Relaxed)
    }

    fn stop(&mut self, direction: &mut Direction) -> Result<Option<f64>> {
        let Some((report, start_ns)) = self.shift.end()? else { return Ok(None) };
        let (name, dropped) =
            (self.engines.device.name(), report.offered.saturating_sub(report.sent.packets));
        direction.end.dropped = Some(dropped);
        if dropped > 0 {
            let message = format!(
                "{name} dropped {} packets, which iperf3's figures count as sent and lost",
                grouped(dropped)
            );
            direction.notes.push(Note::new("dropped-as-lost", message));
        }
        match report.fault {
            None => Ok(Some(clock::seconds(report.end_ns.saturating_sub(start_ns)))),
            Some(Fault::Stuck) => Err(Error::new(format!("{name} stopped taking packets"))
                .remedy("check the link, the firewall and the qdisc")),
            Some(Fault::Call(error)) => {
                Err(Error::new(format!("sending on {name} failed ({error})")))
            }
        }
    }
}

struct Receiving {
    shift: Shift<(ReceiveStep, CallResult<()>)>,
    ready: Option<(Interpreter, Vec<Receiver>)>,
    length: u64,
    counts: Arc<[Published<4>]>,
    meter: Box<dyn Meter>,
    spare: SpareQueues,
}

impl Mover for Receiving {
    fn start(&mut self, _: Quota) -> Result<()> {
        let Some((mut interpreter, receivers)) = self.ready.take() else { return Ok(()) };
        let mut inlets = Inlets::new(receivers, false)?;
        self.shift.start("rx", move |stop| {
            let outcome = interpreter.run(&mut inlets, stop);
            (interpreter.step, outcome)
        })
    }

    fn counts(&self) -> Vec<Figures> {
        let figures = |[received, lost, reordered, jitter_ns]: [u64; 4]| Figures {
            reordered,
            bytes: received * self.length,
            packets: received + lost,
            lost: lost as i64,
            jitter_seconds: clock::seconds(jitter_ns),
            ..Figures::default()
        };
        self.counts.iter().map(Published::load).map(figures).collect()
    }

    fn is_done(&self) -> bool {
        self.shift.is_over.load(Ordering::Relaxed)
    }

    fn stop(&mut self, direction: &mut Direction) -> Result<Option<f64>> {
        let Some((step, outcome)) = self.shift.end()? else { return Ok(None) };
        let missed = self.meter.read()?;
        let totals = step.loans.first().map(|loan| loan.tally.totals).unwrap_or_default();
        let end = &mut direction.end;
        (end.dropped, end.foreign) = (Some(missed.overrun), Some(step.foreign));
        (end.reordered, end.duplicates) = (Some(totals.reordered), Some(totals.duplicates));
        let counted_apart = [
            (
                missed.overrun,
                "receiver-overrun",
                "packets were dropped because the receiver was too slow",
            ),
            (
                missed.oversize,
                "oversize",
                "packets were too long for an AF_XDP buffer; use --engine mmsg",
            ),
            (
                step.foreign,
                "foreign",
                "packets on the port were not this test's, and are counted apart",
            ),
            (
                totals.outside_window,
                "outside-window",
                "packets came too late to be told from duplicates, and count as lost",
            ),
        ];
        for (count, code, what) in counted_apart.into_iter().filter(|(count, ..)| *count > 0) {
            direction.notes.push(Note::new(code, format!("{} {what}", grouped(count))));
        }
        outcome.context("receiving failed").map(|()| None)
    }
}
