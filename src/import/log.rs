//! Splitting a pasted log into tests, and giving each its command line and its system.

use serde::Deserialize;
use serde_json::{Value, json};

use super::headings::Headings;
use super::invocation::Invocation;
use super::pattern::regex;
use super::row::is_row;
use super::transfer::{Asked, Transfer};
use super::{iperf2_text, iperf3_json, iperf3_text};
use crate::error::{Error, Result};
use crate::record::{Document, Run, System};

#[derive(Default)]
pub struct Log {
    systems: Vec<System>,
    runs: Vec<Run>,
    headings: Headings,
    /// The command line and the version, which come before the test that they describe.
    invocation: Option<Invocation>,
    version: Option<String>,
    open: Option<(Open, System)>,
    /// `--get-server-output` shows the client's test a second time.
    in_server_output: bool,
    /// The `--json-stream` events collected so far, and the line number of the first.
    events: Option<(Value, usize)>,
}

enum Open {
    Iperf2(iperf2_text::Session),
    Iperf3(iperf3_text::Test),
}

impl Log {
    pub fn read_line(&mut self, line: &str, number: usize) {
        if let Some((_, rest)) = line.split_once("iperf Done") {
            if let Some((Open::Iperf3(test), _)) = &mut self.open {
                test.done = true;
            }
            self.close();
            // Web pages lose the line break before the next heading.
            self.read_outside(rest.trim_start_matches(['.', ' ']));
        } else if let Some(invocation) = Invocation::find(line) {
            self.close();
            self.invocation = Some(invocation);
        } else if self.in_server_output || line.ends_with("Server output:") {
            self.in_server_output = true;
        } else if let Some(test) = iperf3_text::Test::start(line, number) {
            self.open_iperf3(test);
        } else if let Some(session) = iperf2_text::Session::start(line, number) {
            self.open_iperf2(session);
        } else if regex!(r"Server listening on \d").is_match(line) {
            self.close();
        } else {
            self.read_inside(line, number);
        }
    }

    fn read_inside(&mut self, line: &str, number: usize) {
        if !matches!(self.open, Some((Open::Iperf2(_), _)))
            && let Some(session) = iperf2_text::Session::headless(line, number)
        {
            self.open_iperf2(session);
        }
        let is_headless = match &self.open {
            None => is_row(line) || regex!(r"\] (?:Interval|local .* connected to)").is_match(line),
            Some((Open::Iperf3(test), _)) => test.starts_next_test(line),
            Some((Open::Iperf2(_), _)) => false,
        };
        if is_headless {
            self.open_iperf3(iperf3_text::Test::headless(number));
        }
        let is_taken = match &mut self.open {
            Some((Open::Iperf2(session), _)) => session.read(line, number) || !session.has_rows(),
            Some((Open::Iperf3(test), _)) => test.read(line, number) || test.is_starting(),
            None => false,
        };
        if !is_taken {
            self.read_outside(line);
        }
    }

    fn read_outside(&mut self, line: &str) {
        if let Some(found) = regex!(r"^iperf (3\.\d\S*)(?: \(cJSON.*)?$").captures(line) {
            self.version = Some(found[1].to_owned());
        } else if !regex!(r"(?i)^(?:iperf3?:|warning:|Time: |Control connection)|failed|refused")
            .is_match(line)
        {
            self.headings.read(line);
        }
    }

    fn take_asked(&mut self) -> Option<Asked> {
        let asked = self.invocation.as_ref()?.asked.clone();
        self.invocation.take_if(|invocation| !invocation.repeats);
        asked
    }

    fn open_iperf3(&mut self, mut test: iperf3_text::Test) {
        self.close();
        test.set_context(self.take_asked(), self.version.take());
        self.open = Some((Open::Iperf3(test), self.headings.system()));
    }

    fn open_iperf2(&mut self, mut session: iperf2_text::Session) {
        if let Some((Open::Iperf2(open), _)) = &mut self.open
            && open.absorbs(&session)
        {
            return;
        }
        self.close();
        session.set_context(self.take_asked());
        self.open = Some((Open::Iperf2(session), self.headings.system()));
    }

    fn close(&mut self) {
        self.in_server_output = false;
        match self.open.take() {
            Some((Open::Iperf3(test), system)) => self.add_test(test.finish(), &system),
            Some((Open::Iperf2(session), system)) => {
                for transfers in session.finish() {
                    self.add_test(transfers, &system);
                }
            }
            None => {}
        }
    }

    /// Takes any JSON value, and ignores those that are not iperf3's.
    pub fn read_json(&mut self, mut value: Value, line: usize) -> Result<()> {
        let Some(event) = value["event"].as_str().map(str::to_owned) else {
            return self.add_json(value, line);
        };
        let data = value["data"].take();
        if event == "start" {
            self.end_events()?;
            self.events = Some((json!({ "start": data, "intervals": [] }), line));
        } else if let Some((document, _)) = &mut self.events {
            iperf3_json::add_event(document, &event, data);
        }
        Ok(())
    }

    fn end_events(&mut self) -> Result<()> {
        self.events.take().map_or(Ok(()), |(document, line)| self.add_json(document, line))
    }

    fn add_json(&mut self, value: Value, line: usize) -> Result<()> {
        if !iperf3_json::is_test(&value) {
            return Ok(());
        }
        self.close();
        let test = iperf3_json::Test::deserialize(value).map_err(|error| {
            Error::new(format!("in the iperf3 test that starts on line {line}: {error}"))
                .remedy("use the file as iperf3 wrote it, of a TCP or UDP test")
        })?;
        let mut system = self.headings.system();
        system.kernel = test.kernel().map(str::to_owned).or(system.kernel);
        system.label = test.title.clone().unwrap_or(system.label);
        let asked = self.take_asked();
        let mut transfers = test.transfers(line);
        for transfer in &mut transfers {
            transfer.asked = transfer.asked.take().or(asked.clone());
        }
        self.add_test(transfers, &system);
        Ok(())
    }

    fn add_test(&mut self, transfers: Vec<Transfer>, system: &System) {
        let index = self.systems.iter().position(|known| known == system).unwrap_or_else(|| {
            self.systems.push(system.clone());
            self.systems.len() - 1
        });
        let group = self.runs.last().map_or(0, |last| last.group + 1);
        let runs = transfers.into_iter().map(|transfer| Run { group, ..transfer.into_run(index) });
        self.runs.extend(runs);
    }

    pub fn finish(mut self) -> Result<Document> {
        self.close();
        self.end_events()?;
        Ok(Document { systems: self.systems, runs: self.runs, ..Document::new(Vec::new()) })
    }
}
