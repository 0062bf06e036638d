//! The result document, shared by every measuring command. docs/results.md describes each key.
//!
//! Saved results must open in every later release, so keys are only ever added, readers ignore
//! what they do not know, and what was not measured is absent rather than 0.

mod cost;
mod end;
mod explanation;
pub(crate) mod iperf3;
mod latency;
mod ledger;
mod merge;
mod names;
mod note;
mod profile;
mod run;
mod search;
mod source;
mod system;

pub use cost::*;
pub use end::*;
pub use explanation::*;
pub use latency::*;
pub use ledger::*;
pub use names::*;
pub use note::*;
pub use profile::*;
pub use run::*;
pub use search::*;
pub use source::*;
pub use system::*;

use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Document {
    pub schema: u32,
    /// The xdpbench release that wrote the document.
    pub version: String,
    pub command: Vec<String>,
    pub systems: Vec<System>,
    pub runs: Vec<Run>,
    /// Of the first system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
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
            explanation: None,
        }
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
