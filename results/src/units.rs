//! Quantities as people type and read them.

use std::time::Duration;

use itertools::Itertools;

/// The longest time accepted: far from where nanoseconds overflow.
const MAX_SECONDS: f64 = 366.0 * 86_400.0;
/// More than any kernel's CPUs or any NIC's queues.
const MAX_LIST_ITEM: u32 = 8191;

/// Splits `2.5Mpps` into the number's text, without underscores, and the lower-cased unit.
fn split_unit(text: &str) -> Option<(String, String)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != '_');
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    let number = number.replace('_', "");
    number.parse::<f64>().is_ok().then(|| (number, unit.trim_start().to_ascii_lowercase()))
}

/// A number with an optional decimal prefix (k, M, G, T) and then, optionally, one of `units`.
fn scaled(text: &str, units: &[&str]) -> Option<f64> {
    let (number, unit) = split_unit(text)?;
    let prefix = units.iter().find_map(|name| unit.strip_suffix(name)).unwrap_or(&unit);
    let thousands = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    // Scaling in the text keeps 1.001k exactly 1001, which a multiplication would not.
    format!("{number}e{}", 3 * thousands).parse().ok()
}

fn rate(text: &str, units: &[&str], example: &str) -> Result<Option<f64>, String> {
    if text.trim().eq_ignore_ascii_case("max") {
        return Ok(None);
    }
    match scaled(text, units) {
        Some(rate) if (0.001..=1e15).contains(&rate) => Ok(Some(rate)),
        Some(_) => Err("a rate lies between 0.001 and 1000T; for no limit, say max".into()),
        None => Err(format!("write a rate such as {example} or max")),
    }
}

/// Packets per second; `None` is `max`.
pub fn parse_pps(text: &str) -> Result<Option<f64>, String> {
    rate(text, &["pps"], "5M, 2.5Mpps, 100k, 5_000_000")
}

/// Bits per second; `None` is `max`.
pub fn parse_bitrate(text: &str) -> Result<Option<f64>, String> {
    rate(text, &["bps", "bit/s", "bits/sec", "bit"], "20M, 1.5Gbps, 20_000_000")
}

pub fn parse_count(text: &str) -> Result<u64, String> {
    match scaled(text, &[]) {
        Some(count) if (1.0..=1e15).contains(&count) && count.fract() == 0.0 => Ok(count as u64),
        _ => Err("write a whole number from 1 to 1000T, such as 1000003 or 10M".into()),
    }
}

/// A time, which may be zero. A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let seconds = split_unit(text).and_then(|(number, unit)| {
        let scale = match unit.as_str() {
            "us" => 1e-6,
            "ms" => 1e-3,
            "" | "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        Some(number.parse::<f64>().ok()? * scale)
    });
    match seconds {
        Some(seconds) if seconds <= MAX_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        Some(_) => Err("the longest time is a year".into()),
        None => Err("write a time such as 10, 0.5, 200ms or 2m".into()),
    }
}

pub fn parse_positive_time(text: &str) -> Result<Duration, String> {
    let time = parse_time(text)?;
    if time < Duration::from_millis(1) { Err("the shortest time is 1ms".into()) } else { Ok(time) }
}

/// A share from 0 to 1. The `%` is required, as a bare `0.5` could mean either.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let share = split_unit(text).and_then(|(number, unit)| {
        let share: f64 = format!("{number}e-2").parse().ok()?;
        ((unit == "%" || (unit.is_empty() && share == 0.0)) && share <= 1.0).then_some(share)
    });
    share.ok_or_else(|| "write a percentage with its sign, from 0% to 100%, such as 0.5%".into())
}

/// A list such as `2-5,8`, in the order given.
pub fn parse_list(text: &str) -> Result<Vec<u32>, String> {
    let mut items = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last <= MAX_LIST_ITEM => first..=last,
            _ => return Err(format!("write a list such as 2-5,8, of numbers to {MAX_LIST_ITEM}")),
        };
        for item in range {
            if items.contains(&item) {
                return Err(format!("{item} is listed twice"));
            }
            items.push(item);
        }
    }
    Ok(items)
}

/// The inverse of [`parse_list`].
pub fn list(items: impl IntoIterator<Item = u32>) -> String {
    let items: Vec<u32> = items.into_iter().collect();
    let mut spans = items.chunk_by(|a, b| a + 1 == *b).map(|span| match span {
        [first, .., last] => format!("{first}-{last}"),
        _ => span[0].to_string(),
    });
    spans.join(",")
}

/// Four significant digits and a decimal prefix: `si(156_250.0, "pps")` is `156.2 kpps`.
pub fn si(mut value: f64, unit: &str) -> String {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T"] {
        if value.abs() >= 999.95 {
            value /= 1000.0;
            prefix = larger;
        }
    }
    format!("{} {prefix}{unit}", significant(value))
}

pub fn nanoseconds(ns: f64) -> String {
    let (value, unit) = match ns.abs() {
        ..999.95 => (ns, "ns"),
        ..999.95e3 => (ns / 1e3, "µs"),
        ..999.95e6 => (ns / 1e6, "ms"),
        _ => (ns / 1e9, "s"),
    };
    format!("{} {unit}", significant(value))
}

fn significant(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 => 0,
        ..9.9995 => 3,
        ..99.995 => 2,
        _ => 1,
    };
    format!("{value:.decimals$}")
}

/// `1000003` as `1,000,003`.
pub fn grouped(count: u64) -> String {
    count.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// A share as a percentage. It shows 0% or 100% only if that is exact.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        100.0 => "100%".into(),
        0.0..0.001 => "<0.001%".into(),
        99.99..100.0 => ">99.99%".into(),
        small @ 0.0..1.0 => format!("{small:.3}%"),
        other => format!("{other:.2}%"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_of_a_rate_agrees() {
        for text in ["5M", "5m", "5Mpps", "5_000_000", "5000k", "0.005G", "5 Mpps"] {
            assert_eq!(parse_pps(text), Ok(Some(5e6)), "{text}");
        }
        assert_eq!(parse_pps("MAX"), Ok(None));
        assert_eq!(parse_bitrate("1.5Gbit/s"), Ok(Some(1.5e9)));
        for text in ["", "0", "-1", "M", "5X", "5Mbps", "1e6", "nan", "inf", "1.2.3"] {
            assert!(parse_pps(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_and_shares() {
        assert_eq!(parse_time("2m"), Ok(Duration::from_secs(120)));
        assert_eq!(parse_time("0.5"), parse_time("500ms"));
        assert!(parse_positive_time("0").is_err());
        assert_eq!(parse_percent("0.5%"), Ok(0.005));
        assert_eq!(parse_percent("0"), Ok(0.0));
        assert!(parse_percent("0.5").is_err() && parse_percent("101%").is_err());
    }

    #[test]
    fn figures_are_rounded_honestly() {
        assert_eq!(si(999_960.0, "pps"), "1.000 Mpps");
        assert_eq!(si(312_500.0, "pps"), "312.5 kpps");
        assert_eq!(nanoseconds(12_340.0), "12.34 µs");
        assert_eq!(grouped(1_000_003), "1,000,003");
        assert_eq!((percent(1e-9), percent(1.0 - 1e-9)), ("<0.001%".into(), ">99.99%".into()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn counts_survive_a_prefix(count in 1_u64..1_000_000_000_000) {
            let text = format!("{}.{:06}M", count / 1_000_000, count % 1_000_000);
            prop_assert_eq!(parse_count(&text), Ok(count));
        }

        #[test]
        fn lists_round_trip(items in prop::collection::btree_set(0_u32..64, 1..32)) {
            prop_assert_eq!(parse_list(&list(items.clone())), Ok(Vec::from_iter(items)));
        }

        #[test]
        fn whatever_parses_is_in_range(text in "[0-9._]{0,400}[kKmMgs%µ -]{0,2}") {
            prop_assert!(parse_pps(&text).ok().flatten().is_none_or(|r| r > 0.0 && r.is_finite()));
            prop_assert!(parse_time(&text).ok().is_none_or(|t| t.as_secs_f64() <= MAX_SECONDS));
            prop_assert!(parse_percent(&text).ok().is_none_or(|s| (0.0..=1.0).contains(&s)));
        }
    }
}
