//! Which worker sends what, and from where.

use super::{SendPlan, Streams};
use crate::engine::sending::Lane;
use crate::engine::{Engine, xdp};
use crate::error::{Error, Result};
use crate::host::network::Network;
use crate::host::path::Path;
use crate::host::topology::{CpuPreference, Topology};
use crate::packet::frame::Ports;
use crate::record::{Note, NoteCode};
use crate::trial::plan::{FIRST_SOURCE_PORT, MAX_STREAMS, Workers};

/// Chooses each worker's CPU, queue and streams.
pub(super) fn lay_out(
    network: &Network,
    path: &Path,
    plan: &SendPlan,
) -> Result<(Vec<Lane>, Vec<Note>)> {
    let (means, mut topology) = (&plan.means, Topology::read()?);
    let device = network.lower_devices(&path.device)?.devices.swap_remove(0);
    if let (Some(Engine::XdpLive), Some(limit)) = (means.engine, xdp::live_cpu_limit(&device)) {
        topology = topology.below(limit);
    }
    let needs_queues =
        path.device.link.mac.is_some() && means.engine.is_none_or(|engine| !engine.is_socket());
    let streams = match &plan.streams {
        Streams::OneAWorker => None,
        Streams::Count(count) => Some((*count).clamp(1, MAX_STREAMS) as usize),
        Streams::Exactly(ports) => Some(ports.len()),
    };
    let listed = means.queues.as_ref().map(Vec::len);
    let useful = listed
        .or(needs_queues.then(|| device.tx_queues() as usize))
        .into_iter()
        .chain(streams)
        .min();
    let cpus = means.workers.cpus(
        &topology,
        device.numa_node,
        CpuPreference::Sending,
        listed.unwrap_or(1),
        useful.unwrap_or(usize::MAX),
    )?;
    let queues = means.queues.clone().unwrap_or_else(|| (0..cpus.len() as u32).collect());
    let streams = streams.unwrap_or(cpus.len());
    if queues.len() != cpus.len() {
        return Err(Error::usage(format!(
            "{} queues do not match {} workers",
            queues.len(),
            cpus.len()
        ))
        .remedy("list one queue for each"));
    }
    if streams < cpus.len() {
        return Err(Error::usage(format!(
            "{} workers need a stream each, and --streams is {streams}",
            cpus.len()
        ))
        .remedy("give at least as many --streams"));
    }
    let ports = |stream: usize| match &plan.streams {
        Streams::Exactly(ports) => ports[stream],
        _ => Ports {
            source: FIRST_SOURCE_PORT + stream as u16,
            destination: path.destination.port(),
        },
    };
    let lane = |(index, (&cpu, queue))| Lane {
        cpu,
        queue,
        streams: (index..streams).step_by(cpus.len()).map(ports).collect(),
    };
    let warnings = topology
        .placement_warning(&cpus, device.numa_node)
        .map(|why| Note::new(NoteCode::PoorPlacement, why));
    let (cores, workers) = (topology.ideal_count(device.numa_node), cpus.len());
    let lacks_queues = means.workers == Workers::All
        && listed.is_none()
        && needs_queues
        && workers < cores
        && workers == device.tx_queues() as usize;
    let few = lacks_queues.then(|| {
        let remedy = device.set_queues_command(cores as u32);
        Note::new(
            NoteCode::FewQueues,
            format!("only {workers} of {cores} cores have a queue to send on; for more: {remedy}"),
        )
    });
    Ok((
        cpus.iter().zip(queues).enumerate().map(lane).collect(),
        warnings.into_iter().chain(few).collect(),
    ))
}
