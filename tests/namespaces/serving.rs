//! A server under test, and clients for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use abi::stamp::{Key, Kind, Stamp};
use serde_json::{Value, json};

use crate::bed::{FAR, Host, PORT};
use crate::process::{Json, Process};

impl Host {
    /// Starts `serve`, and waits until it listens.
    #[track_caller]
    pub fn serve(&self, flags: &str) -> Process {
        self.serve_with("", flags)
    }

    /// As [`Self::serve`], with a `launcher` in front of the command.
    #[track_caller]
    pub fn serve_with(&self, launcher: &str, flags: &str) -> Process {
        self.spawn(&format!("{launcher} xdpbench serve -t 900 {flags}"))
            .wait_for_stderr("listening")
    }

    /// Starts a client, and waits until its receiver has counted traffic.
    #[track_caller]
    pub fn start_client(&self, command: &str) -> Process {
        let mut client = self.spawn(&format!("xdpbench {command} --json-stream --interval 50ms"));
        client.wait_until("traffic", |client| {
            client.stream().iter().any(|line| line["received_bytes"].as_u64() > Some(0))
        });
        client
    }

    /// Asserts that the server on [`FAR`] runs a test for this host.
    #[track_caller]
    pub fn assert_served(&self, flags: &str) {
        let run = self.tx(&format!("--peer {FAR} --pps 1k --count 20 {flags}"));
        assert_eq!(run.count("/receiver/packets"), 20);
    }
}

pub fn stamp(kind: Kind, run: u64, sequence: u32) -> [u8; 16] {
    Stamp { key: Key::new(kind, 0, run as u32), sequence, sent_ns: 0 }.to_bytes()
}

/// A control connection to [`FAR`] whose messages the test writes itself.
pub struct ScriptedClient(BufReader<TcpStream>);

impl ScriptedClient {
    #[track_caller]
    pub fn connect(host: &Host) -> Self {
        Self::from_stream(host.enter(|| TcpStream::connect((FAR, PORT))).unwrap())
    }

    /// Reads the greeting.
    #[track_caller]
    pub fn from_stream(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut script = Self(BufReader::new(stream));
        assert_eq!(script.receive()["type"], "greeting");
        script
    }

    /// Connects and sends `hello`. Also returns the token of the `welcome`.
    #[track_caller]
    pub fn admitted(host: &Host) -> (Self, u64) {
        let mut script = Self::connect(host);
        let welcome = script.request(json!({"type": "hello", "protocol": 1, "alone": true}));
        (script, welcome.count("/token"))
    }

    /// Returns whether the connection was still open.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        self.0.get_mut().write_all(bytes).is_ok()
    }

    /// Reads data, on a connection that has been attached.
    #[track_caller]
    pub fn read_exact(&mut self, bytes: &mut [u8]) {
        self.0.read_exact(bytes).unwrap();
    }

    pub fn send(&mut self, request: &Value) {
        assert!(self.write(format!("{request}\n").as_bytes()));
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.parse().unwrap_or_else(|_| panic!("{line:?} is no reply"))
    }

    #[track_caller]
    pub fn request(&mut self, request: Value) -> Value {
        self.send(&request);
        self.receive()
    }

    /// Sends a request that must not be refused.
    #[track_caller]
    pub fn request_ok(&mut self, request: Value) -> Value {
        let reply = self.request(request);
        assert_ne!(reply["type"], "refused", "{reply}");
        reply
    }

    #[track_caller]
    pub fn assert_refused(mut self, why: &str) {
        let reply = self.receive();
        assert!(reply["cause"].as_str().is_some_and(|cause| cause.contains(why)), "{reply}");
    }

    /// Asks to be located, and sends each datagram from its socket until the reply arrives.
    pub fn locate(&mut self, hellos: &[(&UdpSocket, [u8; 16])]) -> Value {
        self.send(&json!({"type": "locate", "streams": 1}));
        std::thread::scope(|scope| {
            let reply = scope.spawn(|| self.receive());
            while !reply.is_finished() {
                for (socket, hello) in hellos {
                    socket.send_to(hello, (FAR, PORT)).unwrap();
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            reply.join().unwrap()
        })
    }
}

/// A UDP socket of `host` on a free port of `address`.
pub fn socket(host: &Host, address: &str) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind((address, 0))).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket
}
