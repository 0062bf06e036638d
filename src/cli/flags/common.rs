//! The flags for workers, duration, traffic and the path.

use std::net::IpAddr;
use std::time::Duration;

use clap::value_parser;

use super::values::{self, EngineChoice, List};
use crate::engine::EngineOptions;
use crate::experiment::variants::{Variant, Variants};
use crate::host::machine::topology::Topology;
use crate::host::net::path::PathOptions;
use crate::packet::mac::Mac;
use crate::plan::{
    IoConfig, Limit, MAX_BURST, MAX_STREAMS, Matrix, Payload, Rate, TestPlan, Tuning, Workers,
};
use crate::procedure::scheduler::Rounds;
use results::error::{Error, Result};
use results::units;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Workers")]
pub struct Cpus {
    /// One pinned worker on each of these CPUs, such as 2-5,8
    #[arg(long, value_name = "LIST", value_parser = values::list)]
    cpus: Option<List>,
    /// This many workers, or all, on physical cores near the NIC [default: what the rate needs]
    #[arg(long, value_name = "N|all,...", value_parser = values::workers, value_delimiter = ',', conflicts_with = "cpus")]
    workers: Vec<Workers>,
}

impl Cpus {
    /// Each number of workers that is to be measured.
    pub fn list(&self) -> Vec<Workers> {
        match &self.cpus {
            Some(List(cpus)) => vec![Workers::Cpus(cpus.clone())],
            None => given_or(&self.workers, Workers::Default),
        }
    }

    /// For a command that takes no list.
    pub fn workers(&self) -> Result<Workers> {
        let [workers] = self.list().try_into().map_err(|_| {
            Error::usage("this command takes one number of --workers")
                .remedy("tx, search, loopback and tcp take lists")
        })?;
        Ok(workers)
    }

    /// The help of a command that takes no list, and whose rate chooses no workers.
    pub fn single(workers: clap::Arg) -> clap::Arg {
        workers
            .value_name("N|all")
            .help("This many workers, or all, on physical cores near the NIC")
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Workers")]
pub struct Queues {
    /// The device queues to use, such as 0-3 [default: from 0 to send, all to receive]
    #[arg(long, value_name = "LIST", value_parser = values::list)]
    queues: Option<List>,
}

impl Queues {
    pub fn io(&self) -> IoConfig {
        IoConfig { queues: self.queues.clone().map(|List(queues)| queues), ..IoConfig::default() }
    }
}

#[derive(Debug, clap::Args)]
pub struct Checksums {
    /// With false, an XDP receiver is a little faster, and counts corrupt packets as received [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    verify_checksums: Option<bool>,
}

impl Checksums {
    pub fn with(&self, busy_poll: bool) -> EngineOptions {
        EngineOptions { batch: None, busy_poll, verify_checksums: self.verify_checksums }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Duration")]
pub struct Span {
    /// Stop after this time: 10, 0.5, 200ms, 2m
    #[arg(short, long, value_parser = units::parse_positive_time)]
    pub time: Option<Duration>,
    /// Stop after this many packets
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    pub count: Option<u64>,
    /// Run this long first, and leave it out of the result
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, default_value = "0")]
    pub warmup: Duration,
}

impl Span {
    /// Whether the length of a run is left to xdpbench.
    pub fn is_open(&self) -> bool {
        self.time.is_none() && self.count.is_none()
    }

    /// `plan` with these limits. With a count and no time, the count alone ends the run.
    pub fn apply(&self, plan: TestPlan, default_time: Option<Duration>) -> TestPlan {
        let time = self.time.or(default_time.filter(|_| self.count.is_none()));
        TestPlan { limit: Limit { time, count: self.count }, warmup: self.warmup, ..plan }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Duration")]
pub struct Repeat {
    /// Repeat every run this often. Comma lists and repeats are interleaved
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000), conflicts_with = "Precision")]
    pub repeat: Option<u32>,
    #[command(flatten)]
    pub precision: Precision,
    /// Run this shell command before each turn. Given twice or more, the variants take turns and
    /// are compared with the first
    #[arg(long, value_name = "NAME=COMMAND", help_heading = "Comparing")]
    variant: Vec<Variant>,
    /// Run this shell command at the end, also after a failure or an interrupt
    #[arg(long, value_name = "COMMAND", requires = "variant", help_heading = "Comparing")]
    restore: Option<String>,
    /// The least change between variants that matters [default: 2%]
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent, help_heading = "Comparing")]
    pub threshold: Option<f64>,
}

impl Repeat {
    pub fn variants(&self) -> Result<Variants> {
        Variants::on_host(self.variant.clone(), self.restore.clone())
    }
}

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Precision {
    /// Repeat until every 95% interval is within this much either way [default: 0.3%]
    #[arg(long, value_name = "PERCENT", value_parser = values::precision)]
    precision: Option<f64>,
    /// Stop repeating after this time, however wide the intervals are [default: 60]
    #[arg(long, value_name = "TIME", value_parser = units::parse_positive_time)]
    time_limit: Option<Duration>,
}

impl Precision {
    pub fn is_given(self) -> bool {
        self.precision.is_some() || self.time_limit.is_some()
    }

    pub fn rounds(self) -> Rounds {
        Rounds::Until {
            precision: self.precision.unwrap_or(0.003),
            time_limit: self.time_limit.unwrap_or(Duration::from_secs(60)),
        }
    }
}

/// What the packets are like, and how they are sent.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Traffic")]
pub struct Packets {
    #[command(flatten)]
    pub rates: Rates,
    /// Payload bytes, from 16 to what the MTU holds [default: 16]
    #[arg(short, long, value_name = "BYTES,...", value_parser = values::length, value_delimiter = ',')]
    pub length: Vec<u16>,
    /// Ethernet frame bytes with the FCS, in place of -l: 64,128,1518
    #[arg(long, value_name = "BYTES,...", value_parser = values::frame_size, value_delimiter = ',', conflicts_with_all = ["length", "imix"])]
    frame_size: Vec<u32>,
    /// Frames of 64, 594 and 1518 bytes, 7 to 4 to 1, in place of one length
    #[arg(long, conflicts_with = "length")]
    imix: bool,
    /// UDP source ports, spread over the workers [default: one per worker]
    #[arg(short = 'P', long, value_name = "N,...", value_parser = value_parser!(u32).range(1..=i64::from(MAX_STREAMS)), value_delimiter = ',', conflicts_with = "ranges")]
    streams: Vec<u32>,
    /// At a set rate, send this many packets back to back, then pause
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_BURST)))]
    burst: Option<u32>,
    /// How to send. auto takes the first that works of xdp-zerocopy, xdp-copy and mmsg, and fastest
    /// tries each for a moment
    #[arg(long, value_name = "ENGINE,...", value_parser = values::sending_engine(), value_delimiter = ',')]
    engine: Vec<EngineChoice>,
    /// The most packets in one system call [default: the engine's best]
    #[arg(long, value_name = "N,...", value_parser = value_parser!(u32).range(1..), value_delimiter = ',')]
    batch: Vec<u32>,
    /// Run the device's NAPI from the workers' own system calls, in place of interrupts
    #[arg(long)]
    pub busy_poll: bool,
    #[command(flatten)]
    checksums: Checksums,
}

impl Packets {
    /// One copy of `base` for each combination of the lists. `engine` is the default.
    pub fn plans(
        &self,
        base: TestPlan,
        engine: EngineChoice,
        cpus: &Cpus,
    ) -> Result<Vec<TestPlan>> {
        let is_sized_by_frame = !self.frame_size.is_empty();
        let payloads = match (self.imix, is_sized_by_frame) {
            (true, _) => vec![Payload::Imix],
            (_, true) => payloads_of_frames(&base, &self.frame_size)?,
            _ if self.length.is_empty() => vec![Payload::SHORTEST],
            _ => self.length.iter().copied().map(Payload::Bytes).collect(),
        };
        let matrix = Matrix {
            payloads,
            rates: self.rates.or(Rate::Max),
            engines: given_or(&self.engine, engine),
            batches: self.batch.clone(),
            streams: self.streams.clone(),
            workers: cpus.list(),
        };
        let io = IoConfig { options: self.checksums.with(self.busy_poll), ..base.io };
        let Self { burst, rates: Rates { link_speed, .. }, .. } = *self;
        Ok(matrix.expand(&TestPlan { io, burst, link_speed, is_sized_by_frame, ..base }))
    }

    /// Whether there is one kind of packet, and the engine, the batch and the rate are left open.
    pub fn leaves_sending_open(&self) -> bool {
        let has_lists =
            self.length.len() > 1 || self.frame_size.len() > 1 || self.streams.len() > 1;
        !has_lists && self.engine.is_empty() && self.batch.is_empty() && !self.rates.is_given()
    }

    pub fn check_burst(&self) -> Result<()> {
        if self.burst.is_some() && self.rates.or(Rate::Max).iter().all(|&rate| rate == Rate::Max) {
            return Err(Error::usage("--burst needs pauses, and full speed has none")
                .remedy("set a rate with --pps or --bitrate"));
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Traffic")]
pub struct Rates {
    /// Packets per second in all: 5M, 2.5Mpps, 5_000_000, 50% of the link, or max
    #[arg(long, value_name = "RATE,...", value_parser = values::pps_or_share, value_delimiter = ',')]
    pps: Vec<Rate>,
    /// Payload bits per second in all: 20M, 1G, or max
    #[arg(long, value_name = "RATE,...", value_parser = values::bitrate, value_delimiter = ',', conflicts_with = "pps")]
    bitrate: Vec<Rate>,
    /// The link's bits per second, such as 10G [default: what the device reports]
    #[arg(long, value_name = "RATE", value_parser = values::link_speed)]
    pub link_speed: Option<f64>,
}

impl Rates {
    pub fn is_given(&self) -> bool {
        !self.pps.is_empty() || !self.bitrate.is_empty()
    }

    pub fn or(&self, default: Rate) -> Vec<Rate> {
        given_or(&[&self.pps[..], &self.bitrate].concat(), default)
    }
}

pub fn given_or<T: Clone>(list: &[T], default: T) -> Vec<T> {
    if list.is_empty() { vec![default] } else { list.to_vec() }
}

pub fn payloads_of_frames(plan: &TestPlan, sizes: &[u32]) -> Result<Vec<Payload>> {
    sizes.iter().map(|&size| plan.payload_of_frame(size)).collect()
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "TCP")]
pub struct TcpOptions {
    /// Connections at once, spread over the workers [default: one per worker]
    #[arg(short = 'P', long, value_name = "N,...", value_parser = values::connections(), value_delimiter = ',')]
    streams: Vec<u32>,
    /// Have the peer send, and this host receive
    #[arg(short = 'R', long)]
    pub reverse: bool,
    /// Both socket buffers at both ends, such as 2M [default: the kernel tunes them]
    #[arg(short, long, value_name = "BYTES", value_parser = values::size)]
    window: Option<u32>,
    /// The congestion control at both ends [default: each host's]
    #[arg(short = 'C', long, value_name = "NAME")]
    congestion: Option<String>,
}

impl TcpOptions {
    pub fn tuning(&self) -> Tuning {
        Tuning {
            window_bytes: self.window,
            congestion: self.congestion.clone(),
            ..Tuning::default()
        }
    }

    pub fn streams(&self, workers: &Workers) -> Result<Vec<u32>> {
        Ok(match workers {
            _ if !self.streams.is_empty() => self.streams.clone(),
            Workers::All => vec![Topology::read()?.ideal_count(None) as u32],
            _ => vec![workers.count().unwrap_or(1)],
        })
    }
}

/// How packets leave this host.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Path")]
pub struct Egress {
    /// The interface [default: the route's]
    #[arg(long)]
    pub iface: Option<String>,
    /// The source address [default: the route's]
    #[arg(long, value_name = "IP")]
    src: Option<IpAddr>,
    /// The next hop's MAC address [default: the neighbour table's]
    #[arg(long, value_name = "MAC")]
    dst_mac: Option<Mac>,
    /// Tag the frames with this VLAN id
    #[arg(long, value_name = "ID", value_parser = value_parser!(u16).range(0..4095))]
    vlan: Option<u16>,
    /// The DSCP of the packets, from 0 to 63
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..64))]
    dscp: Option<u8>,
    /// The TTL or hop limit of the packets
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    ttl: Option<u8>,
    /// Allow a globally routable, broadcast or multicast destination
    #[arg(long)]
    allow_any_destination: bool,
}

impl Egress {
    pub fn options(&self) -> PathOptions {
        PathOptions {
            iface: self.iface.clone(),
            source: self.src,
            destination_mac: self.dst_mac,
            vlan: self.vlan,
            dscp: self.dscp,
            ttl: self.ttl,
            allow_any_destination: self.allow_any_destination,
        }
    }
}
