//! Values as iperf3's flags spell them.

use std::time::Duration;

use crate::cli::flags::values::scaled;
use crate::iperf3::text::Unit;

pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    scaled(text, 1024.0)
        .and_then(|size| (size as u64).try_into().ok())
        .ok_or("write a size such as 1400 or 128K")
}

pub fn bitrate(text: &str) -> Result<(u64, u32), &'static str> {
    let (rate, burst) = text.split_once('/').unwrap_or((text, "0"));
    scaled(rate, 1000.0)
        .map(|bits| bits as u64)
        .zip(burst.parse().ok())
        .ok_or("write a rate such as 20M, or with a burst 20M/10")
}

pub fn seconds(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "write whole seconds, as iperf3's protocol has no others")
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.parse().ok().filter(|seconds| *seconds == 0.0 || (0.1..=60.0).contains(seconds));
    seconds
        .map(|seconds: f64| Duration::from_secs_f64(seconds.abs()))
        .ok_or("write 0, or from 0.1 to 60")
}

pub fn unit(text: &str) -> Result<Unit, &'static str> {
    text.chars()
        .next()
        .filter(|&letter| "kmgtaKMGTA".contains(letter))
        .map(Unit)
        .ok_or("write one of k, m, g, t, K, M, G and T")
}

pub fn affinity(text: &str) -> Result<(u32, Option<u32>), std::num::ParseIntError> {
    match text.split_once(',') {
        Some((own, server)) => Ok((own.parse()?, Some(server.parse()?))),
        None => Ok((text.parse()?, None)),
    }
}

pub fn tos(text: &str) -> Result<u8, std::num::ParseIntError> {
    match text.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16),
        None => u8::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }),
    }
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
}
