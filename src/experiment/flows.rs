//! Opens the endpoints that a plan calls for.

use std::sync::Arc;

use super::state::{Engines, Experiment};
use super::{loopback, peer};
use crate::error::Result;
use crate::plan::{Route, TestPlan};
use crate::record::Role;
use crate::runner::Flow;
use crate::workload::EndpointSpec;
use crate::workload::udp_stream::receiver::ReceiverSpec;
use crate::workload::udp_stream::rx_pool::{RxPool, RxPoolSpec};
use crate::workload::udp_stream::sender::SenderSpec;

/// The flows own everything that was set up, and dropping them undoes it.
pub fn open(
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
            let spec = ReceiverSpec { pool, streams: None, is_ipv4: true };
            let receiver = experiment.open_local(EndpointSpec::UdpReceiver(spec))?;
            Ok(vec![Flow::new(plan, Role::Forward, None, Some(receiver))])
        }
        Route::Loopback(route) => {
            experiment.describe_local_system(None);
            Ok(vec![loopback::open(plan, route, &experiment.host.network)?])
        }
        Route::Peer(route) => {
            experiment.describe_local_system(Some(&route.path.device));
            experiment.keep_programs();
            peer::open(plan, route, engines, experiment)
        }
    }
}
