//! Turns an iperf3 test, whose streams are connected already, into flows for the runner.

use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::context::Iperf3Context;
use super::test::{Figures, Iperf3Test, StreamEnds, TestDirection, TestSettings};
use crate::engine::Engine;
use crate::engine::spec::{AdoptedSockets, Listen};
use crate::host::machine::placement::Occupied;
use crate::host::net::path::{Path, PathOptions};
use crate::packet::frame::Ports;
use crate::packet::iperf3::Counter;
use crate::packet::payload::Format;
use crate::plan::{
    Direction, IoConfig, Limit, Payload, Rate, Route, TcpKind, TcpPlan, TestPlan, Tuning, Workers,
    Workload,
};
use crate::runner::{Flow, PlacedEndpoint};
use crate::sys::Call;
use crate::sys::socket::{self, UDP_GRO};
use crate::workload::tcp::endpoint::{BulkOptions, Sockets, TcpSpec};
use crate::workload::tcp::source::Source;
use crate::workload::tcp::tuning;
use crate::workload::udp_stream::layout::Streams;
use crate::workload::udp_stream::receive_loop::StreamsByPort;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::{Pacing, SenderSpec};
use crate::workload::{self, EndpointSpec};
use abi::STAMP_LEN;
use results::error::{Context, Result};
use results::record::Role;

/// A stock server drops what arrives after the test's end, so a client waits for its last ACK.
const CLIENT_FLUSH: Duration = Duration::from_secs(2);
/// The pattern of `--repeating-payload`.
const DIGITS: &[u8] = b"0123456789";
const ECN_BITS: u8 = 0b11;

/// Opens this host's end of each direction, and describes the streams in `test`. `sockets` has the
/// streams of all directions in order, and `ingress` is where the control connection arrives.
pub fn open(
    cx: &Iperf3Context<'_>,
    test: &mut Iperf3Test,
    sockets: &[Arc<Socket>],
    ingress: Option<u32>,
) -> Result<Vec<Flow>> {
    let groups: Vec<_> = sockets.chunks(test.settings.parallel as usize).collect();
    for (is_reverse, sockets) in test.settings.directions().into_iter().zip(&groups) {
        test.directions.push(TestDirection {
            is_reverse,
            is_sent: is_reverse == test.at_server,
            streams: sockets.iter().map(|socket| describe(socket)).collect::<Result<_>>()?,
            omitted: vec![Figures::default(); sockets.len()],
            ..TestDirection::default()
        });
    }
    test.buffer_bytes = tuning::buffer_bytes(&sockets[0])?;
    test.congestion = tuning::congestion(&sockets[0]).ok();

    let StreamEnds { local, remote, .. } = test.directions[0].streams[0];
    let options = PathOptions {
        iface: cx.device.clone(),
        source: Some(local.ip()),
        dscp: Some(test.settings.tos >> 2).filter(|&dscp| dscp > 0),
        allow_any_destination: true, // the other end has agreed to this test
        ..PathOptions::default()
    };
    let path = Path::to(&cx.network, remote, &options)?.with_ingress(&cx.network, ingress)?;
    let TestSettings { is_udp, dont_fragment, window, length, .. } = test.settings;
    if is_udp && dont_fragment && remote.is_ipv4() {
        path.check_length(length as usize).context("--dont-fragment")?;
    }
    if is_udp && window > 0 && cx.engine.is_some_and(|engine| !engine.uses_stack()) {
        test.warnings.push("--window has no effect on AF_XDP, which has no socket buffers".into());
    }
    if is_udp && dont_fragment && remote.is_ipv6() {
        test.warnings.push("--dont-fragment is for IPv4, and has no effect on this test".into());
    }
    let plan = plan(&test.settings, &path);

    // The receiver comes first, because it opens both halves of each AF_XDP queue.
    let mut in_order: Vec<_> = test.directions.iter().zip(groups).collect();
    in_order.sort_by_key(|(direction, _)| direction.is_sent);
    let mut flows = Vec::new();
    let mut occupied = Occupied::default();
    for (direction, sockets) in in_order {
        let end = LocalEnd { cx, settings: &test.settings, path: &path, direction, sockets };
        let spec = match &plan.workload {
            Workload::Tcp(plan) => end.tcp(plan)?,
            _ if direction.is_sent => end.udp_sender(plan.payload, &occupied),
            _ => {
                let pool = Arc::new(end.udp_pool()?);
                occupied = pool.occupied();
                EndpointSpec::UdpReceiver(ReceiverSpec::new(pool, plan.streams, remote.is_ipv4()))
            }
        };
        let own = Some(PlacedEndpoint::local(workload::open(spec, &cx.network)?));
        let role = if direction.is_reverse { Role::Reverse } else { Role::Forward };
        let (sender, receiver) = if direction.is_sent { (own, None) } else { (None, own) };
        flows.push(Flow::new(&plan, role, sender, receiver));
    }
    flows.sort_by_key(|flow| flow.role == Role::Reverse);
    Ok(flows)
}

fn describe(socket: &Socket) -> Result<StreamEnds> {
    let [local, remote] = socket::addresses(socket)?;
    Ok(StreamEnds { socket: socket.as_raw_fd(), local, remote })
}

fn plan(settings: &TestSettings, path: &Path) -> TestPlan {
    let workload = match settings.is_udp {
        true => Workload::UdpStream,
        false => Workload::Tcp(TcpPlan {
            kind: TcpKind::Stream,
            streams: settings.parallel,
            length: settings.length,
            tuning: Tuning::default(),
        }),
    };
    let bitrate = settings.paced_bitrate().map(|each| each as f64 * f64::from(settings.parallel));
    TestPlan {
        direction: Direction::new(settings.reverse, settings.bidirectional),
        payload: Payload::Bytes(settings.length as u16),
        streams: Some(settings.parallel),
        rate: bitrate.map_or(Rate::Max, Rate::Bits),
        burst: Some(settings.burst).filter(|&burst| burst > 1),
        limit: Limit {
            time: settings.time_limit().map(|_| Duration::from_secs(settings.seconds.into())),
            count: None,
        },
        warmup: Duration::from_secs(settings.omit_seconds.into()),
        ..TestPlan::new(workload, Route::To(path.clone()))
    }
}

/// This host's end of one direction.
struct LocalEnd<'a> {
    cx: &'a Iperf3Context<'a>,
    settings: &'a TestSettings,
    path: &'a Path,
    direction: &'a TestDirection,
    sockets: &'a [Arc<Socket>],
}

impl LocalEnd<'_> {
    fn tcp(&self, plan: &TcpPlan) -> Result<EndpointSpec> {
        let Self { direction, sockets, .. } = self;
        let duplicate = |socket: &Arc<Socket>| {
            Ok(Arc::new(TcpStream::from(socket.try_clone().context("dup")?)))
        };
        let mut bulk = BulkOptions {
            min_read_bytes: 1,
            flush: Some(CLIENT_FLUSH),
            may_end_early: true,
            needs_whole_writes: true,
            skips_copy: self.settings.skip_rx_copy,
            ..BulkOptions::default()
        };
        if direction.is_sent {
            bulk.source = self.tcp_source()?;
        }
        if direction.is_reverse {
            // A server sends until it hears of the end, so neither end waits for the data to run
            // out.
            bulk.flush = None;
            bulk.linger = Duration::ZERO;
        }
        Ok(EndpointSpec::Tcp(TcpSpec {
            path: self.path.clone(),
            plan: plan.clone(),
            workers: self.workers(Workers::All),
            is_sender: direction.is_sent,
            sockets: Sockets::Connected(sockets.iter().map(duplicate).collect::<Result<_>>()?),
            bulk,
        }))
    }

    fn tcp_source(&self) -> Result<Source> {
        let TestSettings { zero_copy, repeating_payload, length, .. } = *self.settings;
        if !zero_copy && !repeating_payload {
            return Ok(Source::Random);
        }
        let mut block: Vec<u8> = DIGITS.iter().copied().cycle().take(length as usize).collect();
        if !repeating_payload {
            fastrand::fill(&mut block);
        }
        if !zero_copy {
            return Ok(Source::Block(block.into()));
        }
        for socket in self.sockets {
            socket.set_nonblocking(true).call("FIONBIO")?;
        }
        Ok(Source::file(&block)?)
    }

    fn udp_sender(&self, payload: Payload, occupied: &Occupied) -> EndpointSpec {
        let streams = Streams::Exactly(self.outgoing_ports().collect());
        EndpointSpec::UdpSender(SenderSpec {
            occupied: occupied.clone(),
            format: self.format(),
            pacing: Pacing::PerStream,
            adopted: Some(self.adopt()),
            ..SenderSpec::new(self.path.clone(), self.udp_io(), payload, streams)
        })
    }

    fn udp_pool(&self) -> Result<RxPool> {
        let length = self.settings.length as usize;
        let ports: Vec<_> = self.outgoing_ports().map(Ports::reversed).collect();
        let listen = Listen {
            device: Some(self.path.ingress.clone()),
            ports: ports.iter().map(|ports| ports.destination).collect(),
            longest: Some(length),
            shared_with_sender: self.settings.bidirectional,
            ..Listen::default()
        };
        let adopted = Some((self.adopt(), StreamsByPort { format: self.format(), length, ports }));
        RxPool::open(&RxPoolSpec { io: self.udp_io(), listen, adopted }, &self.cx.network)
    }

    fn adopt(&self) -> AdoptedSockets {
        let Self { settings, direction: &TestDirection { is_sent, is_reverse, .. }, .. } = *self;
        let length = settings.length as usize;
        let is_fragmented = self.path.check_length(length).is_err();
        let has_flow_label = is_sent && !is_reverse && settings.flow_label.is_some();
        let pattern = settings.repeating_payload.then_some(DIGITS);
        let reasons = [
            (is_fragmented, "datagrams longer than the MTU travel in fragments"),
            (length < STAMP_LEN, "the XDP program takes no payload below 16 bytes"),
            (is_sent && settings.tos & ECN_BITS != 0, "only a socket sets the ECN bits"),
            (is_sent && settings.fq_rate > 0, "--fq-rate is a socket's option"),
            (has_flow_label, "only a socket sets the flow label"),
            (settings.window > 0 && self.cx.engine.is_none(), "--window is a socket's option"),
            (is_sent && pattern.is_some(), "only a socket repeats a pattern in the payload"),
            (!is_sent && settings.skip_rx_copy, "--skip-rx-copy is for a socket"),
            (!is_sent && settings.gso, "the sender's batches may arrive uncut"),
        ];
        AdoptedSockets {
            sockets: self.sockets.to_vec(),
            needs_stack: reasons.into_iter().find_map(|(holds, why)| holds.then_some(why)),
            pattern,
            reads_only_headers: settings.skip_rx_copy,
        }
    }

    /// UDP has one worker per direction.
    fn udp_io(&self) -> IoConfig {
        let TestSettings { gso, gro, skip_rx_copy, .. } = *self.settings;
        let wants_batches = if self.direction.is_sent { gso } else { gro && !skip_rx_copy };
        // Fragments cannot be batched, and a kernel before 5.0 has no UDP_GRO.
        let takes_batches = wants_batches
            && self.path.check_length(self.settings.length as usize).is_ok()
            && UDP_GRO.set(&self.sockets[0], 0).is_ok();
        IoConfig {
            engine: self.cx.engine.or(takes_batches.then_some(Engine::Gso)),
            workers: self.workers(Workers::Count(1)),
            ..IoConfig::default()
        }
    }

    fn workers(&self, default: Workers) -> Workers {
        self.cx.cpu.map_or(default, |cpu| Workers::Cpus(vec![cpu]))
    }

    fn format(&self) -> Format {
        Format::Iperf3(if self.settings.wide_counters { Counter::Wide } else { Counter::Narrow })
    }

    fn outgoing_ports(&self) -> impl Iterator<Item = Ports> {
        let streams = self.direction.streams.iter();
        streams
            .map(|stream| Ports { source: stream.local.port(), destination: stream.remote.port() })
    }
}
