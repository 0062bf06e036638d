//! What `serve` refuses of TCP tests.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::bed::{FAR, Host, PORT, Pair};
use crate::process::Json;
use crate::serving::ScriptedClient;

const OWN: &str = "10.0.0.1";
const OTHER: &str = "10.0.0.3";

fn connect_from(host: &Host, source: &str, port: u16) -> std::io::Result<TcpStream> {
    let address = |ip: &str, port| SocketAddr::new(ip.parse().unwrap(), port).into();
    let socket = host.enter(|| Socket::new(Domain::IPV4, Type::STREAM, None))?;
    socket.bind(&address(source, 0))?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.connect(&address(FAR, port)).map(|()| socket.into())
}

fn open(control: &mut ScriptedClient, workload: &str, length: u32) -> Value {
    let plan = json!({"workload": workload, "streams": 1, "length": length});
    control
        .request(json!({"type": "open-tcp", "plan": plan, "workers": "default", "reverse": false}))
}

fn pair_with_second_address() -> Pair {
    let pair = Pair::new();
    pair.near.ok(&format!("ip address add {OTHER}/24 dev eth0"));
    pair
}

#[test]
fn data_connections_are_taken_only_from_the_client_and_before_its_test() {
    let Pair { near, far } = pair_with_second_address();
    let _server = far.serve("");
    let attach = |source, token: u64| {
        ScriptedClient::from_stream(connect_from(&near, source, PORT).unwrap())
            .request(json!({"type": "attach", "token": token}))["type"]
            .take()
    };
    assert_eq!(attach(OWN, 0), "refused");
    let (mut control, token) = ScriptedClient::admitted(&near);
    assert_eq!(attach(OWN, token ^ 1), "refused");
    assert_eq!(attach(OTHER, token), "refused");
    assert_eq!(attach(OWN, token), "attached");
    assert_eq!(open(&mut control, "stream", 1000)["type"], "opened");
    assert_eq!(attach(OWN, token), "refused");
}

#[test]
fn the_next_port_is_open_only_during_a_test_and_counts_only_the_client() {
    let Pair { near, far } = pair_with_second_address();
    let _server = far.serve("");
    let connect_and_read = |source| connect_from(&near, source, PORT + 1)?.read(&mut [0]);
    assert_eq!(connect_and_read(OWN).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    let (mut control, _) = ScriptedClient::admitted(&near);
    assert_eq!(open(&mut control, "connect", 1)["type"], "opened");
    control
        .request(json!({"type": "start", "end": 0, "load": {"run": 1, "burst": 1, "seconds": 30}}));
    assert_eq!(connect_and_read(OTHER).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(connect_and_read(OWN).unwrap(), 0);
    let finished = control.request(json!({"type": "finish", "end": 0}));
    assert_eq!(finished.count("/outcome/end/transactions"), 1);

    drop(control);
    let (mut next, _) = ScriptedClient::admitted(&near);
    assert_eq!(connect_and_read(OWN).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(open(&mut next, "http", u32::MAX)["type"], "refused");
}

#[test]
fn the_limits_on_time_and_rate_hold() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("--max-time 5 --max-pps 1k");
    let run = |command: &str| near.run(&format!("xdpbench {command} --peer {FAR}"));
    run("rtt --tcp -t 6").exits(1).says("--max-time");
    for command in ["tcp", "tcp --test connect", "rtt --tcp --pps 2k", "rtt --tcp -R -l 1M"] {
        run(&format!("{command} -t 1")).exits(1).says("--max-pps");
    }
    run("rtt --tcp --pps 500 -t 0.1").exits(0);
    run("rtt --tcp -t 1 -C no-such").exits(1).says("congestion control");
    for misuse in [
        "rtt -P 2",
        "rtt -l 1",
        "rtt --tcp --engine send",
        "tcp --test connect -R",
        "tcp --drain 1",
        "rtt --tcp --profile",
    ] {
        run(misuse).exits(2);
    }
}
