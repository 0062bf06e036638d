//! A report as CSV: one row per run, unrounded, for a spreadsheet or a script.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::analysis::series::home;
use crate::analysis::workload::Workload;
use crate::error::{Context, Result};
use crate::record::Document;
use crate::text::printable;

/// Each column's name, and where its value is in a run. The parameters follow these.
const COLUMNS: [(&str, &str); 33] = [
    ("test", "/test"),
    ("repeat", "/repeat"),
    ("started", "/started"),
    ("status", "/status"),
    ("metric", "/metric/name"),
    ("value", "/metric/value"),
    ("better", "/metric/better"),
    ("segmented", "/sender/setup/segmented"),
    ("sent_packets", "/sender/packets"),
    ("sent_pps", "/sender/pps"),
    ("received_packets", "/receiver/packets"),
    ("received_pps", "/receiver/pps"),
    ("dropped", "/sender/dropped"),
    ("lost", "/receiver/lost"),
    ("unanswered", "/sender/lost"),
    ("jitter_ns", "/receiver/jitter_ns"),
    ("retransmits", "/sender/retransmits"),
    ("sender_user_ns_per_packet", "/sender/cost/user_ns_per_packet"),
    ("sender_kernel_ns_per_packet", "/sender/cost/kernel_ns_per_packet"),
    ("receiver_user_ns_per_packet", "/receiver/cost/user_ns_per_packet"),
    ("receiver_kernel_ns_per_packet", "/receiver/cost/kernel_ns_per_packet"),
    ("operation", "/sender/operation_cost/operation"),
    ("sender_user_ns_per_operation", "/sender/operation_cost/user_ns"),
    ("sender_kernel_ns_per_operation", "/sender/operation_cost/kernel_ns"),
    ("receiver_user_ns_per_operation", "/receiver/operation_cost/user_ns"),
    ("receiver_kernel_ns_per_operation", "/receiver/operation_cost/kernel_ns"),
    ("p50_ns", "/latency/p50_ns"),
    ("p99_ns", "/latency/p99_ns"),
    ("p999_ns", "/latency/p999_ns"),
    ("sender_total_ns_per_packet", "/sender/cost/total_ns_per_packet"),
    ("receiver_total_ns_per_packet", "/receiver/cost/total_ns_per_packet"),
    ("sender_total_ns_per_operation", "/sender/operation_cost/total_ns"),
    ("receiver_total_ns_per_operation", "/receiver/operation_cost/total_ns"),
];

pub fn render(document: &Document) -> Result<String> {
    let workloads: Vec<Workload> = document.runs.iter().map(Workload::of).collect();
    let keys: BTreeSet<&String> = workloads.iter().flat_map(|w| w.parameters.keys()).collect();
    let names = ["system", "kernel"].into_iter().chain(COLUMNS.map(|(name, _)| name));
    let header = names.chain(keys.iter().map(|key| key.as_str())).map(Value::from).collect();
    let rows = document.runs.iter().zip(&workloads).map(|(run, workload)| {
        let (system, run) = (json!(home(&document.systems, run)), json!(run));
        let cells = [system.get("label"), system.get("kernel")]
            .into_iter()
            .chain(COLUMNS.map(|(_, path)| run.pointer(path)))
            .chain(keys.iter().map(|key| workload.parameters.get(*key)));
        cells.map(|cell| cell.cloned().unwrap_or_default()).collect()
    });
    of_rows([header].into_iter().chain(rows))
}

pub fn of_rows(rows: impl IntoIterator<Item = Vec<Value>>) -> Result<String> {
    const STEP: &str = "writing CSV";
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row.iter().map(cell))).context(STEP)?;
    String::from_utf8(writer.into_inner().context(STEP)?).context(STEP)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(string) => text(string),
        other => other.to_string(),
    }
}

/// A leading apostrophe keeps a spreadsheet from running the text as a formula.
fn text(string: &str) -> String {
    let is_formula = string.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable(string))
}
