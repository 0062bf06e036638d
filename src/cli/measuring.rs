//! What all measuring commands share: the output flags, running the cases, and the exit status.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::barred::Barred;
use super::flags::Repeat;
use super::result_file::ResultFile;
use super::screen::{Format, Screen};
use super::thresholds::Thresholds;
use super::{BELOW_THRESHOLD, FAILED, output};
use crate::campaign::variants::Variants;
use crate::campaign::{Audience, Campaign, Case};
use crate::error::{Context, Error, Result};
use crate::measure::units;
use crate::record::{Document, Status};
use crate::report::{cases, comparison, comparison_text, cost};
use crate::sys::signal;
use crate::trial::drive::Timing;

/// How long a receiver on this host waits for the next late packet.
pub const LOCAL_DRAIN: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Time between progress lines [default: 1]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time)]
    interval: Option<Duration>,
    /// Print the result as one JSON document
    #[arg(long)]
    json: bool,
    /// Print a line of JSON for each interval, then the result
    #[arg(long, conflicts_with = "json")]
    json_stream: bool,
    /// Save the result as JSON
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// This system's name in reports [default: its kernel release]
    #[arg(long)]
    pub label: Option<String>,
    /// Sample the kernel, and show where its time went by function and by group
    #[arg(long)]
    pub profile: bool,
    /// Begin at this moment, in Unix seconds or as 2030-01-31T12:00:00Z, to start hosts together
    #[arg(long, value_name = "TIME", value_parser = moment, help_heading = "Duration")]
    start_at: Option<SystemTime>,
}

fn moment(text: &str) -> Result<SystemTime, String> {
    const YEAR_10000: f64 = 253_402_300_800.0;
    let seconds = text.parse().ok().filter(|seconds| (0.0..YEAR_10000).contains(seconds));
    let moment = seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs_f64(seconds));
    moment
        .or_else(|| humantime::parse_rfc3339(text).ok())
        .ok_or_else(|| "write Unix seconds, or a time in UTC such as 2030-01-31T12:00:00Z".into())
}

/// How a command runs and shows its cases.
pub struct Manner {
    pub repeats: u32,
    pub variants: Variants,
    pub warmup: Duration,
    pub drain: Duration,
    pub thresholds: Thresholds,
    /// Each trial gets its intervals and a summary, rather than a line.
    pub in_full: bool,
    /// A progress bar takes the place of those lines.
    pub has_bar: bool,
    /// A signal is the command's normal end.
    pub runs_until_stopped: bool,
}

impl Manner {
    pub fn new(repeats: u32, warmup: Duration) -> Self {
        Self {
            repeats,
            variants: Variants::default(),
            warmup,
            drain: LOCAL_DRAIN,
            thresholds: Thresholds::default(),
            in_full: true,
            has_bar: false,
            runs_until_stopped: false,
        }
    }

    /// For a command with `--repeat`, `--variant` and `--restore`.
    pub fn repeating(repeat: &Repeat, warmup: Duration) -> Result<Self> {
        Ok(Self { variants: repeat.variants()?, ..Self::new(repeat.repeat, warmup) })
    }
}

/// A command whose output is known to be writable, and which signals no longer kill.
pub struct Measuring<'a> {
    flags: &'a Output,
    file: Option<ResultFile>,
}

impl Output {
    pub fn prepare(&self) -> Result<Measuring<'_>> {
        let file = self.output.as_deref().map(ResultFile::check).transpose()?;
        signal::catch()?;
        Ok(Measuring { flags: self, file })
    }

    fn format(&self) -> Format {
        match (self.json, self.json_stream) {
            (true, _) => Format::Json,
            (_, true) => Format::JsonStream,
            _ => Format::Text,
        }
    }
}

impl Measuring<'_> {
    pub fn run(self, cases: &[Box<dyn Case + '_>], manner: &Manner) -> Result<ExitCode> {
        let in_full = manner.in_full || self.flags.interval.is_some();
        let mut screen = Screen::new(self.flags.format(), in_full);
        let mut barred;
        let audience: &mut dyn Audience = if manner.has_bar && !in_full {
            barred = Barred::new(&mut screen);
            &mut barred
        } else {
            &mut screen
        };

        let mut campaign = Campaign {
            document: super::new_document(),
            errors: Vec::new(),
            timing: Timing {
                warmup: manner.warmup,
                interval: self.flags.interval.unwrap_or(Duration::from_secs(1)),
                drain: manner.drain,
                start_at: self.flags.start_at,
            },
            audience,
            label: self.flags.label.clone(),
            wants_profile: self.flags.profile,
            was_cut_short: false,
            has_more: false,
            kept_programs: None,
        };
        campaign.run(cases, manner.repeats, &manner.variants);
        let Campaign { mut document, mut errors, was_cut_short, .. } = campaign;
        errors.dedup();

        if document.runs.iter().all(|run| run.status == Status::Unavailable) {
            // Nothing was measured, so no earlier result is overwritten.
            self.print_json(&document)?;
            // Of the cases' errors, the first says enough. Those of the user's commands are all told.
            let reasons = reasons_unavailable(&document);
            let mut is_first = true;
            errors.retain(|error| {
                !reasons.contains(&error.to_string()) || std::mem::take(&mut is_first)
            });
            let last = errors.pop();
            errors.iter().for_each(output::print_error);
            return match (last, super::interrupted().filter(|_| was_cut_short)) {
                (Some(error), _) => Err(error),
                (None, Some(status)) => Ok(status),
                (None, None) => Err(Error::new(reasons.join(". "))),
            };
        }
        let breaches = manner.thresholds.judge(&mut document);
        let is_single = document.runs.iter().all(|run| run.group == 0);
        let table = if is_single && in_full {
            String::new()
        } else {
            format!("\n{}", cases::render(&document))
        };
        let verdicts = comparison::of_variants(&document, &comparison::Options::default())
            .map(|comparison| format!("\n{}", comparison_text::render(&comparison)))
            .unwrap_or_default();
        if self.flags.format() != Format::Text {
            verdicts.lines().for_each(output::eprint);
        }
        let text = table + &cost::explanation(&document) + &verdicts;
        errors.extend(self.deliver(&document, &text).err());

        let is_an_error = |reason: &String| errors.iter().any(|error| error.to_string() == *reason);
        reasons_unavailable(&document)
            .iter()
            .filter(|reason| !is_an_error(reason))
            .for_each(|reason| output::eprint(&format!("note: {reason}")));
        errors.iter().for_each(output::print_error);
        breaches.iter().for_each(|breach| output::eprint(&format!("threshold: {breach}")));

        let has_failed =
            !errors.is_empty() || document.runs.iter().any(|run| run.status == Status::Failed);
        let was_cut_short = was_cut_short
            || cases.len() > 1
            || document.runs.iter().any(|run| run.status == Status::Interrupted);
        let interrupted =
            super::interrupted().filter(|_| was_cut_short && !manner.runs_until_stopped);
        Ok(interrupted.unwrap_or(ExitCode::from(if has_failed {
            FAILED
        } else if breaches.is_empty() {
            0
        } else {
            BELOW_THRESHOLD
        })))
    }

    /// Saves and prints the result. If it cannot be saved, it is printed, so that it is not lost.
    fn deliver(mut self, document: &Document, text: &str) -> Result<()> {
        let json = output::json(document)?;
        let saved = self.file.take().map_or(Ok(()), |file| file.save(&json));
        let printed = match self.flags.format() {
            Format::Text if saved.is_err() => output::print(&format!("{text}{json}")),
            Format::Text => output::print(text),
            Format::Json | Format::JsonStream => self.print_json(document),
        };
        saved.and(printed)
    }

    fn print_json(&self, document: &Document) -> Result<()> {
        match self.flags.format() {
            Format::Text => Ok(()),
            Format::Json => output::print_json(document),
            Format::JsonStream => {
                output::print(&(serde_json::to_string(document).context("writing JSON")? + "\n"))
            }
        }
    }
}

fn reasons_unavailable(document: &Document) -> Vec<String> {
    let mut reasons = Vec::new();
    for note in document
        .runs
        .iter()
        .filter(|run| run.status == Status::Unavailable)
        .flat_map(|run| &run.notes)
    {
        if !reasons.contains(&note.message) {
            reasons.push(note.message.clone());
        }
    }
    reasons
}
