//! Progress in place on a terminal, and one line per step anywhere else.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::print;
use results::text::printable;

/// The bar's positions.
const STEPS: f64 = 10_000.0;
const ONE_LINE: &str = "{bar:24} {percent:>3}%{wide_msg}";
const WITH_LINES: &str = "{bar:24} {percent:>3}%  {elapsed}\n{msg}";
const WITHOUT_END: &str = "{elapsed}\n{msg}";

#[derive(Default)]
pub struct Bar {
    bar: Option<ProgressBar>,
    /// What was done before the bar appeared, in time that it did not see.
    first_share: f64,
}

/// At the mean pace. indicatif's own estimate grows to days during one long step.
fn time_left(elapsed: Duration, first_share: f64, share: f64) -> Option<Duration> {
    let seconds = elapsed.as_secs_f64() * (1.0 - share) / (share - first_share);
    Duration::try_from_secs_f64(seconds).ok().filter(|_| share > first_share)
}

impl Bar {
    /// `total` may change from step to step. The bar goes away when `done` reaches it.
    pub fn show(&mut self, done: usize, total: usize, message: &str) {
        let share = done as f64 / total.max(1) as f64;
        if self.advance(share, message).is_hidden() {
            let left = self.left(share).filter(|_| done < total);
            let left = left.map(|left| format!(" ({left} left)"));
            print::stderr(&format!("[{done}/{total}] {message}{}", left.unwrap_or_default()));
        }
        if done >= total {
            self.clear();
        }
    }

    /// The same for steps that are too many for a line each, so that only every fifth part gets one.
    pub fn show_share(&mut self, before: Option<f64>, share: f64, message: &str) {
        let fifth = |share: f64| (5.0 * share) as u32;
        if self.advance(share, message).is_hidden() && fifth(share) > before.map_or(0, fifth) {
            print::stderr(&format!("[{:.0}%] {message}", 100.0 * share));
        }
        if share >= 1.0 {
            self.clear();
        }
    }

    /// Shows only on a terminal.
    pub fn advance(&mut self, share: f64, message: &str) -> &ProgressBar {
        let left = self.left(share).map(|left| format!(", {left:#} left")).unwrap_or_default();
        let bar = self.at(ONE_LINE, share);
        bar.set_message(printable(&format!("{left}  {message}")));
        bar
    }

    fn left(&self, share: f64) -> Option<HumanDuration> {
        time_left(self.bar.as_ref()?.elapsed(), self.first_share, share).map(HumanDuration)
    }

    /// The same where the time that is left is known better than the bar could guess it.
    pub fn count_down(&mut self, share: f64, left: Duration, message: &str) {
        let unit = if left.as_secs() < 600 { 1 } else { 60 };
        let left = humantime::format_duration(Duration::from_secs(left.as_secs() / unit * unit));
        self.at(ONE_LINE, share).set_message(printable(&format!(", {left} left  {message}")));
    }

    /// The same with `lines` below it. Without `share`, the end is not known.
    pub fn show_lines(&mut self, share: Option<f64>, lines: &str) {
        let template = if share.is_some() { WITH_LINES } else { WITHOUT_END };
        self.at(template, share.unwrap_or(0.0)).set_message(print::fitted(lines));
    }

    fn at(&mut self, template: &str, share: f64) -> &ProgressBar {
        if self.bar.is_none() {
            self.first_share = share;
        }
        let new = || ProgressBar::new(STEPS as u64).with_finish(ProgressFinish::AndClear);
        let bar = self.bar.get_or_insert_with(new);
        let style = ProgressStyle::with_template(template);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_position((STEPS * share) as u64);
        bar
    }

    pub fn clear(&mut self) {
        self.bar = None;
    }

    /// Lets `print` write above the bar.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_at_the_mean_pace_and_unknown_before_any_progress() {
        let left = |first, share| time_left(Duration::from_secs(60), first, share);
        assert_eq!(left(0.25, 0.5), Some(Duration::from_secs(120)));
        assert_eq!([left(0.0, 0.0), left(0.5, 0.25)], [None; 2]);
    }
}
