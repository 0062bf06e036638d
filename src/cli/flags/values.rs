//! The values of flags, from their text.

use std::num::NonZeroU16;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;

use crate::engine::Engine;
use crate::host::net::veth::Forwarding;
pub use crate::plan::EngineChoice;
use crate::plan::{LocalPath, MAX_CONNECTIONS, Rate, Workers};
use abi::STAMP_LEN;
use results::units;

/// One value that is written as a list, such as `2-5,8`.
#[derive(Debug, Clone)]
pub struct List(pub Vec<u32>);

pub fn list(text: &str) -> Result<List, String> {
    units::parse_list(text).map(List)
}

pub fn workers(text: &str) -> Result<Workers, String> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Workers::Count(count)),
        _ if text == "all" => Ok(Workers::All),
        _ => Err("write a number from 1 up, or all".into()),
    }
}

pub fn time_within(least: Duration, most: Duration) -> impl TypedValueParser<Value = Duration> {
    move |text: &str| match units::parse_positive_time(text)? {
        time if time < least => Err(format!("the shortest is {} s", least.as_secs_f64())),
        time if time > most => Err(format!("the longest is {} s", most.as_secs_f64())),
        time => Ok(time),
    }
}

pub fn port(text: &str) -> Result<u16, String> {
    text.parse().map(NonZeroU16::get).map_err(|_| "write a number from 1 to 65535".into())
}

pub fn length(text: &str) -> Result<u16, String> {
    match text.trim().parse::<u64>() {
        Ok(length) if length < STAMP_LEN as u64 => Err(format!(
            "a payload starts with a stamp of {STAMP_LEN} bytes, so use -l {STAMP_LEN} or more"
        )),
        Ok(length) => u16::try_from(length)
            .map_err(|_| "that is past any MTU; 1472 fills the usual one".into()),
        Err(_) => Err(format!("write a number of payload bytes, {STAMP_LEN} or more")),
    }
}

/// A number with an optional suffix K, M, G or T for a power of `base`, as iperf3 writes it. It is
/// 0, or from 1 to what a float holds exactly.
pub fn scaled(text: &str, base: f64) -> Option<f64> {
    let suffix = text.chars().last().and_then(|last| "kmgt".find(last.to_ascii_lowercase()));
    let (number, power) = suffix.map_or((text, 0), |index| (&text[..text.len() - 1], index + 1));
    let value = number.parse::<f64>().ok()? * base.powi(power as i32);
    (value == 0.0 || (1.0..9e15).contains(&value)).then_some(value)
}

/// Whole bytes, where K is 1024 and M is 1024 K.
pub fn size(text: &str) -> Result<u32, String> {
    match scaled(text.trim(), 1024.0) {
        Some(bytes) if bytes.fract() == 0.0 && (1.0..=f64::from(1 << 30)).contains(&bytes) => {
            Ok(bytes as u32)
        }
        _ => Err("write a number of bytes up to 1024M, such as 1000, 128K or 4M".into()),
    }
}

pub fn connections() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_CONNECTIONS))
}

pub fn pps(text: &str) -> Result<Rate, String> {
    units::parse_pps(text).map(|pps| pps.map_or(Rate::Max, Rate::Pps))
}

/// As [`pps`], or a share of the link's rate.
pub fn pps_or_share(text: &str) -> Result<Rate, String> {
    if !text.trim_end().ends_with('%') {
        return pps(text);
    }
    let share = units::parse_percent(text).ok().filter(|&share| share >= 1e-9);
    share.map(Rate::Line).ok_or_else(|| "a share of the link is above 0% and up to 100%".into())
}

pub fn link_speed(text: &str) -> Result<f64, String> {
    let speed = units::parse_bitrate(text).ok().flatten().filter(|&bits| bits >= 100e3);
    speed.ok_or_else(|| "write bits per second from 100k up, such as 100M or 25G".into())
}

/// An Ethernet frame's bytes, with its FCS.
pub fn frame_size(text: &str) -> Result<u32, String> {
    let size = text.trim().parse().ok().filter(|size| (64..=65_535).contains(size));
    size.ok_or_else(|| "write a frame's bytes with its FCS, from 64 to 65535".into())
}

/// A value of `--path`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum PathFlag {
    /// Socket engines on 127.0.0.1, through this host's own firewall. Needs no root
    Lo,
    /// Every sending engine over a private veth pair, into one and the same receiver
    Veth,
    /// As veth, through a third namespace that routes
    Route,
    /// The same through a bridge
    Bridge,
    /// The same through an XDP program that redirects
    XdpRedirect,
}

/// Any `--path` but `lo`.
pub fn precision(text: &str) -> Result<f64, String> {
    let share = units::parse_percent(text)?;
    if share > 0.0 { Ok(share) } else { Err("no interval is that narrow; try 0.5%".into()) }
}

impl From<PathFlag> for LocalPath {
    fn from(flag: PathFlag) -> Self {
        match flag {
            PathFlag::Lo => Self::Lo,
            PathFlag::Veth => Self::Veth,
            PathFlag::Route => Self::Forwarded(Forwarding::Route),
            PathFlag::Bridge => Self::Forwarded(Forwarding::Bridge),
            PathFlag::XdpRedirect => Self::Forwarded(Forwarding::XdpRedirect),
        }
    }
}

pub fn bitrate(text: &str) -> Result<Rate, String> {
    units::parse_bitrate(text).map(|bits| bits.map_or(Rate::Max, Rate::Bits))
}

pub fn finite_bitrate(text: &str) -> Result<f64, String> {
    units::parse_bitrate(text)?.ok_or_else(|| "write a rate such as 500M".into())
}

pub fn finite_pps(text: &str) -> Result<f64, String> {
    units::parse_pps(text)?.ok_or_else(|| "write a rate such as 500k".into())
}

fn engine_parser(
    choices: &[&'static str],
    engines: Vec<Engine>,
) -> impl TypedValueParser<Value = EngineChoice> + use<> {
    let names = choices.iter().copied().chain(engines.into_iter().map(Engine::name));
    PossibleValuesParser::new(names).map(|name| match &*name {
        "all" => EngineChoice::All,
        "fastest" => EngineChoice::Fastest,
        name => name.parse().map_or(EngineChoice::Auto, EngineChoice::Named),
    })
}

pub fn sending_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto", "fastest", "all"], Engine::senders().collect())
}

pub fn one_sending_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto", "fastest"], Engine::senders().collect())
}

/// For a receiver whose sender the command controls too.
pub fn rx_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto", "fastest"], Engine::receivers().collect())
}

pub fn receiving_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto"], Engine::receivers().collect())
}

pub fn named_or_all() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto", "all"], Engine::senders().collect())
}

/// For an end that both sends and receives.
pub fn two_way_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(&["auto"], Engine::receivers().filter(|engine| engine.can_send()).collect())
}
