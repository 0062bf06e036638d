//! The result document, shared by every measuring command. docs/results.md describes each key.
//!
//! Saved results must open in every later release, so keys are only ever added, readers ignore
//! what they do not know, and what was not measured is absent rather than 0.

mod cost;
mod document;
mod end;
mod ledger;
mod limits;
mod mitigation;
mod names;
mod note;
mod profile;
pub mod redact;
mod rfc2544;
mod run;
mod schedule;
mod search;
mod system;

pub use cost::*;
pub use document::*;
pub use end::*;
pub use ledger::*;
pub use limits::*;
pub use mitigation::*;
pub use names::*;
pub use note::*;
pub use profile::*;
pub use rfc2544::*;
pub use run::*;
pub use schedule::*;
pub use search::*;
pub use system::*;
