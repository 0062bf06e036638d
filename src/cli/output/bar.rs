//! Progress in place on a terminal, and one line per step anywhere else.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::print;
use results::text::printable;

/// The bar's positions.
const STEPS: f64 = 10_000.0;
const ONE_LINE: &str = "{bar:24} {percent:>3}%, {eta} left  {wide_msg}";
const WITH_OWN_TIME: &str = "{bar:24} {percent:>3}%, {wide_msg}";
const WITH_LINES: &str = "{bar:24} {percent:>3}%  {elapsed}\n{msg}";
const WITHOUT_END: &str = "{elapsed}\n{msg}";

#[derive(Default)]
pub struct Bar(Option<ProgressBar>);

impl Bar {
    /// `total` may change from step to step. The bar goes away when `done` reaches it.
    pub fn show(&mut self, done: usize, total: usize, message: &str) {
        let is_first = self.0.is_none();
        let bar = self.advance(done as f64 / total.max(1) as f64, message);
        if bar.is_hidden() {
            let is_timed = !is_first && done < total;
            let left = is_timed.then(|| format!(" ({} left)", HumanDuration(bar.eta())));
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
        let bar = self.at(ONE_LINE, share);
        bar.set_message(printable(message));
        bar
    }

    /// The same where the time that is left is known better than the bar could guess it.
    pub fn count_down(&mut self, share: f64, left: Duration, message: &str) {
        let unit = if left.as_secs() < 600 { 1 } else { 60 };
        let left = humantime::format_duration(Duration::from_secs(left.as_secs() / unit * unit));
        self.at(WITH_OWN_TIME, share).set_message(printable(&format!("{left} left  {message}")));
    }

    /// The same with `lines` below it. Without `share`, the end is not known.
    pub fn show_lines(&mut self, share: Option<f64>, lines: &str) {
        let template = if share.is_some() { WITH_LINES } else { WITHOUT_END };
        self.at(template, share.unwrap_or(0.0)).set_message(print::fitted(lines));
    }

    fn at(&mut self, template: &str, share: f64) -> &ProgressBar {
        let is_first = self.0.is_none();
        let new = || ProgressBar::new(STEPS as u64).with_finish(ProgressFinish::AndClear);
        let bar = self.0.get_or_insert_with(new);
        let style = ProgressStyle::with_template(template);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_position((STEPS * share) as u64);
        if is_first {
            bar.reset_eta(); // the steps so far took time that the bar did not see
        }
        bar
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    /// Lets `print` write above the bar.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
