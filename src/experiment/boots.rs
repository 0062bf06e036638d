//! One boot's part of a result, whether the boot was a guest's or this host's.

use std::time::SystemTime;

use results::record::{Document, End, Note, Run, Status, System, TestKind, redact, timestamp};
use results::stats;

/// Makes `result` one repeat of the side called `name`.
pub fn assign(result: &mut Document, name: &str, repeat: u32, block: u32) {
    result.systems.iter_mut().for_each(|system| name.clone_into(&mut system.label));
    for run in &mut result.runs {
        (run.repeat, run.block) = (repeat, Some(block));
        run.parameters.setup = run.parameters.variant.replace(name.into());
    }
}

/// The result of a boot that gave none: what is known of the system, and one failed run.
pub fn without_figures(release: &str, cmdline: &str, mut notes: Vec<Note>) -> Document {
    notes.iter_mut().for_each(|note| note.message = redact::log(&note.message));
    let mut result = Document::new(Vec::new());
    result.systems.push(System {
        kernel: Some(release.into()),
        cmdline: Some(cmdline.into()),
        ..System::default()
    });
    result.runs.push(Run {
        test: TestKind::Udp,
        // Its start may be unknown, and without a time `history` could not place it.
        started: Some(timestamp(SystemTime::now())),
        status: Status::Failed,
        sender: Some(End { system: 0, ..End::default() }),
        notes,
        ..Run::default()
    });
    result
}

/// Why the xdpbench that measured a boot failed, in its own words.
pub fn error_message(stderr: &[u8]) -> String {
    let stderr = String::from_utf8_lossy(stderr);
    let error = stderr.lines().find_map(|line| line.strip_prefix("error: "));
    error.or(stderr.lines().last()).unwrap_or("xdpbench gave no result and no reason").into()
}

/// Why each failed run of `result` failed, after the name of its side.
pub fn failures(result: &Document) -> impl Iterator<Item = String> {
    let failed = result.runs.iter().filter(|run| run.status == Status::Failed);
    failed.filter_map(|run| {
        Some(format!("{}: {}", run.parameters.variant.as_ref()?, run.notes.first()?.message))
    })
}

/// One run for each workload: the trial in the middle, or else one that has no figure.
pub fn medians(mut runs: Vec<Run>) -> Vec<Run> {
    let mut medians = Vec::new();
    while let Some(parameters) = runs.first().map(|run| run.parameters.clone()) {
        let trials: Vec<_> = runs.extract_if(.., |run| run.parameters == parameters).collect();
        let failed = trials.iter().find(|run| run.metric.is_none()).cloned();
        let chosen = failed.or_else(|| stats::median_by(trials, |run| run.value().unwrap_or(0.0)));
        medians.extend(chosen.map(|run| Run { group: medians.len() as u32, ..run }));
    }
    medians
}
