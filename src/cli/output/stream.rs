//! The lines of `--json-stream`.

use std::time::SystemTime;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::runner::LiveDetail;
use results::record::{Interval, Role, Run, timestamp};

#[skip_serializing_none]
#[derive(Serialize)]
struct Line<'a> {
    group: u32,
    role: &'a Role,
    #[serde(flatten)]
    interval: &'a Interval,
    /// When the interval ended, in RFC 3339.
    time: String,
    label: &'a str,
    asked_pps: Option<f64>,
    #[serde(flatten)]
    detail: &'a LiveDetail,
}

pub fn line(label: &str, run: &Run, interval: &Interval, detail: &LiveDetail) -> String {
    let time = timestamp(SystemTime::now());
    let line = Line {
        group: run.group,
        role: &run.role,
        interval,
        time,
        label,
        asked_pps: run.parameters.pps,
        detail,
    };
    serde_json::to_string(&line).unwrap_or_default() + "\n"
}
