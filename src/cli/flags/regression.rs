//! The flags that turn a comparison into an exit status.

use std::process::ExitCode;

use crate::cli::exit::{BELOW_THRESHOLD, FAILED};
use crate::cli::output::print;
use crate::error::{Error, Result};
use crate::measure::units::parse_percent;
use crate::record::Status;
use crate::report::comparison::{self, Comparison, Options, Verdict};

/// What `git bisect run` takes for "bad" and for "cannot be tested".
const BISECT_BAD: u8 = 1;
const BISECT_SKIP: u8 = 125;

#[derive(clap::Args)]
pub struct RegressionFlags {
    /// The least change that matters [default: 2%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Exit with 3 if anything is slower
    #[arg(long)]
    fail_on_regression: bool,
    /// Exit for `git bisect run`: 0 good, 1 slower, 125 cannot be judged
    #[arg(long, conflicts_with = "fail_on_regression")]
    bisect: bool,
}

impl RegressionFlags {
    pub fn options(&self) -> Options {
        let threshold = self.threshold.unwrap_or(comparison::DEFAULT_THRESHOLD);
        Options { threshold, ..Options::default() }
    }

    pub fn is_given(&self) -> bool {
        self.threshold.is_some() || self.decides_status()
    }

    pub fn decides_status(&self) -> bool {
        self.fail_on_regression || self.bisect
    }

    /// `is_whole` says that nothing failed on the way to the comparison.
    pub fn status(&self, comparison: &Comparison, is_whole: bool) -> ExitCode {
        let is_slower = comparison.has(Verdict::Slower);
        ExitCode::from(match (self.bisect, is_slower) {
            (true, true) => BISECT_BAD,
            (true, false) if !is_whole || leaves_doubt(comparison) => BISECT_SKIP,
            (false, _) if !is_whole => FAILED,
            (false, true) if self.fail_on_regression => BELOW_THRESHOLD,
            _ => 0,
        })
    }

    /// To `git bisect run`, a failure's usual status would say "bad".
    pub fn without_verdict(&self, error: Error) -> Result<ExitCode> {
        if !self.bisect {
            return Err(error);
        }
        print::error(&error);
        Ok(ExitCode::from(BISECT_SKIP))
    }
}

fn leaves_doubt(comparison: &Comparison) -> bool {
    // The regression may be in just the workload that broke off.
    let broke_off = !comparison.unmatched.is_empty()
        && comparison.left_out.iter().any(|run| run.status != Some(Status::Unavailable));
    broke_off || comparison.has(Verdict::Inconclusive)
}
