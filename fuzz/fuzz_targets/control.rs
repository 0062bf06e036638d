//! Control messages, and what is done with their values before the kernel sees any.
#![no_main]

use xdpbench::control::wire::{Reply, Request};
use xdpbench::measure::pacer::{Pacer, SLACK_NS};
use xdpbench::plan::{IoConfig, Stage};

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Ok(reply) = serde_json::from_slice::<Reply>(line) {
        serde_json::to_vec(&reply).expect("what was read can be written");
    }
    match serde_json::from_slice(line) {
        Ok(Request::Start { load, .. }) => {
            let stage = Stage::from(load);
            if stage.check().is_ok() {
                let mut pacer = Pacer::new(stage.rate.unwrap_or(1.0), stage.burst, 0, SLACK_NS);
                assert!(pacer.take(0, 64) > 0);
                assert!(pacer.take(u64::MAX / 2, 64) <= stage.burst.max(64));
            }
        }
        Ok(Request::OpenCounter { means, .. } | Request::OpenSender { means, .. }) => {
            let io = IoConfig::from(means);
            assert!(io.check().is_err() || io.options.batch != Some(0));
        }
        _ => {}
    }
});
