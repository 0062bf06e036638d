//! iperf3's TCP streams, on the bulk pump.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::{Local, Mover, Quota, Stopped};
use crate::error::{Context, Error, Result};
use crate::record::Worker;
use crate::record::iperf3::{Direction, Figures, Settings, TcpState};
use crate::tcp::crew::Crew;
use crate::tcp::lane::Fault;
use crate::tcp::pump::{self, Writing};
use crate::tcp::tuning::{Info, Tuning};
use crate::trial::ends::not_started;

/// A stock server drops what arrives after the test's end, so a client waits for it to arrive.
const FLUSH: Duration = Duration::from_secs(2);

/// The options of each data socket. Only the window applies to UDP.
pub fn tuning(settings: &Settings) -> Tuning {
    let window_bytes = Some(settings.window).filter(|&bytes| bytes > 0);
    if settings.is_udp {
        return Tuning { window_bytes, ..Tuning::default() };
    }
    let mss = Some(settings.mss).filter(|&bytes| bytes > 0);
    Tuning {
        window_bytes,
        mss,
        nodelay: settings.no_delay,
        congestion: settings.congestion.clone(),
    }
}

struct Pump {
    streams: Vec<Arc<TcpStream>>,
    cpus: Vec<u32>,
    block: usize,
    /// `None` reads.
    writing: Option<Writing>,
    crew: Option<Crew>,
    final_bytes: Vec<u64>,
}

pub(super) fn open(
    local: &Local,
    settings: &Settings,
    sockets: &[Arc<Socket>],
    direction: &mut Direction,
) -> Result<Box<dyn Mover>> {
    let streams =
        sockets.iter().map(|socket| Ok(Arc::new(socket.try_clone().context("dup")?.into())));
    let (cpus, block) =
        (local.cpus(None, direction.is_sent, sockets.len())?, settings.length as usize);
    direction.end.workers =
        cpus.iter().map(|&cpu| Worker { cpu: cpu as usize, ..Worker::default() }).collect();
    let writing = direction.is_sent.then(|| Writing {
        block,
        bits_per_second: (settings.bitrate > 0).then_some(settings.bitrate as f64),
        flush: (!direction.is_reverse).then_some(FLUSH),
        ..Writing::default()
    });
    let final_bytes = vec![0; sockets.len()];
    Ok(Box::new(Pump {
        streams: streams.collect::<Result<_>>()?,
        cpus,
        block,
        writing,
        crew: None,
        final_bytes,
    }))
}

impl Mover for Pump {
    fn start(&mut self, Quota { time, bytes }: Quota) -> Result<()> {
        // A stock receiver counts whole blocks only, and would wait for the rest of a part.
        let bytes = bytes.and_then(|bytes| {
            bytes.checked_next_multiple_of((self.block * self.streams.len()) as u64)
        });
        self.crew = Some(match self.writing {
            Some(writing) => {
                pump::write(&self.streams, &self.cpus, Writing { time, bytes, ..writing })
            }
            None => pump::read(&self.streams, &self.cpus, self.block),
        }?);
        Ok(())
    }

    fn counts(&self) -> Vec<Figures> {
        let bytes = match &self.crew {
            Some(crew) => crew.tallies().map(|tally| tally.bytes).collect(),
            None => self.final_bytes.clone(),
        };
        let figures = |(stream, bytes)| {
            let info = self.writing.and_then(|_| Info::of(stream).ok());
            let state = |Info { cwnd_bytes, rtt_us, rtt_variance_us, path_mtu, .. }| TcpState {
                cwnd_bytes,
                rtt_us,
                rtt_variance_us,
                path_mtu,
            };
            Figures {
                bytes,
                retransmits: info.map(|info| info.retransmits.into()),
                tcp: info.map(state),
                ..Figures::default()
            }
        };
        self.streams.iter().zip(bytes).map(figures).collect()
    }

    fn is_done(&self) -> bool {
        self.crew.as_ref().is_none_or(|crew| crew.is_done() || crew.has_fault())
    }

    fn stop(&mut self, direction: &mut Direction) -> Result<Stopped> {
        let crew = self.crew.take().ok_or_else(not_started)?;
        // A server sends until it hears of the end, so a client would never have read it all.
        let is_endless = direction.is_reverse && !direction.is_sent && !crew.has_fault();
        let report = if is_endless { crew.abandon() } else { crew.finish() }?;
        self.final_bytes = report.lanes.iter().map(|lane| lane.tally.bytes).collect();
        let mut faults = report.lanes.iter().filter_map(|lane| lane.fault);
        if let Some(fault) = faults.find(|fault| matches!(fault, Fault::Call(_)) && !is_endless) {
            return Err(Error::new(format!("a stream failed: {fault}")));
        }
        Ok(Stopped {
            seconds: self.writing.map(|_| report.seconds),
            bytes: self.final_bytes.iter().sum(),
            usages: report.shifts.iter().map(|shift| shift.usage).collect(),
        })
    }
}
