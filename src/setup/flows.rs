//! Opens the endpoints that a plan calls for.

use std::sync::Arc;

use super::testbed::Testbed;
use super::{loopback, peer, two_ports};
use crate::engine;
use crate::plan::{Direction, Route, TestPlan};
use crate::runner::{Flow, PlacedEndpoint};
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;
use crate::workload::{EndpointSpec, drop_reasons};
use results::error::{Error, Result};
use results::record::{End, Note, NoteCode, Role, Setup, System};

/// The flows own everything that was set up, and dropping them undoes it. `has_more` says that
/// another test follows at once.
pub fn open(plan: &TestPlan, has_more: bool, testbed: &mut Testbed<'_>) -> Result<Vec<Flow>> {
    let mut flows = match &plan.route {
        Route::To(path) => {
            testbed.send_by(&path.device);
            let sender = testbed.open_local(EndpointSpec::UdpSender(SenderSpec::of(plan, path)))?;
            vec![Flow::new(plan, Role::Forward, Some(sender), None)]
        }
        Route::Listen(listen) => {
            testbed.describe_local_system(listen.device.as_ref());
            let spec = RxPoolSpec { io: plan.io.clone(), listen: listen.clone(), adopted: None };
            let pool = Arc::new(RxPool::open(&spec, &testbed.host.network)?);
            let spec = ReceiverSpec::new(pool, None, true);
            let receiver = testbed.open_local(EndpointSpec::UdpReceiver(spec))?;
            vec![Flow::new(plan, Role::Forward, None, Some(receiver))]
        }
        Route::Loopback(route) => {
            testbed.describe_local_system(None);
            vec![loopback::open(plan, route, testbed)?]
        }
        Route::TwoPorts(ports) => {
            testbed.send_by(&ports.forward.device);
            two_ports::open(plan, ports, testbed)?
        }
        Route::Peer(route) => {
            testbed.send_by(&route.path.device);
            peer::open(plan, route, has_more, testbed)?
        }
    };
    flows.iter().try_for_each(|flow| check_unnamed(plan, flow))?;
    if plan.traces_drops {
        flows.iter_mut().for_each(|flow| trace_drops(flow, &testbed.systems));
    }
    Ok(flows)
}

/// Like `auto`, an engine that `fastest` or the suite chose must not bypass traffic control, nor
/// duplicate packets. Only an open end can tell, as it may be a peer's.
fn check_unnamed(plan: &TestPlan, flow: &Flow) -> Result<()> {
    let chose_sender = plan.fastest.sender || plan.is_engine_unasked;
    let follows_sender = plan.direction == Direction::Both && plan.rx_engine.is_none();
    let chose_receiver = plan.fastest.receiver || (chose_sender && follows_sender);
    let senders = flow.sender.iter().filter(|_| chose_sender);
    for end in senders.chain(flow.receiver.iter().filter(|_| chose_receiver)) {
        let End { engine, setup, .. } = end.end();
        let error = match setup {
            Some(Setup { bypassed_tc: Some(what), .. }) => engine::would_bypass(what),
            Some(Setup { may_duplicate: Some(true), .. }) => engine::would_duplicate("its driver"),
            _ => continue,
        };
        let name = engine.as_deref().unwrap_or_default();
        return Err(Error { cause: format!("{name} is left out: {}", error.cause), ..error });
    }
    Ok(())
}

/// Has one end on this host count its kernel's drops, unless a peer on the same kernel does.
fn trace_drops(flow: &mut Flow, systems: &[System]) {
    let engine = flow.sender.as_ref().and_then(|sender| sender.endpoint.opened().engine);
    if engine.is_some_and(|engine| engine.capabilities().segments) {
        let message = "the kernel keeps gso's payloads where the tracepoint cannot read them, so \
                       drops may have no reason; send with another engine";
        flow.notes.push(Note::new(NoteCode::NoDropReasons, message));
    }
    if flow.has_peer_on_this_machine(systems) {
        return;
    }
    // A receiver starts first and finishes last.
    let mut ends = [&mut flow.receiver, &mut flow.sender].into_iter();
    if let Some(end) = ends.find(|end| end.as_ref().is_some_and(PlacedEndpoint::is_local)) {
        *end = end.take().map(|placed| PlacedEndpoint::local(drop_reasons::trace(placed.endpoint)));
    }
}
