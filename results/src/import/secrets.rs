//! Redacts the secrets that a file may hold outside the fields that `record::redact` covers.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::record::Document;
use crate::record::redact::{self, HIDDEN};
use crate::text::regex;

pub fn redact(document: &mut Document) {
    let names = side_names(document);
    let variants = document.runs.iter_mut().filter_map(|run| run.parameters.variant.as_mut());
    for name in document.systems.iter_mut().map(|system| &mut system.label).chain(variants) {
        if let Some(redacted) = names.get(name) {
            name.clone_from(redacted);
        }
    }
    for run in &mut document.runs {
        run.notes.iter_mut().for_each(|note| note.message = redact::log(&note.message));
        if let Some(Value::String(flags)) = run.parameters.other.get_mut("flags") {
            // iperf3's --username and --extra-data, and iperf2's --permit-key.
            let private = regex!(r"(--(?:user|pass|permit|extra)\S*) \S+(?: [^- ]\S*)*");
            *flags = private.replace_all(flags, format!("$1 {HIDDEN}")).into_owned();
        }
    }
}

/// The new name of each side of `kernels` that is named after a boot flag with a private value.
/// Sides that differed still do.
fn side_names(document: &Document) -> HashMap<String, String> {
    let variants: HashSet<_> =
        document.runs.iter().filter_map(|run| run.parameters.variant.as_ref()).collect();
    let mut names = HashMap::new();
    let mut uses: HashMap<String, usize> = HashMap::new();
    for system in document.systems.iter().filter(|system| variants.contains(&system.label)) {
        let (label, Some(kernel)) = (&system.label, &system.kernel) else { continue };
        let unnumbered = regex!(r" #\d+$").replace(label, "");
        let Some(flags) = unnumbered.strip_prefix(&format!("{kernel} ")) else { continue };
        let name = format!("{kernel} {}", redact::cmdline(flags));
        if name != unnumbered && !names.contains_key(label) {
            let count = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            names.insert(label.clone(), if count == 1 { name } else { format!("{name} #{count}") });
        }
    }
    names
}
