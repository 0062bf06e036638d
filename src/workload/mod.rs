//! The kinds of traffic. Each folder has its workers' loops, its endpoints, and the way in which
//! its two ends' counts are reconciled.

pub(crate) mod drop_reasons;
pub(crate) mod endpoint;
mod monitor;
mod rx_drops;
mod shortfall;
pub(crate) mod tcp;
pub(crate) mod udp_rr;
pub mod udp_stream;

use std::sync::Arc;

use self::endpoint::{Endpoint, EndpointReport, Reconciled};
use self::tcp::endpoint::{TcpEndpoint, TcpSpec};
use self::udp_rr::echo::EchoLoop;
use self::udp_rr::endpoint::{RrEndpoint, RrSpec};
use self::udp_rr::request::RequestLoop;
use self::udp_stream::receiver::{ReceiverSpec, UdpReceiver};
use self::udp_stream::sender::{SenderSpec, UdpSender};
use crate::host::net::network::Network;
use crate::plan::Workload;
use results::error::Result;
use results::record::End;

/// One end of a flow, on this host.
pub(crate) enum EndpointSpec {
    UdpSender(SenderSpec),
    UdpReceiver(ReceiverSpec),
    Requester(RrSpec),
    Reflector(RrSpec),
    Tcp(TcpSpec),
}

/// Opens the engine and pins the workers. The client, `serve` and iperf3 all come through here.
pub(crate) fn open(spec: EndpointSpec, network: &Arc<Network>) -> Result<Box<dyn Endpoint>> {
    Ok(match spec {
        EndpointSpec::UdpSender(spec) => Box::new(UdpSender::open(spec, network)?),
        EndpointSpec::UdpReceiver(spec) => Box::new(UdpReceiver::new(spec, network)),
        EndpointSpec::Requester(spec) => Box::new(RrEndpoint::<RequestLoop>::open(spec, network)?),
        EndpointSpec::Reflector(spec) => Box::new(RrEndpoint::<EchoLoop>::open(spec, network)?),
        EndpointSpec::Tcp(spec) => Box::new(TcpEndpoint::open(spec, network)?),
    })
}

/// Works out what takes both ends' figures, or what one end says alone. It may correct the
/// figures of either.
pub(crate) fn reconcile(
    workload: &Workload,
    sender: Option<&mut EndpointReport>,
    receiver: Option<&mut EndpointReport>,
) -> Reconciled {
    match workload {
        Workload::UdpStream => udp_stream::reconcile::reconcile(sender, receiver),
        Workload::UdpRr => udp_rr::reconcile(sender, receiver),
        Workload::Tcp(plan) => tcp::reconcile::reconcile(plan.kind, sender.as_deref(), receiver),
    }
}

/// How much of its stage's count a sender has done.
pub(crate) fn operations_done(workload: &Workload, sender: &End) -> Option<u64> {
    match workload {
        Workload::UdpStream | Workload::UdpRr => sender.packets?.checked_add(sender.dropped?),
        Workload::Tcp(_) if workload.counts_transactions() => sender.transactions,
        Workload::Tcp(plan) => sender.bytes?.checked_div(plan.length.into()),
    }
}
