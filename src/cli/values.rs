//! The values of flags, from their text.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;

use crate::engine::Engine;
use crate::measure::units;
use crate::packet::abi::STAMP_LEN;
use crate::trial::plan::{Rate, Workers};
use crate::trial::tcp::plan::MAX_CONNECTIONS;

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

pub fn port(text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|&port| port != 0)
        .ok_or_else(|| "write a number from 1 to 65535".into())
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

/// Bytes, where K is 1024 and M is 1024 K, as in iperf3.
pub fn size(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_uppercase();
    let with_unit = |(unit, scale)| Some((text.strip_suffix(unit)?, scale));
    let (digits, scale) =
        [('K', 1 << 10), ('M', 1 << 20)].into_iter().find_map(with_unit).unwrap_or((&text, 1));
    (digits.parse::<u32>().ok())
        .and_then(|number| number.checked_mul(scale))
        .filter(|bytes| (1..=1 << 30).contains(bytes))
        .ok_or_else(|| "write a number of bytes up to 1024M, such as 1000, 128K or 4M".into())
}

pub fn connections() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_CONNECTIONS))
}

pub fn pps(text: &str) -> Result<Rate, String> {
    units::parse_pps(text).map(|pps| pps.map_or(Rate::Max, Rate::Pps))
}

pub fn bitrate(text: &str) -> Result<Rate, String> {
    units::parse_bitrate(text).map(|bits| bits.map_or(Rate::Max, Rate::Bits))
}

pub fn finite_pps(text: &str) -> Result<f64, String> {
    units::parse_pps(text)?.ok_or_else(|| "write a rate such as 500k".into())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EngineChoice {
    Auto,
    All,
    Named(Engine),
}

impl EngineChoice {
    /// `None` for anything but a named engine.
    pub fn named(self) -> Option<Engine> {
        if let Self::Named(engine) = self { Some(engine) } else { None }
    }
}

fn engine_parser(
    names: impl Iterator<Item = &'static str>,
) -> impl TypedValueParser<Value = EngineChoice> {
    PossibleValuesParser::new(names).map(|name| {
        match Engine::ALL.into_iter().find(|engine| engine.name() == name) {
            Some(engine) => EngineChoice::Named(engine),
            None if name == "all" => EngineChoice::All,
            None => EngineChoice::Auto,
        }
    })
}

pub fn sending_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(["auto", "all"].into_iter().chain(Engine::ALL.map(Engine::name)))
}

pub fn receiving_engine() -> impl TypedValueParser<Value = EngineChoice> {
    let receivers = Engine::ALL.into_iter().filter(|&engine| engine != Engine::XdpLive);
    engine_parser(["auto"].into_iter().chain(receivers.map(Engine::name)))
}
