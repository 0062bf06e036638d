//! Opens a test out of one port of this host and back in at another.

use std::sync::Arc;

use super::receiving_io;
use crate::engine::advice;
use crate::engine::spec::Listen;
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::net::two_ports::TwoPorts;
use crate::plan::{Direction, IoConfig, TestPlan, Workers};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::EndpointSpec;
use crate::workload::udp_stream::layout;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use results::error::Result;
use results::record::Role;

/// The receivers open first, because they open both halves of each AF_XDP queue.
pub fn open(plan: &TestPlan, ports: &TwoPorts, network: &Arc<Network>) -> Result<Vec<Flow>> {
    let is_both = plan.direction == Direction::Both;
    let directions = [
        (Role::Forward, &ports.forward, &ports.reverse, plan.flows),
        (Role::Reverse, &ports.reverse, &ports.forward, plan.flows.map(|flows| flows.reversed())),
    ];
    let workers = match is_both {
        true => <[_; 2]>::from(cpus_of_both(plan, ports)?.split()).into(),
        false => vec![plan.io.workers.clone()],
    };
    let pools = directions.iter().zip(&workers).map(|((_, _, back, _), workers)| {
        RxPool::open(&pool_spec(plan, back, workers), network).map(Arc::new)
    });
    let pools = pools.collect::<Result<Vec<_>>>()?;

    let mut flows = Vec::new();
    for (((role, path, _, ranges), workers), pool) in directions.into_iter().zip(workers).zip(pools)
    {
        let spec = SenderSpec {
            io: IoConfig { workers: workers.split().0, ..plan.io.clone() },
            flows: ranges,
            receiver_cpus: pool.busy_cpus(),
            ..SenderSpec::of(plan, path)
        };
        let sender = PlacedEndpoint::open(EndpointSpec::UdpSender(spec), network)?;
        let streams = sender.end().streams.map(|streams| streams as u32);
        let spec = ReceiverSpec::new(pool, streams, path.destination.is_ipv4());
        let spec = EndpointSpec::UdpReceiver(ReceiverSpec { times_packets: true, ..spec });
        let receiver = PlacedEndpoint::open(spec, network)?;
        flows.push(Flow::new(plan, role, Some(sender), Some(receiver)));
    }
    // Last, as opening an engine may have reset a link.
    let introduced = ports.introduce(plan.flows, is_both, &network.cancel)?;
    flows[0].notes.extend(introduced.note.clone());
    flows[0].kept = Some(Box::new(introduced));
    Ok(flows)
}

/// The receiver on the port that `back` leaves by. A number of workers is that of the senders.
fn pool_spec(plan: &TestPlan, back: &Path, workers: &Workers) -> RxPoolSpec {
    let workers = if workers.are_listed() { workers.split().1 } else { Workers::Default };
    let listen = Listen {
        device: Some(back.device.clone()),
        only_on_device: true,
        ports: vec![back.destination.port()],
        takes_any_flow: true,
        longest: Some(plan.longest_payload()),
        shared_with_sender: true,
        ..Listen::default()
    };
    RxPoolSpec { io: IoConfig { workers, ..receiving_io(plan) }, listen, adopted: None }
}

/// A list of CPUs whose halves are the two directions', each again half senders and half receivers.
fn cpus_of_both(plan: &TestPlan, ports: &TwoPorts) -> Result<Workers> {
    if plan.io.workers.are_listed() {
        return Ok(plan.io.workers.clone());
    }
    let device = &ports.forward.device;
    let topology = Topology::read()?;
    let queues = device.tx_queues().min(ports.reverse.device.tx_queues()) as usize;
    let most = queues.min(topology.ideal_count(device.numa_node) / 4);
    let most = most.min(plan.streams.map_or(usize::MAX, |streams| streams as usize)).max(1);
    let engine = plan.io.engine.unwrap_or_else(|| advice::likely_engine(device));
    let senders = match plan.io.workers {
        Workers::Count(count) => count as usize,
        Workers::All => most,
        _ => layout::workers_needed(plan.per_second(), engine).min(most),
    };
    let count = if senders == 1 { topology.count().min(4) } else { 4 * senders };
    topology.choose(count, device.numa_node, CpuPreference::Sending).map(Workers::Cpus)
}
