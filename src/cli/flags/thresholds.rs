//! The flags that fail a run whose figures fall short.

use std::time::Duration;

use super::values;
use results::record::{Better, Document, Note, NoteCode, Role, Run, Status};
use results::units::{self, nanoseconds, percent, si};

pub const HEADING: &str = "Thresholds (exit status 3)";

#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct Thresholds {
    /// The lowest rate that passes
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    pub min_pps: Option<f64>,
    /// The highest loss that passes, such as 0.5%
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    pub max_loss: Option<f64>,
    #[arg(skip)]
    pub min_bitrate: Option<f64>,
    #[arg(skip)]
    pub max_p99: Option<Duration>,
}

impl Thresholds {
    pub fn are_given(&self) -> bool {
        self.min_pps.or(self.max_loss).or(self.min_bitrate).is_some() || self.max_p99.is_some()
    }

    /// Notes each breach of a threshold in its run, and returns them all.
    pub fn judge(&self, document: &mut Document) -> Vec<String> {
        let mut all = Vec::new();
        let is_judged = |run: &&mut Run| run.status == Status::Complete && run.role != Role::Load;
        for run in document.runs.iter_mut().filter(is_judged) {
            let breaches = self.breaches(run);
            run.notes.extend(breaches.iter().map(|breach| Note::new(NoteCode::Threshold, breach)));
            all.extend(breaches);
        }
        all
    }

    /// How `run` falls short. A figure that was not measured does not pass.
    fn breaches(&self, run: &Run) -> Vec<String> {
        let rate = rate(run);
        let below = |least: Option<f64>, flag: &str, unit: &str| {
            let least = least.filter(|&least| rate.is_none_or(|rate| rate < least))?;
            let rate = rate.map_or("too short to measure".into(), |rate| si(rate, unit));
            Some(format!("the rate, {rate}, is below {flag} {}", si(least, unit)))
        };
        let counts_packets = run.sender.as_ref().is_none_or(|end| end.transactions.is_none());
        let slow = below(self.min_pps, "--min-pps", if counts_packets { "pps" } else { "/s" })
            .or_else(|| below(self.min_bitrate, "--min-bitrate", "bit/s"));
        let p99 = run.latency.as_ref().map(|latency| latency.p99_ns as f64);
        let most = self.max_p99.map(|time| time.as_nanos() as f64);
        let late = most.filter(|&most| p99.is_none_or(|p99| p99 > most)).map(|most| {
            let p99 = p99.map_or("unknown".into(), nanoseconds);
            format!("the 99th percentile, {p99}, is above --max-p99 {}", nanoseconds(most))
        });
        let loss = loss(run);
        let lossy = self.max_loss.filter(|&most| loss.is_none_or(|loss| loss > most)).map(|most| {
            let loss = loss.map_or("all or unknown".into(), percent);
            format!("the loss, {loss}, is above --max-loss {}", percent(most))
        });
        [slow, lossy, late].into_iter().flatten().collect()
    }
}

/// The metric, unless that is the latency of requests at a set rate.
fn rate(run: &Run) -> Option<f64> {
    match run.metric.as_ref()? {
        metric if metric.better == Better::Higher => Some(metric.value),
        _ => run.sender.as_ref().and_then(|end| Some(end.transactions? as f64 / end.seconds?)),
    }
}

fn loss(run: &Run) -> Option<f64> {
    match (&run.sender, &run.receiver) {
        // Alone, a receiver sees no gap for what it dropped after its last packet.
        (None, Some(end)) => {
            let lost = end.lost?.max(end.dropped?) as f64;
            end.packets.filter(|&packets| packets > 0).map(|packets| lost / (lost + packets as f64))
        }
        _ => run.loss_ratio(),
    }
}
