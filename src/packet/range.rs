//! Ranges of addresses and of ports, with both ends included.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

/// Never empty. Addresses are of one IP version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range<T> {
    pub first: T,
    pub last: T,
}

pub type AddressRange = Range<IpAddr>;
pub type PortRange = Range<u16>;

pub fn to_number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

pub fn to_address(number: u128, is_ipv4: bool) -> IpAddr {
    match is_ipv4 {
        true => Ipv4Addr::from_bits(number as u32).into(),
        false => Ipv6Addr::from_bits(number).into(),
    }
}

impl<T: Copy + Ord + fmt::Display> Range<T> {
    pub fn only(value: T) -> Self {
        Self { first: value, last: value }
    }

    pub fn contains(&self, value: T) -> bool {
        (self.first..=self.last).contains(&value)
    }

    /// `A-B` or `A`. The error is `hint` unless `parse` takes each end.
    fn parse(text: &str, parse: fn(&str) -> Option<T>, hint: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = parse(first.trim()).zip(parse(last.trim())).ok_or(hint)?;
        match first <= last {
            true => Ok(Self { first, last }),
            false => Err(format!("the range is reversed, and so empty; write {last}-{first}")),
        }
    }
}

impl AddressRange {
    pub fn count(&self) -> u128 {
        (to_number(self.last) - to_number(self.first)).saturating_add(1)
    }
}

impl PortRange {
    pub fn count(&self) -> u128 {
        u128::from(self.last - self.first) + 1
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(prefix) = text.trim().parse::<IpNet>() {
            return Ok(Self { first: prefix.network(), last: prefix.broadcast() });
        }
        let ends = text.split('-').flat_map(|end| end.trim().parse::<IpAddr>());
        if ends.clone().any(|ip| ip.is_ipv4()) && ends.clone().any(|ip| ip.is_ipv6()) {
            return Err("the ends of the range are of different IP versions".into());
        }
        let hint = "write a range such as 10.1.0.1-10.1.0.99, or a prefix such as 10.1.0.0/16";
        Self::parse(text, |end| end.parse().ok(), hint)
    }
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = "write a range such as 1024-2047, within 1 to 65535";
        Self::parse(text, |end| end.parse().ok().filter(|&port| port != 0), hint)
    }
}

impl<T: fmt::Display + PartialEq> fmt::Display for Range<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}", self.first),
            false => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_two_ends_a_prefix_or_one_value() {
        for (text, shown, count) in [
            ("10.0.0.250 - 10.0.1.4", "10.0.0.250-10.0.1.4", 11),
            ("10.1.2.3/24", "10.1.2.0-10.1.2.255", 256),
            ("10.1.2.3", "10.1.2.3", 1),
            ("fd00::/64", "fd00::-fd00::ffff:ffff:ffff:ffff", 1 << 64),
        ] {
            let range: AddressRange = text.parse().unwrap();
            assert_eq!((&*range.to_string(), range.count()), (shown, count));
        }
        assert_eq!("1-65535".parse::<PortRange>().unwrap().count(), 65_535);
    }

    #[test]
    fn an_empty_reversed_or_mixed_range_is_refused() {
        let error = |text: &str| text.parse::<AddressRange>().unwrap_err();
        assert!(error("10.0.0.9-10.0.0.1").ends_with("write 10.0.0.1-10.0.0.9"));
        assert!(error("10.0.0.1-fd00::1").contains("IP versions"));
        for text in ["", "-", "10.0.0.1-", "10.0.0.0/33"] {
            assert!(error(text).starts_with("write a range"), "{text}");
        }
        for text in ["", "0-9", "9-1", "1-65536"] {
            assert!(text.parse::<PortRange>().is_err(), "{text}");
        }
    }
}
