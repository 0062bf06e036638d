//! The flags that turn a comparison into an exit status, and into other programs' formats.

use std::process::ExitCode;

use crate::cli::exit::{BELOW_THRESHOLD, BISECT_BAD, BISECT_SKIP, FAILED};
use crate::cli::output::print;
use results::analysis::comparison::{self, Comparison, Options};
use results::analysis::outcome::Outcome;
use results::error::{Error, Result};
use results::report::export::checks::{junit, ktap};
use results::report::page::checks::{Checks, FAILURES};
use results::report::render::{markdown, terminal};
use results::report::sections::Page;
use results::units::parse_percent;

#[derive(clap::Args)]
pub struct Gate {
    /// The least change that matters [default: 2%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Exit with 3 if a workload is slower, failed or is missing, or if auto fell back to another engine
    #[arg(long)]
    fail_on_regression: bool,
    /// The same, and also if a workload is inconclusive
    #[arg(long)]
    strict: bool,
    /// A workload that was removed on purpose: its name, or parts of it such as 'veth, 1472 B'. Give it once for each
    #[arg(long, value_name = "WORKLOAD")]
    allow_missing: Vec<String>,
}

#[derive(clap::Args)]
pub struct RegressionFlags {
    #[command(flatten)]
    pub gate: Gate,
    /// Exit for `git bisect run`: 0 good, 1 slower, 125 cannot be judged, 128 stop
    #[arg(long, conflicts_with = "fail_on_regression")]
    bisect: bool,
}

/// Whose fault it is that there is no verdict.
pub enum NoVerdict {
    /// The command line, the host or the base. Another commit would do no better.
    SetUp(Error),
    NewSide(Error),
}

impl From<Error> for NoVerdict {
    fn from(error: Error) -> Self {
        Self::SetUp(error)
    }
}

impl Gate {
    pub fn threshold(&self) -> f64 {
        self.threshold.unwrap_or(comparison::DEFAULT_THRESHOLD)
    }

    pub fn is_on(&self) -> bool {
        self.fail_on_regression || self.strict
    }

    /// `checks`, as these flags judge them.
    pub fn apply(&self, mut checks: Checks) -> Checks {
        checks.is_strict = self.strict;
        checks.allow_missing(&self.allow_missing);
        checks
    }

    pub fn status(&self, checks: &Checks) -> ExitCode {
        ExitCode::from(if self.is_on() && checks.has_failure() { BELOW_THRESHOLD } else { 0 })
    }
}

impl RegressionFlags {
    pub fn options(&self) -> Options {
        Options { threshold: self.gate.threshold(), ..Options::default() }
    }

    pub fn is_given(&self) -> bool {
        self.gate.threshold.is_some()
            || !self.gate.allow_missing.is_empty()
            || self.decides_status()
    }

    pub fn decides_status(&self) -> bool {
        self.gate.is_on() || self.bisect
    }

    pub fn is_bisecting(&self) -> bool {
        self.bisect
    }

    pub fn checks(&self, comparison: &Comparison) -> Checks {
        self.gate.apply(Checks::of_comparison(comparison))
    }

    /// `is_whole` says that nothing failed on the way to the comparison.
    pub fn status(&self, checks: &Checks, is_whole: bool) -> ExitCode {
        ExitCode::from(match self.bisect {
            true if checks.has(Outcome::Slower) => BISECT_BAD,
            true if !is_whole || checks.has_doubt() => BISECT_SKIP,
            true => 0,
            false if self.gate.is_on() && checks.has_regression() => BELOW_THRESHOLD,
            false if !is_whole => FAILED,
            false => return self.gate.status(checks),
        })
    }

    /// Under `--bisect`, an error that is returned stops the bisection.
    pub fn without_verdict(&self, failure: NoVerdict) -> Result<ExitCode> {
        match failure {
            NoVerdict::NewSide(error) if self.bisect => {
                print::error(&error);
                Ok(ExitCode::from(BISECT_SKIP))
            }
            NoVerdict::NewSide(error) | NoVerdict::SetUp(error) => Err(error),
        }
    }
}

/// The formats that `compare` and `history` share.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Formats {
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print Markdown, for a pull request
    #[arg(long, group = "format")]
    markdown: bool,
    /// Print JUnit XML
    #[arg(long, group = "format")]
    junit: bool,
    /// Print KTAP, as the kernel's tests do
    #[arg(long, group = "format")]
    ktap: bool,
}

impl Formats {
    pub fn is_markdown(&self) -> bool {
        self.markdown
    }

    /// Text ends with the summary. With another format, it goes to standard error if a check is
    /// in doubt. A gate that fails says why.
    pub fn print(
        &self,
        command: &str,
        json: &impl serde::Serialize,
        page: impl FnOnce() -> Page,
        checks: &Checks,
        gate: &Gate,
    ) -> Result<()> {
        let failures = if gate.is_on() { checks.failures() } else { Vec::new() };
        let page = || {
            let mut page = page();
            page.add_list(FAILURES, failures.clone());
            page
        };
        let summary = format!("Result: {}.", checks.summary());
        if self.json {
            print::json(json)?;
        } else if self.markdown {
            print::stdout(&markdown::render(
                &page().led_by(format!("xdpbench: {}", checks.summary())),
            ))?;
        } else if self.junit {
            print::stdout(&junit(checks, &format!("xdpbench.{command}")))?;
        } else if self.ktap {
            print::stdout(&ktap(checks))?;
        } else {
            return print::text(&format!("{}\n{summary}\n", terminal::render(&page())));
        }
        if checks.has_doubt() {
            failures.iter().for_each(|failure| print::stderr(failure));
            print::stderr(&summary);
        }
        Ok(())
    }
}
