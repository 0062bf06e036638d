//! What client and server do alike: set up the streams, sample them, and exchange the results.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use socket2::Socket;

use super::Station;
use super::control::{Control, POLL_INTERVAL};
use super::failure::{Code, Failure};
use super::message;
use crate::error::Result;
use crate::record::iperf3::{CpuUse, Direction, Figures, Interval, Settings, Stream, Test};
use crate::sys::{signal, socket, usage};
use crate::tcp::tuning;
use crate::trial::iperf3::{self, Local, LocalEnd, Quota};

const UDP_BUFFER_BYTES: i32 = 8 << 20;
/// Room for the output of a long test, which a server's results may hold.
const MAX_SERVER_RESULTS: u32 = 64 << 20;
const MAX_CLIENT_RESULTS: u32 = 1 << 20;
/// A last interval this much shorter than the rest is joined to the one before, or not shown.
const SLIVER: f64 = 0.1;

/// Sets the options of a data socket.
pub fn tune(socket: &Socket, is_ipv4: bool, settings: &Settings) -> Result<()> {
    if settings.is_udp && settings.window == 0 {
        socket::grow_receive_buffer(socket, UDP_BUFFER_BYTES)?;
    }
    if settings.tos != 0 {
        socket::set_tos(socket, is_ipv4, settings.tos)?;
    }
    iperf3::tuning(settings).apply(socket)
}

/// A test whose engines are open. Its times count from the start, or from the end of the omitted time.
pub struct Running<'a> {
    station: &'a Station<'a>,
    pub test: &'a mut Test,
    ends: Vec<LocalEnd>,
    started: Instant,
    cpu_seconds: [f64; 2],
    is_omitting: bool,
    omitted_seconds: f64,
    /// Each direction's running totals at the end of the last interval.
    shown: Vec<Vec<Figures>>,
    /// The totals at a boundary that may turn out to be the end.
    held: Option<Vec<Vec<Figures>>>,
    boundary: f64,
    /// The bytes moved so far, and when they last rose.
    progress: (u64, Instant),
}

impl<'a> Running<'a> {
    pub fn open(
        station: &'a Station<'a>,
        local: &Local,
        test: &'a mut Test,
        sockets: &[Arc<Socket>],
    ) -> Result<Self> {
        let stream = |socket: &Arc<Socket>| {
            let [local, remote] = socket::addresses(socket)?;
            Ok(Stream { socket: socket.as_raw_fd(), local, remote })
        };
        for (is_reverse, sockets) in test
            .settings
            .directions()
            .into_iter()
            .zip(sockets.chunks(test.settings.parallel as usize))
        {
            test.directions.push(Direction {
                is_reverse,
                is_sent: is_reverse == test.at_server,
                streams: sockets.iter().map(stream).collect::<Result<_>>()?,
                omitted: vec![Figures::default(); sockets.len()],
                ..Direction::default()
            });
            test.buffer_bytes = tuning::buffer_bytes(&sockets[0])?;
            test.congestion = tuning::congestion(&sockets[0]).ok();
        }
        Ok(Self {
            station,
            ends: iperf3::open(local, &test.settings, sockets, &mut test.directions)?,
            started: Instant::now(),
            cpu_seconds: [0.0; 2],
            is_omitting: test.settings.omit_seconds > 0,
            omitted_seconds: 0.0,
            shown: test.directions.iter().map(|direction| direction.omitted.clone()).collect(),
            boundary: station.interval.map_or(f64::INFINITY, |interval| interval.as_secs_f64()),
            held: None,
            progress: (0, Instant::now()),
            test,
        })
    }

    pub fn start(&mut self, quota: Quota) -> Result<()> {
        (self.test.started, self.cpu_seconds) = (Some(SystemTime::now()), usage::process_seconds());
        self.station.observer.started(self.test);
        self.ends.iter_mut().try_for_each(|end| end.start(quota))?;
        // After the workers' clocks, so that the omitted time is never more than theirs.
        self.started = Instant::now();
        self.progress.1 = self.started;
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn idle(&self) -> Duration {
        self.progress.1.elapsed()
    }

    /// Whether the first direction has reached its quota or failed.
    pub fn is_done(&self) -> bool {
        self.ends[0].is_done()
    }

    /// The first direction's bytes, the lost among them and the omitted not.
    pub fn bytes(&self) -> u64 {
        let all = Figures::sum(&self.ends[0].counts())
            .since(&Figures::sum(&self.test.directions[0].omitted));
        if self.is_omitting {
            0
        } else {
            all.bytes.max(all.packets * u64::from(self.test.settings.length))
        }
    }

    fn now(&self) -> f64 {
        self.elapsed().as_secs_f64() - self.omitted_seconds
    }

    fn sample(&self) -> Vec<Vec<Figures>> {
        let now = self.now();
        self.ends.iter().map(|end| stamped(end.counts(), now)).collect()
    }

    /// Ends an interval, or the omitted time, if that is due. Returns how long the next look can wait.
    pub fn look(&mut self) -> Duration {
        signal::notice_closed_output();
        let (now, sample) = (self.now(), self.sample());
        let bytes = sample.iter().flatten().map(|stream| stream.bytes).sum();
        if bytes != self.progress.0 {
            self.progress = (bytes, Instant::now());
        }
        let settings = &self.test.settings;
        let (omit, time) = (
            f64::from(settings.omit_seconds),
            settings.time_limit().map(|_| f64::from(settings.seconds)),
        );
        let interval =
            self.station.interval.map_or(f64::INFINITY, |interval| interval.as_secs_f64());
        if self.is_omitting && now >= omit {
            self.show(sample);
            self.shown.iter_mut().flatten().for_each(|stream| stream.end = 0.0);
            for (direction, shown) in self.test.directions.iter_mut().zip(&self.shown) {
                direction.omitted.clone_from(shown);
            }
            (self.is_omitting, self.omitted_seconds, self.boundary) = (false, now, interval);
        } else if now >= self.boundary {
            // The last interval waits for the final counts. At a server, any from then on may be the last.
            if self.is_omitting || time.is_none_or(|time| time - self.boundary > SLIVER * interval)
            {
                self.show(sample);
            } else if self.test.at_server
                && let Some(earlier) = self.held.replace(sample)
            {
                self.show(earlier);
            }
            self.boundary = interval * ((now / interval).floor() + 1.0);
        }
        let next = if self.is_omitting { self.boundary.min(omit) } else { self.boundary };
        Duration::from_secs_f64((next - self.now()).clamp(0.0, POLL_INTERVAL.as_secs_f64()))
    }

    fn show(&mut self, sample: Vec<Vec<Figures>>) {
        for ((direction, now), before) in
            self.test.directions.iter_mut().zip(&sample).zip(&self.shown)
        {
            direction
                .intervals
                .push(Interval { is_omitted: self.is_omitting, streams: rises(now, before) });
        }
        self.shown = sample;
        self.station.observer.interval(self.test);
    }

    /// Stops the data, and fills in this end's totals.
    pub fn stop(&mut self) -> Result<()> {
        let (now, mut sample, mut outcome) = (self.now(), self.sample(), Ok(()));
        for ((end, direction), last) in
            self.ends.iter_mut().zip(&mut self.test.directions).zip(&mut sample)
        {
            let seconds = end.stop(direction).unwrap_or_else(|error| {
                outcome = Err(error);
                None
            });
            // A server is still sending, and what a client reads while it stops is of no time.
            if direction.is_sent || self.test.at_server {
                *last = stamped(
                    end.counts(),
                    seconds.map_or(now, |all| (all - self.omitted_seconds).max(0.0)),
                );
            }
            direction.own = rises(last, &direction.omitted);
        }
        let interval = self.station.interval.map_or(0.0, |interval| interval.as_secs_f64());
        if let Some(held) = self.held.take().filter(|held| now - held[0][0].end > SLIVER * interval)
        {
            self.show(held);
        }
        let mut rest = sample.iter().zip(&self.shown).flat_map(|(now, before)| rises(now, before));
        if rest.any(|stream| stream.bytes > 0 || stream.seconds() > SLIVER * interval) {
            self.show(sample);
        }
        let spent = usage::process_seconds();
        let [user, system] = [0, 1].map(|part| {
            100.0 * (spent[part] - self.cpu_seconds[part]) / self.elapsed().as_secs_f64()
        });
        self.test.cpu = CpuUse { total: user + system, user, system };
        outcome
    }

    pub fn read_results(&mut self, control: &Control) -> Result<(), Failure> {
        let test = &mut *self.test;
        let most = if test.at_server { MAX_CLIENT_RESULTS } else { MAX_SERVER_RESULTS };
        let results =
            message::parse_results(&control.read_json(most, Code::RESULTS)?, &test.settings)?;
        for (direction, remote) in
            test.directions.iter_mut().zip(results.streams.chunks(test.settings.parallel as usize))
        {
            // Release 3.1 states no times.
            let timed = |(remote, own): (&Figures, &Figures)| Figures {
                end: if remote.end > 0.0 { remote.end } else { own.end },
                ..*remote
            };
            direction.remote = remote.iter().zip(&direction.own).map(timed).collect();
        }
        (test.remote_cpu, test.remote_congestion) = (results.cpu, results.congestion);
        test.server_output = results.server_output.filter(|_| !test.at_server);
        Ok(())
    }
}

fn stamped(counts: Vec<Figures>, end: f64) -> Vec<Figures> {
    counts.into_iter().map(|stream| Figures { end, ..stream }).collect()
}

fn rises(now: &[Figures], before: &[Figures]) -> Vec<Figures> {
    now.iter().zip(before).map(|(now, before)| now.since(before)).collect()
}
