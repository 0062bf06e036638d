//! A tester whose ports `p0` and `p1` are joined to a device under test's `d0` and `d1`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::bed::{self, Host};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Router,
    Bridge,
    Masquerading,
}

pub struct Lab {
    pub tester: Host,
    pub device: Host,
    /// The flags that send through the device.
    pub ports: String,
}

impl Lab {
    /// The ports are 10.0.0.1 and 10.0.1.1, and a router is .2 on both. Nobody knows a neighbour.
    pub fn new(kind: Kind, queues: u32) -> Self {
        let tester = Host::new();
        let device = Host::new();
        for net in 0..2 {
            let [port, other] = ["p", "d"].map(|letter| format!("{letter}{net}"));
            bed::join([(&tester, &port), (&device, &other)], net, queues);
            tester.ok(&format!("ip neighbour flush dev {port} nud all"));
            device.ok(&format!("ip neighbour flush dev {other} nud all"));
        }
        let mut ports = "--iface p0 --rx-iface p1".to_owned();
        if kind == Kind::Bridge {
            device.ok("sh -ec 'ip link add switch up type bridge mcast_snooping 0
                for port in d0 d1; do ip address flush dev $port; ip link set $port master switch; done'");
        } else {
            for name in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
                device.sysctl(name, "1");
            }
            for name in ["all", "d0", "d1"] {
                device.sysctl(&format!("ipv4/conf/{name}/rp_filter"), "0");
            }
            ports += " --gateway 10.0.0.2";
        }
        if kind == Kind::Masquerading {
            device.ok("nft 'table ip nat {
                chain pre { type nat hook prerouting priority 0; udp dport 5301 dnat to :999; }
                chain post { type nat hook postrouting priority 0; masquerade random; }
            }'");
        }
        Self { tester, device, ports }
    }

    /// Leaves the ports no address. The tester has these on `lo`, where its kernel answers nobody.
    pub fn keep_off_the_ports(&self, addresses: &[&str]) {
        self.tester.ok("sh -ec 'ip address flush dev p0; ip address flush dev p1'");
        self.tester.sysctl("ipv4/conf/all/arp_ignore", "1");
        for address in addresses {
            self.tester.ok(&format!("ip address add {address} dev lo"));
        }
    }

    /// Adds a rule for the UDP that the device forwards, whether it routes or bridges.
    pub fn on_forwarding(&self, rule: &str) {
        let family = if self.ports.contains("--gateway") { "inet" } else { "bridge" };
        let chain = format!("type filter hook forward priority 0; meta l4proto udp {rule}");
        self.device.ok(&format!("nft 'table {family} test {{ chain forward {{ {chain}; }}; }}'"));
    }

    #[track_caller]
    pub fn tx(&self, flags: &str) -> Value {
        self.tester.tx(&format!("{} {flags}", self.ports))
    }

    /// Has a router keep a set of these fields of each packet, which [`Self::seen`] returns.
    pub fn collect(&self, fields: &str) {
        let set = format!("set seen {{ typeof {fields}; flags dynamic; size 65535; }}");
        self.device.ok(&format!("nft 'table inet test {{ {set}; }}'"));
        self.on_forwarding(&format!("add @seen {{ {fields} }}"));
    }

    /// Each element, with spaces between its fields.
    pub fn seen(&self) -> BTreeSet<String> {
        let set = self.device.ok("nft -json list set inet test seen").json();
        let text = |element: &Value| {
            let fields = element["concat"].as_array().unwrap().iter();
            Vec::from_iter(fields.map(|field| field.to_string().replace('"', ""))).join(" ")
        };
        set["nftables"][1]["set"]["elem"].as_array().unwrap().iter().map(text).collect()
    }
}
