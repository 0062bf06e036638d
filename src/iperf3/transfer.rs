//! The data phase of a test, the same for client and server: the runner's trial, kept in iperf3's
//! figures. Times count from the start, or from the end of the omitted time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use socket2::Socket;

use super::context::Iperf3Context;
use super::control::POLL_INTERVAL;
use super::test::{CpuUse, Figures, IntervalFigures, Iperf3Test};
use crate::plan::{Limit, Stage};
use crate::runner::{
    Boundary, Flow, MAX_INTERVALS, MIN_INTERVAL_SHARE, RunOptions, Trial, TrialResult,
};
use crate::sys::{clock, socket, usage};
use crate::worker::counters::Counts;
use results::error::{Error, Result};
use results::record::Note;

/// The most figures that a direction's intervals hold, of all its streams together.
const MAX_STORED_FIGURES: usize = 200_000;
/// The default of `--rcv-timeout`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The running totals of each stream of each direction.
type StreamTotals = Vec<Vec<Figures>>;

pub struct LiveTransfer<'a> {
    cx: &'a Iperf3Context<'a>,
    pub test: &'a mut Iperf3Test,
    sockets: &'a [Arc<Socket>],
    trial: Trial<'a>,
    process_seconds: [f64; 2],
    /// `None` until the omitted time is over.
    omitted_seconds: Option<f64>,
    /// The totals at the end of the last interval that was printed.
    printed: StreamTotals,
    /// The totals at a boundary that may turn out to be the end of the test.
    held: Option<StreamTotals>,
    /// The bytes of all streams as of the last sample, with those omitted.
    pub bytes_moved: u64,
    last_moved: Instant,
    bytes_received: u64,
    last_received: Instant,
}

impl<'a> LiveTransfer<'a> {
    /// Starts this end's receivers. Its senders will stop by themselves at `limit`, and keep to
    /// `max_rate` blocks per second even when they catch up.
    pub fn listen(
        cx: &'a Iperf3Context<'a>,
        test: &'a mut Iperf3Test,
        flows: &'a mut [Flow],
        sockets: &'a [Arc<Socket>],
        limit: Limit,
        max_rate: Option<f64>,
    ) -> Result<Self> {
        let omit_seconds = test.settings.omit_seconds;
        let omit = (omit_seconds > 0).then(|| Duration::from_secs(omit_seconds.into()));
        let options = RunOptions {
            interval: cx.interval.unwrap_or(Duration::MAX),
            omit,
            cancel: cx.network.cancel.clone(),
            ..RunOptions::default()
        };
        let stage = |flow: &Flow| Stage { limit, max_rate, ..flow.stage };
        Ok(Self {
            cx,
            sockets,
            trial: Trial::start_receivers(flows, stage, &options)?,
            process_seconds: [0.0; 2],
            omitted_seconds: omit.is_none().then_some(0.0),
            printed: test.directions.iter().map(|direction| direction.omitted.clone()).collect(),
            held: None,
            bytes_moved: 0,
            last_moved: Instant::now(),
            bytes_received: 0,
            last_received: Instant::now(),
            test,
        })
    }

    /// Starts this end's senders, and the clock.
    pub fn start(&mut self) -> Result<()> {
        self.test.started = Some(SystemTime::now());
        self.process_seconds = usage::process_seconds();
        self.cx.printer.started(self.test);
        self.trial.start_senders()?;
        self.last_moved = Instant::now();
        self.last_received = self.last_moved;
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        self.trial.elapsed()
    }

    /// How long no stream has moved any data.
    pub fn idle_time(&self) -> Duration {
        self.last_moved.elapsed()
    }

    /// Whether `--rcv-timeout` has passed with nothing received. Without it, or where this end
    /// only sends, whether nothing has moved for its default and `slack`.
    pub fn has_timed_out(&self, slack: Duration) -> bool {
        let receives = self.test.directions.iter().any(|direction| !direction.is_sent);
        match self.cx.receive_timeout.filter(|_| receives) {
            Some(timeout) => self.last_received.elapsed() > timeout,
            None => self.idle_time() > IDLE_TIMEOUT.saturating_add(slack),
        }
    }

    /// Whether the first direction has reached its limit or failed.
    pub fn is_over(&self) -> bool {
        self.trial.is_flow_over(0)
    }

    /// The first direction's bytes, with those lost and without those omitted.
    pub fn measured_bytes(&mut self) -> u64 {
        if self.omitted_seconds.is_none() {
            return 0;
        }
        let all = Figures::sum(&self.figures(0, 0.0))
            .since(&Figures::sum(&self.test.directions[0].omitted));
        all.bytes.max(all.packets * u64::from(self.test.settings.length))
    }

    /// Samples the trial, and prints an interval if one has ended. Returns how long the next call
    /// can wait.
    pub fn sample(&mut self) -> Duration {
        let boundary = self.trial.sample(&mut |_| {});
        let now = self.now();
        let totals = self.totals(now);
        let bytes = totals.iter().flatten().map(|stream| stream.bytes).sum();
        if bytes != self.bytes_moved {
            self.bytes_moved = bytes;
            self.last_moved = Instant::now();
        }
        let incoming =
            self.test.directions.iter().zip(&totals).find(|(direction, _)| !direction.is_sent);
        let received = incoming.map_or(0, |(_, streams)| Figures::sum(streams).bytes);
        if received != self.bytes_received {
            self.bytes_received = received;
            self.last_received = Instant::now();
        }

        let settings = &self.test.settings;
        let is_time_up = self.omitted_seconds.is_some()
            && settings.time_limit().is_some()
            && f64::from(settings.seconds) - now <= self.shortest_interval();
        match boundary {
            Some(Boundary::EndOfOmit) => self.end_omit(totals, now),
            // Only the client knows when the test ends, so from now on any interval may be the
            // last.
            Some(Boundary::Interval) if is_time_up => {
                if let Some(earlier) = self.held.replace(totals) {
                    self.print_interval(earlier);
                }
            }
            Some(Boundary::Interval) => self.print_interval(totals),
            None => {}
        }
        self.trial.until_next_sample().min(POLL_INTERVAL)
    }

    /// Stops the data, and fills in this end's totals.
    pub fn stop(&mut self) -> Result<()> {
        let now = self.now();
        let mut totals = self.totals(now);
        let mut outcome = Ok(());
        for (index, last) in totals.iter_mut().enumerate() {
            let stopped = self.trial.stop(index);
            let seconds = stopped.as_ref().ok().and_then(|stopped| stopped.sending_seconds);
            outcome = outcome.and(stopped.and_then(|stopped| as_result(stopped.failure.as_ref())));
            // A client's receiver keeps the sample from before the stop, because the server is
            // still sending and what arrives meanwhile is outside the test's time.
            if self.test.directions[index].is_sent || self.test.at_server {
                let omitted = self.omitted_seconds.unwrap_or(0.0);
                *last = self.figures(index, seconds.map_or(now, |all| (all - omitted).max(0.0)));
            }
            let direction = &mut self.test.directions[index];
            direction.own = rises(last, &direction.omitted);
        }

        let shortest = self.shortest_interval();
        if let Some(held) = self.held.take().filter(|held| now - held[0][0].end > shortest) {
            self.print_interval(held);
        }
        let mut rest =
            totals.iter().zip(&self.printed).flat_map(|(now, before)| rises(now, before));
        if rest.any(|stream| stream.bytes > 0 || stream.seconds() > shortest) {
            self.print_interval(totals);
        }

        let process_seconds = usage::process_seconds();
        let [user, system] = [0, 1].map(|part| {
            100.0 * (process_seconds[part] - self.process_seconds[part])
                / self.elapsed().as_secs_f64()
        });
        self.test.cpu = CpuUse { total: user + system, user, system };
        outcome
    }

    /// Completes the accounting. That may wait for a device's counters, so the other end should
    /// know by now that the test is over.
    pub fn finish(self) -> Result<()> {
        let mut outcome = Ok(());
        let runs = self.trial.finish(false, &mut |_| {}).into_iter().map(TrialResult::into_run);
        for (direction, run) in self.test.directions.iter_mut().zip(runs) {
            outcome = outcome.and(as_result(run.notes.iter().find(|note| note.is_failure())));
            direction.run = Some(run);
        }
        outcome
    }

    fn now(&self) -> f64 {
        self.elapsed().as_secs_f64() - self.omitted_seconds.unwrap_or(0.0)
    }

    fn shortest_interval(&self) -> f64 {
        MIN_INTERVAL_SHARE * self.cx.interval.map_or(0.0, |interval| interval.as_secs_f64())
    }

    fn totals(&mut self, end: f64) -> StreamTotals {
        (0..self.test.directions.len()).map(|direction| self.figures(direction, end)).collect()
    }

    /// The present totals of one direction's streams, for a time that ends at `end`.
    fn figures(&mut self, direction: usize, end: f64) -> Vec<Figures> {
        let settings = &self.test.settings;
        let is_sent = self.test.directions[direction].is_sent;
        let sockets = &self.sockets[direction * settings.parallel as usize..];
        let blank = Figures { end, ..Figures::default() };
        let figures = |(counts, socket): (Counts, &Arc<Socket>)| {
            if !settings.is_udp {
                let tcp = if is_sent { socket::tcp_info(socket).ok() } else { None };
                let retransmits = tcp.map(|tcp| tcp.retransmits);
                return Figures { bytes: counts.bytes, retransmits, tcp, ..blank };
            }
            Figures {
                bytes: counts.packets * u64::from(settings.length),
                packets: counts.packets + counts.gaps,
                lost: counts.gaps as i64,
                reordered: counts.reordered,
                jitter_seconds: clock::seconds(counts.jitter_ns),
                ..blank
            }
        };
        self.trial.stream_counts(direction).into_iter().zip(sockets).map(figures).collect()
    }

    fn end_omit(&mut self, totals: StreamTotals, now: f64) {
        self.print_interval(totals);
        self.omitted_seconds = Some(now);
        for (index, direction) in self.test.directions.iter_mut().enumerate() {
            self.printed[index].iter_mut().for_each(|stream| stream.end = 0.0);
            direction.omitted.clone_from(&self.printed[index]);
            direction.omitted_drops =
                self.trial.sender_counts(index).map_or(0, |sent| sent.dropped);
        }
    }

    fn print_interval(&mut self, totals: StreamTotals) {
        let most = MAX_INTERVALS.min(MAX_STORED_FIGURES / self.test.settings.parallel as usize);
        let is_omitted = self.omitted_seconds.is_none();
        for (index, direction) in self.test.directions.iter_mut().enumerate() {
            let streams = rises(&totals[index], &self.printed[index]);
            direction.add_interval(IntervalFigures { is_omitted, streams }, most);
        }
        self.printed = totals;
        self.cx.printer.interval(self.test);
    }
}

fn as_result(failure: Option<&Note>) -> Result<()> {
    failure.map_or(Ok(()), |note| Err(Error::new(&note.message)))
}

fn rises(now: &[Figures], before: &[Figures]) -> Vec<Figures> {
    now.iter().zip(before).map(|(now, before)| now.since(before)).collect()
}
