//! A scripted peer that differs from today's iperf3 as release 3.1.3 does.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};

use crate::bed::Host;
use crate::iperf3::{OURS, serve};
use crate::process::Json;

const SERVER: &str = "127.0.0.1:5201";
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const WALL_TIME: u32 = 1_700_000_000;

struct Script(TcpStream);

impl Script {
    fn client(host: &Host, parameters: &Value) -> Self {
        let mut script = Self(host.enter(|| TcpStream::connect(SERVER)).unwrap());
        script.say(b"lab.1700000000.123456.0123456789abcd\0");
        script.hear(&[9]);
        script.say_json(parameters);
        script.hear(&[10]);
        script
    }

    fn say(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    fn say_json(&mut self, message: &Value) {
        let text = message.to_string();
        self.say(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
    }

    fn read(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.set_read_timeout(PATIENCE).unwrap();
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn hear(&mut self, states: &[u8]) {
        assert_eq!(self.read(states.len()), states);
    }

    fn hear_json(&mut self) -> Value {
        let length = u32::from_be_bytes(self.read(4).try_into().unwrap());
        serde_json::from_slice(&self.read(length as usize)).unwrap()
    }
}

/// Without times, and without omitted counts.
fn results(bytes: usize, packets: u32, errors: u32) -> Value {
    json!({ "cpu_util_total": 1, "cpu_util_user": 0, "cpu_util_system": 1, "sender_has_retransmits": -1,
        "streams": [{ "id": 1, "bytes": bytes, "retransmits": -1, "jitter": 0.001, "errors": errors, "packets": packets }] })
}

fn udp(host: &Host, address: &str) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind(address)).unwrap();
    socket.set_read_timeout(PATIENCE).unwrap();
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
    // Below today's least, and the old default, which travels in fragments.
    for length in [12, 8192] {
        let parameters = json!({ "udp": true, "omit": 0, "time": 100, "parallel": 1, "len": length, "no_fq_socket_pacing": 1 });
        let (mut script, socket) = (Script::client(&host, &parameters), udp(&host, "127.0.0.1:0"));
        greet(&socket);
        script.hear(&[1, 2]);
        for number in [2_u32, 4, 3, 4, 6] {
            let mut datagram = [WALL_TIME, 0, number].map(u32::to_be_bytes).concat();
            datagram.resize(length, 0);
            socket.send_to(&datagram, SERVER).unwrap();
        }
        script.say(&[4]);
        script.hear(&[13]);
        script.say_json(&results(6 * length, 6, 0));
        let stream = script.hear_json()["streams"][0].take();
        assert_eq!(
            ["/bytes", "/packets", "/errors"].map(|key| stream.count(key)),
            [4 * length as u64, 6, 2]
        );
        assert!(stream["jitter"].as_f64().unwrap() < 0.5, "{stream}");
        script.hear(&[14]);
        script.say(&[16]);
    }
}

#[test]
fn an_old_server_is_understood() {
    let host = Host::new();
    let (listener, socket) =
        (host.enter(|| TcpListener::bind(SERVER)).unwrap(), udp(&host, SERVER));
    rustix::net::sockopt::set_socket_timeout(
        &listener,
        rustix::net::sockopt::Timeout::Recv,
        PATIENCE,
    )
    .unwrap();
    let client = host.spawn(&format!("{OURS} -c 127.0.0.1 -u -l 20 -k 10 -J"));
    let mut script = Script(listener.accept().unwrap().0);
    script.read(37);
    script.say(&[9]);
    assert_eq!(script.hear_json()["blockcount"], 10);
    script.say(&[10]);
    let (_, sender) = socket.recv_from(&mut [0; 4]).unwrap();
    socket.send_to(&987_654_321_u32.to_be_bytes(), sender).unwrap();
    script.say(&[1, 2]);
    for number in 1..=10_u32 {
        let mut datagram = [0; 21];
        assert_eq!(socket.recv(&mut datagram).unwrap(), 20);
        assert_eq!(datagram[8..12], number.to_be_bytes());
    }
    script.hear(&[4]);
    script.say(&[13]);
    assert_eq!(script.hear_json().count("/streams/0/packets"), 10);
    script.say_json(&results(180, 10, 1));
    script.say(&[14]);
    script.hear(&[16]);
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
    let mut script = Script::client(&host, &parameters);
    let (other, own) = (udp(&host, "127.0.0.9:0"), udp(&host, "127.0.0.1:0"));
    greet(&other);
    greet(&own);
    script.hear(&[1, 2]);
    assert_eq!([(); 2].map(|()| own.recv(&mut [0; 99]).unwrap()), [4, 16]);
    other.set_nonblocking(true).unwrap();
    assert!(other.recv(&mut [0; 99]).is_err());
}
