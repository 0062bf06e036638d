//! The server's limits: checked against the request, then against the open streams, and then
//! against what the test really moves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use etherparse::{Ipv4Header, Ipv6Header};
use rustix::net::sockopt;
use socket2::Socket;

use super::failure::{Code, Failure};
use super::test::TestSettings;
use crate::control::access::AccessPolicy;
use crate::sys::{Call, socket};
use abi::UDP_HEADER_LEN;
use results::error::{Error, Result};
use results::units::{grouped, si};

/// How long past its time a client may take to end the test.
const GRACE: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);
/// TCP may pass `--max-pps` by this factor before it is stopped: one burst, and retransmissions.
const SEGMENT_TOLERANCE: f64 = 1.25;
/// Linux paces no connection's first ten segments: see `tcp_update_skb_after_send`.
const UNPACED_SEGMENTS: f64 = 10.0;
const IPV6_FRAGMENT_HEADER_LEN: u32 = 8;
/// Fragments start at multiples of this many bytes.
const FRAGMENT_UNIT: u32 = 8;

pub struct Guard {
    pub policy: AccessPolicy,
    /// `--server-max-duration`
    pub max_duration: Option<Duration>,
    pub bitrate_limit: Option<BitrateLimit>,
}

/// `--server-bitrate-limit`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BitrateLimit {
    pub bits_per_second: u64,
    /// The time over which the rate is averaged.
    pub window: Duration,
}

impl Guard {
    /// Returns how long the test may last. `control_mss` stands in for the streams' own.
    pub fn admit_request(
        &self,
        settings: &TestSettings,
        control_mss: u32,
    ) -> Result<Duration, Failure> {
        let mss = if settings.is_udp { settings.length } else { control_mss };
        self.check_rate(settings, BlockFraming::Segments { mss })?;
        if let Some(bitrate) = settings.total_bitrate() {
            self.check_bitrate(bitrate)?;
        }
        let asked = settings.time_limit();
        if let Some(most) = self.max_duration.filter(|&most| asked.is_none_or(|time| time > most)) {
            let why = Error::new(format!("--server-max-duration is {} s", most.as_secs()))
                .remedy("give a -t that, with -O, is no longer");
            return Err(Failure::Refusing(Code::MaxDuration, Some(why)));
        }
        let too_long = |why| Failure::Refusing(Code::Duration, Some(why));
        let time = self.policy.check_time(asked).map_err(too_long)?;
        Ok(if asked.is_some() { time + GRACE } else { time })
    }

    /// Why a test that has reached the time of [`Self::admit_request`] is cut short.
    fn expiry(&self, settings: &TestSettings) -> Failure {
        let why = match settings.time_limit() {
            Some(_) => Error::new(format!("the client is {} s past its time", GRACE.as_secs())),
            None => {
                let seconds = self.policy.max_time.as_secs_f64();
                Error::new(format!("the test was cut short after {seconds} s"))
                    .remedy("ask for less, or raise the server's --max-time")
            }
        };
        Failure::Refusing(Code::Expired, Some(why))
    }

    /// The time that the rate limit allows for one frame, and a second at most.
    pub fn frame_gap(&self) -> Duration {
        Duration::from_secs_f64(self.policy.max_pps.map_or(0.0, |pps| pps.recip().min(1.0)))
    }

    /// Checks the frames that the streams' own segment size or MTU makes of the request. Returns
    /// the most blocks per second that the server may send.
    pub fn admit_streams(
        &self,
        settings: &TestSettings,
        sockets: &[Arc<Socket>],
    ) -> Result<Option<f64>, Failure> {
        let Some(max_pps) = self.policy.max_pps else { return Ok(None) };
        let framing = framing(settings, sockets)?;
        self.check_rate(settings, framing)?;
        // A UDP receiver sends nothing, while a TCP receiver answers a burst with acknowledgements.
        if !settings.is_udp || settings.directions().contains(&true) {
            self.admit_burst(settings, framing)?;
        }
        let blocks = max_pps / f64::from(framing.frames_per_block(settings.length));
        if !settings.is_udp {
            // What a socket holds while the client does not read would otherwise leave at once.
            let share = blocks * f64::from(settings.length) / f64::from(settings.streams());
            let asked = if settings.fq_rate > 0 { settings.fq_rate.div_ceil(8) } else { u64::MAX };
            for socket in sockets {
                socket::set_max_pacing_rate(socket, asked.min(share.ceil() as u64))?;
            }
        }
        Ok(Some(blocks / settings.directions().len() as f64))
    }

    fn admit_burst(&self, settings: &TestSettings, framing: BlockFraming) -> Result<(), Failure> {
        let frames = framing.frames_per_burst(settings);
        self.policy.admit_burst(frames).map_err(|why| {
            if frames == settings.burst {
                return Failure::Refusing(Code::Burst, Some(why));
            }
            let cause = format!("{} frames would be due at once", grouped(frames.into()));
            let why = Error::new(format!("{cause}, and {}", why.cause))
                .remedy("ask for a smaller -l, -P or burst, or raise the server's --max-pps");
            Failure::Refusing(Code::Rate, Some(why))
        })
    }

    fn check_rate(&self, settings: &TestSettings, framing: BlockFraming) -> Result<(), Failure> {
        let pps = framing.frames_per_second(settings);
        self.policy.check_rate(pps).map_err(|mut why| {
            if let Some(pps) = pps {
                why.cause =
                    format!("the test takes {} on the wire, and {}", si(pps, "pps"), why.cause);
            }
            Failure::Refusing(Code::Rate, Some(why))
        })
    }

    fn check_bitrate(&self, bitrate: f64) -> Result<(), Failure> {
        let most = self.bitrate_limit.map_or(f64::INFINITY, |limit| limit.bits_per_second as f64);
        if bitrate <= most {
            return Ok(());
        }
        let [bitrate, most] = [bitrate, most].map(|rate| si(rate, "bit/s"));
        let why = Error::new(format!("the test takes {bitrate}, and the limit is {most}"))
            .remedy("ask for no more with -b, or raise --server-bitrate-limit");
        Err(Failure::Refusing(Code::Rate, Some(why)))
    }
}

/// What cuts a block into frames.
#[derive(Debug, Clone, Copy)]
pub enum BlockFraming {
    Segments { mss: u32 },
    Fragments { mtu: u32, is_ipv4: bool },
}

impl BlockFraming {
    pub fn frames_per_block(self, length: u32) -> u32 {
        let (mtu, is_ipv4) = match self {
            Self::Segments { mss } => return length.div_ceil(mss.max(1)),
            Self::Fragments { mtu, is_ipv4 } => (mtu, is_ipv4),
        };
        let datagram = length + UDP_HEADER_LEN as u32;
        let header_len = if is_ipv4 { Ipv4Header::MIN_LEN } else { Ipv6Header::LEN };
        let room = mtu.saturating_sub(header_len as u32);
        if datagram <= room {
            return 1;
        }
        let room = room.saturating_sub(if is_ipv4 { 0 } else { IPV6_FRAGMENT_HEADER_LEN });
        datagram.div_ceil((room - room % FRAGMENT_UNIT).max(FRAGMENT_UNIT))
    }

    /// Of all streams together. `None` is unlimited.
    pub fn frames_per_second(self, settings: &TestSettings) -> Option<f64> {
        let blocks = settings.total_bitrate()? / 8.0 / f64::from(settings.length);
        Some(blocks * f64::from(self.frames_per_block(settings.length)))
    }

    /// The frames that are due at one moment. UDP streams take turns, and TCP streams all write
    /// at once.
    pub fn frames_per_burst(self, settings: &TestSettings) -> u32 {
        let streams = if settings.is_udp { 1 } else { settings.streams() };
        let blocks = streams.saturating_mul(settings.burst.max(1));
        blocks.saturating_mul(self.frames_per_block(settings.length))
    }
}

/// The smallest frames that any of the streams sends now.
fn framing(settings: &TestSettings, sockets: &[Arc<Socket>]) -> Result<BlockFraming> {
    if settings.is_udp {
        let first = &sockets[0];
        let is_ipv4 = socket::addresses(first)?[0].is_ipv4();
        let mtu = if is_ipv4 { sockopt::ip_mtu(first) } else { sockopt::ipv6_mtu(first) };
        return Ok(BlockFraming::Fragments { mtu: mtu.call("IP_MTU")?, is_ipv4 });
    }
    let mut mss = u32::MAX;
    for socket in sockets {
        mss = mss.min(socket.tcp_mss().call("TCP_MAXSEG")?);
    }
    Ok(BlockFraming::Segments { mss })
}

/// Holds a running test to the limits. A client can send faster than it asked to, or shrink the
/// server's frames with a small window or a report of a small MTU.
pub struct Meter<'a> {
    guard: &'a Guard,
    settings: &'a TestSettings,
    sockets: &'a [Arc<Socket>],
    /// How long the test may last.
    pub time: Duration,
    /// Each TCP stream's count of segments at the last check. It wraps at 32 bits.
    last_segments: Vec<u32>,
    total_segments: u64,
    segments: RecentTotals,
    bytes: RecentTotals,
}

impl<'a> Meter<'a> {
    pub fn new(
        guard: &'a Guard,
        settings: &'a TestSettings,
        sockets: &'a [Arc<Socket>],
        time: Duration,
    ) -> Self {
        let last_segments = sockets.iter().map(|socket| segments_sent(socket).unwrap_or(0));
        Self {
            guard,
            settings,
            sockets,
            time,
            last_segments: last_segments.collect(),
            total_segments: 0,
            segments: RecentTotals::new(),
            bytes: RecentTotals::new(),
        }
    }

    /// `bytes` is what all streams have moved in the time `elapsed`.
    pub fn check(&mut self, elapsed: Duration, bytes: u64) -> Result<(), Failure> {
        if elapsed >= self.time {
            return Err(self.guard.expiry(self.settings));
        }
        if let Some(limit) = self.guard.bitrate_limit {
            let (time, bytes) = self.bytes.rise(elapsed, bytes, limit.window);
            if time >= limit.window {
                self.guard.check_bitrate(8.0 * bytes as f64 / time.as_secs_f64())?;
            }
        }
        let Some(max_pps) = self.guard.policy.max_pps else { return Ok(()) };
        if !self.settings.is_udp {
            return self.check_segments(elapsed, max_pps);
        }
        // A socket has no MTU from an ICMP error until its next send.
        let framing = framing(self.settings, self.sockets);
        framing.map_or(Ok(()), |framing| self.guard.check_rate(self.settings, framing))
    }

    fn check_segments(&mut self, elapsed: Duration, max_pps: f64) -> Result<(), Failure> {
        for (socket, last) in self.sockets.iter().zip(&mut self.last_segments) {
            let now = segments_sent(socket).unwrap_or(*last);
            self.total_segments += u64::from(now.wrapping_sub(*last));
            *last = now;
        }
        let (time, segments) = self.segments.rise(elapsed, self.total_segments, SECOND);
        let allowed = SEGMENT_TOLERANCE * max_pps * time.max(SECOND).as_secs_f64();
        if segments as f64 <= allowed + UNPACED_SEGMENTS {
            return Ok(());
        }
        let why = Error::new(format!(
            "the server sent {} segments in {:.2} s, and its rate limit is {}",
            grouped(segments),
            time.as_secs_f64(),
            si(max_pps, "pps")
        ));
        let why = why.remedy("ask for a lower -b or a larger -w, or raise the server's --max-pps");
        Err(Failure::Refusing(Code::Rate, Some(why)))
    }
}

fn segments_sent(socket: &Socket) -> Option<u32> {
    socket::tcp_info(socket).ok().map(|info| info.segments_sent)
}

/// The recent values of a running total, each with its time.
struct RecentTotals(VecDeque<(Duration, u64)>);

impl RecentTotals {
    fn new() -> Self {
        Self([(Duration::ZERO, 0)].into())
    }

    /// Adds a value. Returns the time and the rise since the latest one that is `window` old, or
    /// since the start.
    fn rise(&mut self, now: Duration, total: u64, window: Duration) -> (Duration, u64) {
        self.0.push_back((now, total));
        while self.0.get(1).is_some_and(|&(then, _)| now - then >= window) {
            self.0.pop_front();
        }
        let (then, earlier) = self.0[0];
        (now - then, total.saturating_sub(earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_takes_whole_frames() {
        let frames = |framing: BlockFraming, lengths: [u32; 4]| {
            lengths.map(|length| framing.frames_per_block(length))
        };
        let [ipv4, ipv6] =
            [true, false].map(|is_ipv4| BlockFraming::Fragments { mtu: 1500, is_ipv4 });
        assert_eq!(frames(ipv4, [1472, 1473, 2953, 65_000]), [1, 2, 3, 44]);
        assert_eq!(frames(ipv6, [1452, 1453, 2888, 2889]), [1, 2, 2, 3]);
        assert_eq!(
            frames(BlockFraming::Segments { mss: 1448 }, [1, 1448, 1449, 1 << 20]),
            [1, 1, 2, 725]
        );
    }
}
