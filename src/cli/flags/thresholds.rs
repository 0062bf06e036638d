//! `--min-pps` and `--max-loss`.

use super::values;
use crate::measure::units::{self, percent, si};
use crate::record::{Document, Note, NoteCode, Role, Run, Status};

#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Thresholds (exit status 3)")]
pub struct Thresholds {
    /// The lowest rate that passes
    #[arg(long, value_name = "RATE", value_parser = values::finite_pps)]
    pub min_pps: Option<f64>,
    /// The highest loss that passes, such as 0.5%
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    pub max_loss: Option<f64>,
}

impl Thresholds {
    /// Notes each breach of a threshold in its run, and returns them all.
    pub fn judge(&self, document: &mut Document) -> Vec<String> {
        let mut all = Vec::new();
        for run in document
            .runs
            .iter_mut()
            .filter(|run| run.status == Status::Complete && run.role != Role::Load)
        {
            let breaches = self.breaches(run);
            run.notes.extend(breaches.iter().map(|breach| Note::new(NoteCode::Threshold, breach)));
            all.extend(breaches);
        }
        all
    }

    /// How `run` falls short. A figure that was not measured does not pass.
    fn breaches(&self, run: &Run) -> Vec<String> {
        let rate = run.metric.as_ref().map(|metric| metric.value);
        let slow =
            self.min_pps.filter(|&least| rate.is_none_or(|rate| rate < least)).map(|least| {
                format!(
                    "the rate, {}, is below --min-pps {}",
                    rate.map_or("too short to measure".into(), |rate| si(rate, "pps")),
                    si(least, "pps")
                )
            });
        let loss = loss(run);
        let lossy = self.max_loss.filter(|&most| loss.is_none_or(|loss| loss > most)).map(|most| {
            format!(
                "the loss, {}, is above --max-loss {}",
                loss.map_or("all or unknown".into(), percent),
                percent(most)
            )
        });
        slow.into_iter().chain(lossy).collect()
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
