//! Splitting a pasted log into tests, and giving each its command line and its system.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::Connection;
use super::headings::{Headings, Label};
use super::invocation::Invocation;
use super::row::{is_row, tags};
use super::runs::Runs;
use super::transfer::{Asked, Tool};
use super::{dialect, iperf2_text, iperf3_json, iperf3_text, lines};
use crate::error::{Error, Result};
use crate::record::Document;
use crate::text::{contains_any, regex};

/// Mail programs wrap at 64 columns or more, and the word that does not fit may be a long one.
const SHORTEST_WRAPPED_LINE: usize = 50;

#[derive(Default)]
pub struct Log {
    runs: Runs,
    headings: Headings,
    /// The command line and the version, which come before the test that they describe.
    invocation: Option<Invocation>,
    version: Option<String>,
    open: Option<Open>,
    /// The `--title` of the open test.
    title: Option<String>,
    /// The open tests of other titles, as clients that run side by side mix their lines.
    waiting: HashMap<Option<String>, Open>,
    /// The last timestamp and title, without digits.
    prefix: String,
    lookahead: dialect::Lookahead,
    has_iperf3_text: bool,
    /// The last line was an error message long enough to be wrapped.
    after_long_message: bool,
    /// `--get-server-output` shows the client's test a second time.
    in_server_output: bool,
    /// The `--json-stream` events so far as the document that `-J` writes, and their first line.
    events: Option<(Value, usize)>,
}

enum Open {
    /// With a label for each of its tests.
    Iperf2(iperf2_text::Session, Vec<Label>),
    Iperf3(iperf3_text::Test, Label),
}

impl Open {
    fn line(&self) -> usize {
        match self {
            Self::Iperf2(session, _) => session.common.line,
            Self::Iperf3(test, _) => test.common.line,
        }
    }
}

fn without_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}

impl Log {
    /// `ahead` is the file from this line on.
    pub fn read_line(&mut self, line: &str, number: usize, ahead: &str) {
        if let Some(prefix) = lines::prefix(line).filter(|_| !self.in_server_output) {
            self.prefix = without_digits(prefix);
            self.switch_to(lines::title(prefix));
        }
        if let Some((_, rest)) = line.split_once("iperf Done") {
            if let Some(Open::Iperf3(test, _)) = &mut self.open {
                test.done = true;
            }
            self.close();
            // Web pages lose the line break before the next heading.
            self.read_outside(rest.trim_start_matches(['.', ' ']));
        } else if let Some(invocation) = Invocation::find(line) {
            self.close_all();
            self.invocation = Some(invocation);
        } else if self.is_server_output(line) {
            self.in_server_output = true;
        } else if let Some(test) = iperf3_text::Test::start(line, number) {
            self.open_iperf3(test);
        } else if let Some(session) = iperf2_text::Session::start(line, number) {
            self.open_iperf2(session);
        } else if line.contains("Server listening on ") {
            self.close();
        } else {
            self.open_without_banner(line, number, ahead);
            self.read_inside(line, number);
        }
        self.after_long_message = line.len() >= SHORTEST_WRAPPED_LINE && line.contains("iperf3: ");
    }

    fn switch_to(&mut self, title: Option<&str>) {
        if title == self.title.as_deref() {
            return;
        }
        let previous = std::mem::replace(&mut self.title, title.map(str::to_owned));
        if let Some(open) = self.open.take() {
            self.waiting.insert(previous, open);
        }
        self.open = self.waiting.remove(&self.title);
    }

    fn is_server_output(&self, line: &str) -> bool {
        if self.in_server_output {
            return !line.contains("Connecting to host");
        }
        line.ends_with("Server output:")
            && matches!(&self.open, Some(Open::Iperf3(test, _)) if test.is_finished_client())
    }

    /// Opens a test if `line` is part of a table, but not of the open test's.
    fn open_without_banner(&mut self, line: &str, number: usize, ahead: &str) {
        if tags(line).next().is_none() {
            return;
        }
        let is_new = match &self.open {
            None => {
                is_row(line)
                    || Connection::parse(line).is_some()
                    || contains_any(line, &["] Interval", "] Server Report"])
            }
            Some(Open::Iperf3(test, _)) => {
                line.contains("connected with") || test.starts_next_test(line)
            }
            Some(Open::Iperf2(..)) => dialect::of_line(line) == Some(Tool::Iperf3),
        };
        if !is_new {
            return;
        }
        let tool = dialect::of_line(line)
            .or_else(|| self.lookahead.tool(ahead, !self.has_iperf3_text))
            .or(self.invocation.as_ref().map(|invocation| invocation.tool));
        match tool.unwrap_or_default() {
            Tool::Iperf2 => self.open_iperf2(iperf2_text::Session::headless(number)),
            Tool::Iperf3 => self.open_iperf3(iperf3_text::Test::headless(number)),
        }
    }

    fn read_inside(&mut self, line: &str, number: usize) {
        let is_taken = match &mut self.open {
            Some(Open::Iperf2(session, labels)) => {
                let is_taken = session.read(line, number) || !session.has_rows;
                if labels.len() < session.test_count() {
                    labels.push(self.headings.label());
                }
                is_taken
            }
            Some(Open::Iperf3(test, _)) => test.read(line, number) || test.is_starting(),
            None => false,
        };
        if !is_taken {
            self.read_outside(line);
        }
    }

    fn read_outside(&mut self, line: &str) {
        let version = regex!(r"(?:^|[:\d] )iperf (?:version )?(3\.\d\S*)(?: \(.*)?$");
        let message = regex!(
            r"(?i)^(?:iperf3?:|warning:)|(?:^|: )Time: |Control connection|Setting UDP|failed|refused"
        );
        // An empty line of iperf3's has the prefix too.
        let is_prefix = !self.prefix.is_empty() && without_digits(line) == self.prefix;
        if let Some(found) = version.captures(line) {
            self.version = Some(found[1].to_owned());
        } else if !is_prefix && !message.is_match(line) {
            self.headings.read(line, self.after_long_message);
        }
    }

    fn take_asked(&mut self) -> Option<Asked> {
        let asked = self.invocation.as_ref()?.asked.clone();
        self.invocation.take_if(|invocation| !invocation.repeats);
        asked
    }

    fn open_iperf3(&mut self, mut test: iperf3_text::Test) {
        self.close();
        self.has_iperf3_text = true;
        // A client's command is not that of a server's output pasted below it.
        let asked = if test.common.is_at_server() { None } else { self.take_asked() };
        test.set_context(asked, self.version.take());
        let mut label = self.headings.label();
        label.name = self.title.clone().unwrap_or(label.name);
        self.open = Some(Open::Iperf3(test, label));
    }

    fn open_iperf2(&mut self, mut session: iperf2_text::Session) {
        let mut label = None;
        if let Some(Open::Iperf2(open, labels)) = &mut self.open {
            if open.absorbs(&session) {
                return;
            } else if open.hand_over(&mut session) {
                label = labels.pop();
            }
        }
        self.close();
        session.common.asked = self.take_asked();
        self.open =
            Some(Open::Iperf2(session, vec![label.unwrap_or_else(|| self.headings.label())]));
    }

    fn close(&mut self) {
        self.in_server_output = false;
        if let Some(open) = self.open.take() {
            self.add(open);
        }
    }

    fn close_all(&mut self) {
        self.in_server_output = false;
        let all = std::mem::take(&mut self.waiting).into_values().chain(self.open.take());
        all.sorted_by_key(Open::line).for_each(|open| self.add(open));
    }

    fn add(&mut self, open: Open) {
        match open {
            Open::Iperf3(test, label) => self.runs.add(test.finish(), &label),
            Open::Iperf2(session, labels) => {
                for (transfers, label) in session.finish().zip(&labels) {
                    self.runs.add(transfers, label);
                }
            }
        }
    }

    /// Takes any JSON value, and ignores those that are not iperf3's.
    pub fn read_json(&mut self, mut value: Value, line: usize) -> Result<()> {
        let Some(event) = value["event"].as_str().map(str::to_owned) else {
            return self.add_json(value, line);
        };
        let data = value["data"].take();
        if event == "start" {
            let previous = self.end_events();
            self.events = Some((json!({ "start": data, "intervals": [] }), line));
            return previous;
        }
        let Some((document, _)) = &mut self.events else {
            if event != "end" {
                return Ok(());
            }
            return Err(Error::new(format!("line {line}: an iperf3 test ends that has no start"))
                .remedy("give the --json-stream from its \"start\" event on"));
        };
        match (event.as_str(), document["intervals"].as_array_mut()) {
            ("interval", Some(intervals)) => intervals.push(data),
            ("end" | "error", _) => document[event] = data,
            _ => {}
        }
        Ok(())
    }

    /// Makes a test of the `--json-stream` events so far.
    pub fn end_events(&mut self) -> Result<()> {
        self.events.take().map_or(Ok(()), |(document, line)| self.add_json(document, line))
    }

    fn add_json(&mut self, value: Value, line: usize) -> Result<()> {
        // A server's last document, or a refused client's, has an error and no test.
        if value.pointer("/start/test_start").is_none() {
            return Ok(());
        }
        self.close_all();
        let mut label = self.headings.label();
        let asked = self.take_asked();
        let test = iperf3_json::Test::deserialize(value).map_err(|error| {
            Error::new(format!("in the iperf3 test that starts on line {line}: {error}"))
                .remedy("use the file as iperf3 wrote it, of a TCP or UDP test")
        })?;
        label.kernel = test.kernel().map(str::to_owned).or(label.kernel);
        label.name = test.title.clone().unwrap_or(label.name);
        let mut transfers = test.transfers(line);
        for transfer in &mut transfers {
            transfer.asked = transfer.asked.take().or(asked.clone());
        }
        self.runs.add(transfers, &label);
        Ok(())
    }

    /// The document, and a warning about the tests that are not in it.
    pub fn finish(mut self) -> Result<(Document, Option<Error>)> {
        self.close_all();
        self.runs.finish()
    }
}
