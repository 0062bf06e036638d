//! The end that sends iperf3's datagrams.

use std::sync::{Arc, mpsc};

use socket2::Socket;

use super::{Opener, describe, outgoing_ports};
use crate::engine::sending::{Lane, SendSpec, Senders, Transmit};
use crate::engine::xdp::SpareQueues;
use crate::error::{Error, Result};
use crate::host::interrupts;
use crate::measure::pacer::Pacer;
use crate::measure::units::grouped;
use crate::packet::stamp::Key;
use crate::record::iperf3::{Direction, Figures, Settings};
use crate::record::{Note, NoteCode};
use crate::sys::clock;
use crate::trial::ends::not_started;
use crate::trial::iperf3::{Mover, Quota, Stopped};
use crate::worker::iperf3::Restamper;
use crate::worker::meter::{Usage, Waiting};
use crate::worker::send::{self, Fault, Job, Report, SendStep};
use crate::worker::{Pinned, Published};

/// Like iperf3, a sender that was held up makes up for it at once.
const CATCH_UP_NS: u64 = 100_000_000;
/// At a set rate, the turn passes to the next stream at least this often, so that all keep that rate.
const TURNS_A_SECOND: f64 = 10_000.0;

pub struct Sending {
    /// First, so that dropping it releases a worker that was never started.
    go: Option<mpsc::SyncSender<Quota>>,
    worker: Option<Pinned<Option<Returned>>>,
    length: u64,
    highest: Arc<[Published<1>]>,
    engines: Senders,
}

/// When sending began, the report, what the worker used, and its engine.
type Returned = (u64, Report, Usage, Box<dyn Transmit>);

impl Sending {
    pub(super) fn open(
        opener: &Opener<'_>,
        sockets: &[Arc<Socket>],
        spare: Option<&SpareQueues>,
        direction: &mut Direction,
    ) -> Result<Self> {
        let (cpu, settings) = (opener.cpu(true)?, opener.settings.clone());
        let spec = SendSpec {
            network: &opener.local.network,
            path: &opener.path,
            lanes: &[Lane { cpu, queue: 0, streams: outgoing_ports(sockets)? }],
            lengths: &[settings.length as usize],
            batch: None,
            busy_poll: false,
            queues_matter: false,
            ports_matter: true,
            spare,
        };
        let (mut engines, obtained) = opener.agreed(sockets, true).open_senders(&spec)?;
        let highest: Arc<[_]> = sockets.iter().map(|_| Published::default()).collect();
        let mut restamper = Restamper {
            engine: engines.lanes.remove(0),
            counter: opener.counter,
            retries_drops: obtained.engine.is_socket(),
            highest: highest.clone(),
        };
        describe(obtained, cpu, direction);
        interrupts::record_driver_cpus(&mut direction.end, &engines.device, true);

        let shares_cpu = settings.bidirectional && cpu == opener.cpu(false)?;
        let (length, (go, quota)) = (settings.length.into(), mpsc::sync_channel(1));
        let worker = Pinned::spawn("tx", cpu, move |mut meter, stop| {
            let job = job(&settings, quota.recv().ok()?, shares_cpu);
            let (start_ns, before) = (job.start_ns, meter.read(0, Waiting::default()));
            let report = send::run(&mut restamper, job, |_| !stop.is_asked());
            let usage = meter.read(report.sent.syscalls, report.waiting).since(&before);
            Some((start_ns, report, usage, restamper.engine))
        })?;
        Ok(Self { go: Some(go), worker: Some(worker), length, highest, engines })
    }
}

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

impl Mover for Sending {
    fn start(&mut self, quota: Quota) -> Result<()> {
        let _ = self.go.take().map(|go| go.send(quota));
        Ok(())
    }

    fn counts(&self) -> Vec<Figures> {
        let figures = |[packets]: [u64; 1]| Figures {
            packets,
            bytes: packets * self.length,
            ..Figures::default()
        };
        self.highest.iter().map(Published::load).map(figures).collect()
    }

    fn is_done(&self) -> bool {
        self.worker.as_ref().is_none_or(Pinned::is_over)
    }

    fn stop(&mut self, direction: &mut Direction) -> Result<Stopped> {
        self.go = None;
        let worker = self.worker.take().ok_or_else(not_started)?;
        worker.stop();
        let (start_ns, report, usage, engine) = worker.join()?.ok_or_else(not_started)?;
        // Closing an AF_XDP socket takes milliseconds, which the other end would count as test time.
        self.engines.lanes.push(engine);
        let (name, dropped) =
            (self.engines.device.name(), report.offered.saturating_sub(report.sent.packets));
        direction.end.dropped = Some(dropped);
        if dropped > 0 {
            let message = format!(
                "{name} dropped {} packets, which iperf3's figures count as sent and lost",
                grouped(dropped)
            );
            direction.notes.push(Note::new(NoteCode::DroppedAsLost, message));
        }
        match report.fault {
            None => Ok(Stopped {
                seconds: Some(clock::seconds(report.end_ns.saturating_sub(start_ns))),
                bytes: report.sent.bytes,
                usages: vec![usage],
            }),
            Some(Fault::Stuck) => Err(Error::new(format!("{name} stopped taking packets"))
                .remedy("check the link, the firewall and the qdisc")),
            Some(Fault::Call(error)) => {
                Err(Error::new(format!("sending on {name} failed ({error})")))
            }
        }
    }
}
