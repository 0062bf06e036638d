//! A recorded exchange of protocol version 1 is still understood, and still answered.

use std::io::Write;
use std::net::TcpListener;

use serde_json::Value;
use xdpbench::packet::stamp::Kind;
use xdpbench::peer::protocol::{Reply, Request};

use crate::bed::{FAR, PORT, Pair};
use crate::process::{Json, eventually};
use crate::serving::{Script, socket, stamp};

/// The lines of several connections as they were sent. Each starts with its greeting.
const RECORDING: &str = include_str!("../fixtures/control-1.jsonl");

/// Each reply, with the request that it answered.
fn exchanges() -> Vec<(Option<Value>, Value)> {
    let mut lines = RECORDING.lines().map(|line| line.parse::<Value>().unwrap());
    let next = || match lines.next()? {
        greeting if greeting["type"] == "greeting" => Some((None, greeting)),
        request => Some((Some(request), lines.next().unwrap())),
    };
    std::iter::from_fn(next).collect()
}

/// Whether `new` has every key of `old`, with the same value.
fn keeps(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(keys) => keys.iter().all(|(key, old)| keeps(&new[key], old)),
        Value::Array(items) => items.iter().enumerate().all(|(at, old)| keeps(&new[at], old)),
        Value::Number(old) => new
            .as_f64()
            .zip(old.as_f64())
            .is_some_and(|(new, old)| (new - old).abs() <= 1e-9 * old.abs()),
        _ => new == old,
    }
}

#[test]
fn todays_types_read_every_line_and_lose_nothing() {
    for (request, reply) in exchanges() {
        let read: Reply = serde_json::from_value(reply.clone()).unwrap();
        assert!(keeps(&serde_json::to_value(read).unwrap(), &reply), "{reply}");
        let Some(request) = request else { continue };
        let read: Request = serde_json::from_value(request.clone()).unwrap();
        assert!(keeps(&serde_json::to_value(read).unwrap(), &request), "{request}");
    }
}

#[test]
fn todays_server_answers_the_recorded_requests() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let own = socket(&near, "10.0.0.1");
    for connection in exchanges().chunk_by(|_, (request, _)| request.is_some()) {
        let (mut script, mut token) = (Script::greeted(&near), 0);
        for (request, recorded) in &connection[1..] {
            let request = request.clone().unwrap();
            let reply = match request["type"].as_str() {
                Some("locate") => script.locate(&[(&own, stamp(Kind::Hello, token, 0))]),
                _ => script.ask(request),
            };
            assert_eq!(reply["type"], recorded["type"], "{reply}");
            assert_eq!(reply["end"], recorded["end"]);
            if reply["type"] == "welcome" {
                token = reply.count("/token");
            }
        }
    }
}

#[test]
fn a_client_says_when_the_server_is_older_or_something_else() {
    let Pair { near, far } = Pair::new();
    let tx = format!("xdpbench tx --peer {FAR} --count 1");
    near.run(&tx).exits(1).says("start the server there");
    let door = far.enter(|| TcpListener::bind((FAR, PORT))).unwrap();
    door.set_nonblocking(true).unwrap();
    for (greeting, advice) in [
        (r#"{"type":"greeting","protocol":0,"version":"0.0.1"}"#, "update it"),
        ("SSH-2.0-OpenSSH", "check that both ends are xdpbench"),
    ] {
        let client = near.spawn(&tx);
        let (mut stream, _) = eventually(|| door.accept().ok()).unwrap();
        writeln!(stream, "{greeting}").unwrap();
        client.finish().exits(1).says(advice);
    }
}
