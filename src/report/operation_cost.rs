//! What the operations of TCP tests cost their ends.

use crate::measure::units::nanoseconds;
use crate::record::Document;

/// The kernel's share is sampled by the tick, and with fewer ticks than this it says nothing.
const STEPS_FOR_A_SPLIT: f64 = 20.0;

/// A line for each end that has such a cost.
pub fn of_document(document: &Document) -> String {
    let mut text = String::new();
    for run in &document.runs {
        let number = match document.runs.len() {
            1 => String::new(),
            _ => format!("run {}, ", run.group + 1),
        };
        for (side, end) in [("sender", &run.sender), ("receiver", &run.receiver)] {
            let Some(cost) = end.as_ref().and_then(|end| end.operation_cost.as_ref()) else {
                continue;
            };
            let (Some(user), Some(kernel), Some(calls)) =
                (cost.user_ns, cost.kernel_ns, cost.syscalls)
            else {
                continue;
            };
            let total = user + kernel;
            let split = match cost.resolution_ns {
                Some(step) if step * STEPS_FOR_A_SPLIT <= total => {
                    format!(" ({} in the kernel)", nanoseconds(kernel))
                }
                _ => String::new(),
            };
            text += &format!(
                "{number}{side}: a {} cost {}{split} and {calls:.1} system calls\n",
                super::text::printable(&cost.operation),
                nanoseconds(total),
            );
        }
    }
    text
}
