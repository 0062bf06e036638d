//! The line in which iperf reports a data connection.

use serde::Deserialize;

use crate::text::regex;

const DEFAULT_PORTS: [u16; 2] = [5201, 5001];

/// iperf3's JSON has the same keys.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub local_host: String,
    pub local_port: u16,
    pub remote_host: String,
    pub remote_port: u16,
}

impl Connection {
    pub fn parse(line: &str) -> Option<Self> {
        if !line.contains("] local ") {
            return None;
        }
        let pattern = regex!(r"\] local (\S+) port (\d+) connected (?:to|with) (\S+) port (\d+)");
        let found = pattern.captures(line)?;
        Some(Self {
            local_host: found[1].to_owned(),
            local_port: found[2].parse().ok()?,
            remote_host: found[3].to_owned(),
            remote_port: found[4].parse().ok()?,
        })
    }

    /// For a log with no banner. A client's port is ephemeral, and so usually the higher one.
    pub fn looks_accepted(&self) -> bool {
        DEFAULT_PORTS.contains(&self.local_port)
            || (self.local_port < self.remote_port && !DEFAULT_PORTS.contains(&self.remote_port))
    }

    /// The port and address of the end that connected, spelled alike at both ends.
    pub fn origin(&self, accepted: bool) -> (u16, String) {
        let (host, port) = if accepted {
            (&self.remote_host, self.remote_port)
        } else {
            (&self.local_host, self.local_port)
        };
        let host = host.split_once('%').map_or(host.as_str(), |(address, _device)| address);
        (port, host.trim_start_matches("::ffff:").to_owned())
    }
}
