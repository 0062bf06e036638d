//! Our own result document.

use serde::Deserialize;
use serde_json::Value;

use super::json::json_error;
use crate::error::{Error, Result};
use crate::record::{Better, Document, Note, NoteCode, SCHEMA};

fn newer_schema(value: &Value) -> Option<u64> {
    value["schema"].as_u64().filter(|schema| *schema > u64::from(SCHEMA))
}

pub fn is_document(value: &Value) -> bool {
    newer_schema(value).is_some() || (value.get("schema").is_some() && value.get("runs").is_some())
}

/// Reads `value`, which was parsed from `text`, which starts on `line`.
pub fn read(mut value: Value, text: &str, line: usize) -> Result<Document> {
    if let Some(schema) = newer_schema(&value) {
        let cause =
            format!("the result has schema {schema}, and this release reads up to {SCHEMA}");
        return Err(Error::new(cause).remedy("upgrade xdpbench"));
    }
    let unranked = take_unrankable_metrics(&mut value);
    let mut document = Document::deserialize(value).map_err(|error| {
        // A `Value` has no line numbers, so parse the text again to locate the error.
        json_error(&serde_json::from_str::<Document>(text).err().unwrap_or(error), line)
    })?;

    for (index, run) in document.runs.iter_mut().enumerate() {
        if unranked.contains(&index) {
            let message = "only a later release knows which way its metric is better";
            run.notes.push(Note::new(NoteCode::MetricUnknown, message));
        }
        let system =
            run.sender.iter().chain(&run.receiver).map(|end| end.system).max().unwrap_or(0);
        if system >= document.systems.len() {
            let cause = format!("runs[{index}] names systems[{system}], which is missing");
            return Err(Error::new(cause).remedy("keep `systems` whole when editing a result"));
        }
    }
    Ok(document)
}

/// Removes each metric whose `better` is unknown to this release, and returns those runs' indices.
fn take_unrankable_metrics(document: &mut Value) -> Vec<usize> {
    let runs = document.get_mut("runs").and_then(Value::as_array_mut).into_iter().flatten();
    let taken = runs.enumerate().filter_map(|(index, run)| {
        let better = run.pointer("/metric/better").filter(|better| better.is_string())?;
        Better::deserialize(better).err()?;
        run.as_object_mut()?.remove("metric").map(|_| index)
    });
    taken.collect()
}
