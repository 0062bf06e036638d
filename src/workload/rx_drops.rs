//! What reached a receiver's port during one stage, and was not delivered.

use std::sync::Arc;

use super::endpoint::EndpointReport;
use crate::engine::opened::Resources;
use crate::engine::reader::RxDrops;
use crate::host::net::network::Network;
use crate::host::net::protocols::ReceiveErrors;
use results::error::Result;
use results::record::NoteCode;

/// The counters at the start of the stage.
pub struct DropBaseline {
    network: Arc<Network>,
    drops: RxDrops,
    stack: ReceiveErrors,
}

impl DropBaseline {
    pub fn take(resources: &Resources, network: &Arc<Network>) -> Result<Self> {
        let stack = network.enter(|| Ok(ReceiveErrors::read()))?;
        Ok(Self { network: network.clone(), drops: resources.rx_drops()?, stack })
    }

    pub fn rise(&self, resources: &Resources) -> Result<RxDrops> {
        self.with_stack(resources.rx_drops()? - self.drops)
    }

    /// As [`Self::rise`], but `bad_checksums` may be wrong. The stack's counters are slow to read.
    pub fn rise_so_far(&self, resources: &Resources) -> Result<RxDrops> {
        let drops = resources.rx_drops()? - self.drops;
        if drops.socket_overrun == 0 { Ok(drops) } else { self.with_stack(drops) }
    }

    fn with_stack(&self, drops: RxDrops) -> Result<RxDrops> {
        self.network.enter(|| Ok(drops.with_stack(ReceiveErrors::read().since(self.stack))))
    }
}

/// Records the packets that the stack delivered or refused.
pub fn note_stack_packets(report: &mut EndpointReport, drops: RxDrops) {
    let what = "packets were counted from a UDP socket, at the stack's cost: they got past the XDP \
                program, as on another interface or in fragments";
    report.note_count(NoteCode::ViaStack, drops.via_stack, what);
    let what = "packets arrived with a wrong checksum, and count as lost; check the cables, and \
                the devices on the path that rewrite packets";
    report.note_count(NoteCode::BadChecksum, drops.bad_checksums, what);
    report.end.bad_checksums = Some(drops.bad_checksums).filter(|&packets| packets > 0);
}
