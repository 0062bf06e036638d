//! Which sending worker gets which CPU, queue and streams.

use crate::engine::spec::TxAssignment;
use crate::engine::{Engine, advice};
use crate::host::machine::placement::{Occupied, Wanted};
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::nic::interrupts;
use crate::packet::frame::Ports;
use crate::plan::{IoConfig, MAX_STREAMS, Workers};
use results::error::{Error, Result};
use results::record::{Note, NoteCode};

/// Fixed, so that a stream lands on the same receive queue in every run.
pub const FIRST_SOURCE_PORT: u16 = 49_152;

#[derive(Debug, Clone)]
pub enum Streams {
    OnePerWorker,
    Count(u32),
    /// Ports that were agreed with a peer.
    Exactly(Vec<Ports>),
}

pub struct SenderLayout {
    pub workers: Vec<TxAssignment>,
    pub notes: Vec<Note>,
}

/// The workers that `engine` needs for a rate. It depends on nothing that is measured, so it is the
/// same in every run.
pub fn workers_needed(pps: Option<f64>, engine: Engine) -> usize {
    pps.zip(engine.capabilities().typical_pps)
        .map_or(1, |(pps, each)| (pps / each).ceil().max(1.0) as usize)
}

impl SenderLayout {
    /// With `beside_receiver`, half of the cores are left to a receiver of the same test. Where
    /// `io` leaves the number of workers open, it is `needed`, as far as cores, queues and streams
    /// go.
    pub fn choose(
        network: &Network,
        path: &Path,
        io: &IoConfig,
        streams: &Streams,
        beside_receiver: bool,
        occupied: &Occupied,
        needed: usize,
    ) -> Result<Self> {
        let device = network.lower_devices(&path.device)?.devices.swap_remove(0);
        let mut topology = Topology::read()?;
        if let Some(limit) = io.engine.and_then(|engine| advice::cpu_limit(engine, &device)) {
            topology = topology.below(limit);
        }
        let node = device.numa_node;
        let cores = topology.ideal_count(node).div_ceil(if beside_receiver { 2 } else { 1 });

        let needs_queues =
            path.device.link.mac.is_some() && io.engine.is_none_or(|engine| !engine.uses_stack());
        let listed_queues = io.queues.as_ref().map(Vec::len);
        let queue_limit = listed_queues.or(needs_queues.then(|| device.tx_queues() as usize));
        let stream_count = match streams {
            Streams::OnePerWorker => None,
            Streams::Count(count) => Some((*count).clamp(1, MAX_STREAMS) as usize),
            Streams::Exactly(ports) => Some(ports.len()),
        };
        let most = [queue_limit, stream_count].into_iter().flatten().fold(cores, usize::min);
        let default = listed_queues.unwrap_or(needed.min(most).max(1));
        let mut cpus = io.workers.cpus(&topology, node, CpuPreference::Sending, default, most)?;
        let queues = io.queues.clone().unwrap_or_else(|| (0..cpus.len() as u32).collect());
        let stream_count = stream_count.unwrap_or(cpus.len());
        let count = cpus.len();
        if queues.len() != count {
            let cause = format!("{} queues do not match {count} workers", queues.len());
            return Err(Error::usage(cause).remedy("list one queue for each"));
        }
        if stream_count < count {
            let cause =
                format!("{count} workers need a stream each, and --streams is {stream_count}");
            return Err(Error::usage(cause).remedy("give at least as many --streams"));
        }
        let engine = io.engine.unwrap_or_else(|| advice::likely_engine(&device));
        if !io.workers.are_listed() {
            let of_queue = |&queue| {
                let sends_there = advice::sends_in_interrupts(engine);
                Vec::from_iter(
                    sends_there.then(|| interrupts::sending_cpu(&device, queue)).flatten(),
                )
            };
            let interrupts = &Vec::from_iter(queues.iter().map(of_queue));
            let (preference, placement) = (CpuPreference::Sending, io.placement);
            let wanted = Wanted { interrupts, occupied, node, preference, placement };
            cpus = wanted.polling(io.options.busy_poll).place(&topology);
        }

        let ports = |stream: usize| match streams {
            Streams::Exactly(ports) => ports[stream],
            _ => Ports {
                source: FIRST_SOURCE_PORT + stream as u16,
                destination: path.destination.port(),
            },
        };
        let assign = |(index, (&cpu, queue))| {
            let streams = (index..stream_count).step_by(cpus.len()).map(ports).collect();
            TxAssignment { cpu, queue, streams }
        };
        let workers = cpus.iter().zip(queues).enumerate().map(assign).collect();

        let warning = topology.placement_warning(&cpus, node);
        let mut notes = Vec::from_iter(warning.map(|why| Note::new(NoteCode::PoorPlacement, why)));
        let is_limited_by_device = listed_queues.is_none() && queue_limit == Some(cpus.len());
        if io.workers == Workers::All && is_limited_by_device && cpus.len() < cores {
            let (queues, remedy) = (device.tx_queues(), device.set_queues_command(cores as u32));
            let message = format!(
                "only {queues} of {cores} cores have a queue to send on; for more: {remedy}"
            );
            notes.push(Note::new(NoteCode::FewQueues, message));
        }
        Ok(Self { workers, notes })
    }
}
