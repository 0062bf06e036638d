//! A scenario, and the command that runs it.

use std::time::Duration;

use fastrand::Rng;

use super::path::{FAR, FAR_V6};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Forward,
    Reverse,
    Bidir,
    /// `tx --to` into `rx`.
    TxAndRx,
    Rtt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// A router drops one packet in ten.
    Loss,
    /// A router sends one packet in ten twice.
    Duplication,
    /// A router passes half the rate, and drops the rest.
    Shaper,
    /// A router passes a third of the rate, and queues the rest.
    DeepQueue,
    /// The sender's firewall drops one datagram in ten.
    OwnFirewall,
    /// The sender's qdisc passes half the rate.
    OwnShaper,
    NearStopped,
    FarStopped,
}

#[derive(Debug)]
pub struct Scenario {
    pub command: Command,
    pub engine: &'static str,
    pub rx_engine: &'static str,
    pub is_ipv6: bool,
    pub mtu: u32,
    /// `None` is IMIX.
    pub length: Option<u32>,
    pub pps: u64,
    pub burst: u64,
    /// The count ends the run, or else the time that it takes at the rate.
    pub is_counted: bool,
    pub count: u64,
    pub streams: u32,
    pub workers: u32,
    pub has_warmup: bool,
    pub fault: Fault,
    pub stop_after: Duration,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        use Fault::*;
        let random = &mut Rng::with_seed(seed);
        let commands = [Command::Forward, Command::Reverse, Command::Bidir, Command::TxAndRx];
        let is_rtt = random.u8(..8) == 0;
        let mtu = pick(random, &[1500, 1500, 9001]);
        let length = match random.u8(..6) {
            0 if !is_rtt => Option::None,
            1 => Some(random.u32(16..=mtu - 48)),
            2 => Some(1452),
            _ => Some(random.u32(16..200)),
        };
        let mut engines = vec!["auto", "send", "mmsg"];
        engines.extend((!is_rtt).then_some("gso"));
        engines.extend((length < Some(1500)).then_some("xdp-copy"));
        let mut rx_engines = engines.clone();
        rx_engines.extend((!is_rtt).then_some("xdp-count"));
        let faults: &[Fault] = match is_rtt {
            true => &[None, Loss, Duplication, NearStopped, FarStopped],
            false => &[
                None,
                Loss,
                Duplication,
                Shaper,
                DeepQueue,
                OwnFirewall,
                OwnShaper,
                NearStopped,
                FarStopped,
            ],
        };
        let fault = pick(random, faults);
        let is_shaped = matches!(fault, Shaper | DeepQueue | OwnShaper);
        let pps =
            pick(random, if is_shaped { &[500, 2000, 5000] } else { &[50, 500, 2000, 20_000] });
        let milliseconds = random.u64(if is_shaped { 200..350 } else { 60..300 });
        let workers = if is_rtt { 1 } else { pick(random, &[1, 1, 2]) };
        Self {
            command: if is_rtt { Command::Rtt } else { pick(random, &commands) },
            engine: pick(random, &engines),
            rx_engine: pick(random, &rx_engines),
            is_ipv6: random.bool(),
            mtu,
            length,
            pps,
            burst: if is_rtt { 1 } else { pick(random, &[1, 1, 1, 7, 100, 1500]) },
            is_counted: random.bool(),
            count: (pps * milliseconds / 1000).min(1500),
            streams: workers * pick(random, &[1, 1, 7]),
            workers,
            has_warmup: !is_rtt && !is_shaped && random.u8(..4) == 0,
            fault,
            stop_after: Duration::from_millis(random.u64(..milliseconds)),
        }
    }

    /// The bytes of IP and UDP header.
    pub fn header_bytes(&self) -> u64 {
        if self.is_ipv6 { 48 } else { 28 }
    }

    /// The bit rate of its frames.
    pub fn bitrate(&self) -> u64 {
        const IMIX_MEAN_FRAME: u64 = 360;
        let frame = self.length.map(|length| 14 + self.header_bytes() + u64::from(length));
        8 * self.pps * frame.unwrap_or(IMIX_MEAN_FRAME)
    }

    pub fn command_line(&self) -> String {
        let Self { engine, rx_engine, pps, burst, count, streams, workers, .. } = self;
        let far = if self.is_ipv6 { FAR_V6 } else { FAR };
        let peer = format!("--peer {far} --rx-engine {rx_engine} --drain 0.3");
        let layout = format!("--burst {burst} -P {streams}");
        let command = match self.command {
            Command::Forward => format!("tx {peer} {layout} --workers {workers}"),
            Command::Reverse => format!("tx {peer} {layout} -R --peer-workers {workers}"),
            Command::Bidir => format!("tx {peer} {layout} --bidir --workers {workers}"),
            Command::TxAndRx => format!("tx --to {far} {layout} --workers {workers}"),
            Command::Rtt => format!("rtt {peer}"),
        };
        let length = self.length.map_or("--imix".into(), |length| format!("-l {length}"));
        let limit = match self.is_counted {
            true => format!("--count {count}"),
            false => format!("-t {}", *count as f64 / *pps as f64),
        };
        let warmup = if self.has_warmup { "--warmup 50ms" } else { "" };
        format!(
            "xdpbench {command} --engine {engine} --pps {pps} {length} {limit} {warmup} --interval 50ms --json"
        )
    }
}
