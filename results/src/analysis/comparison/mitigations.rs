//! Comparisons that turn on CPU mitigations, measured in a way that cannot see them.

use std::collections::BTreeSet;

use crate::analysis::series::Series;
use crate::record::NoteCode;
use crate::record::redact::MITIGATION_PARAMETERS;

pub const UNSEEN: &str = "the sides boot with different mitigations, and neither emulated time nor \
    instruction counts show what those cost; measure them on real hardware";

/// The flags of a kernel command line that choose mitigations.
pub fn flags(cmdline: &str) -> BTreeSet<&str> {
    let is_mitigation = |flag: &&str| {
        // The kernel takes dashes and underscores in a name alike.
        let name = flag.split('=').next().unwrap_or_default().replace('-', "_");
        MITIGATION_PARAMETERS.split(' ').any(|known| known == name)
    };
    cmdline.split_whitespace().filter(is_mitigation).collect()
}

/// Mitigations cost pipeline flushes and lost predictions, which an emulated CPU does not have.
pub fn cannot_show(series: &Series) -> bool {
    let mut notes = series.runs.iter().flat_map(|run| &run.notes);
    notes.any(|note| matches!(note.code, NoteCode::EmulatedTime | NoteCode::InstructionCounts))
}
