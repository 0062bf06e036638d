//! Results that a release saved open, whole, in every later one.

use std::fs;

use serde_json::Value;

/// Whether `now` has everything that `saved` has. It may have more.
fn keeps(now: &Value, saved: &Value) -> bool {
    match (now, saved) {
        (Value::Object(now), Value::Object(saved)) => {
            saved.iter().all(|(key, saved)| now.get(key).is_some_and(|now| keeps(now, saved)))
        }
        (Value::Array(now), Value::Array(saved)) => {
            now.len() == saved.len() && now.iter().zip(saved).all(|(now, saved)| keeps(now, saved))
        }
        _ => now == saved,
    }
}

#[test]
fn every_saved_result_opens_whole() {
    let mut tests = std::collections::BTreeSet::new();
    for entry in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/results-1")).unwrap()
    {
        let path = entry.unwrap().path();
        let saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_xdpbench"))
            .args(["report", "--json"])
            .arg(&path)
            .output()
            .unwrap();
        let now: Value = serde_json::from_slice(&output.stdout).unwrap();
        for (key, saved) in saved
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| !["version", "command"].contains(&key.as_str()))
        {
            assert!(keeps(&now[key], saved), "{key} of {} changed: {}", path.display(), now[key]);
        }
        tests.extend(
            saved["runs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|run| run["test"].as_str().unwrap().to_owned()),
        );
    }
    assert_eq!(
        Vec::from_iter(tests),
        [
            "limits",
            "rfc2544",
            "rtt",
            "search",
            "tcp-connect",
            "tcp-http",
            "tcp-rtt",
            "tcp-stream",
            "udp"
        ]
    );
}
