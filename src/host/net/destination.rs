//! Destination addresses: parsing, resolving, and refusing those where a flood could do harm.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::packet::range::AddressRange;
use crate::sys::socket;
use results::error::{Error, Result};

/// `HOST[:PORT]`, as typed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPort {
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_ipv6 =
            |text: &str| text.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) && !text.ends_with(']') => {
                let port = port.parse().ok().filter(|&port| port != 0);
                (host, Some(port.ok_or("the port is a number from 1 to 65535")?))
            }
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        if host.is_empty() || (host.contains(':') && !is_ipv6(host)) {
            return Err("write HOST or HOST:PORT, such as 10.0.0.2:5301 or [fd00::2]:5301".into());
        }
        Ok(Self { host: host.to_owned(), port })
    }
}

impl HostPort {
    pub fn resolve(&self, default_port: u16) -> Result<SocketAddr> {
        let found = (self.host.as_str(), self.port.unwrap_or(default_port)).to_socket_addrs();
        let found = found.and_then(|mut all| all.next().ok_or(std::io::ErrorKind::NotFound.into()));
        let address = found.map(socket::canonical).map_err(|error| {
            Error::new(format!("cannot resolve {:?}: {error}", self.host))
                .remedy("check the name, or give an IP address")
        })?;
        if address.ip().is_unspecified() {
            return Err(Error::usage(format!("{} is not a valid destination", address.ip()))
                .remedy("give a host's address"));
        }
        Ok(address)
    }
}

/// Private, shared, link-local, loopback, documentation and benchmarking ranges.
static NOT_GLOBAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 169.254.0.0/16 127.0.0.0/8 192.0.2.0/24 \
     198.51.100.0/24 203.0.113.0/24 198.18.0.0/15 240.0.0.0/4 fc00::/7 fe80::/10 ::1/128 2001:db8::/32 \
     3fff::/20 2001:2::/48"
        .split(' ')
        .flat_map(str::parse)
        .collect()
});

pub fn is_global(ip: IpAddr) -> bool {
    !NOT_GLOBAL.iter().any(|range| range.contains(&ip.to_canonical()))
}

/// Whether the whole range is neither globally routable nor the broadcast address.
pub fn is_private(range: AddressRange) -> bool {
    let holds = |net: &IpNet| net.contains(&range.first) && net.contains(&range.last);
    NOT_GLOBAL.iter().any(holds) && range.last != Ipv4Addr::BROADCAST
}

/// Refuses an address at which a flood could hit a stranger, or many hosts at once.
pub fn check_harmless(ip: IpAddr) -> Result<()> {
    match ip {
        _ if ip.is_multicast() => Err(harmful(ip, "a multicast address")),
        IpAddr::V4(v4) if v4.is_broadcast() => Err(harmful(ip, "a broadcast address")),
        _ if is_global(ip) => Err(harmful(ip, "globally routable")),
        _ => Ok(()),
    }
}

pub fn harmful(address: impl std::fmt::Display, what: &str) -> Error {
    Error::usage(format!("{address} is {what}, and a flood there can harm others"))
        .remedy("if every host and link on the way is yours to load, add --allow-any-destination")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_endpoint_is_read() {
        for (text, host, port) in [
            ("10.0.0.2", "10.0.0.2", None),
            ("far:9", "far", Some(9)),
            ("fd00::2:9", "fd00::2:9", None),
            ("[fd00::2]", "fd00::2", None),
            ("[fd00::2]:9", "fd00::2", Some(9)),
            ("fe80::2%eth0", "fe80::2%eth0", None),
        ] {
            assert_eq!(text.parse(), Ok(HostPort { host: host.into(), port }));
        }
        for text in ["", ":9", "far:", "far:0", "far:65536", "a:b:9"] {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_unicast_that_stays_off_the_internet_is_harmless() {
        let harmless = |ip: &str| check_harmless(ip.parse().unwrap()).is_ok();
        for ip in [
            "10.1.2.3",
            "172.31.0.1",
            "100.64.0.1",
            "198.19.0.1",
            "127.0.0.1",
            "fd00::2",
            "2001:2::1",
        ] {
            assert!(harmless(ip), "{ip}");
        }
        for ip in [
            "172.32.0.1",
            "198.20.0.1",
            "224.0.0.1",
            "255.255.255.255",
            "2001:db9::1",
            "ff02::1",
            "::ffff:172.32.0.1",
        ] {
            assert!(!harmless(ip), "{ip}");
        }
    }
}
