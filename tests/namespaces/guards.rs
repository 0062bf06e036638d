//! Whom `serve` admits, where it sends, and how much it will do.

use std::time::Duration;

use abi::stamp::Kind;
use serde_json::json;

use crate::bed::{FAR, HELLO, NOT_HELLO, PORT, Pair, Routed};
use crate::process::Json;
use crate::relay;
use crate::serving::{ScriptedClient, socket, stamp};

/// Globally routable, though here it is only a test host's.
const GLOBAL: &str = "172.32.0.1";
const SECRET: &str = "open-sesame-0123456789";

#[test]
fn a_global_peer_is_refused_until_a_list_or_a_secret_admits_it() {
    let Pair { near, far } = Pair::new();
    near.ok(&format!("ip address add {GLOBAL}/32 dev eth0"));
    near.ok(&format!("ip route add {FAR}/32 dev eth0 src {GLOBAL}"));
    far.ok(&format!("ip route add {GLOBAL}/32 via 10.0.0.1"));
    let tx = format!("xdpbench tx --peer {FAR} --count 1");
    for (flags, why) in [("", "globally routable"), ("--allow 10.0.0.0/8", "not admitted")] {
        let _server = far.serve(flags);
        near.run(&tx).exits(1).says(why).says(&format!("--allow {GLOBAL}"));
    }
    let server = far.serve("--allow 172.32.0.0/24");
    near.assert_served("--reverse");
    drop(server);
    let with_secret = format!("env XDPBENCH_SECRET={SECRET}");
    let _server =
        far.spawn(&format!("{with_secret} xdpbench serve -t 300")).wait_for_stderr("listening");
    near.run(&tx).exits(1).says("asks for a shared secret");
    near.ok(&format!("{with_secret} {tx}"));
}

#[test]
fn the_secret_is_proved_and_never_sent_and_a_proof_works_once() {
    let bed = Routed::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{SECRET}\n")).unwrap();
    let from_file = format!("--secret-file {}", file.path().display());
    let _server = bed.far.serve(&from_file);
    let tx = format!("xdpbench tx --peer {FAR} --count 1 --json");
    let run_through_relay =
        |line: String| relay::through(&bed, Duration::ZERO, || bed.near.run(&line));

    run_through_relay(format!("env XDPBENCH_SECRET=guess {tx}")).0.exits(1).says("secret is wrong");
    let mut hellos = Vec::new();
    for line in [format!("{tx} {from_file}"), format!("env XDPBENCH_SECRET={SECRET} {tx}")] {
        let (client, control) = run_through_relay(line);
        assert!(!control.contains(SECRET) && !client.exits(0).stdout.contains(SECRET));
        hellos.push(control.lines().next().unwrap().to_owned());
    }
    assert!(hellos[0].contains("proof") && hellos[0] != hellos[1]);

    let Pair { near, far } = Pair::new();
    let _server = far.serve(&from_file);
    let mut replay = ScriptedClient::connect(&near);
    replay.send(&hellos[0].parse().unwrap());
    replay.assert_refused("secret is wrong");
}

#[test]
fn it_sends_only_to_the_control_connections_address_once_that_has_answered() {
    let Pair { near, far } = Pair::new();
    near.ok("ip address add 10.0.0.9/24 dev eth0");
    near.filter("input", "meta l4proto udp counter");
    let _server = far.serve("");
    for request in [
        json!({"type": "open-sender", "means": {}, "payload": {"bytes": 16}}),
        json!({"type": "open-reflector", "means": {}, "length": 16}),
    ] {
        let (mut script, _) = ScriptedClient::admitted(&near);
        script.send(&request);
        script.assert_refused("has answered");
    }
    let own = socket(&near, "10.0.0.1");
    let other = socket(&near, "10.0.0.9");
    let (mut script, token) = ScriptedClient::admitted(&near);
    let [right, wrong] = [token, token ^ 1].map(|token| stamp(Kind::Hello, token, 0));
    let reply = script.locate(&[(&other, right), (&own, wrong)]);
    assert!(reply["cause"].as_str().unwrap().contains("no UDP from 10.0.0.1"), "{reply}");
    assert_eq!(near.filtered(), 0);
}

#[test]
fn it_reflects_only_a_running_tests_requests_and_never_amplifies() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        near.ok("ip address add 10.0.0.9/24 dev eth0");
        let _server = far.serve("");
        let own = socket(&near, "10.0.0.1");
        let other = socket(&near, "10.0.0.9");
        // Hellos count only at these ports: the last client repeats its own if the answer is slow.
        near.filter("input", &format!("meta l4proto udp {NOT_HELLO} counter"));
        for socket in [&own, &other] {
            let (ip, port) = socket.local_addr().map(|own| (own.ip(), own.port())).unwrap();
            near.filter("input", &format!("ip daddr {ip} udp dport {port} {HELLO} counter"));
        }
        let padded = |kind, run, number| [stamp(kind, run, number), [0; 16]].concat();
        let send =
            |kind, run, number| own.send_to(&padded(kind, run, number), (FAR, PORT)).unwrap();
        send(Kind::Request, 7, 0);

        let (mut script, token) = ScriptedClient::admitted(&near);
        assert_eq!(script.locate(&[(&own, stamp(Kind::Hello, token, 0))])["type"], "located");
        script.request_ok(
            json!({"type": "open-reflector", "means": {"engine": engine}, "length": 32}),
        );
        script.request_ok(json!({"type": "start", "end": 0, "load": {"run": 7, "burst": 1}}));
        send(Kind::Request, 8, 1);
        send(Kind::Reply, 7, 2);
        send(Kind::Data, 7, 3);
        other.send_to(&padded(Kind::Request, 8, 4), (FAR, PORT)).unwrap();
        own.send_to(&stamp(Kind::Request, 7, 4), (FAR, PORT)).unwrap(); // shorter than its reply
        send(Kind::Request, 7, 5);
        let mut reply = [0; 16];
        for expected in [stamp(Kind::Hello, token, 0), stamp(Kind::Reply, 7, 5)] {
            own.recv(&mut reply).unwrap();
            assert_eq!(reply, expected);
        }
        let finished = script.request_ok(json!({"type": "finish", "end": 0}));
        assert_eq!(finished.count("/outcome/end/packets"), 1);

        send(Kind::Request, 7, 6);
        drop(script);
        near.assert_served("");
        assert_eq!(near.filtered(), 2, "the answer to one hello, and one reply");
    }
}

#[test]
fn it_limits_rate_duration_clients_and_message_size() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--max-pps 1k --max-time 1 --max-clients 1");
    for (command, why) in [
        ("tx --pps 2k -t 0.1", "--max-pps"),
        ("tx --reverse -t 0.1", "--max-pps"),
        ("rtt --pps 2k -t 0.1", "--max-pps"),
        ("search -t 0.1", "--max-pps"),
        ("tx --reverse --pps 1k -t 2", "--max-time"),
    ] {
        near.run(&format!("xdpbench {command} --peer {FAR}")).exits(1).says(why);
    }
    let run = near.tx(&format!("--peer {FAR} --reverse --pps 100 --count 1000000"));
    assert!(run.count("/sender/packets") <= 101, "--count must not bypass --max-time");
    assert!(run.note("count-not-reached").contains("--max-time"));

    let (mut admitted, _) = ScriptedClient::admitted(&near);
    near.run(&format!("xdpbench tx --peer {FAR} --pps 1k -t 0.1"))
        .exits(1)
        .says("limit of 1 clients");
    admitted.write(&[b' '; 65 << 10]);
    admitted.assert_refused("longer than 65536 bytes");
    near.assert_served("");
}

#[test]
fn it_sends_no_burst_longer_than_a_tenth_of_a_second_at_its_rate_limit() {
    for (max_pps, longest_burst) in [(100, 10), (5, 1)] {
        let Pair { near, far } = Pair::new();
        let _server = far.serve(&format!("--max-pps {max_pps} --engine mmsg"));
        far.filter("output", "udp length 108 counter");
        let flags = format!("--peer {FAR} -l 100 --pps {max_pps}");
        for direction in ["--reverse", "--bidir"] {
            for burst in [3000, longest_burst + 1] {
                near.run(&format!("xdpbench tx {flags} {direction} --burst {burst} -t 0.1"))
                    .exits(1)
                    .says("--max-pps");
            }
        }
        assert_eq!(far.filtered(), 0);

        let allowed = format!("--burst {longest_burst} --count {longest_burst}");
        let run = near.tx(&format!("{flags} --reverse {allowed}"));
        assert_eq!(run.count("/receiver/packets"), longest_burst);
        assert_eq!(far.filtered(), longest_burst);
    }
}
