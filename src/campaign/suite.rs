//! The standard set of tests, the same on every host so that their results line up.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::loopback::{Cores, Loopback, Route};
use super::matrix::Traffic;
use super::peer::Peer;
use super::rtt::Rtt;
use super::search::Searching;
use super::tcp::Tcp;
use super::two_sided::{Flow, TwoSided};
use super::{Campaign, Case};
use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::host::network::Network;
use crate::host::path::{Path, PathOptions};
use crate::peer::door::Door;
use crate::peer::guard::Guard;
use crate::peer::secret::{Secret, hex, random_bytes};
use crate::peer::server::{Defaults, Server};
use crate::record::Run;
use crate::tcp::tuning::Tuning;
use crate::trial::plan::{DEFAULT_PORT, IoConfig, Payload, Rate, Workers};
use crate::trial::tcp::plan::{TcpPlan, Workload};

const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const UDP_STREAMS: [u32; 3] = [5, 10, 20];
/// It fits the smallest MTU of IPv6.
const UDP_BULK_BYTES: u16 = 1200;
/// A search is some tens of trials, each of this part of a test's time.
const TRIALS_A_TIME: u32 = 5;

pub struct Suite<'a> {
    pub peer: &'a Peer,
    /// The peer is [`serve_locally`]'s.
    pub is_local: bool,
    /// Of each test.
    pub time: Duration,
    /// Of the UDP streams together.
    pub bitrate: f64,
    /// Of the TCP tests that have many.
    pub streams: u32,
}

impl<'a> Suite<'a> {
    pub fn cases(&self) -> Result<Vec<Box<dyn Case + 'a>>> {
        let mut cases = self.small_packets()?;
        let trial = Traffic { time: Some(self.time / TRIALS_A_TIME), ..self.traffic() };
        cases.push(portable(Searching {
            case: self.udp(trial),
            max_loss: 0.0,
            trials_a_load: 3,
            progress: &|_, _| {},
        }));
        cases.extend(UDP_STREAMS.map(|streams| {
            portable(self.udp(Traffic {
                payload: Payload::Bytes(UDP_BULK_BYTES),
                rate: Rate::Bits(self.bitrate),
                streams: Some(streams),
                ..self.traffic()
            }))
        }));
        let (peer, traffic) = (self.peer, self.traffic());
        cases.push(portable(Rtt { peer, traffic, rx_engine: None, load: None }));
        cases.push(self.tcp(Workload::Rtt, 1, false));
        let mut counts = vec![1, self.streams];
        counts.dedup();
        for streams in counts {
            cases.extend([false, true].map(|back| self.tcp(Workload::Stream, streams, back)));
        }
        cases.push(self.tcp(Workload::Connect, self.streams, false));
        cases.push(self.tcp(Workload::Http, self.streams, false));
        Ok(cases)
    }

    /// Every engine, on one core and on all.
    fn small_packets(&self) -> Result<Vec<Box<dyn Case + 'a>>> {
        let mut cases = Vec::new();
        for (workers, both_ends) in
            [(Workers::Count(1), Workers::Default), (Workers::All, Workers::All)]
        {
            for engine in Engine::ALL {
                let means = IoConfig {
                    engine: Some(engine),
                    workers: workers.clone(),
                    ..IoConfig::default()
                };
                let traffic = Traffic { means, is_optional: true, ..self.traffic() };
                if !self.is_local {
                    cases.push(portable(self.udp(traffic)));
                    continue;
                }
                let lo = engine.is_socket().then_some(Route::Lo);
                for route in lo.into_iter().chain([Route::Veth]) {
                    cases.push(portable(Loopback {
                        route,
                        traffic: traffic.clone(),
                        rx_engine: None,
                        cores: Cores::split(&both_ends)?,
                        port: None,
                        is_optional: true,
                    }));
                }
            }
        }
        Ok(cases)
    }

    /// On this host's own loopback device, nothing but sockets is used.
    fn traffic(&self) -> Traffic {
        let means =
            IoConfig { engine: self.is_local.then_some(Engine::Mmsg), ..IoConfig::default() };
        Traffic { means, time: Some(self.time), ..Traffic::default() }
    }

    fn udp(&self, traffic: Traffic) -> TwoSided<'a> {
        TwoSided { peer: self.peer, traffic, rx_engine: None, flow: Flow::Forward }
    }

    fn tcp(&self, workload: Workload, streams: u32, is_reverse: bool) -> Box<dyn Case + 'a> {
        let length = workload.usual_length();
        portable(Tcp {
            peer: self.peer,
            plan: TcpPlan { workload, streams, length, tuning: Tuning::default() },
            workers: Workers::Default,
            is_reverse,
            rate: Rate::Max,
            time: Some(self.time),
            count: None,
            warmup: Duration::ZERO,
        })
    }
}

/// A case whose parameters leave out the peer's address, which would set each host's runs apart.
struct Portable<C>(C);

fn portable<'a>(case: impl Case + 'a) -> Box<dyn Case + 'a> {
    Box::new(Portable(case))
}

impl<C: Case> Case for Portable<C> {
    fn heading(&self) -> Run {
        let mut run = self.0.heading();
        (run.parameters.to, run.parameters.port) = (None, None);
        run
    }

    fn is_optional(&self) -> bool {
        self.0.is_optional()
    }

    fn run(&self, heading: Run, campaign: &mut Campaign<'_>) -> Result<Vec<Run>> {
        self.0.run(heading, campaign)
    }
}

/// Starts a server on 127.0.0.1 that lasts as long as this process, and admits nobody else.
pub fn serve_locally(label: Option<String>, drain: Duration) -> Result<Peer> {
    let network = Arc::new(Network::current()?);
    network.await_carrier(&network.device_named("lo")?.link)?;
    let is_free = |&port: &u16| {
        UdpSocket::bind((LOCALHOST, port)).is_ok()
            && TcpListener::bind((LOCALHOST, port + 1)).is_ok()
    };
    let door = (DEFAULT_PORT + 10..DEFAULT_PORT + 100)
        .step_by(2)
        .filter(is_free)
        .find_map(|port| Door::open(Some(LOCALHOST), port).ok())
        .ok_or_else(|| Error::new("no port is free on 127.0.0.1").remedy("check that lo is up"))?;
    let path = Path::to(&network, door.address()?, &PathOptions::default())?;
    let secret = Some(Secret::new(hex(&random_bytes::<16>()?).as_bytes(), "the suite")?);
    let server = Server {
        guard: Guard {
            allowed: vec![LOCALHOST.into()],
            secret: secret.clone(),
            max_pps: None,
            max_time: Duration::MAX,
            max_clients: 1,
        },
        defaults: Defaults { iface: None, engine: Some(Engine::Mmsg), workers: Workers::Default },
        label,
        deadline: None,
        log: |_| {},
        network: network.clone(),
    };
    thread::Builder::new().spawn(move || server.run(&door)).context("starting a server")?;
    Ok(Peer { network, path, secret, workers: Workers::Default, drain, has_answered: false.into() })
}
