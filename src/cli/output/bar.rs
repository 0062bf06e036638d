//! A progress bar on a terminal, and one line per step anywhere else.

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::print;
use crate::measure::text::printable;

#[derive(Default)]
pub struct Bar(Option<ProgressBar>);

impl Bar {
    /// `total` may change from step to step. The bar goes away when `done` reaches it.
    pub fn show(&mut self, done: usize, total: usize, message: &str) {
        let is_first = self.0.is_none();
        let bar = self.0.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left  {wide_msg}");
            ProgressBar::new(0)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if is_first {
            bar.reset_eta(); // the steps so far took time that the bar did not see
        }
        bar.set_message(printable(message));
        if bar.is_hidden() {
            let is_timed = !is_first && done < total;
            let left = is_timed.then(|| format!(" ({} left)", HumanDuration(bar.eta())));
            print::stderr(&format!("[{done}/{total}] {message}{}", left.unwrap_or_default()));
        }
        if done >= total {
            self.0 = None;
        }
    }
}
