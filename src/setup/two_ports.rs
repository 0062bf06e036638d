//! Opens a test out of one port of this host and back in at another.

use std::sync::Arc;

use super::testbed::Testbed;
use super::{establish, receiving_io};
use crate::engine::advice;
use crate::engine::spec::Listen;
use crate::host::machine::placement::Occupied;
use crate::host::machine::topology::Topology;
use crate::host::net::network::Network;
use crate::host::net::path::Path;
use crate::host::net::two_ports::TwoPorts;
use crate::plan::{Direction, IoConfig, TestPlan, Workers};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::EndpointSpec;
use crate::workload::endpoint::Endpoint;
use crate::workload::udp_stream::answerer::{AnsweredFlows, Answerer, MAX_ESTABLISHED, Medium};
use crate::workload::udp_stream::layout;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use results::error::{Error, Result};
use results::record::Role;
use results::units::grouped;

/// The receivers open first, because they open both halves of each AF_XDP queue.
pub fn open(plan: &TestPlan, ports: &TwoPorts, testbed: &mut Testbed<'_>) -> Result<Vec<Flow>> {
    let (network, reached) = (&testbed.host.network, &mut testbed.reached);
    let is_both = plan.direction == Direction::Both;
    let directions = [
        (Role::Forward, &ports.forward, &ports.reverse, plan.flows),
        (Role::Reverse, &ports.reverse, &ports.forward, plan.flows.map(|flows| flows.reversed())),
    ];
    let workers = match is_both {
        true => <[_; 2]>::from(workers_of_both(plan, ports)?.split()).into(),
        false => vec![plan.io.workers.clone()],
    };
    let sender_spec = |path, ranges, workers: &Workers| SenderSpec {
        io: IoConfig { workers: workers.split().0, ..plan.io.clone() },
        flows: ranges,
        ..SenderSpec::of(plan, path)
    };
    if plan.opens_flows() {
        let mut flow = hello_flow(
            plan,
            sender_spec(&ports.forward, plan.flows, &workers[0]),
            &ports.reverse,
            network,
        )?
        .0;
        flow.kept = Some(Box::new(ports.introduce(None, false, &network.cancel)?));
        return Ok(vec![flow]);
    }
    // Before any receiver is open, as its XDP program would take the hellos.
    let mut established = Vec::new();
    for ((_, path, back, ranges), workers) in
        directions.iter().zip(&workers).filter(|_| plan.establishes)
    {
        let (mut flow, flows) =
            hello_flow(plan, sender_spec(path, *ranges, workers), back, network)?;
        let _introduced = ports.introduce(plan.flows, is_both, &network.cancel)?;
        if let (Some(sender), Some(answerer), Some(flows)) =
            (&mut flow.sender, &mut flow.receiver, flows)
        {
            let ends: [&mut dyn Endpoint; 2] = [&mut *sender.endpoint, &mut *answerer.endpoint];
            let answered = establish::run(plan, ends, None, reached, &network.cancel)?;
            let medium = Medium::port(&back.device, back.options.vlan)?;
            established.push((answered, medium.keep_alive(&flows, None)?));
        }
    }

    let (mut pools, mut occupied) = (Vec::new(), Occupied::default());
    for ((_, _, back, _), workers) in directions.iter().zip(&workers) {
        let pool = RxPool::open(&pool_spec(plan, back, workers, &occupied), network)?;
        occupied = occupied.and(pool.occupied());
        pools.push(Arc::new(pool));
    }

    let mut flows = Vec::new();
    for (((role, path, _, ranges), workers), pool) in directions.into_iter().zip(workers).zip(pools)
    {
        let spec = SenderSpec { occupied: occupied.clone(), ..sender_spec(path, ranges, &workers) };
        let sender = PlacedEndpoint::open(EndpointSpec::UdpSender(spec), network)?;
        occupied.workers.extend(sender.end().workers.iter().map(|worker| worker.cpu as u32));
        let streams = sender.end().streams.map(|streams| streams as u32);
        let spec = ReceiverSpec::new(pool, streams, path.destination.is_ipv4());
        let spec = EndpointSpec::UdpReceiver(ReceiverSpec { times_packets: true, ..spec });
        let receiver = PlacedEndpoint::open(spec, network)?;
        let answered = established.get(flows.len()).map(|(answered, _)| answered.clone());
        flows.push(Flow { answered, ..Flow::new(plan, role, Some(sender), Some(receiver)) });
    }
    // Last, as opening an engine may have reset a link.
    let introduced = ports.introduce(plan.flows, is_both, &network.cancel)?;
    flows[0].notes.extend(introduced.note.clone());
    flows[0].kept = Some(Box::new((introduced, established)));
    Ok(flows)
}

/// A sender, and an answerer on the port that `back` leaves by.
fn hello_flow(
    plan: &TestPlan,
    spec: SenderSpec,
    back: &Path,
    network: &Arc<Network>,
) -> Result<(Flow, Option<AnsweredFlows>)> {
    if plan.flows.is_some_and(|flows| flows.count > MAX_ESTABLISHED) {
        let cause = format!("--establish takes {} flows at most", grouped(MAX_ESTABLISHED.into()));
        return Err(Error::usage(cause).remedy("use fewer --flows"));
    }
    let sender = PlacedEndpoint::open(EndpointSpec::UdpSender(spec), network)?;
    let medium = Medium::port(&back.device, back.options.vlan)?;
    let answerer = Answerer::new(vec![medium], !plan.opens_flows(), network, &back.device);
    let flows = answerer.flows.clone();
    let answerer = PlacedEndpoint::local(Box::new(answerer));
    Ok((Flow::new(plan, Role::Forward, Some(sender), Some(answerer)), flows))
}

/// The receiver on the port that `back` leaves by. In one direction, a number of workers is that of
/// the senders.
fn pool_spec(plan: &TestPlan, back: &Path, workers: &Workers, occupied: &Occupied) -> RxPoolSpec {
    let is_split = workers.are_listed() || plan.direction == Direction::Both;
    let workers = if is_split { workers.split().1 } else { Workers::Default };
    let listen = Listen {
        device: Some(back.device.clone()),
        only_on_device: true,
        ports: vec![back.destination.port()],
        takes_any_flow: true,
        has_local_sender: true,
        longest: Some(plan.longest_payload()),
        shared_with_sender: true,
        occupied: occupied.clone(),
        ..Listen::default()
    };
    RxPoolSpec { io: IoConfig { workers, ..receiving_io(plan) }, listen, adopted: None }
}

/// How many each of the four ends has. Of a list of CPUs, each has a quarter.
fn workers_of_both(plan: &TestPlan, ports: &TwoPorts) -> Result<Workers> {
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
    Ok(Workers::Count(senders as u32))
}
