//! UDP request and response: `rtt`. Each end is one worker that sends and receives on one stream.

pub(super) mod echo;
pub(crate) mod endpoint;
pub(super) mod request;

use super::endpoint::{EndpointReport, Reconciled};
use super::udp_stream::reconcile::match_counts;

/// The requester has the headline figure. The reflector's count shows how many requests arrived.
pub(super) fn reconcile(
    requester: Option<&mut EndpointReport>,
    reflector: Option<&mut EndpointReport>,
) -> Reconciled {
    let mut result = Reconciled::default();
    if let (Some(requester), Some(reflector)) = (requester, reflector) {
        result.notes.extend(match_counts(&requester.end, &mut reflector.end));
        result.metric = requester.metric.clone();
    }
    result
}
