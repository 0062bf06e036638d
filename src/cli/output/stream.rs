//! The lines of `--json-stream`.

use std::time::SystemTime;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::host::system;
use crate::runner::LiveDetail;
use results::record::{Interval, Role, Run, timestamp};

#[skip_serializing_none]
#[derive(Serialize)]
struct IntervalLine<'a> {
    group: u32,
    role: &'a Role,
    #[serde(flatten)]
    interval: &'a Interval,
    /// When the interval ended, in RFC 3339.
    time: String,
    label: String,
    asked_pps: Option<f64>,
    #[serde(flatten)]
    detail: &'a LiveDetail,
}

/// The default `label` is the kernel's release.
pub fn line(label: Option<&str>, run: &Run, interval: &Interval, detail: &LiveDetail) -> String {
    let line = IntervalLine {
        group: run.group,
        role: &run.role,
        interval,
        time: timestamp(SystemTime::now()),
        label: label.map_or_else(system::kernel_release, String::from),
        asked_pps: run.parameters.pps,
        detail,
    };
    serde_json::to_string(&line).unwrap_or_default() + "\n"
}
