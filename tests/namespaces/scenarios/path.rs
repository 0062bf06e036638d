//! Two hosts with two routers between them. In each direction the first router counts what was sent
//! and applies the fault, and the second counts what arrives.

use super::draw::{Command, Fault, Scenario};
use crate::bed::{self, Host};
use crate::process::{Json, eventually};

pub const FAR: &str = "10.0.2.2";
pub const FAR_V6: &str = "fd00:2::2";

/// Stamps of data, requests and replies, and not those of hellos or a warm-up.
const MEASURED: &str = "meta l4proto udp @th,64,16 0xb5d8-0xb5da";

#[derive(Clone, Copy)]
pub enum Way {
    Out,
    Back,
}

/// What passed one point of the path.
#[derive(Debug)]
pub struct Passed {
    pub packets: u64,
    pub payload_bytes: u64,
    /// From the first packet to the last, to within a timer tick.
    pub seconds: f64,
}

#[derive(Debug)]
pub struct Truth {
    pub sent: Passed,
    pub arrived: Passed,
    /// How many of `arrived` were copies.
    pub copies: u64,
    /// Frames of any kind that the last link had no room for.
    pub last_link_drops: u64,
}

pub struct Path {
    pub near: Host,
    /// Each has its host on `edge`, and the other router on `core`.
    routers: [Host; 2],
    pub far: Host,
    edge_drops: [u64; 2],
    has_queues: bool,
}

impl Path {
    pub fn new() -> Self {
        let [near, first, second, far] = [(); 4].map(|()| Host::new());
        bed::join([(&near, "eth0"), (&first, "edge")], 0, 2);
        bed::join([(&first, "core"), (&second, "core")], 1, 1);
        bed::join([(&second, "edge"), (&far, "eth0")], 2, 2);
        for (host, net, id) in [(&near, 0, 2), (&first, 1, 2), (&second, 1, 1), (&far, 2, 1)] {
            host.ok(&format!("ip route add default via 10.0.{net}.{id}"));
            host.ok(&format!("ip route add default via fd00:{net}::{id}"));
        }
        for router in [&first, &second] {
            router.sysctl("ipv4/ip_forward", "1");
            router.sysctl("ipv6/conf/all/forwarding", "1");
            router.ok("sh -ec 'ip link set edge mtu 9001; ip link set core mtu 9001'");
        }
        Self { near, routers: [first, second], far, edge_drops: [0; 2], has_queues: false }
    }

    pub fn prepare(&mut self, scenario: &Scenario) {
        let Scenario { fault, mtu, .. } = *scenario;
        let shape = |device: &str, divisor: u64, limit: u64| {
            let rate = scenario.bitrate() / divisor;
            format!("tc qdisc add dev {device} root tbf rate {rate} burst 10k limit {limit}")
        };
        for (host, is_near) in [(&self.near, true), (&self.far, false)] {
            let sends = is_near != (scenario.command == Command::Reverse)
                || scenario.command == Command::Bidir;
            let own = match fault {
                Fault::OwnShaper if sends => shape("eth0", 2, 30_000),
                _ => String::new(),
            };
            host.ok(&format!(
                "sh -ec 'ip link set eth0 mtu {mtu}; tc qdisc del dev eth0 root || true
                 nft add table inet own; nft delete table inet own; {own}'"
            ));
            if fault == Fault::OwnFirewall {
                host.ok(&format!(
                    "nft 'table inet own {{ chain out {{ type filter hook output priority 0; {MEASURED} numgen inc mod 10 == 9 drop; }}; }}'"
                ));
            }
        }
        for (index, router) in self.routers.iter().enumerate() {
            let qdisc = match fault {
                Fault::Shaper => shape("core", 2, 12_000),
                Fault::DeepQueue => shape("core", 3, 50_000_000),
                _ => String::new(),
            };
            let shown = router.ok(&format!(
                "sh -ec 'tc qdisc del dev core root || true; nft flush ruleset; nft \"{}\"
                 {qdisc}
                 ip -json -stats link show edge'",
                rules(scenario, 2 - index)
            ));
            self.edge_drops[index] = shown.json().count("/0/stats64/tx/dropped");
        }
        self.has_queues = matches!(fault, Fault::Shaper | Fault::DeepQueue | Fault::OwnShaper);
    }

    pub fn await_empty_queues(&self) {
        for host in self.routers.iter().chain([&self.near]).filter(|_| self.has_queues) {
            let is_empty = || host.ok("tc -json -stats qdisc").json().sum("", "qlen") == 0;
            eventually(|| is_empty().then_some(())).expect("the queue drains");
        }
    }

    pub fn truth(&self, way: Way, scenario: &Scenario) -> Truth {
        let (first, last) = match way {
            Way::Out => (0, 1),
            Way::Back => (1, 0),
        };
        let [at_first, at_last] =
            [first, last].map(|index| self.routers[index].ok("nft list ruleset").stdout);
        let edge = self.routers[last].ok("ip -json -stats link show edge").json();
        Truth {
            sent: passed(&at_first, "sent", scenario),
            arrived: passed(&at_last, "arrived", scenario),
            copies: counter(&at_first, "copies").0,
            last_link_drops: edge.count("/0/stats64/tx/dropped") - self.edge_drops[last],
        }
    }
}

/// A router's rules. The other router's address ends in `other`.
fn rules(scenario: &Scenario, other: usize) -> String {
    // An element's expiry tells when it was added, or last updated.
    let meter = |name: &str, interface: &str| {
        format!(
        "counter {name} {{}}
         set first_{name} {{ type inet_proto; flags dynamic, timeout; timeout 1h; }}
         set last_{name} {{ type inet_proto; flags dynamic, timeout; timeout 1h; }}
         chain {name} {{
             type filter hook prerouting priority 0
             iifname {interface} {MEASURED} counter name {name} add @first_{name} {{ meta l4proto }} update @last_{name} {{ meta l4proto }}
         }}"
    )
    };
    let (family, next_hop) = match scenario.is_ipv6 {
        true => ("ip6", format!("fd00:1::{other}")),
        false => ("ip", format!("10.0.1.{other}")),
    };
    let fault = match scenario.fault {
        Fault::Loss => "drop".into(),
        Fault::Duplication => format!("counter name copies dup to {next_hop} device core"),
        _ => "accept".into(),
    };
    format!(
        "table {family} path {{
             {}
             {}
             counter copies {{}}
             chain fault {{
                 type filter hook forward priority 0
                 iifname edge {MEASURED} numgen inc mod 10 == 4 {fault}
             }}
         }}",
        meter("sent", "edge"),
        meter("arrived", "core")
    )
}

/// The words of the ruleset's block that begins with `heading`.
fn block<'a>(ruleset: &'a str, heading: &str) -> Vec<&'a str> {
    let (_, rest) = ruleset.split_once(&format!("{heading} {{")).unwrap();
    rest.split('}').next().unwrap().split_whitespace().collect()
}

/// Its packets and bytes.
fn counter(ruleset: &str, name: &str) -> (u64, u64) {
    let words = block(ruleset, &format!("counter {name}"));
    (words[1].parse().unwrap(), words[3].parse().unwrap())
}

fn passed(ruleset: &str, name: &str, scenario: &Scenario) -> Passed {
    let expiry = |which: &str| {
        let words = block(ruleset, &format!("set {which}_{name}"));
        let time = words.iter().skip_while(|&&word| word != "expires").nth(1);
        time.map_or(0.0, |time| humantime::parse_duration(time).unwrap().as_secs_f64())
    };
    let (packets, bytes) = counter(ruleset, name);
    Passed {
        packets,
        payload_bytes: bytes - packets * scenario.header_bytes(),
        seconds: expiry("last") - expiry("first"),
    }
}
