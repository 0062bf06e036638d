//! Turns a plan into open flows: on this host, between two of its ports, or with a peer.

pub mod command;
mod establish;
mod flows;
mod loopback;
mod peer;
mod testbed;
mod two_ports;

pub use self::flows::open;
pub use self::testbed::{Host, Testbed};

use crate::plan::{Direction, IoConfig, TestPlan};

/// A queue is bound in one mode, so in both directions a named AF_XDP engine also receives.
fn receiving_io(plan: &TestPlan) -> IoConfig {
    let is_both = plan.direction == Direction::Both;
    let same_queues = plan.io.engine.filter(|engine| is_both && engine.capabilities().binds_queues);
    let (engine, placement) = (plan.rx_engine.or(same_queues), plan.rx_placement);
    IoConfig { engine, placement, ..plan.io.for_receiver() }
}
