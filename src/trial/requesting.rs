//! The end that sends requests and times the replies.

use std::sync::Arc;
use std::time::Duration;

use super::duplex::DuplexEnd;
use super::ends::{Outcome, Participant, Progress};
use super::plan::{IoConfig, Load};
use crate::engine::sending::Sent;
use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::host::path::Path;
use crate::host::topology::CpuPreference;
use crate::measure::latency::Latencies;
use crate::measure::units::{grouped, percent, si};
use crate::packet::frame::Ports;
use crate::record::{Better, Latency, Metric, MetricName, NoteCode};
use crate::sys::clock;
use crate::worker::request::{Exchange, Limits, SILENCE_NS};

pub struct Requester {
    end: DuplexEnd<(Exchange, Sent)>,
    drain: Duration,
    load: Load,
}

impl Requester {
    pub fn open(
        network: &Arc<Network>,
        path: &Path,
        means: &IoConfig,
        length: u16,
        ports: Ports,
        drain: Duration,
    ) -> Result<Self> {
        let mut end =
            DuplexEnd::open(network, path, means, CpuPreference::Receiving, length, ports)?;
        end.opened.end.transactions = Some(0);
        Ok(Self { end, drain, load: Load::new(None, None, None) })
    }
}

impl Participant for Requester {
    fn opened(&self) -> &Outcome {
        &self.end.opened
    }

    fn start(&mut self, load: &Load) -> Result<()> {
        self.load = load.clone();
        let limits = Limits {
            time_ns: load.time.map_or(u64::MAX, |time| time.as_nanos() as u64),
            count: load.count.unwrap_or(u64::MAX),
            drain_ns: self.drain.as_nanos() as u64,
        };
        let state = (Exchange::new(load.run, load.pps, Latencies::new()?), Sent::default());
        self.end.start(state, move |(exchange, sent), tools, gauge| {
            let before = tools.engine.sent();
            let outcome =
                exchange.run(&mut *tools.engine, &mut tools.inlets, &limits, |exchange, engine| {
                    let sent = engine.sent() - before;
                    gauge.show(sent.packets, sent.bytes, exchange.replies)
                });
            (tools.waiting, tools.idle_syscalls) =
                (exchange.polling.waiting, exchange.polling.syscalls);
            *sent = tools.engine.sent() - before;
            outcome
        })
    }

    fn progress(&mut self) -> Result<Progress> {
        self.end.progress()
    }

    fn finish(&mut self) -> Result<Outcome> {
        let ((exchange, sent), mut outcome) = self.end.finish()?;
        let (requests, replies) = (exchange.requests, exchange.replies);
        let seconds = clock::seconds((exchange.end_ns - exchange.start_ns).max(1));
        let seconds = self.load.seconds_of(requests as f64, seconds);
        let end = &mut outcome.end;
        (end.packets, end.bytes, end.dropped) =
            (Some(sent.packets), Some(sent.bytes), Some(sent.dropped));
        (end.transactions, end.lost) = (Some(replies), Some(requests - replies));
        end.workers[0].packets = Some(sent.packets);
        end.set_seconds(seconds);
        outcome.latency = exchange.latencies.summary();
        outcome.metric = Some(metric(
            replies as f64 / seconds,
            outcome.latency.as_ref().filter(|_| self.load.pps.is_some()),
        ));

        if !outcome.has_failed && (exchange.fell_silent || replies == 0) {
            let cause = if replies == 0 {
                "no reply came".into()
            } else {
                format!("no reply came for {} s", clock::seconds(SILENCE_NS))
            };
            outcome.fail(
                NoteCode::ExchangeFailed,
                &Error::new(cause).remedy("check the server, and the firewalls in both directions"),
            );
        } else if replies < requests {
            let share = percent((requests - replies) as f64 / requests as f64);
            outcome.note(
                NoteCode::RepliesLost,
                format!(
                    "{} of {} requests ({share}) got no reply, and are in no percentile",
                    grouped(requests - replies),
                    grouped(requests)
                ),
            );
        }
        if let Some(asked) =
            self.load.pps.filter(|asked| ((requests + 1) as f64) < 0.99 * asked * seconds)
        {
            let reached = si(requests as f64 / seconds, "pps");
            outcome.note(NoteCode::RateNotReached, format!("reached {reached} of the {} asked, so the times are mostly of its own backlog; ask for less", si(asked, "pps")));
        }
        Ok(outcome)
    }
}

/// At a set rate, the rate says nothing, and the tail is the result.
pub fn metric(per_second: f64, of_open_loop: Option<&Latency>) -> Metric {
    match of_open_loop {
        Some(latency) => {
            Metric { name: MetricName::P99Ns, value: latency.p99_ns as f64, better: Better::Lower }
        }
        None => Metric::higher(MetricName::TransactionsPerSecond, per_second),
    }
}
