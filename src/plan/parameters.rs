//! Writes a plan into the result. Runs are repeats of each other if these values are equal, so a
//! change here decides which saved results still match.

use super::io::Workers;
use super::procedure::Procedure;
use super::route::{Direction, Route};
use super::stage::Rate;
use super::test::TestPlan;
use super::workload::{Payload, TcpKind, Workload};
use crate::engine::Engine;
use results::record::{Parameters, PathKind, TestKind};

impl TestPlan {
    pub fn test_kind(&self) -> TestKind {
        match self.procedure {
            Procedure::Single => self.workload.test_kind(),
            Procedure::Search(_) => TestKind::Search,
            Procedure::Limit(_) => TestKind::Limits,
            Procedure::Rfc2544(_) => TestKind::Rfc2544,
        }
    }

    pub fn parameters(&self) -> Parameters {
        let mut parameters = Parameters {
            seconds: self.limit.time.map(|time| time.as_secs_f64()),
            count: self.limit.count,
            warmup_seconds: (!self.warmup.is_zero()).then_some(self.warmup.as_secs_f64()),
            workers: self.io.workers.count(),
            all_workers: (self.io.workers == Workers::All).then_some(true),
            bidir: (self.direction == Direction::Both).then_some(true),
            ..Parameters::default()
        };
        let mut search = None;
        match &self.procedure {
            Procedure::Single => {}
            Procedure::Search(plan) => search = Some(*plan),
            Procedure::Limit(kind) => parameters.limit = Some(kind.clone()),
            Procedure::Rfc2544(timings) => {
                parameters.quick = timings.is_quick.then_some(true);
                search = Some(timings.throughput());
            }
        }
        (parameters.max_loss, parameters.trials) =
            search.map(|search| (search.max_loss, search.trials_per_rate)).unzip();
        match self.rate {
            Rate::Max => {}
            Rate::Pps(pps) => parameters.pps = Some(pps),
            Rate::Bits(bits) => parameters.bitrate = Some(bits),
            Rate::Line(share) => parameters.line_share = Some(share),
        }
        match &self.workload {
            Workload::UdpStream | Workload::UdpRr => self.describe_udp(&mut parameters),
            Workload::Tcp(plan) => {
                parameters.length = (plan.kind != TcpKind::Connect).then_some(plan.length);
                parameters.streams = Some(plan.streams);
                parameters.window_bytes = plan.tuning.window_bytes;
                parameters.congestion = plan.tuning.congestion.clone();
                parameters.nodelay = plan.tuning.nodelay.then_some(true);
            }
        }
        self.describe_route(&mut parameters);
        parameters
    }

    fn describe_udp(&self, parameters: &mut Parameters) {
        let name = |engine: Option<Engine>, is_fastest: bool| {
            if is_fastest { Some("fastest") } else { engine.map(Engine::name) }
        };
        parameters.engine =
            Some(name(self.io.engine, self.fastest.sender).unwrap_or("auto").into());
        parameters.rx_engine = name(self.rx_engine, self.fastest.receiver).map(String::from);
        parameters.pps = self.per_second();
        parameters.batch = self.io.options.batch;
        parameters.burst = self.burst;
        parameters.streams = self.streams;
        parameters.busy_poll = self.io.options.busy_poll.then_some(true);
        parameters.verify_checksums = self.io.options.verify_checksums;
        match (&self.route, self.payload) {
            (Route::Listen(_), _) => {}
            (_, Payload::Bytes(length)) => parameters.length = Some(length.into()),
            (_, Payload::Imix) => parameters.imix = Some(true),
        }
        parameters.frame_bytes = self.is_sized_by_frame.then(|| self.frame_bytes() as u32);
        parameters.link_bits_per_second = self.link_speed;
        parameters.establish = self.establishes.then_some(true);
        parameters.drop_reasons = self.traces_drops.then_some(true);
        if let Some(flows) = self.flows {
            parameters.flows = Some(flows.count);
            parameters.src_range = flows.sources.map(|range| range.to_string());
            parameters.dst_range = flows.destinations.map(|range| range.to_string());
            parameters.src_ports = flows.source_ports.map(|range| range.to_string());
            parameters.dst_ports = flows.destination_ports.map(|range| range.to_string());
            parameters.seed = flows.seed;
        }
        if let Route::Peer(_) | Route::TwoPorts(_) = self.route {
            parameters.drain_seconds = Some(self.drain.as_secs_f64());
        }
        if let Some(load) = self.background_plan() {
            parameters.load_pps = load.per_second();
            parameters.load_length = Some(load.longest_payload() as u32);
        }
    }

    fn describe_route(&self, parameters: &mut Parameters) {
        if let Some(path) = self.route.path() {
            let is_lo = path.device.link.is_loopback;
            parameters.path = Some(if is_lo { PathKind::Lo } else { PathKind::Nic });
            parameters.vlan = path.options.vlan;
            parameters.dscp = path.options.dscp;
            parameters.ttl = path.options.ttl;
            if !self.is_portable {
                let to = path.destination;
                parameters.to = (!path.has_no_destination).then(|| to.ip().to_string());
                parameters.port = Some(to.port());
            }
        }
        match &self.route {
            Route::To(_) => {}
            Route::Peer(peer) => {
                parameters.peer_workers = peer.workers.count();
                parameters.all_peer_workers = (peer.workers == Workers::All).then_some(true);
            }
            Route::TwoPorts(_) => parameters.path = Some(PathKind::TwoPorts),
            Route::Listen(listen) => {
                parameters.path = Some(PathKind::Nic);
                parameters.port = listen.ports.first().copied();
            }
            Route::Loopback(loopback) => {
                parameters.path = Some(loopback.path.kind());
                parameters.port = loopback.port;
                parameters.sockets = loopback.sockets;
                parameters.overload = loopback.overloads_reader.then_some(true);
            }
        }
    }
}
