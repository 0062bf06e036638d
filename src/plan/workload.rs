//! The kinds of traffic, and what each of them counts.

use std::net::IpAddr;

use abi::STAMP_LEN;
use results::error::{Error, Result};
use results::framing;
use results::record::TestKind;

/// Each connection takes a file descriptor, and the usual limit on those is 1024.
pub const MAX_CONNECTIONS: u32 = 512;
const MAX_TCP_LENGTH: u32 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Workload {
    UdpStream,
    /// UDP request and response.
    UdpRr,
    Tcp(TcpPlan),
}

impl Workload {
    pub fn test_kind(&self) -> TestKind {
        match self {
            Self::UdpStream => TestKind::Udp,
            Self::UdpRr => TestKind::Rtt,
            Self::Tcp(plan) => match plan.kind {
                TcpKind::Stream => TestKind::TcpStream,
                TcpKind::Connect => TestKind::TcpConnect,
                TcpKind::Http => TestKind::TcpHttp,
                TcpKind::Rtt => TestKind::TcpRtt,
            },
        }
    }

    pub fn counts_packets(&self) -> bool {
        matches!(self, Self::UdpStream | Self::UdpRr)
    }

    /// Whether its sender counts answered requests, or connections made.
    pub fn counts_transactions(&self) -> bool {
        !matches!(self, Self::UdpStream | Self::Tcp(TcpPlan { kind: TcpKind::Stream, .. }))
    }
}

/// The length of UDP payloads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Bytes(u16),
    /// Frames of 64, 594 and 1518 bytes, 7 to 4 to 1.
    Imix,
}

impl Payload {
    pub const SHORTEST: Self = Self::Bytes(STAMP_LEN as u16);

    /// Each length, and how many consecutive packets have it.
    pub fn mix(self, destination: IpAddr) -> Vec<(usize, u32)> {
        let of_packet =
            |len: usize| len.saturating_sub(framing::header_len(destination)).max(STAMP_LEN);
        match self {
            Self::Bytes(length) => vec![(usize::from(length).max(STAMP_LEN), u32::MAX)],
            Self::Imix => vec![(of_packet(46), 7), (of_packet(576), 4), (of_packet(1500), 1)],
        }
    }

    pub fn longest(self, destination: IpAddr) -> usize {
        self.mix(destination).iter().map(|&(length, _)| length).max().unwrap_or(STAMP_LEN)
    }

    pub fn mean(self, destination: IpAddr) -> f64 {
        let mix = self.mix(destination);
        let packets: f64 = mix.iter().map(|&(_, count)| f64::from(count)).sum();
        mix.iter().map(|&(length, count)| length as f64 * (f64::from(count) / packets)).sum()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TcpKind {
    Stream,
    Connect,
    Http,
    Rtt,
}

impl TcpKind {
    pub fn default_length(self) -> u32 {
        match self {
            Self::Stream => 128 << 10,
            Self::Http => 1 << 20,
            Self::Connect | Self::Rtt => 16,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TcpPlan {
    pub kind: TcpKind,
    pub streams: u32,
    /// The bytes of a write, a request or an HTTP body.
    pub length: u32,
    pub tuning: Tuning,
}

impl TcpPlan {
    pub fn check(&self) -> Result<()> {
        if (1..=MAX_CONNECTIONS).contains(&self.streams)
            && (1..=MAX_TCP_LENGTH).contains(&self.length)
        {
            return Ok(());
        }
        Err(Error::usage(format!(
            "a TCP test takes 1 to {MAX_CONNECTIONS} streams and a length of 1 to {MAX_TCP_LENGTH} bytes"
        )))
    }
}

/// Socket options. What is not given keeps the host's default.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tuning {
    /// Both socket buffers. Setting them turns the kernel's autotuning off.
    pub window_bytes: Option<u32>,
    /// The other end learns the MSS only if it is set before connecting or listening.
    pub mss: Option<u32>,
    pub nodelay: bool,
    pub congestion: Option<String>,
}
