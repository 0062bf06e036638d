//! The flows of a test during one stage: start, sample, finish.
//!
//! A [`Trial`] never sleeps between samples. [`super::run`] drives it with a timer, and iperf3
//! while it waits on its control connection.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::cost::Company;
use super::event::{Event, Events};
use super::flow::{Flow, PlacedEndpoint, Position};
use super::flow_state::{FlowState, TrialEnding};
use super::intervals::MIN_INTERVAL_SHARE;
use super::result::TrialResult;
use crate::cancel::Cancel;
use crate::plan::Stage;
use crate::sys::perf::Sampling;
use crate::worker::counters::Counts;
use crate::workload::endpoint::{Endpoint, Stopped};
use results::error::Result;

/// The longest time between samples. Each sample costs some worker's core a few microseconds.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A background load gets this long to fill the path's queues before anything is timed.
const BACKGROUND_LEAD: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    pub interval: Duration,
    /// An interval ends at this time too, and the later ones count from there.
    pub omit: Option<Duration>,
    /// Nothing is sent before this moment.
    pub start_at: Option<SystemTime>,
    pub profile: bool,
    pub sampling: Sampling,
    pub position: Position,
    pub cancel: Cancel,
}

/// Why a sample ended an interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    Interval,
    EndOfOmit,
}

/// Its times are in seconds since the senders started.
pub struct Trial<'a> {
    flows: Vec<FlowState<'a>>,
    pub(super) cancel: Cancel,
    started: Instant,
    interval: f64,
    /// `None` once the omitted time is over.
    omit: Option<f64>,
    /// The time from which intervals count.
    origin: f64,
    next_interval: f64,
}

impl<'a> Trial<'a> {
    /// Starts the receivers, each on the stage that `stage_of` gives its flow.
    pub fn start_receivers(
        flows: &'a mut [Flow],
        stage_of: impl Fn(&Flow) -> Stage,
        options: &RunOptions,
    ) -> Result<Self> {
        let mut states = Vec::new();
        for flow in flows {
            let stage = Stage { interval: Some(options.interval), ..stage_of(flow) };
            states.push(FlowState::start_receiver(flow, stage, &options.position)?);
        }
        let interval = options.interval.as_secs_f64();
        Ok(Self {
            flows: states,
            cancel: options.cancel.clone(),
            started: Instant::now(),
            interval,
            omit: options.omit.map(|omit| omit.as_secs_f64()),
            origin: 0.0,
            next_interval: interval,
        })
    }

    pub fn announce(&self, events: &mut Events<'_>) {
        for flow in &self.flows {
            events(Event::Started(&flow.preview));
        }
    }

    /// Whether the first flow, which has only a receiver, has had a packet or has failed.
    pub(super) fn has_received(&mut self) -> Result<bool> {
        let Some(receiver) = self.flows[0].endpoint() else { return Ok(true) };
        let progress = receiver.progress()?;
        Ok(progress.is_over || progress.counts.is_some_and(|counts| counts.packets > 0))
    }

    pub fn start_senders(&mut self) -> Result<()> {
        let (background, mut measured): (Vec<_>, Vec<_>) =
            self.flows.iter_mut().partition(|flow| flow.is_background());
        for flow in background {
            flow.start_sender()?;
            thread::sleep(BACKGROUND_LEAD);
        }
        // A peer is started first, while nothing from this host crowds out the request.
        measured
            .sort_by_key(|state| state.flow.sender.as_ref().is_some_and(PlacedEndpoint::is_local));
        for flow in measured {
            flow.start_sender()?;
        }
        self.started = Instant::now();
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// How long the caller can wait before the next [`Self::sample`].
    pub fn until_next_sample(&self) -> Duration {
        let now = self.elapsed().as_secs_f64();
        let limits =
            self.flows.iter().filter(|flow| !flow.is_over).filter_map(FlowState::own_time_limit);
        let times = limits.map(|limit| limit.as_secs_f64()).chain(self.omit);
        let due = times.fold(self.next_interval, f64::min);
        Duration::from_secs_f64((due - now).clamp(0.0, POLL_INTERVAL.as_secs_f64()))
    }

    /// Polls every endpoint, and ends an interval if that is due.
    pub fn sample(&mut self, events: &mut Events<'_>) -> Option<Boundary> {
        events(Event::Tick);
        let now = self.elapsed().as_secs_f64();
        // Local endpoints go first, so that no wait for a peer comes between them and the clock.
        self.flows.iter_mut().for_each(FlowState::poll_local);
        self.flows.iter_mut().for_each(FlowState::poll_remote);

        let boundary = if self.omit.take_if(|omit| now >= *omit).is_some() {
            self.origin = now;
            Boundary::EndOfOmit
        } else if now >= self.next_interval {
            Boundary::Interval
        } else {
            return None;
        };
        self.next_interval =
            self.origin + self.interval * (((now - self.origin) / self.interval).floor() + 1.0);

        // The last interval waits for the final counts.
        let time = self.flows[0].stage.limit.time.map_or(f64::INFINITY, |time| time.as_secs_f64());
        let is_last = self.is_over()
            || self.cancel.is_requested()
            || now + self.interval * MIN_INTERVAL_SHARE >= time;
        if boundary == Boundary::Interval && is_last {
            return None;
        }
        for flow in &mut self.flows {
            flow.end_interval(events);
        }
        Some(boundary)
    }

    /// Whether every flow but a background load has ended, as of the last sample.
    pub fn is_over(&self) -> bool {
        self.flows.iter().all(|flow| flow.is_over || flow.is_background())
    }

    pub fn is_flow_over(&self, flow: usize) -> bool {
        self.flows[flow].is_over
    }

    /// The counts of a flow's sender, as of the last sample.
    pub fn sender_counts(&self, flow: usize) -> Option<Counts> {
        self.flows[flow].sample.sent
    }

    /// The present counts of each stream of a flow that has one endpoint.
    pub fn stream_counts(&mut self, flow: usize) -> Vec<Counts> {
        self.flows[flow].endpoint().map(|endpoint| endpoint.stream_counts()).unwrap_or_default()
    }

    /// Stops the workers of a flow that has one endpoint. [`Self::finish`] can follow later.
    pub fn stop(&mut self, flow: usize) -> Result<Stopped> {
        self.flows[flow].endpoint().map_or(Ok(Stopped::default()), Endpoint::stop)
    }

    /// One result per flow. All senders finish before the first receiver does.
    pub fn finish(mut self, was_interrupted: bool, events: &mut Events<'_>) -> Vec<TrialResult> {
        self.flows.iter_mut().for_each(FlowState::finish_sender);
        let ending = TrialEnding {
            cancel: self.cancel,
            company: if self.flows.len() == 1 { Company::Alone } else { Company::Together },
            was_interrupted,
            interval_seconds: self.interval,
        };
        self.flows.into_iter().map(|flow| flow.into_result(&ending, events)).collect()
    }
}
