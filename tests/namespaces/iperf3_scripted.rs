//! A scripted peer that differs from today's iperf3 as release 3.1.3 does.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};

use crate::bed::Host;
use crate::iperf3::{OURS, serve};
use crate::process::{Json, eventually};

const SERVER: &str = "127.0.0.1:5201";
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));
const WALL_TIME: u32 = 1_700_000_000;

// The states on the control connection, as iperf_api.h names them.
const TEST_START: u8 = 1;
const TEST_RUNNING: u8 = 2;
const TEST_END: u8 = 4;
const PARAM_EXCHANGE: u8 = 9;
const CREATE_STREAMS: u8 = 10;
const EXCHANGE_RESULTS: u8 = 13;
const DISPLAY_RESULTS: u8 = 14;
const IPERF_DONE: u8 = 16;

struct ScriptedPeer(TcpStream);

impl ScriptedPeer {
    fn client(host: &Host, parameters: &Value) -> Self {
        let mut script = Self(host.enter(|| TcpStream::connect(SERVER)).unwrap());
        script.send(b"lab.1700000000.123456.0123456789abcd\0");
        script.expect_states(&[PARAM_EXCHANGE]);
        script.send_json(parameters);
        script.expect_states(&[CREATE_STREAMS]);
        script
    }

    fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    fn send_json(&mut self, message: &Value) {
        let text = message.to_string();
        self.send(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
    }

    fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.set_read_timeout(TIMEOUT).unwrap();
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn expect_states(&mut self, states: &[u8]) {
        assert_eq!(self.read(states.len()), states);
    }

    fn receive_json(&mut self) -> Value {
        let length = u32::from_be_bytes(self.read(4).try_into().unwrap());
        serde_json::from_slice(&self.read(length as usize)).unwrap()
    }
}

/// Release 3.1.3's results, which have no times and no omitted counts.
fn results(bytes: usize, packets: u32, errors: u32) -> Value {
    json!({
        "cpu_util_total": 1,
        "cpu_util_user": 0,
        "cpu_util_system": 1,
        "sender_has_retransmits": -1,
        "streams": [{
            "id": 1,
            "bytes": bytes,
            "retransmits": -1,
            "jitter": 0.001,
            "errors": errors,
            "packets": packets,
        }],
    })
}

fn udp(host: &Host, address: &str) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind(address)).unwrap();
    socket.set_read_timeout(TIMEOUT).unwrap();
    socket
}

fn greet(socket: &UdpSocket) {
    socket.send_to(&123_456_789_u32.to_le_bytes(), SERVER).unwrap();
}

#[test]
fn an_old_client_is_counted_right() {
    let host = Host::new();
    host.ok("ip link set lo mtu 1500");
    let _server = serve(&host, OURS);
    // Below today's minimum length, and the old default, which travels in fragments.
    for length in [12, 8192] {
        let parameters = json!({
            "udp": true,
            "omit": 0,
            "time": 100,
            "parallel": 1,
            "len": length,
            "no_fq_socket_pacing": 1,
        });
        let mut script = ScriptedPeer::client(&host, &parameters);
        let socket = udp(&host, "127.0.0.1:0");
        greet(&socket);
        script.expect_states(&[TEST_START, TEST_RUNNING]);
        for number in [2_u32, 4, 3, 4, 6] {
            let mut datagram = [WALL_TIME, 0, number].map(u32::to_be_bytes).concat();
            datagram.resize(length, 0);
            socket.send_to(&datagram, SERVER).unwrap();
        }
        script.send(&[TEST_END]);
        script.expect_states(&[EXCHANGE_RESULTS]);
        script.send_json(&results(6 * length, 6, 0));
        let stream = script.receive_json()["streams"][0].take();
        assert_eq!(
            ["/bytes", "/packets", "/errors"].map(|key| stream.count(key)),
            [4 * length as u64, 6, 2]
        );
        assert!(stream["jitter"].as_f64().unwrap() < 0.5, "{stream}");
        script.expect_states(&[DISPLAY_RESULTS]);
        script.send(&[IPERF_DONE]);
    }
}

#[test]
fn an_old_server_is_understood() {
    let host = Host::new();
    let listener = host.enter(|| TcpListener::bind(SERVER)).unwrap();
    let socket = udp(&host, SERVER);
    rustix::net::sockopt::set_socket_timeout(
        &listener,
        rustix::net::sockopt::Timeout::Recv,
        TIMEOUT,
    )
    .unwrap();
    let client = host.spawn(&format!("{OURS} -c 127.0.0.1 -u -l 20 -k 10 -J"));
    let mut script = ScriptedPeer(listener.accept().unwrap().0);
    script.read(37);
    script.send(&[PARAM_EXCHANGE]);
    assert_eq!(script.receive_json()["blockcount"], 10);
    script.send(&[CREATE_STREAMS]);
    let (_, sender) = socket.recv_from(&mut [0; 4]).unwrap();
    socket.send_to(&987_654_321_u32.to_be_bytes(), sender).unwrap();
    script.send(&[TEST_START, TEST_RUNNING]);
    for number in 1..=10_u32 {
        let mut datagram = [0; 21];
        assert_eq!(socket.recv(&mut datagram).unwrap(), 20);
        assert_eq!(datagram[8..12], number.to_be_bytes());
    }
    script.expect_states(&[TEST_END]);
    script.send(&[EXCHANGE_RESULTS]);
    assert_eq!(script.receive_json().count("/streams/0/packets"), 10);
    script.send_json(&results(180, 10, 1));
    script.send(&[DISPLAY_RESULTS]);
    script.expect_states(&[IPERF_DONE]);
    let received = client.finish().exits(0).json()["end"]["sum_received"].take();
    assert_eq!(["/bytes", "/lost_packets"].map(|key| received.count(key)), [180, 1]);
    assert!(received["seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_server_sends_only_to_the_address_of_the_control_connection() {
    let host = Host::new();
    let _server = serve(&host, OURS);
    let parameters =
        json!({ "udp": true, "reverse": true, "time": 100, "len": 16, "bandwidth": 12_800 });
    let mut script = ScriptedPeer::client(&host, &parameters);
    let other = udp(&host, "127.0.0.9:0");
    let own = udp(&host, "127.0.0.1:0");
    greet(&other);
    greet(&own);
    script.expect_states(&[TEST_START, TEST_RUNNING]);
    assert_eq!([(); 2].map(|()| own.recv(&mut [0; 99]).unwrap()), [4, 16]);
    other.set_nonblocking(true).unwrap();
    assert!(other.recv(&mut [0; 99]).is_err());
}

#[test]
fn senseless_results_put_no_senseless_figure_in_the_servers_file() {
    let host = Host::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let _server = serve(&host, &format!("{OURS} -o {path}"));
    let cases = [
        ("end_time", json!(1e-300)),
        ("end_time", json!(1e-9)),
        ("end_time", json!(1e11)),
        ("end_time", json!(-1)),
        ("end_time", json!("soon")),
        ("jitter", json!(1e11)),
        ("bytes", json!(9e18)),
        ("errors", json!(9e18)),
    ];
    for is_reverse in [false, true] {
        for (key, value) in &cases {
            let mut parameters = json!({ "udp": true, "time": 100, "len": 16, "bandwidth": 128 });
            if is_reverse {
                parameters["reverse"] = true.into();
            }
            let mut script = ScriptedPeer::client(&host, &parameters);
            let socket = udp(&host, "127.0.0.1:0");
            greet(&socket);
            script.expect_states(&[TEST_START, TEST_RUNNING]);
            script.send(&[TEST_END]);
            script.expect_states(&[EXCHANGE_RESULTS]);
            let mut message = results(160, 10, 0);
            message["streams"][0][key] = value.clone();
            script.send_json(&message);
            script.send(&[IPERF_DONE]);
            // The server closes once the test is over, and takes no other until it is saved.
            let _ = script.0.read_to_end(&mut Vec::new());
        }
    }
    host.ok(&format!("{OURS} -c 127.0.0.1 -u -l 100 -k 10"));
    let count = 2 * cases.len() + 1;
    let saved = eventually(|| {
        let saved: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
        (saved["runs"].as_array().unwrap().len() == count).then_some(saved)
    });
    let saved = saved.expect("every test is saved");
    assert!(!saved.to_string().contains(":null"), "{saved}");
    for run in saved["runs"].as_array().unwrap() {
        for end in [&run["sender"], &run["receiver"]] {
            for (key, most) in
                [("pps", 1e8), ("seconds", 100.0), ("lost", 10.0), ("jitter_ns", 1e9)]
            {
                assert!(end[key].as_f64().is_none_or(|value| value <= most), "{key} in {run}");
            }
        }
    }
    assert_eq!(saved["runs"][count - 1].count("/sender/packets"), 10);
    host.ok(&format!("xdpbench report {path}"));
}
