//! Values as iperf3's flags spell them.

use std::num::NonZeroU32;
use std::time::Duration;

use socket2::TcpKeepalive;

use crate::cli::flags::values::scaled;
use crate::cli::output::print;
use crate::iperf3::guard::BitrateLimit;
use crate::iperf3::text::RateUnit;

const DAY: Duration = Duration::from_secs(86_400);
const MIN_RECEIVE_TIMEOUT: Duration = Duration::from_millis(100);
const DEFAULT_AVERAGING: Duration = Duration::from_secs(5);
const MAX_FLOW_LABEL: u32 = 0xf_ffff;
const MAX_DSCP: u32 = 63;
/// The largest values of TCP_KEEPIDLE and TCP_KEEPINTVL, and of TCP_KEEPCNT.
const MAX_KEEPALIVE_SECONDS: u32 = 32_767;
const MAX_KEEPALIVE_PROBES: u32 = 127;

/// The number, and the letters after it.
fn split_letters(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_at(text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic()).len())
}

/// iperf3 reads one letter of a unit, so `10Mbit` is `10M`.
fn with_unit(text: &str, base: f64) -> Option<u64> {
    let (number, letters) = split_letters(text);
    scaled(&format!("{number}{letters:.1}"), base).map(|value| value as u64)
}

pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    with_unit(text, 1024.0)
        .and_then(|size| size.try_into().ok())
        .ok_or("write a size such as 1400 or 128K")
}

pub fn rate(text: &str) -> Result<u64, &'static str> {
    with_unit(text, 1000.0).ok_or("write a rate such as 20M")
}

pub fn bitrate(text: &str) -> Result<(u64, u32), &'static str> {
    let (bits, burst) = text.split_once('/').unwrap_or((text, "0"));
    rate(bits).ok().zip(whole(burst).ok()).ok_or("write a rate such as 20M, or with a burst 20M/10")
}

pub fn bitrate_limit(text: &str) -> Result<BitrateLimit, &'static str> {
    let (bits, window) = text.split_once('/').unwrap_or((text, "0"));
    let window = interval(window).map_err(|_| "write from 0.1 to 60 seconds after the slash")?;
    Ok(BitrateLimit {
        bits_per_second: rate(bits)?,
        window: if window.is_zero() { DEFAULT_AVERAGING } else { window },
    })
}

/// iperf3 reads up to the first character that is no digit. Where that changes what was meant, as
/// in `1.5` or `2m`, standard error says so.
pub fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let unsigned = text.trim().trim_start_matches('+');
    let rest = unsigned.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let number: u64 =
        unsigned[..unsigned.len() - rest.len()].parse().map_err(|_| "write a whole number")?;
    let value = number.try_into().map_err(|_| "write a smaller number")?;
    if !["", "s", "sec"].contains(&rest.trim_start_matches(['.', '0'])) {
        print::stderr_verbatim(&format!("xdpbench: {text} is read as {number}, as in iperf3"));
    }
    Ok(value)
}

pub fn positive<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    match whole::<u64>(text)? {
        0 => Err("write 1 or more"),
        number => number.try_into().map_err(|_| "write a smaller number"),
    }
}

/// iperf3 would read `0.5` as 0, which is no limit at all.
pub fn time(text: &str) -> Result<u32, &'static str> {
    if split_letters(text).0.parse().is_ok_and(|seconds: f64| seconds > 0.0 && seconds < 1.0) {
        return Err("write whole seconds, as iperf3's protocol has no others");
    }
    whole(text)
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    Some(Duration::from_secs(time(text)?.into()))
        .filter(|&time| time <= DAY)
        .ok_or("write up to 86400 seconds")
}

pub fn idle_timeout(text: &str) -> Result<Duration, &'static str> {
    seconds(text).ok().filter(|time| !time.is_zero()).ok_or("write from 1 to 86400 seconds")
}

pub fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    let number = size(text).or_else(|_| whole(text)).ok();
    number
        .map(Duration::from_millis)
        .filter(|&time| time <= DAY)
        .ok_or("write up to 86400000 milliseconds")
}

pub fn receive_timeout(text: &str) -> Result<Duration, &'static str> {
    milliseconds(text)
        .ok()
        .filter(|&time| time >= MIN_RECEIVE_TIMEOUT)
        .ok_or("write from 100 to 86400000 milliseconds")
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = split_letters(text);
    let seconds = number.parse().ok().filter(|_| ["", "s", "sec"].contains(&unit));
    seconds
        .filter(|seconds| *seconds == 0.0 || (0.1..=60.0).contains(seconds))
        .map(|seconds: f64| Duration::from_secs_f64(seconds.abs()))
        .ok_or("write 0, or from 0.1 to 60")
}

/// `IDLE/INTERVAL/COUNT`. A part that is empty, absent or 0 keeps the system's setting.
pub fn keepalive(text: &str) -> Result<TcpKeepalive, &'static str> {
    let mut parts = text.splitn(3, '/');
    let mut next = |most: u32| match parts.next().filter(|part| !part.is_empty()).map(whole) {
        None | Some(Ok(0)) => Ok(None),
        Some(Ok(number)) if number <= most => Ok(Some(number)),
        Some(_) => Err("write IDLE/INTERVAL/COUNT, such as 60/5/3, up to 32767/32767/127"),
    };
    let seconds = |number: u32| Duration::from_secs(number.into());
    let mut keepalive = TcpKeepalive::new();
    if let Some(idle) = next(MAX_KEEPALIVE_SECONDS)? {
        keepalive = keepalive.with_time(seconds(idle));
    }
    if let Some(interval) = next(MAX_KEEPALIVE_SECONDS)? {
        keepalive = keepalive.with_interval(seconds(interval));
    }
    if let Some(probes) = next(MAX_KEEPALIVE_PROBES)? {
        keepalive = keepalive.with_retries(probes);
    }
    Ok(keepalive)
}

/// `HOST` or `HOST%DEVICE`.
pub fn split_device(text: &str) -> (&str, Option<&str>) {
    text.split_once('%').map_or((text, None), |(host, device)| (host, Some(device)))
}

pub fn unit(text: &str) -> Result<RateUnit, &'static str> {
    text.chars()
        .next()
        .filter(|&letter| "kmgtaKMGTA".contains(letter))
        .map(RateUnit)
        .ok_or("write one of k, m, g, t, K, M, G and T")
}

pub fn affinity(text: &str) -> Result<(u32, Option<u32>), std::num::ParseIntError> {
    match text.split_once(',') {
        Some((own, server)) => Ok((own.parse()?, Some(server.parse()?))),
        None => Ok((text.parse()?, None)),
    }
}

/// Decimal, octal or hexadecimal, as in C.
fn c_number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

pub fn tos(text: &str) -> Result<u8, &'static str> {
    c_number(text).and_then(|tos| tos.try_into().ok()).ok_or("write from 0 to 255")
}

pub fn dscp_as_tos(text: &str) -> Result<u8, &'static str> {
    let dscp = match text.to_ascii_lowercase().as_bytes() {
        &[b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            8 * (class - b'0') + 2 * (drop - b'0')
        }
        &[b'c', b's', class @ b'0'..=b'7'] => 8 * (class - b'0'),
        b"ef" => 46,
        b"va" => 44,
        b"lowdelay" => 4,
        b"throughput" => 2,
        b"reliability" => 1,
        _ => c_number(text)
            .filter(|&dscp| dscp <= MAX_DSCP)
            .ok_or("write from 0 to 63, or a name such as ef, af11 or cs1")? as u8,
    };
    Ok(dscp << 2)
}

pub fn flow_label(text: &str) -> Result<NonZeroU32, &'static str> {
    c_number(text)
        .filter(|&label| label <= MAX_FLOW_LABEL)
        .and_then(NonZeroU32::new)
        .ok_or("write from 1 to 0xfffff")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_go_by_1024_and_rates_by_1000() {
        assert_eq!((size("1.5k"), size("2M")), (Ok(1536_u32), Ok(2_u64 << 20)));
        assert_eq!((bitrate("2.5M/10"), bitrate("0")), (Ok((2_500_000, 10)), Ok((0, 0))));
        for text in ["", "K", "-1", "nan", "0.5", "4G", "1é"] {
            assert!(size::<u32>(text).is_err(), "{text}");
        }
        assert_eq!(["184", "0xb8", "0270"].map(tos), [Ok(184), Ok(184), Ok(184)]);
    }

    #[test]
    fn values_are_read_as_iperf3_reads_them() {
        assert_eq!(["1.0", "10s", "1.5", "+2", "0"].map(time), [1, 10, 1, 2, 0].map(Ok));
        assert!(["0.5", "-1", "", "s", "99999999999"].iter().all(|text| time(text).is_err()));
        assert_eq!((rate("10Mbps"), size("2KB")), (Ok(10_000_000), Ok(2048_u32)));
        let tos = ["EF", "af11", "af43", "cs7", "lowdelay", "012"].map(dscp_as_tos);
        assert_eq!(tos, [184, 40, 152, 224, 16, 40].map(Ok));
        let only_probes = TcpKeepalive::new().with_retries(3);
        assert_eq!(format!("{:?}", keepalive("/0/3").unwrap()), format!("{only_probes:?}"));
    }
}
