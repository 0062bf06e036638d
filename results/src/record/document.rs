//! The top level of a result, and the merging of results.

use serde::{Deserialize, Serialize};

use super::{End, Explanation, Limits, MitigationCost, Run, Schedule, System, redact};

pub const SCHEMA: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Document {
    pub schema: u32,
    /// The xdpbench release that wrote the document.
    pub version: String,
    /// Without the shell commands of `--variant`, `--setup` and `--restore`, and without credentials.
    #[serde(serialize_with = "redact::serialize", deserialize_with = "redact::deserialize")]
    pub command: Vec<String>,
    pub systems: Vec<System>,
    pub runs: Vec<Run>,
    /// Absent once results are merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// The split of the sending cost on the first system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// The typical `limit` of each kind among the runs. Absent once results are merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// Each mitigation alone, the most expensive first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mitigation_costs: Vec<MitigationCost>,
    /// All of a system's mitigations together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mitigation_totals: Vec<MitigationCost>,
}

impl Document {
    pub fn new(command: Vec<String>) -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            schema: SCHEMA,
            version,
            command,
            systems: Vec::new(),
            runs: Vec::new(),
            schedule: None,
            explanation: None,
            limits: None,
            mitigation_costs: Vec::new(),
            mitigation_totals: Vec::new(),
        }
    }

    /// Adds another document's systems and runs, renumbering its groups to follow those here.
    pub fn append(&mut self, mut other: Self) {
        let next_group = self.runs.iter().map(|run| run.group.saturating_add(1)).max();
        for run in &mut other.runs {
            run.group = run.group.saturating_add(next_group.unwrap_or(0));
            // A run with no ends belongs to its document's first system. Give it an end to keep
            // that link.
            if run.sender.is_none() && run.receiver.is_none() && !self.systems.is_empty() {
                run.sender = Some(End::default());
            }
            for end in run.sender.iter_mut().chain(&mut run.receiver) {
                end.system += self.systems.len();
            }
        }
        for cost in other.mitigation_costs.iter_mut().chain(&mut other.mitigation_totals) {
            cost.system = cost.system.saturating_add(self.systems.len());
        }
        if !other.runs.is_empty() {
            self.limits = other.limits.filter(|_| self.runs.is_empty());
            self.schedule = other.schedule.filter(|_| self.runs.is_empty());
        }
        self.mitigation_costs.append(&mut other.mitigation_costs);
        self.mitigation_totals.append(&mut other.mitigation_totals);
        self.systems.append(&mut other.systems);
        self.runs.append(&mut other.runs);
    }

    /// As [`Self::append`], with the other's repeats and blocks numbered on from those here.
    pub fn append_repeats(&mut self, mut other: Self) {
        let next_repeat =
            self.runs.iter().map(|run| run.repeat.max(run.block()).saturating_add(1)).max();
        for run in &mut other.runs {
            run.repeat = run.repeat.saturating_add(next_repeat.unwrap_or(0));
            run.block = run.block.map(|block| block.saturating_add(next_repeat.unwrap_or(0)));
        }
        self.append(other);
    }
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;

    #[test]
    fn the_published_schema_is_that_of_the_types() {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let schema =
            serde_json::to_string_pretty(&generator.into_root_schema_for::<super::Document>())
                .unwrap()
                + "\n";
        crate::testing::assert_file("docs/result.schema.json", &schema);
    }
}
