//! Recorded exchanges of release 5b9ab6e are still understood and answered, and a peer that is too
//! old is refused.

use std::io::Write;
use std::mem::discriminant;
use std::net::TcpListener;

use abi::stamp::Kind;
use serde_json::{Value, json};
use xdpbench::control::wire::{Reply, Request};

use crate::bed::{FAR, PORT, Pair};
use crate::process::{Json, eventually};
use crate::serving::{ScriptedClient, socket, stamp};

/// The lines of several connections as they were sent. Each starts with its greeting. The hosts'
/// descriptions and boot ids are replaced by examples.
const RECORDING: &str = include_str!("../fixtures/control-1.jsonl");
/// The same for TCP streams and request/response, each way. Each control connection is followed by
/// its data connections, up to `attached`.
const TCP_RECORDING: &str = include_str!("../fixtures/control-1-tcp.jsonl");
/// The same as `RECORDING`, with the optional keys: IMIX, DSCP, checksums and drop reasons.
const OPTIONS_RECORDING: &str = include_str!("../fixtures/control-1-options.jsonl");
/// How a connection to the first release's server began.
const FIRST_RELEASE: &str = include_str!("../fixtures/control-1-first-release.jsonl");

/// A reply, with the request that it answered. A greeting answers none.
type Exchange = (Option<Value>, Value);

fn exchanges(recording: &str) -> Vec<Exchange> {
    let mut lines = recording.lines().map(|line| line.parse::<Value>().unwrap());
    let mut exchanges = Vec::new();
    while let Some(line) = lines.next() {
        if line["type"] == "greeting" {
            exchanges.push((None, line));
        } else {
            exchanges.push((Some(line), lines.next().unwrap()));
        }
    }
    exchanges
}

/// The requests and replies of each connection, without its greeting.
fn connections(recording: &str) -> Vec<Vec<(Value, Value)>> {
    let mut connections = Vec::new();
    for (request, reply) in exchanges(recording) {
        match request {
            None => connections.push(Vec::new()),
            Some(request) => connections.last_mut().unwrap().push((request, reply)),
        }
    }
    connections
}

/// Asserts that `new` has every key that has a value in `old`, with a value of the same type.
#[track_caller]
fn assert_same_shape(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (_, Value::Null) => {}
        (Value::Object(_), Value::Object(keys)) => {
            for (key, old) in keys {
                assert_same_shape(&new[key], old, &format!("{path}/{key}"));
            }
        }
        // Their lengths depend on the host.
        (Value::Array(new), Value::Array(old)) => {
            for (new, old) in new.iter().zip(old) {
                assert_same_shape(new, old, &format!("{path}[]"));
            }
        }
        _ => assert!(discriminant(new) == discriminant(old), "{path} was {old}, and is {new}"),
    }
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
    for (request, reply) in
        [RECORDING, TCP_RECORDING, OPTIONS_RECORDING].into_iter().flat_map(exchanges)
    {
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
    for connection in [RECORDING, OPTIONS_RECORDING].into_iter().flat_map(connections) {
        let mut script = ScriptedClient::connect(&near);
        let mut token = 0;
        for (request, recorded) in connection {
            let reply = match request["type"].as_str() {
                Some("locate") => script.locate(&[(&own, stamp(Kind::Hello, token, 0))]),
                _ => script.request(request),
            };
            assert_eq!(reply["type"], recorded["type"], "{reply}");
            assert_eq!(reply["end"], recorded["end"]);
            if reply["type"] == "welcome" {
                token = reply.count("/token");
            }
        }
    }
}

/// Plays the client's part on the data connections of the test that `open` asked for.
fn move_tcp_data(open: &Value, count: u64, streams: &mut [ScriptedClient]) {
    let mut message = vec![0; open.count("/plan/length") as usize];
    for index in 0..count as usize {
        let stream = &mut streams[index % streams.len()];
        match (open["plan"]["workload"].as_str().unwrap(), open["reverse"] == true) {
            ("stream", false) => assert!(stream.write(&message)),
            ("stream", true) => stream.read_exact(&mut message),
            ("rtt", false) => {
                assert!(stream.write(&message));
                stream.read_exact(&mut message);
            }
            ("rtt", true) => {
                stream.read_exact(&mut message);
                assert!(stream.write(&message));
            }
            other => panic!("{other:?} is not in the recording"),
        }
    }
}

#[test]
fn todays_server_runs_the_recorded_tcp_tests_and_gives_the_same_outcomes() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let connections = connections(TCP_RECORDING);
    let tests: Vec<_> = connections.chunk_by(|_, next| next[0].0["type"] == "attach").collect();
    assert_eq!(tests.len(), 4);
    for test in tests {
        let (control, data) = test.split_first().unwrap();
        let mut script = ScriptedClient::connect(&near);
        let mut streams = Vec::new();
        let mut open = &Value::Null;
        for (request, recorded) in control {
            let reply = script.request(request.clone());
            assert_eq!(reply["type"], recorded["type"], "{reply}");
            let mut recorded = recorded.clone();
            if let ("open-tcp", Some(count)) = (
                request["type"].as_str().unwrap(),
                recorded.pointer_mut("/outcome/end/transactions"),
            ) {
                // That release gave 0 before it had counted, which no client needs.
                *count = Value::Null;
            }
            assert_same_shape(&reply, &recorded, request["type"].as_str().unwrap());
            for key in [
                "/end",
                "/outcome/end/engine",
                "/outcome/end/streams",
                "/outcome/end/bytes",
                "/outcome/end/transactions",
                "/outcome/has_failed",
                "/outcome/latency/samples",
                "/outcome/metric/name",
                "/outcome/operations",
            ] {
                // An absent key and a null one mean the same.
                let [new, old] = [&reply, &recorded]
                    .map(|reply| reply.pointer(key).filter(|value| !value.is_null()));
                assert_eq!(new, old, "{key} in {reply}");
            }

            match request["type"].as_str().unwrap() {
                "hello" => {
                    for connection in data {
                        let (mut attach, attached) = connection[0].clone();
                        attach["token"] = reply["token"].clone();
                        let mut stream = ScriptedClient::connect(&near);
                        assert_eq!(stream.request(attach), attached);
                        streams.push(stream);
                    }
                }
                "open-tcp" => open = request,
                "start" => {
                    let count = request.count("/load/count");
                    move_tcp_data(open, count, &mut streams);
                    let all_bytes = count * open.count("/plan/length");
                    let counted = eventually(|| {
                        let progress = script.request_ok(json!({"type": "progress", "end": 0}));
                        (progress.count("/progress/counts/bytes") == all_bytes).then_some(())
                    });
                    counted.expect("the server counts every byte");
                }
                _ => {}
            }
        }
    }
}

#[test]
fn a_client_says_when_the_server_is_older_or_something_else() {
    let Pair { near, far } = Pair::new();
    let tx = format!("xdpbench tx --peer {FAR} --count 1");
    near.run(&tx).exits(1).says("start the server there");
    let listener = far.enter(|| TcpListener::bind((FAR, PORT))).unwrap();
    listener.set_nonblocking(true).unwrap();
    let replies = exchanges(FIRST_RELEASE).into_iter().map(|(_, reply)| reply.to_string());
    let first_release = Vec::from_iter(replies).join("\n");
    let upgrade = "upgrade xdpbench on the server";
    for (replies, advice) in [
        (first_release.as_str(), upgrade),
        (r#"{"type":"greeting","protocol":0,"version":"0.0.1"}"#, upgrade),
        ("SSH-2.0-OpenSSH", "check that both ends are xdpbench"),
    ] {
        let client = near.spawn(&tx);
        let (mut stream, _) = eventually(|| listener.accept().ok()).unwrap();
        writeln!(stream, "{replies}").unwrap();
        client.finish().exits(1).says(advice);
    }
}

#[test]
fn a_server_refuses_another_version_and_says_which_end_to_upgrade() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    for (protocol, older) in [(0, "client"), (2, "server")] {
        let reply =
            ScriptedClient::connect(&near).request(json!({"type": "hello", "protocol": protocol}));
        let cause = reply["cause"].as_str().unwrap();
        assert!(cause.contains(&format!("version {protocol}, and the server 1")), "{reply}");
        assert_eq!(reply["remedy"], format!("upgrade xdpbench on the {older}"));
    }
    near.assert_served("");
}
