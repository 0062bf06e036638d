//! Our own result document.

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json::json_error;
use crate::error::{Error, Result};
use crate::record::{Better, Document, End, Explanation, Note, NoteCode, Run, SCHEMA, Status};

fn newer_schema(value: &Value) -> Option<u64> {
    value["schema"].as_u64().filter(|schema| *schema > u64::from(SCHEMA))
}

pub fn is_document(value: &Value) -> bool {
    newer_schema(value).is_some() || (value.get("schema").is_some() && value.get("runs").is_some())
}

/// Reads `value`, which was parsed from `text`, which starts on `line`. A run that cannot be read
/// becomes a failed one, and is named in a warning.
pub fn read(mut value: Value, text: &str, line: usize) -> Result<(Document, Vec<Error>)> {
    if let Some(schema) = newer_schema(&value) {
        let cause =
            format!("the result has schema {schema}, and this release reads up to {SCHEMA}");
        return Err(Error::new(cause).remedy("upgrade xdpbench"));
    }
    // A `Value` has no line numbers, so the text is parsed again to locate an error.
    let locate =
        || serde_json::from_str::<Document>(text).err().map(|error| json_error(&error, line));

    let runs = value["runs"].as_array_mut().map(std::mem::take).unwrap_or_default();
    let explanation = value["explanation"].take();
    let mut document = Document::deserialize(value)
        .map_err(|error| locate().unwrap_or_else(|| json_error(&error, line)))?;

    let mut warnings = Vec::new();
    document.runs.reserve_exact(runs.len());
    for (index, value) in runs.into_iter().enumerate() {
        let (mut run, fault) = read_run(value, document.systems.len());
        if let Some(fault) = fault {
            let cause = format!("runs[{index}] {fault}");
            run.status = Status::Failed;
            run.metric = None;
            run.notes.insert(0, Note::new(NoteCode::Unreadable, &cause));
            warnings.push(Error::new(cause).remedy("fix that run, or measure it again"));
        }
        document.runs.push(run);
    }
    if !warnings.is_empty() && warnings.len() == document.runs.len() {
        return Err(locate().unwrap_or_else(|| warnings.remove(0)));
    }
    match Option::<Explanation>::deserialize(explanation) {
        Ok(explanation) => document.explanation = explanation,
        Err(error) => warnings.push(Error::new(format!("`explanation` cannot be read: {error}"))),
    }
    Ok((document, warnings))
}

/// As much of the run as can be read, and what is wrong with the rest.
fn read_run(mut value: Value, systems: usize) -> (Run, Option<String>) {
    let is_unranked = take_unrankable_metric(&mut value).is_some();
    let (mut run, mut fault) = match Run::deserialize(&value) {
        Ok(run) => (run, None),
        Err(error) => {
            let (run, keys) = salvage_run(&value);
            (run, Some(format!("cannot be read{keys}: {error}")))
        }
    };
    if is_unranked {
        let message = "only a later release knows which way its metric is better";
        run.notes.push(Note::new(NoteCode::MetricUnknown, message));
    }
    let system = run.systems().max().unwrap_or(0);
    if system >= systems {
        fault.get_or_insert(format!("names systems[{system}], which is missing"));
        run.sender = None;
        run.receiver = None;
    }
    (run, fault)
}

/// The run without its unreadable keys, and a phrase that names them.
fn salvage_run(value: &Value) -> (Run, String) {
    let (mut run, bad_keys) = readable_part::<Run>(value);
    // An end says which system the run belongs to.
    for (key, end) in [("sender", &mut run.sender), ("receiver", &mut run.receiver)] {
        if bad_keys.contains(&key) {
            *end = Some(readable_part::<End>(&value[key]).0);
        }
    }
    let keys = bad_keys.iter().map(|key| format!("`{key}`")).join(", ");
    (run, if keys.is_empty() { keys } else { format!(" at {keys}") })
}

/// `T` from the keys that it can read, and the other keys.
fn readable_part<T: DeserializeOwned + Default>(value: &Value) -> (T, Vec<&str>) {
    let fields = value.as_object().into_iter().flatten();
    let (good, bad): (Vec<_>, Vec<_>) =
        fields.partition(|&(key, field)| T::deserialize(json!({ key: field })).is_ok());
    let good = Value::from_iter(good.into_iter().map(|(key, field)| (key, field.clone())));
    (T::deserialize(good).unwrap_or_default(), bad.iter().map(|(key, _)| key.as_str()).collect())
}

/// Removes a metric whose `better` is unknown to this release.
fn take_unrankable_metric(run: &mut Value) -> Option<Value> {
    let better = run.pointer("/metric/better").filter(|better| better.is_string())?;
    Better::deserialize(better).err()?;
    run.as_object_mut()?.remove("metric")
}
