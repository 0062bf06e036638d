//! Turns an iperf3 test, whose streams are connected already, into flows for the runner.

use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::context::Iperf3Context;
use super::test::{Direction, Figures, Settings, Stream, Test};
use crate::engine::Engine;
use crate::engine::spec::{AdoptedSockets, Listen};
use crate::host::net::path::{Path, PathOptions};
use crate::packet::frame::Ports;
use crate::packet::iperf3::Counter;
use crate::packet::payload::Format;
use crate::plan::{
    self, IoConfig, Limit, Payload, Rate, Route, TcpKind, TcpPlan, TestPlan, Tuning, Workers,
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
    test: &mut Test,
    sockets: &[Arc<Socket>],
    ingress: Option<u32>,
) -> Result<Vec<Flow>> {
    let groups: Vec<_> = sockets.chunks(test.settings.parallel as usize).collect();
    for (is_reverse, sockets) in test.settings.directions().into_iter().zip(&groups) {
        test.directions.push(Direction {
            is_reverse,
            is_sent: is_reverse == test.at_server,
            streams: sockets.iter().map(|socket| describe(socket)).collect::<Result<_>>()?,
            omitted: vec![Figures::default(); sockets.len()],
            ..Direction::default()
        });
    }
    test.buffer_bytes = tuning::buffer_bytes(&sockets[0])?;
    test.congestion = tuning::congestion(&sockets[0]).ok();

    let Stream { local, remote, .. } = test.directions[0].streams[0];
    let options = PathOptions {
        iface: cx.sockets.device.clone(),
        source: Some(local.ip()),
        dscp: Some(test.settings.tos >> 2).filter(|&dscp| dscp > 0),
        allow_any_destination: true, // the other end has agreed to this test
        ..PathOptions::default()
    };
    let path = Path::to(&cx.network, remote, &options)?.with_ingress(&cx.network, ingress)?;
    if test.settings.is_udp && test.settings.dont_fragment && remote.is_ipv4() {
        path.check_length(test.settings.length as usize).context("--dont-fragment")?;
    }
    test.warnings.extend(warnings(cx, &test.settings, &path));
    let plan = plan(&test.settings, &path);
    let mut opener =
        Opener { cx, settings: &test.settings, plan: &plan, path, receiver_cpus: Vec::new() };

    // The receiver comes first, because it opens both halves of each AF_XDP queue.
    let mut in_order: Vec<_> = test.directions.iter().zip(groups).collect();
    in_order.sort_by_key(|(direction, _)| direction.is_sent);
    let mut flows = Vec::new();
    for (direction, sockets) in in_order {
        let spec = opener.spec(direction, sockets)?;
        let own = Some(PlacedEndpoint::local(workload::open(spec, &cx.network)?));
        let role = if direction.is_reverse { Role::Reverse } else { Role::Forward };
        flows.push(match direction.is_sent {
            true => Flow::new(&plan, role, own, None),
            false => Flow::new(&plan, role, None, own),
        });
    }
    flows.sort_by_key(|flow| flow.role == Role::Reverse);
    Ok(flows)
}

/// For the flags that this test's engine or IP version leaves without effect.
fn warnings(cx: &Iperf3Context<'_>, settings: &Settings, path: &Path) -> Vec<String> {
    let mut warnings = Vec::new();
    if settings.is_udp && settings.window > 0 && cx.engine.is_some_and(|it| !it.uses_stack()) {
        warnings.push("--window has no effect on AF_XDP, which has no socket buffers".into());
    }
    if settings.is_udp && settings.dont_fragment && path.destination.is_ipv6() {
        warnings.push("--dont-fragment is for IPv4, and has no effect on this test".into());
    }
    warnings
}

fn describe(socket: &Socket) -> Result<Stream> {
    let [local, remote] = socket::addresses(socket)?;
    Ok(Stream { socket: socket.as_raw_fd(), local, remote })
}

fn plan(settings: &Settings, path: &Path) -> TestPlan {
    let workload = match settings.is_udp {
        true => Workload::UdpStream,
        false => Workload::Tcp(TcpPlan {
            kind: TcpKind::Stream,
            streams: settings.parallel,
            length: settings.length,
            tuning: Tuning::default(),
        }),
    };
    TestPlan {
        direction: plan::Direction::new(settings.reverse, settings.bidirectional),
        payload: Payload::Bytes(settings.length as u16),
        streams: Some(settings.parallel),
        rate: match settings.paced_bitrate() {
            None => Rate::Max,
            Some(each) => Rate::Bits(each as f64 * f64::from(settings.parallel)),
        },
        burst: Some(settings.burst).filter(|&burst| burst > 1),
        limit: Limit {
            time: settings.time_limit().map(|_| Duration::from_secs(settings.seconds.into())),
            count: None,
        },
        warmup: Duration::from_secs(settings.omit_seconds.into()),
        ..TestPlan::new(workload, Route::To(path.clone()))
    }
}

struct Opener<'a> {
    cx: &'a Iperf3Context<'a>,
    settings: &'a Settings,
    plan: &'a TestPlan,
    path: Path,
    receiver_cpus: Vec<u32>,
}

impl Opener<'_> {
    fn spec(&mut self, direction: &Direction, sockets: &[Arc<Socket>]) -> Result<EndpointSpec> {
        match &self.plan.workload {
            Workload::Tcp(plan) => self.tcp(plan, direction, sockets),
            _ if direction.is_sent => Ok(self.udp_sender(direction, sockets)),
            _ => self.udp_receiver(direction, sockets),
        }
    }

    fn tcp(
        &self,
        plan: &TcpPlan,
        direction: &Direction,
        sockets: &[Arc<Socket>],
    ) -> Result<EndpointSpec> {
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
            bulk.source = self.tcp_source(sockets)?;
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

    fn tcp_source(&self, sockets: &[Arc<Socket>]) -> Result<Source> {
        let Settings { zero_copy, repeating_payload, length, .. } = *self.settings;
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
        for socket in sockets {
            socket.set_nonblocking(true).call("FIONBIO")?;
        }
        Ok(Source::file(&block)?)
    }

    fn udp_sender(&self, direction: &Direction, sockets: &[Arc<Socket>]) -> EndpointSpec {
        let streams = Streams::Exactly(outgoing_ports(direction));
        EndpointSpec::UdpSender(SenderSpec {
            receiver_cpus: self.receiver_cpus.clone(),
            format: self.format(),
            pacing: Pacing::PerStream,
            adopted: Some(self.adopt(direction, sockets)),
            ..SenderSpec::new(
                self.path.clone(),
                self.udp_io(direction, sockets),
                self.plan.payload,
                streams,
            )
        })
    }

    fn udp_receiver(
        &mut self,
        direction: &Direction,
        sockets: &[Arc<Socket>],
    ) -> Result<EndpointSpec> {
        let length = self.settings.length as usize;
        let ports: Vec<_> = outgoing_ports(direction).into_iter().map(Ports::reversed).collect();
        let listen = Listen {
            device: Some(self.path.ingress.clone()),
            ports: ports.iter().map(|ports| ports.destination).collect(),
            longest: Some(length),
            shared_with_sender: self.settings.bidirectional,
            ..Listen::default()
        };
        let streams = StreamsByPort { format: self.format(), length, ports };
        let adopted = Some((self.adopt(direction, sockets), streams));
        let pool = RxPool::open(
            &RxPoolSpec { io: self.udp_io(direction, sockets), listen, adopted },
            &self.cx.network,
        )?;
        self.receiver_cpus = pool.cpus();
        Ok(EndpointSpec::UdpReceiver(ReceiverSpec::new(
            Arc::new(pool),
            Some(self.settings.parallel),
            self.path.destination.is_ipv4(),
        )))
    }

    fn adopt(&self, direction: &Direction, sockets: &[Arc<Socket>]) -> AdoptedSockets {
        let length = self.settings.length as usize;
        let needs_stack = if self.path.check_length(length).is_err() {
            Some("datagrams longer than the MTU travel in fragments")
        } else if length < STAMP_LEN {
            Some("the XDP program takes no payload below 16 bytes")
        } else if direction.is_sent && self.settings.tos & ECN_BITS != 0 {
            Some("only a socket sets the ECN bits")
        } else if direction.is_sent && self.settings.fq_rate > 0 {
            Some("--fq-rate is a socket's option")
        } else if direction.is_sent && !direction.is_reverse && self.settings.flow_label.is_some() {
            Some("only a socket sets the flow label")
        } else if self.settings.window > 0 && self.cx.engine.is_none() {
            Some("--window is a socket's option")
        } else if direction.is_sent && self.settings.repeating_payload {
            Some("only a socket repeats a pattern in the payload")
        } else if !direction.is_sent && self.settings.skip_rx_copy {
            Some("--skip-rx-copy is for a socket")
        } else if !direction.is_sent && self.settings.gso {
            Some("the sender's batches may arrive uncut")
        } else {
            None
        };
        AdoptedSockets {
            sockets: sockets.to_vec(),
            needs_stack,
            pattern: self.settings.repeating_payload.then_some(DIGITS),
            reads_only_headers: self.settings.skip_rx_copy,
        }
    }

    /// UDP has one worker per direction.
    fn udp_io(&self, direction: &Direction, sockets: &[Arc<Socket>]) -> IoConfig {
        let wants_batches = if direction.is_sent {
            self.settings.gso
        } else {
            self.settings.gro && !self.settings.skip_rx_copy
        };
        // Fragments cannot be batched, and a kernel before 5.0 has no UDP_GRO.
        let takes_batches = wants_batches
            && self.path.check_length(self.settings.length as usize).is_ok()
            && UDP_GRO.set(&sockets[0], 0).is_ok();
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
}

fn outgoing_ports(direction: &Direction) -> Vec<Ports> {
    let ports =
        |stream: &Stream| Ports { source: stream.local.port(), destination: stream.remote.port() };
    direction.streams.iter().map(ports).collect()
}
