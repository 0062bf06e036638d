//! Where `xdpbench iperf3` writes: iperf3's output, our notes on standard error, and our own
//! result.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::cli::flags::tags::Tags;
use crate::cli::output::print;
use crate::cli::output::result_file::{ResultFile, new_document};
use crate::host::machine::sudo;
use crate::host::system;
use crate::iperf3::context::Printer;
use crate::iperf3::test::{ServerOutput, Test, VERSION};
use crate::iperf3::text::{self, Text, Unit};
use crate::iperf3::{json, runs};
use crate::sys::{local_time, signal};
use results::error::{Context, Error, Result};
use results::record::{Document, System};
use results::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Text,
    Json,
    /// One event per line and then, if asked for, the whole document.
    JsonStream {
        with_document: bool,
    },
}

pub struct Style {
    pub layout: Layout,
    pub unit: Unit,
    pub is_verbose: bool,
    /// The format of the time in front of each line of text.
    pub timestamps: Option<CString>,
    /// Follows the time.
    pub title: Option<String>,
}

pub struct Iperf3Sink {
    style: Style,
    log: Option<File>,
    result_path: Option<PathBuf>,
    state: Mutex<State>,
}

struct State {
    result: Document,
    /// The port to announce again after each test.
    port: Option<u16>,
    has_shown_an_error: bool,
    /// The first failure to write.
    write_error: Option<Error>,
}

impl Iperf3Sink {
    pub fn open(
        style: Style,
        log: Option<&Path>,
        result_path: Option<&Path>,
        tags: &Tags,
    ) -> Result<Self> {
        result_path.map(ResultFile::check).transpose()?;
        let append = |path: &Path| {
            let owner = sudo::owner_for(path).filter(|_| !path.exists() && !path.is_symlink());
            let file = File::options().create(true).append(true).open(path);
            let file = file.inspect(|file| sudo::give(file, owner));
            file.context(format!("unable to open log file {}", path.display()))
        };
        let mut result = new_document();
        result.systems.extend(result_path.map(|_| system::describe(None, None)));
        tags.add_to(&mut result.systems);
        Ok(Self {
            style,
            log: log.map(append).transpose()?,
            result_path: result_path.map(Into::into),
            state: Mutex::new(State {
                result,
                port: None,
                has_shown_an_error: false,
                write_error: None,
            }),
        })
    }

    /// The lines with which `-V` starts.
    pub fn introduce(&self) {
        self.print_verbose(&format!("{VERSION}\n{}\n", system_info()));
    }

    pub fn print_verbose(&self, lines: &str) {
        if self.style.is_verbose {
            self.print_text(|| lines.into());
        }
    }

    pub fn listen(&self, port: u16, repeatedly: bool) {
        self.state().port = repeatedly.then_some(port);
        self.print_text(|| text::listening(port));
    }

    pub fn has_shown_an_error(&self) -> bool {
        self.state().has_shown_an_error
    }

    pub fn close(self) -> Result<()> {
        self.state().write_error.take().map_or(Ok(()), Err)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember_error(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.state().write_error.get_or_insert(error);
        }
    }

    fn print(&self, text: &str) {
        self.remember_error(match self.log.as_ref() {
            Some(mut log) => log.write_all(text.as_bytes()).context("writing the log file"),
            None => print::stdout(text),
        });
    }

    fn print_text(&self, text: impl FnOnce() -> String) {
        if self.style.layout == Layout::Text {
            let prefix = self.prefix();
            let lines: String = text().lines().map(|line| format!("{prefix}{line}\n")).collect();
            self.print(&lines);
        }
    }

    fn prefix(&self) -> String {
        let time = self.style.timestamps.as_deref().map(local_time::format);
        let title = self.style.title.as_ref().map(|title| format!("{title}:  "));
        time.into_iter().chain(title).collect()
    }

    fn print_event(&self, name: &str, data: impl FnOnce() -> serde_json::Value) {
        if matches!(self.style.layout, Layout::JsonStream { .. }) {
            self.print(&json::event(name, &data()));
        }
    }

    fn text<'a>(&self, test: &'a Test) -> Text<'a> {
        Text { test, unit: self.style.unit, is_verbose: self.style.is_verbose }
    }

    /// A server's file grows by each test.
    fn save(&self, test: &Test, path: &Path) -> Result<()> {
        let result = &mut self.state().result;
        let known = result.systems.iter().skip(1).position(|system| system.label == test.host);
        let remote = known.map_or(result.systems.len(), |index| index + 1);
        let runs = runs::runs(test, result.runs.last().map_or(0, |run| run.group + 1), remote);
        if runs.is_empty() {
            if !test.at_server && path.is_file() {
                let path = path.display();
                print::stderr_verbatim(&format!(
                    "xdpbench: nothing was measured, so {path} still holds an earlier result"
                ));
            }
            return Ok(());
        } else if known.is_none() {
            result.systems.push(System { label: test.host.clone(), ..System::default() });
        }
        result.runs.extend(runs);
        ResultFile::check(path)?.save(&print::to_json(result)?)
    }
}

/// What `uname` says.
pub fn system_info() -> String {
    let uname = rustix::system::uname();
    let parts =
        [uname.sysname(), uname.nodename(), uname.release(), uname.version(), uname.machine()];
    parts.map(|part| part.to_string_lossy()).join(" ")
}

fn document(test: &Test) -> serde_json::Value {
    json::document(test, &system_info())
}

impl Printer for Iperf3Sink {
    fn connecting(&self, test: &Test) {
        self.print_text(|| self.text(test).connecting());
    }

    fn started(&self, test: &Test) {
        self.print_text(|| self.text(test).streams());
        self.print_event("start", || json::start(test, &system_info()));
    }

    fn interval(&self, test: &Test) {
        signal::notice_closed_output();
        if let Some(latest) =
            test.directions.first().and_then(|it| it.intervals.len().checked_sub(1))
        {
            self.print_text(|| self.text(test).interval(latest));
            self.print_event("interval", || json::interval(test, latest));
        }
    }

    fn finished(&self, test: &Test) {
        if matches!(self.style.layout, Layout::JsonStream { .. }) {
            self.print(&json::last_events(test));
        }
        if matches!(self.style.layout, Layout::Json | Layout::JsonStream { with_document: true }) {
            self.print(&format!("{:#}\n", document(test)));
        }
        self.print_text(|| self.text(test).summary());
        for warning in &test.warnings {
            print::stderr_verbatim(&format!("xdpbench: {warning}"));
        }
        for note in runs::printed_notes(test) {
            print::stderr_verbatim(&format!("xdpbench: {}", note.message));
        }
        if let Some(error) = test.error_line() {
            self.state().has_shown_an_error = true;
            self.log(&format!("iperf3: {error}"));
        }
        if let Some(path) = &self.result_path {
            self.remember_error(self.save(test, path));
        }
        let port = self.state().port;
        self.print_text(|| port.map(text::listening).unwrap_or_default());
    }

    fn transcript(&self, test: &Test) -> ServerOutput {
        match self.style.layout {
            Layout::Text => ServerOutput::Text(self.text(test).whole()),
            Layout::Json | Layout::JsonStream { .. } => ServerOutput::Json(document(test)),
        }
    }

    fn log(&self, line: &str) {
        print::stderr_verbatim(&format!("{}{line}", self.prefix()));
        if self.log.is_some() {
            self.print_text(|| printable(line));
        }
    }

    fn is_broken(&self) -> bool {
        self.state().write_error.is_some()
    }
}
