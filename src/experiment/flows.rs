//! Opens the endpoints that a plan calls for.

use std::sync::Arc;

use super::state::{Engines, Experiment};
use super::{loopback, peer, two_ports};
use crate::engine::{self, Engine};
use crate::error::{Error, Result};
use crate::plan::{Direction, Route, TestPlan};
use crate::record::{End, Note, NoteCode, Role, Setup, System};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use crate::workload::{EndpointSpec, drop_reasons};

/// The flows own everything that was set up, and dropping them undoes it.
pub fn open(
    plan: &TestPlan,
    engines: Engines,
    experiment: &mut Experiment<'_>,
) -> Result<Vec<Flow>> {
    let mut flows = open_endpoints(plan, engines, experiment)?;
    flows.iter().try_for_each(|flow| check_bypass(plan, flow))?;
    if plan.traces_drops {
        flows.iter_mut().for_each(|flow| trace_drops(flow, &experiment.document.systems));
    }
    Ok(flows)
}

/// Like `auto`, an engine that `fastest` or the suite chose must not bypass traffic control. Only an
/// open end can tell, as it may be a peer's.
fn check_bypass(plan: &TestPlan, flow: &Flow) -> Result<()> {
    let chose_sender = plan.fastest.sender || plan.is_engine_unasked;
    let follows_sender = plan.direction == Direction::Both && plan.rx_engine.is_none();
    let chose_receiver = plan.fastest.receiver || (chose_sender && follows_sender);
    let senders = flow.sender.iter().filter(|_| chose_sender);
    for end in senders.chain(flow.receiver.iter().filter(|_| chose_receiver)) {
        if let End {
            engine: Some(name), setup: Some(Setup { bypassed_tc: Some(what), .. }), ..
        } = &end.endpoint.opened().end
        {
            let error = engine::would_bypass(what);
            return Err(Error { cause: format!("{name} is left out: {}", error.cause), ..error });
        }
    }
    Ok(())
}

/// Has one end on this host count its kernel's drops, unless a peer on the same kernel does.
fn trace_drops(flow: &mut Flow, systems: &[System]) {
    let engine = flow.sender.as_ref().and_then(|it| it.endpoint.opened().end.engine.as_deref());
    if engine
        .and_then(|name| name.parse::<Engine>().ok())
        .is_some_and(|it| it.capabilities().segments)
    {
        let message = "the kernel keeps gso's payloads where the tracepoint cannot read them, so \
                       drops may have no reason; send with another engine";
        flow.notes.push(Note::new(NoteCode::NoDropReasons, message));
    }
    if let Some(peer) = flow.sender.iter().chain(&flow.receiver).find(|end| !end.is_local()) {
        let opened = peer.endpoint.opened();
        let has_note = opened.notes.iter().any(|note| note.code == NoteCode::NoDropReasons);
        if opened.end.drop_reasons.is_none() && !has_note {
            let message = "the server is too old to give the reasons of its drops; update it";
            flow.notes.push(Note::new(NoteCode::NoDropReasons, message));
        }
        if systems[0].boot_id.is_some() && systems[0].boot_id == systems[peer.system].boot_id {
            return;
        }
    }
    // A receiver starts first and finishes last.
    let mut ends = [&mut flow.receiver, &mut flow.sender].into_iter();
    if let Some(end) = ends.find(|end| end.as_ref().is_some_and(PlacedEndpoint::is_local)) {
        *end = end.take().map(|it| PlacedEndpoint::local(drop_reasons::trace(it.endpoint)));
    }
}

fn open_endpoints(
    plan: &TestPlan,
    engines: Engines,
    experiment: &mut Experiment<'_>,
) -> Result<Vec<Flow>> {
    match &plan.route {
        Route::To(path) => {
            experiment.describe_local_system(Some(&path.device));
            experiment.keep_programs();
            let sender =
                experiment.open_local(EndpointSpec::UdpSender(SenderSpec::of(plan, path)))?;
            Ok(vec![Flow::new(plan, Role::Forward, Some(sender), None)])
        }
        Route::Listen(listen) => {
            experiment.describe_local_system(listen.device.as_ref());
            let spec = RxPoolSpec { io: plan.io.clone(), listen: listen.clone(), adopted: None };
            let pool = Arc::new(RxPool::open(&spec, &experiment.host.network)?);
            let spec = ReceiverSpec::new(pool, None, true);
            let receiver = experiment.open_local(EndpointSpec::UdpReceiver(spec))?;
            Ok(vec![Flow::new(plan, Role::Forward, None, Some(receiver))])
        }
        Route::Loopback(route) => {
            experiment.describe_local_system(None);
            Ok(vec![loopback::open(plan, route, &experiment.host.network)?])
        }
        Route::TwoPorts(ports) => {
            experiment.describe_local_system(Some(&ports.forward.device));
            experiment.keep_programs();
            two_ports::open(plan, ports, &experiment.host.network)
        }
        Route::Peer(route) => {
            experiment.describe_local_system(Some(&route.path.device));
            experiment.keep_programs();
            peer::open(plan, route, engines, experiment)
        }
    }
}
