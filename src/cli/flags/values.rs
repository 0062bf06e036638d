//! The values of flags, from their text.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;

use crate::engine::Engine;
use crate::measure::units;
use crate::packet::abi::STAMP_LEN;
use crate::plan::{MAX_CONNECTIONS, Rate, Workers};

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
    /// The engines that `choices` stand for, where `all` is those that `is_suitable`. `None` is
    /// `auto`.
    pub fn expand(choices: &[Self], is_suitable: fn(Engine) -> bool) -> Vec<Option<Engine>> {
        if choices.contains(&Self::All) {
            return Engine::ALL
                .iter()
                .copied()
                .filter(|&engine| is_suitable(engine))
                .map(Some)
                .collect();
        }
        choices.iter().map(|choice| choice.named()).collect()
    }

    /// `None` for anything but a named engine.
    pub fn named(self) -> Option<Engine> {
        if let Self::Named(engine) = self { Some(engine) } else { None }
    }
}

fn engine_parser(
    names: impl Iterator<Item = &'static str>,
) -> impl TypedValueParser<Value = EngineChoice> {
    PossibleValuesParser::new(names).map(|name| match name.parse().ok() {
        Some(engine) => EngineChoice::Named(engine),
        None if name == "all" => EngineChoice::All,
        None => EngineChoice::Auto,
    })
}

pub fn sending_engine() -> impl TypedValueParser<Value = EngineChoice> {
    engine_parser(["auto", "all"].into_iter().chain(Engine::ALL.iter().map(|engine| engine.name())))
}

pub fn receiving_engine() -> impl TypedValueParser<Value = EngineChoice> {
    let receivers = Engine::ALL.iter().copied().filter(|engine| engine.capabilities().can_receive);
    engine_parser(["auto"].into_iter().chain(receivers.map(Engine::name)))
}
