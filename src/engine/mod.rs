//! The ways of moving a batch of packets, behind one interface for sending and one for receiving.

pub(crate) mod agreed;
pub(crate) mod duplex;
pub mod receiving;
pub mod sending;
mod socket;
pub mod xdp;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::record::{Note, NoteCode, Refusal, Setup};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    Send,
    Mmsg,
    Gso,
    XdpCopy,
    XdpLive,
    XdpZerocopy,
}

impl Engine {
    /// From the one that leaves out the least of the kernel to the one that leaves out the most.
    pub const ALL: [Self; 6] =
        [Self::Send, Self::Mmsg, Self::Gso, Self::XdpCopy, Self::XdpLive, Self::XdpZerocopy];
    const AUTO: [Self; 3] = [Self::XdpZerocopy, Self::XdpCopy, Self::Mmsg];

    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Mmsg => "mmsg",
            Self::Gso => "gso",
            Self::XdpCopy => "xdp-copy",
            Self::XdpLive => "xdp-live",
            Self::XdpZerocopy => "xdp-zerocopy",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|engine| engine.name() == name)
    }

    /// What `auto` tries after this one.
    pub fn slower(self) -> impl Iterator<Item = Self> {
        Self::AUTO.into_iter().skip_while(move |&engine| engine != self).skip(1)
    }

    /// Whether it goes through an ordinary UDP socket.
    pub fn is_socket(self) -> bool {
        matches!(self, Self::Send | Self::Mmsg | Self::Gso)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The name of an engine that was asked for. `None` is `auto`.
pub fn wish_name(wish: Option<Engine>) -> &'static str {
    wish.map_or("auto", Engine::name)
}

/// What an engine obtained, for the result.
#[derive(Debug, Clone)]
pub struct EngineInfo {
    pub engine: Engine,
    pub setup: Setup,
    pub notes: Vec<Note>,
}

impl EngineInfo {
    fn new(engine: Engine) -> Self {
        Self { engine, setup: Setup::default(), notes: Vec::new() }
    }
}

/// Opens the engine that was named, or else the fastest that works, and records why not a faster one.
fn select<T>(
    network: &Network,
    wish: Option<Engine>,
    open: impl Fn(&mut EngineInfo) -> Result<T>,
) -> Result<(T, EngineInfo)> {
    // One attach serves all attempts.
    let _keep = network.attachments.keep();
    let attempt = |engine| {
        let mut obtained = EngineInfo::new(engine);
        open(&mut obtained).map(|opened| (opened, obtained))
    };
    if let Some(engine) = wish {
        return attempt(engine).map_err(|error| Error {
            cause: format!("{engine} is unavailable: {}", error.cause),
            ..error
        });
    }
    let mut refused: Vec<(Engine, Error)> = Vec::new();
    for engine in Engine::AUTO {
        match attempt(engine) {
            Err(error) => refused.push((engine, error)),
            Ok((opened, mut obtained)) => {
                if !refused.is_empty() {
                    obtained.notes.push(Note::new(
                        NoteCode::EngineFallback,
                        format!("auto chose {engine}. {}", reasons(&refused)),
                    ));
                }
                let refusal = |(engine, error): &(Engine, Error)| Refusal {
                    engine: engine.to_string(),
                    reason: error.to_string(),
                };
                obtained.setup.refused = refused.iter().map(refusal).collect();
                return Ok((opened, obtained));
            }
        }
    }
    Err(Error::new(format!("no engine works here. {}", reasons(&refused))))
}

/// One sentence for each distinct reason.
fn reasons(refused: &[(Engine, Error)]) -> String {
    let sentences = refused.chunk_by(|a, b| a.1 == b.1).map(|alike| {
        let names: Vec<_> = alike.iter().map(|(engine, _)| engine.name()).collect();
        format!("Not {}: {}.", names.join(" or "), alike[0].1)
    });
    sentences.collect::<Vec<_>>().join(" ")
}

/// The batch that was asked for, within what the engine can do.
fn batch(asked: Option<u32>, default: u32, most: u32, obtained: &mut EngineInfo) -> u32 {
    let batch = asked.unwrap_or(default).min(most);
    if asked.is_some_and(|asked| asked > most) {
        obtained.notes.push(Note::new(
            NoteCode::BatchLimited,
            format!("{} takes batches of {most} at most", obtained.engine),
        ));
    }
    obtained.setup.batch = Some(batch);
    batch
}
