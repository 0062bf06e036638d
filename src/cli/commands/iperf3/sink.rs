//! Where `xdpbench iperf3` writes: iperf3's output, our notes on standard error, and our own
//! result.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::flags::Args;
use crate::cli::output::print;
use crate::cli::output::result_file::{ResultFile, new_document};
use crate::host::machine::sudo;
use crate::host::system;
use crate::iperf3::context::Printer;
use crate::iperf3::test::{Iperf3Test, ServerOutput, VERSION, system_info};
use crate::iperf3::text::{self, Text};
use crate::iperf3::{json, runs};
use crate::sys::{local_time, signal};
use results::error::{Context, Error, Result};
use results::record::{Document, System};
use results::text::printable;

pub struct Iperf3Sink<'a> {
    args: &'a Args,
    log: Option<File>,
    result: Mutex<Document>,
    has_shown_an_error: AtomicBool,
    /// The first failure to write.
    write_error: OnceLock<Error>,
}

impl<'a> Iperf3Sink<'a> {
    pub fn open(args: &'a Args) -> Result<Self> {
        args.output.as_deref().map(ResultFile::check).transpose()?;
        let append = |path: &Path| {
            let owner = sudo::owner_for(path).filter(|_| !path.exists() && !path.is_symlink());
            let file = File::options().create(true).append(true).open(path);
            let file = file.inspect(|file| sudo::give(file, owner));
            file.context(format!("unable to open log file {}", path.display()))
        };
        let mut result = new_document();
        result.systems.extend(args.output.is_some().then(|| system::describe(None, None)));
        args.tags.add_to(&mut result.systems);
        Ok(Self {
            args,
            log: args.logfile.as_deref().map(append).transpose()?,
            result: result.into(),
            has_shown_an_error: false.into(),
            write_error: OnceLock::new(),
        })
    }

    /// The lines with which `-V` starts.
    pub fn introduce(&self) {
        self.print_verbose(&format!("{VERSION}\n{}\n", system_info()));
    }

    pub fn print_verbose(&self, lines: &str) {
        if self.args.verbose {
            self.print_text(|| lines.into());
        }
    }

    pub fn print_listening(&self) {
        self.print_text(|| text::listening(self.args.port));
    }

    /// Whether any test failed.
    pub fn close(self) -> Result<bool> {
        self.write_error.into_inner().map_or(Ok(self.has_shown_an_error.into_inner()), Err)
    }

    fn remember_error(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.write_error.get_or_init(|| error);
        }
    }

    fn print(&self, text: &str) {
        self.remember_error(match self.log.as_ref() {
            Some(mut log) => log.write_all(text.as_bytes()).context("writing the log file"),
            None => print::stdout(text),
        });
    }

    fn print_text(&self, text: impl FnOnce() -> String) {
        if self.args.is_text() {
            let prefix = self.prefix();
            let lines: String = text().lines().map(|line| format!("{prefix}{line}\n")).collect();
            self.print(&lines);
        }
    }

    fn prefix(&self) -> String {
        let time = self.args.timestamps.as_deref().map(local_time::format);
        let title = self.args.client_flags.title.as_ref().map(|title| format!("{title}:  "));
        time.into_iter().chain(title).collect()
    }

    fn print_event(&self, name: &str, data: impl FnOnce() -> serde_json::Value) {
        if self.args.json_stream {
            self.print(&json::event(name, &data()));
        }
    }

    fn text<'t>(&self, test: &'t Iperf3Test) -> Text<'t> {
        Text { test, unit: self.args.format, is_verbose: self.args.verbose }
    }

    /// A server's file grows by each test.
    fn save(&self, test: &Iperf3Test, path: &Path) -> Result<()> {
        let result = &mut *self.result.lock();
        let known = result.systems.iter().skip(1).position(|system| system.label == test.host);
        let remote = known.map_or(result.systems.len(), |index| index + 1);
        let runs = runs::runs(test, result.runs.last().map_or(0, |run| run.group + 1), remote);
        if runs.is_empty() {
            if !test.at_server && path.is_file() {
                let path = path.display();
                warn(format!("nothing was measured, so {path} still holds an earlier result"));
            }
            return Ok(());
        } else if known.is_none() {
            result.systems.push(System { label: test.host.clone(), ..System::default() });
        }
        result.runs.extend(runs);
        ResultFile::check(path)?.save(&print::to_json(result)?)
    }
}

/// A line of ours, which iperf3 would not print.
pub fn warn(line: impl Display) {
    print::stderr_verbatim(&format!("xdpbench: {line}"));
}

impl Printer for Iperf3Sink<'_> {
    fn connecting(&self, test: &Iperf3Test) {
        self.print_text(|| self.text(test).connecting());
    }

    fn started(&self, test: &Iperf3Test) {
        self.print_text(|| self.text(test).streams());
        self.print_event("start", || json::start(test));
    }

    fn interval(&self, test: &Iperf3Test) {
        signal::notice_closed_output();
        if let Some(latest) = test.interval_count().checked_sub(1) {
            self.print_text(|| self.text(test).interval(latest));
            self.print_event("interval", || json::interval(test, latest));
        }
    }

    fn finished(&self, test: &Iperf3Test) {
        let Args { json, json_stream, json_stream_full_output, .. } = *self.args;
        if json_stream {
            self.print(&json::last_events(test));
        }
        let wants_document = if json_stream { json_stream_full_output } else { json };
        if wants_document {
            self.print(&format!("{:#}\n", json::document(test)));
        }
        self.print_text(|| self.text(test).summary());
        test.warnings.iter().for_each(warn);
        runs::printed_notes(test).for_each(|note| warn(note.message));
        if let Some(error) = test.error_line() {
            self.has_shown_an_error.store(true, Ordering::Relaxed);
            self.log(&format!("iperf3: {error}"));
        }
        if let Some(path) = &self.args.output {
            self.remember_error(self.save(test, path));
        }
        if test.at_server && !self.args.server_flags.one_off {
            self.print_listening();
        }
    }

    fn transcript(&self, test: &Iperf3Test) -> ServerOutput {
        match self.args.is_text() {
            true => ServerOutput::Text(self.text(test).whole()),
            false => ServerOutput::Json(json::document(test)),
        }
    }

    fn log(&self, line: &str) {
        print::stderr_verbatim(&format!("{}{line}", self.prefix()));
        if self.log.is_some() {
            self.print_text(|| printable(line));
        }
    }

    fn is_broken(&self) -> bool {
        self.write_error.get().is_some()
    }
}
