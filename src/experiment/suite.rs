//! The standard set of tests, the same on every host so that their results line up.

use std::iter::repeat;
use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use itertools::chain;

use crate::control::acceptor::Acceptor;
use crate::control::access::AccessPolicy;
use crate::control::secret::{Secret, hex, random_bytes};
use crate::control::server;
use crate::control::server_state::ServerConfig;
use crate::engine::Engine;
use crate::host::machine::topology::Topology;
use crate::host::net::path::{Path, PathOptions};
use crate::plan::{
    Cores, DEFAULT_PORT, Direction, IoConfig, LOCALHOST, Limit, LocalPath, Loopback, Payload, Peer,
    Procedure, Rate, Route, SearchPlan, TcpKind, TcpPlan, TestPlan, Tuning, Workers, Workload,
};
use crate::procedure::limits;
use crate::setup::Host;
use results::error::{Context, Error, Result};

const UDP_STREAMS: [u32; 3] = [5, 10, 20];
/// It fits the smallest MTU of IPv6.
const UDP_BULK_BYTES: u16 = 1200;
/// A search makes some tens of trials, so each is this much shorter than a test.
const SEARCH_TRIAL_DIVISOR: u32 = 5;

/// The longest trial of `limits`, as a share of a test's time.
const LIMITS_TRIAL_SHARE: f64 = 0.6;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    SmallPackets,
    Search,
    UdpStreams,
    Rtt,
    TcpRtt,
    TcpStream,
    TcpConnect,
    TcpHttp,
    Limits,
}

pub struct Suite {
    /// A UDP stream to the peer, which the other plans vary.
    pub base: TestPlan,
    /// The peer is [`serve_locally`]'s.
    pub is_local: bool,
    /// The length of each test.
    pub time: Duration,
    /// The payload bits per second of the UDP streams together.
    pub bitrate: f64,
    /// The connections of the TCP tests that have many.
    pub streams: u32,
}

impl Suite {
    pub fn plans(&self, part: Part) -> Result<Vec<TestPlan>> {
        Ok(match part {
            Part::SmallPackets => self.small_packets()?,
            Part::Search => vec![TestPlan {
                procedure: Procedure::Search(SearchPlan { max_loss: 0.0, trials_per_rate: 3 }),
                limit: Limit::time(self.time / SEARCH_TRIAL_DIVISOR),
                ..self.udp()
            }],
            Part::UdpStreams => Vec::from(UDP_STREAMS.map(|streams| TestPlan {
                payload: Payload::Bytes(UDP_BULK_BYTES),
                rate: Rate::Bits(self.bitrate),
                streams: Some(streams),
                ..self.udp()
            })),
            Part::Rtt => vec![TestPlan { workload: Workload::UdpRr, ..self.udp() }],
            Part::TcpRtt => vec![self.tcp(TcpKind::Rtt, 1)],
            Part::TcpStream => {
                let mut counts = vec![1, self.streams];
                counts.dedup();
                let both_directions = |streams| {
                    [Direction::Forward, Direction::Reverse].map(|direction| TestPlan {
                        direction,
                        ..self.tcp(TcpKind::Stream, streams)
                    })
                };
                counts.into_iter().flat_map(both_directions).collect()
            }
            Part::TcpConnect => vec![self.tcp(TcpKind::Connect, self.streams)],
            Part::TcpHttp => vec![self.tcp(TcpKind::Http, self.streams)],
            // Without a peer there is no path to have limits.
            Part::Limits if self.is_local => Vec::new(),
            Part::Limits => {
                let limit =
                    Limit::time(self.time.mul_f64(LIMITS_TRIAL_SHARE).max(limits::MIN_TIME));
                // One flow's limit seldom differs by direction, and each takes half a minute.
                let of_host = limits::KINDS.iter().filter(|kind| !kind.is_of_one_flow());
                let kinds = chain(
                    limits::KINDS.iter().zip(repeat(Direction::Forward)),
                    of_host.zip(repeat(Direction::Reverse)),
                );
                let plan = |(kind, direction)| {
                    limits::plan(kind, &TestPlan { limit, direction, ..self.base.clone() }, None)
                };
                kinds.map(plan).collect()
            }
        })
    }

    /// Every engine, on one core and on all.
    fn small_packets(&self) -> Result<Vec<TestPlan>> {
        let topology = Topology::read()?;
        let mut plans = Vec::new();
        for (workers, both_ends) in
            [(Workers::Count(1), Workers::Default), (Workers::All, Workers::All)]
        {
            for engine in Engine::senders() {
                let io = IoConfig {
                    engine: Some(engine),
                    workers: workers.clone(),
                    ..IoConfig::default()
                };
                let plan =
                    TestPlan { io, is_optional: true, is_engine_unasked: true, ..self.udp() };
                if !self.is_local {
                    plans.push(plan);
                    continue;
                }
                for path in [LocalPath::Lo, LocalPath::Veth] {
                    if path == LocalPath::Veth || engine.uses_stack() {
                        let cores = Cores::choose(&both_ends, &topology, 1)?;
                        plans.push(TestPlan {
                            route: Route::Loopback(Loopback::new(path, cores)),
                            ..plan.clone()
                        });
                    }
                }
            }
        }
        Ok(plans)
    }

    /// On this host's own loopback device, only sockets are used.
    fn udp(&self) -> TestPlan {
        TestPlan {
            io: IoConfig {
                engine: self.is_local.then_some(Engine::PORTABLE),
                ..IoConfig::default()
            },
            limit: Limit::time(self.time),
            is_portable: true,
            ..self.base.clone()
        }
    }

    fn tcp(&self, kind: TcpKind, streams: u32) -> TestPlan {
        let plan =
            TcpPlan { kind, streams, length: kind.default_length(), tuning: Tuning::default() };
        TestPlan { workload: Workload::Tcp(plan), ..self.udp() }
    }
}

/// Starts a server on 127.0.0.1 that lasts as long as this process, and gives `host` its secret, so
/// that it admits nobody else.
pub fn serve_locally(host: &mut Host, label: Option<String>) -> Result<Route> {
    let network = &host.network;
    network.await_carrier(&network.device_named("lo")?.link)?;
    let is_free = |&port: &u16| {
        UdpSocket::bind((LOCALHOST, port)).is_ok()
            && TcpListener::bind((LOCALHOST, port + 1)).is_ok()
    };
    let acceptor = (DEFAULT_PORT + 10..DEFAULT_PORT + 100)
        .step_by(2)
        .filter(is_free)
        .find_map(|port| Acceptor::open(None, Some(LOCALHOST), port).ok())
        .ok_or_else(|| Error::new("no port is free on 127.0.0.1").remedy("check that lo is up"))?;
    let path = Path::to(network, acceptor.address()?, &PathOptions::default())?;
    host.secret = Some(Secret::new(hex(&random_bytes::<16>()?).as_bytes(), "the suite")?);

    let config = ServerConfig {
        policy: AccessPolicy {
            allowed: vec![LOCALHOST.into()],
            secret: host.secret.clone(),
            max_pps: None,
            max_time: Duration::MAX,
            max_clients: 1,
            next_start: Default::default(),
        },
        iface: None,
        engine: Some(Engine::PORTABLE),
        workers: Workers::Default,
        label,
        deadline: None,
        log: |_| {},
        network: network.clone(),
    };
    thread::Builder::new()
        .spawn(move || server::run(&config, &acceptor))
        .context("starting a server")?;
    Ok(Route::Peer(Box::new(Peer { path, workers: Workers::Default })))
}
