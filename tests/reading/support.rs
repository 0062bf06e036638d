use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to run the binary in.
pub struct Desk(TempDir);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn save(&self, name: &str, document: &Value) -> &Self {
        self.write(name, format!("{document:#}"))
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }
}

pub fn log(name: &str) -> String {
    let logs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reading/logs");
    fs::read_to_string(logs.join(name)).unwrap()
}

#[track_caller]
pub fn import(bytes: impl AsRef<[u8]>) -> Value {
    Desk::new().write("log.txt", bytes).json("report log.txt")
}

/// Each run's role, and if it is complete the datagrams sent and received, or TCP's Mbit/s.
pub fn outline_of(document: &Value) -> Vec<String> {
    let line = |run: &Value| {
        let figures = match (run["status"].as_str().unwrap(), run["test"] == "udp") {
            ("complete", true) => {
                format!("{} {}", run["sender"]["packets"], run["receiver"]["packets"])
            }
            ("complete", false) => {
                format!("{:.1}M", run["metric"]["value"].as_f64().unwrap() / 1e6)
            }
            (status, _) => status.to_owned(),
        };
        format!("{} {figures}", if run["role"] == "reverse" { "<" } else { ">" })
    };
    document["runs"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
pub fn outline(text: &str) -> Vec<String> {
    outline_of(&import(text))
}

/// The value at `pointer` in each item of `list`.
pub fn column(list: &Value, pointer: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Ten repeats within 1% of `level`.
pub fn steady(level: f64) -> Vec<f64> {
    (0..10).map(|repeat| level * (0.99 + 0.002 * f64::from(repeat * 7 % 10))).collect()
}

/// A result with one repeat for each of `rates`.
pub fn result(rates: &[f64]) -> Value {
    let runs = rates.iter().enumerate().map(|(repeat, rate)| {
        json!({
            "test": "udp", "repeat": repeat, "status": "complete",
            "parameters": { "path": "lo", "engine": "auto", "length": 16 },
            "metric": { "name": "received_pps", "value": rate, "better": "higher" },
            "sender": { "system": 0, "engine": "mmsg" },
        })
    });
    json!({
        "schema": 1, "version": "0.1.0", "command": [],
        "systems": [{ "label": "lab", "boot_id": "first", "kernel": "6.1.0" }],
        "runs": runs.collect::<Value>(),
    })
}

/// Makes each repeat of a result with one system an invocation of its own.
pub fn invocations(document: &Value) -> Value {
    let mut document = with_runs(document.clone(), |_, run| {
        let repeat = run["repeat"].as_u64().unwrap_or(0);
        for end in ["sender", "receiver"] {
            run.get_mut(end).into_iter().for_each(|end| end["system"] = repeat.into());
        }
    });
    let runs = document["runs"].as_array().unwrap().len();
    document["systems"] = vec![document["systems"][0].clone(); runs].into();
    document
}

pub fn with_runs(mut document: Value, change: impl Fn(usize, &mut Value)) -> Value {
    for (index, run) in document["runs"].as_array_mut().unwrap().iter_mut().enumerate() {
        change(index, run);
    }
    document
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    // Text for people is wrapped at any space.
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(words(text).contains(&words(part)), "no {part:?} in:\n{text}");
}
