//! Control messages, and what is done with their values before the kernel sees any.
#![no_main]

use xdpbench::measure::pacer::{Pacer, SLACK_NS};
use xdpbench::peer::protocol::{Reply, Request};

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Ok(reply) = serde_json::from_slice::<Reply>(line) {
        serde_json::to_vec(&reply).expect("what was read can be written");
    }
    match serde_json::from_slice(line) {
        Ok(Request::Start { load, .. }) if load.check().is_ok() => {
            let mut pacer = Pacer::new(load.pps.unwrap_or(1.0), load.burst, 0, SLACK_NS);
            assert!(pacer.take(0, 64) > 0 && pacer.take(u64::MAX / 2, 64) <= load.burst.max(64));
        }
        Ok(Request::OpenCounter { means, .. } | Request::OpenSender { means, .. }) => {
            assert!(means.check().is_err() || means.batch != Some(0));
        }
        _ => {}
    }
});
