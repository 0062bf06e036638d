//! When one side dies, stalls or misbehaves, the other reports it and frees what the test held.

use std::time::Duration;
use std::{fs, thread};

use abi::stamp::Kind;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bed::{FAR, Host, PORT, Pair};
use crate::process::{Json, Process, eventually};
use crate::serving::{ScriptedClient, socket, stamp};

#[track_caller]
fn assert_detached(host: &Host) {
    assert!(eventually(|| host.link()["xdp"].is_null().then_some(())).is_some());
}

#[test]
fn the_server_cleans_up_after_a_killed_client() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--max-clients 1");
    for command in ["tx", "tx --reverse", "tx --bidir", "rtt"] {
        near.start_client(&format!("{command} --peer {FAR} --pps 1k -t 200")).stop(Signal::KILL);
        assert_detached(&far);
        near.assert_served("--reverse");
    }
}

#[test]
fn garbage_is_refused_with_the_reason() {
    let Pair { near, far } = Pair::new();
    let server = far.serve("");
    let nested = [&[b'['; 60_000][..], b"\n"].concat();
    for (bytes, why) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "makes no sense"),
        (b"\xff\x00\xfe\n", "makes no sense"),
        (&nested, "makes no sense"),
        (b"{\"type\":\"finish\",\"end\":0}\n", "no hello"),
    ] {
        let mut script = ScriptedClient::connect(&near);
        script.write(bytes);
        script.assert_refused(why);
    }
    near.assert_served("");
    server.stop(Signal::INT).exits(0);
}

#[test]
fn absurd_values_are_refused() {
    let Pair { near, far } = Pair::new();
    let server = far.serve("");
    let own = socket(&near, "10.0.0.1");
    let counter =
        |means| json!({"type": "open-counter", "means": means, "streams": 1, "longest": 16});
    let sender =
        |means, bytes| json!({"type": "open-sender", "means": means, "payload": {"bytes": bytes}});
    let start = |key: &str, value: Value| {
        let mut request =
            json!({"type": "start", "end": 0, "load": {"run": 1, "burst": 1, "pps": 1}});
        request["load"][key] = value;
        vec![sender(json!({"engine": "mmsg"}), 16), request]
    };
    let mut cases = vec![
        vec![
            json!({"type": "open-counter", "means": {}, "streams": u32::MAX, "longest": u64::MAX}),
        ],
        vec![json!({"type": "open-reflector", "means": {}, "length": 65_535})],
        vec![json!({"type": "progress", "end": u64::MAX})],
        vec![json!({"type": "locate", "streams": u32::MAX})],
        vec![json!({"type": "of-a-later-release"})],
        vec![sender(json!({}), 65_535)],
        start("pps", json!(-1)),
        start("pps", json!(1e300)),
        start("burst", json!(0)),
        start("seconds", json!(-1)),
        start("seconds", json!(1.8e19)),
        start("seconds", json!(1e300)),
    ];
    for means in [
        json!({"workers": {"count": 0}}),
        json!({"workers": {"count": u32::MAX}}),
        json!({"workers": {"cpus": [u32::MAX]}}),
        json!({"queues": [u32::MAX]}),
        json!({"batch": 0}),
    ] {
        cases.extend([vec![counter(means.clone())], vec![sender(means, 16)]]);
    }
    for mut requests in cases {
        let (mut script, token) = ScriptedClient::admitted(&near);
        script.locate(&[(&own, stamp(Kind::Hello, token, 0))]);
        let absurd = requests.pop().unwrap();
        for request in requests {
            script.request_ok(request);
        }
        assert_eq!(script.request(absurd.clone())["type"], "refused", "{absurd}");
    }
    for engine in ["mmsg", "gso", "xdp-copy"] {
        let (mut script, token) = ScriptedClient::admitted(&near);
        script.locate(&[(&own, stamp(Kind::Hello, token, 0))]);
        let means = json!({"engine": engine, "batch": u32::MAX});
        for request in [counter(means.clone()), sender(means, 16)] {
            assert!(script.request_ok(request).count("/outcome/end/setup/batch") <= 65_536);
        }
    }
    near.assert_served("");
    server.stop(Signal::INT).exits(0);
}

#[test]
fn a_server_that_dies_leaves_the_client_its_own_half() {
    let Pair { near, far } = Pair::new();
    for (command, signal, own, other) in [
        ("tx", Signal::KILL, "sender", "receiver"),
        ("tx", Signal::TERM, "sender", "receiver"),
        ("tx --reverse", Signal::KILL, "receiver", "sender"),
        ("rtt", Signal::KILL, "sender", "receiver"),
    ] {
        let server = far.serve("");
        let client = near.start_client(&format!("{command} --peer {FAR} --pps 1k -t 200"));
        server.stop(signal);
        let run = client.finish().exits(1).says("the server at").only_run();
        assert_eq!(run["status"], "failed");
        assert!(run.note("end-lost").contains("the server at"));
        assert!(run.count(&format!("/{own}/packets")) > 0);
        assert!(run[other]["packets"].is_null() && run["ledger"].is_null(), "{run}");
        assert_detached(&far);
    }
}

/// One test, so that the timeouts run concurrently.
#[test]
fn silence_slowness_and_a_cut_path_are_timed_out_on_both_sides() {
    let cut = Pair::new();
    let intact = Pair::new();
    let _servers = [&cut, &intact].map(|pair| pair.far.serve("--max-clients 2"));
    let client = cut.near.start_client(&format!("tx --peer {FAR} --pps 100 -t 200"));
    for hook in ["input", "output"] {
        cut.far.filter(hook, "meta l4proto tcp drop");
    }

    let mut idle = ScriptedClient::connect(&intact.near);
    idle.request_ok(json!({"type": "hello", "protocol": 1}));
    let silent: Vec<_> = (0..20).map(|_| ScriptedClient::connect(&intact.near)).collect();
    let mut slow = ScriptedClient::connect(&intact.near);
    intact.near.assert_served("");
    let is_dropped = (0..150).any(|_| {
        thread::sleep(Duration::from_millis(100));
        !slow.write(b" ")
    });
    assert!(is_dropped, "a client that sends slowly must time out too");
    for script in silent {
        script.assert_refused("no hello came");
    }
    idle.assert_refused("timed out");
    intact.near.assert_served("--reverse");

    let run = client.finish().exits(1).says("has not answered for 20 s").only_run();
    assert!(run.count("/sender/packets") > 0 && run["receiver"]["packets"].is_null());
    assert!(run.note("end-lost").contains("has not answered"));
    assert_detached(&cut.far);
    cut.far.ok("nft flush table inet test");
    cut.near.assert_served("--reverse");
}

/// Descriptors and resident kilobytes, once no client is being served.
fn resource_usage(server: &Process) -> [usize; 2] {
    // Threads end while they are listed, so only the kernel's own count shows that one is left.
    let is_alone = |status: &String| status.contains("\nThreads:\t1\n");
    let status = eventually(|| server.threads().into_iter().find(is_alone));
    let status = status.expect("every client's thread ends");
    let field = |name| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", field("Tgid:"))).unwrap().count();
    [descriptors, field("RssAnon:")]
}

#[test]
fn a_thousand_tests_in_a_row_leak_nothing() {
    let Pair { near, far } = Pair::new();
    let server = far.spawn("xdpbench serve -t 600").wait_for_stderr("listening");
    let own = socket(&near, "10.0.0.1");
    let test = |run: u64| {
        let engine = if run.is_multiple_of(25) { "xdp-copy" } else { "mmsg" };
        let (mut script, _) = ScriptedClient::admitted(&near);
        let means = json!({"engine": engine});
        script.request_ok(
            json!({"type": "open-counter", "means": means, "streams": 1, "longest": 16}),
        );
        script.request_ok(json!({"type": "start", "end": 0, "load": {"run": run, "burst": 1}}));
        own.send_to(&stamp(Kind::Data, run, 0), (FAR, PORT)).unwrap();
        let progress = json!({"type": "progress", "end": 0});
        while script.request_ok(progress.clone()).count("/progress/counts/packets") == 0 {
            thread::yield_now();
        }
        assert_eq!(
            script.request_ok(json!({"type": "finish", "end": 0})).count("/outcome/end/packets"),
            1
        );
    };
    let [before, after] = [0..100, 100..1000].map(|runs| {
        thread::scope(|scope| {
            let tests = scope.spawn(|| runs.for_each(test));
            // An idle worker sleeps, and would make every test wait for it.
            while !tests.is_finished() {
                own.send_to(&stamp(Kind::Warmup, 0, 0), (FAR, PORT)).unwrap();
                thread::sleep(Duration::from_micros(500));
            }
        });
        resource_usage(&server)
    });
    assert_eq!(before[0], after[0]);
    assert!(after[1] < before[1] + 2048, "from {before:?} to {after:?}");
    assert_detached(&far);
}
