//! A program that a test started, and its output.

use std::fs;
use std::ops::RangeInclusive;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Far more than any step takes on a loaded machine. A run that must end early asks for longer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `attempt` yields a value. `None` after the timeout.
pub fn eventually<T>(attempt: impl FnMut() -> Option<T>) -> Option<T> {
    within(TIMEOUT, attempt)
}

fn within<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    while started.elapsed() < timeout {
        if let Some(value) = attempt() {
            return Some(value);
        }
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), TIMEOUT / 3000));
    }
    None
}

/// Killed when dropped.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command, line: &str) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.stdin(Stdio::null()).spawn().expect("util-linux is installed");
        Self { line: line.to_owned(), child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// The complete lines that `--json-stream` has printed so far.
    pub fn stream(&self) -> Vec<Value> {
        self.stdout().lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let held = eventually(|| {
            let has_ended = self.child.try_wait().unwrap().is_some();
            if holds(self) {
                Some(true)
            } else if has_ended {
                Some(false)
            } else {
                None
            }
        });
        assert!(held == Some(true), "no {what} from `{}`:\n{}", self.line, self.stderr());
    }

    /// Waits for `text` on standard error.
    #[track_caller]
    pub fn wait_for_stderr(mut self, text: &str) -> Self {
        self.wait_until(text, |process| process.stderr().contains(text));
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As if it had been started with `PUNCTUAL`.
    pub fn punctual(self) -> Self {
        let set = ["--all-tasks", "--rr", "--pid", "2", &self.id().to_string()];
        assert!(Command::new("chrt").args(set).status().unwrap().success(), "`{}`", self.line);
        self
    }

    /// Stops every thread until [`Signal::CONT`].
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        self.wait_until("pause", |process| {
            process.threads().iter().all(|status| status.contains("State:\tT"))
        });
    }

    /// Each thread's status in /proc.
    pub fn threads(&self) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        tasks.flatten().flat_map(|task| fs::read_to_string(task.path().join("status"))).collect()
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(TIMEOUT)
    }

    #[track_caller]
    pub fn finish_within(mut self, timeout: Duration) -> Finished {
        let status = within(timeout, || self.child.try_wait().unwrap());
        let Some(status) = status else { panic!("`{}` hangs:\n{}", self.line, self.stderr()) };
        let stdout = self.stdout();
        let stderr = self.stderr();
        assert!(!stderr.contains("panicked"), "`{}`:\n{stderr}", self.line);
        Finished { line: self.line.clone(), code: status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn stop(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish()
    }

    /// Lets a receiver from `Host::listen` read all that has arrived, then stops it.
    #[track_caller]
    pub fn drain(mut self) -> Finished {
        let seen = self.stream().len();
        self.wait_until("idle intervals", |process| {
            let latest = process.stream().split_off(seen);
            latest
                .last_chunk::<3>()
                .is_some_and(|last| last.iter().all(|interval| interval["received"] == 0))
        });
        self.stop(Signal::INT)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    line: String,
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "`{}`:\n{}", self.line, self.stderr);
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} from `{}`:\n{}", self.line, self.stderr);
        self
    }

    /// The last JSON value on standard output, which must hold nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        let values = serde_json::Deserializer::from_str(&self.stdout).into_iter();
        let last = values.collect::<Result<Vec<Value>, _>>().unwrap().pop();
        last.unwrap_or_else(|| panic!("no JSON from `{}`:\n{}", self.line, self.stderr))
    }

    #[track_caller]
    pub fn runs(&self) -> Vec<Value> {
        self.json()["runs"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn only_run(&self) -> Value {
        let [run] = self.runs().try_into().unwrap();
        run
    }
}

/// Reading results.
pub trait Json {
    /// The whole number at a JSON pointer.
    fn count(&self, pointer: &str) -> u64;
    /// The number at a JSON pointer.
    fn number(&self, pointer: &str) -> f64;
    /// Asserts that the number at a JSON pointer is in `range`.
    fn assert_within(&self, pointer: &str, range: RangeInclusive<f64>);
    /// The sum of `key` over the array at a JSON pointer.
    fn sum(&self, pointer: &str, key: &str) -> u64;
    /// The message of a run's note.
    fn note(&self, code: &str) -> &str;
    /// Whether a run has a note with this code.
    fn has_note(&self, code: &str) -> bool;
}

impl Json for Value {
    #[track_caller]
    fn count(&self, pointer: &str) -> u64 {
        let count = self.pointer(pointer).and_then(Value::as_u64);
        count.unwrap_or_else(|| panic!("no count at {pointer} in {self}"))
    }

    #[track_caller]
    fn number(&self, pointer: &str) -> f64 {
        let number = self.pointer(pointer).and_then(Value::as_f64);
        number.unwrap_or_else(|| panic!("no number at {pointer} in {self}"))
    }

    #[track_caller]
    fn assert_within(&self, pointer: &str, range: RangeInclusive<f64>) {
        let found = self.number(pointer);
        assert!(range.contains(&found), "{pointer} is {found}, outside {range:?}: {self}");
    }

    #[track_caller]
    fn sum(&self, pointer: &str, key: &str) -> u64 {
        let items = self.pointer(pointer).and_then(Value::as_array).unwrap();
        items.iter().map(|item| item.count(&format!("/{key}"))).sum()
    }

    #[track_caller]
    fn note(&self, code: &str) -> &str {
        let note = self["notes"].as_array().unwrap().iter().find(|note| note["code"] == code);
        note.and_then(|note| note["message"].as_str())
            .unwrap_or_else(|| panic!("no note {code} in {self}"))
    }

    fn has_note(&self, code: &str) -> bool {
        self["notes"].as_array().is_some_and(|notes| notes.iter().any(|note| note["code"] == code))
    }
}
