//! A test as iperf3 prints it, as text or with `-J`, and as our own runs.

pub mod json;
pub mod runs;
pub mod text;

use crate::record::iperf3::{Direction, Figures};

/// The sender's totals and the receiver's. Like iperf3, it has zeros for an end that never reported.
fn totals(direction: &Direction) -> [Vec<Figures>; 2] {
    let blank = |own: &Figures| Figures { end: own.end, ..Figures::default() };
    direction.totals().map(|known| match known {
        [] => direction.own.iter().map(blank).collect(),
        _ => known.to_vec(),
    })
}
