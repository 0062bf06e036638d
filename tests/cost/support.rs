//! Running the binary in a network namespace of its own.

use std::process::{Command, Output};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

/// One short and plain trial.
pub const SEND_ON_LO: &str = "$XDPBENCH loopback --path lo --engine send";

/// The CPU time of a `sendmmsg` under [`with_known_costs`], for the call and for each packet.
pub const CALL_NS: f64 = 300e3;
pub const PACKET_NS: f64 = 200e3;

/// The script that runs `command` with a `sendmmsg` of known cost.
pub fn with_known_costs(command: &str) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cost/slow_sendmmsg.c");
    format!(
        "cc -shared -fPIC -DCALL_NS={CALL_NS} -DPACKET_NS={PACKET_NS} -o slow.so '{source}' || exit 98
         LD_PRELOAD=$PWD/slow.so {command}"
    )
}

/// Asserts that a cost is within 5% of a known one.
#[track_caller]
pub fn assert_cost(found: &Value, known_ns: f64, shown: &Value) {
    assert!((number(found) / known_ns - 1.0).abs() < 0.05, "{found} is not {known_ns}: {shown}");
}

/// Runs a bash script in an empty folder and a new namespace, where only `lo` exists.
pub fn isolated(script: &str) -> Output {
    // Interrupt time is the whole machine's, so tests must not overlap.
    static LOCK: Mutex<()> = Mutex::new(());
    let _lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir().unwrap();
    Command::new("timeout")
        .args(["-k", "5", "120", "unshare", "--net", "bash", "-c"])
        .arg(format!("ip link set lo up || exit 99\n{script}"))
        .env("XDPBENCH", env!("CARGO_BIN_EXE_xdpbench"))
        .env("LC_ALL", "C")
        .current_dir(&folder)
        .output()
        .unwrap()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Standard output, which must be one JSON document and nothing else.
pub fn json(output: &Output) -> Value {
    let parsed = serde_json::from_slice(&output.stdout);
    parsed.unwrap_or_else(|error| panic!("{error}: {}", text(&output.stderr)))
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// One key of every item.
pub fn each<'a>(items: &'a Value, pointer: &str) -> Vec<&'a Value> {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap()).collect()
}
