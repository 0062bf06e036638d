//! A comparison as a plain-text report for a mailing list: the claim, the systems, the figures, and
//! how to reproduce them.

use itertools::{Itertools, chain};

use crate::analysis::comparison::{Comparison, Match, Verdict};
use crate::analysis::figures;
use crate::analysis::figures::in_percent;
use crate::analysis::outcome::Outcome;
use crate::analysis::profile_change::ProfileChange;
use crate::record::{Better, System};
use crate::report::layout;
use crate::report::page::checks::Checks;
use crate::text::{prefixed, printable};

const WIDTH: usize = 72;
const MAX_FUNCTIONS: usize = 5;

pub fn render(comparison: &Comparison, checks: &Checks) -> String {
    let mut matches = Vec::from_iter(&comparison.comparisons);
    matches.sort_by(|a, b| severity(b).total_cmp(&severity(a)));
    let Some(&worst) = matches.first() else { return String::new() };
    let [base, new] = [&worst.base, &worst.new].map(|side| comparison.origin(&side.system));
    let [base_system, system] = [base, new].map(|origin| origin?.system.as_ref());
    let mut paragraphs = claim(worst, checks);
    paragraphs.push(systems(comparison, worst, system));
    paragraphs
        .push(columns("base", "change", "new") + "\n---------------- --------- ----------------");
    paragraphs.extend(matches.iter().map(|found| rows(found)));
    let notes = comparison.warnings.iter();
    paragraphs.extend(notes.map(|note| format!("Note: {}.", printable(&note.message))));
    let prose = paragraphs.iter().map(|paragraph| wrapped(paragraph)).join("\n\n");
    let regzbot = match [base_system, system].map(|system| system?.tags.get("commit")) {
        [Some(good), Some(bad)] if good != bad && worst.judgement.verdict == Verdict::Slower => {
            let [good, bad] =
                [good, bad].map(|commit| String::from_iter(printable(commit).chars().take(24)));
            format!("#regzbot introduced: {good}..{bad}\n\n")
        }
        _ => String::new(),
    };
    let summary = wrapped(&format!("Result: {}.", checks.summary()));
    let reproduction = new.map(|origin| reproduction(&origin.command)).unwrap_or_default();
    format!("{prose}\n\n{reproduction}{regzbot}{summary}\n")
}

/// The lists take ASCII best.
fn wrapped(text: &str) -> String {
    layout::wrap_to(&text.replace('µ', "u").replace('±', "+-"), WIDTH)
}

/// Orders the slower first, and then by the size of the change.
fn severity(found: &Match) -> f64 {
    let rise = found.judgement.ratio.map_or(0.0, |ratio| ratio - 1.0);
    let loss = if found.better == Better::Higher { -rise } else { rise };
    loss.clamp(-1.0, 1e6) + if found.judgement.verdict == Verdict::Slower { 1e9 } else { 0.0 }
}

fn claim(worst: &Match, checks: &Checks) -> Vec<String> {
    let new = printable(&worst.new.system);
    let base = printable(&worst.base.system);
    if checks.has_regression() && !checks.has(Outcome::Slower) {
        let subject = format!("Subject: workloads no longer run in {new} as in {base}");
        return chain([subject], checks.failures().iter().map(|line| printable(line))).collect();
    }
    if worst.judgement.verdict != Verdict::Slower {
        return vec![
            format!("Subject: no regression found in {new}"),
            format!("No figure is shown to be worse than in {base}."),
        ];
    }
    let change = worst.judgement.ratio.map_or("a change".into(), in_percent);
    let metric = printable(&figures::name(&worst.workload.metric));
    let workload = printable(&worst.workload.in_full());
    vec![
        format!("Subject: [REGRESSION] {new}: {change} {metric}"),
        format!("From {base} to {new}, xdpbench measures {change} in {workload}."),
    ]
}

fn systems(comparison: &Comparison, worst: &Match, system: Option<&System>) -> String {
    let cpu = system.and_then(|system| system.cpu.as_ref());
    let facts = [
        ("base", Some(worst.base.system.clone())),
        ("new", Some(worst.new.system.clone())),
        ("machine", system.and_then(|system| system.machine.clone())),
        ("CPU", cpu.and_then(|cpu| Some(format!("{} x {}", cpu.count?, cpu.model.as_ref()?)))),
        ("driver", system.and_then(|system| system.nic.as_ref()?.driver.clone())),
        ("flags", system.and_then(|system| system.cmdline.clone())),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(format!("  {name:<8} {}", value?)));
    let differences = comparison.differences.iter().map(|difference| difference.line(" -> "));
    let heading =
        (!comparison.differences.is_empty()).then(|| [String::new(), "What differs:".into()]);
    let lines = facts.chain(heading.into_iter().flatten());
    lines.chain(differences.map(|line| format!("  {line}"))).map(|line| printable(&line)).join("\n")
}

fn columns(base: &str, change: &str, new: &str) -> String {
    format!("{base:>16} {change:>9} {new:>16}")
}

fn rows(found: &Match) -> String {
    let Match { workload, judgement, .. } = found;
    let [base, new] = [&found.base, &found.new].map(|side| {
        let deviation = side.deviation.map(|share| format!(" +-{:.0}%", 100.0 * share));
        side.text(workload) + &deviation.unwrap_or_default()
    });
    let change = judgement.ratio.map(in_percent).unwrap_or_default();
    let interval = prefixed(", ", judgement.interval.map(|ends| ends.map(in_percent).join(" to ")));
    let name = printable(&format!("{}: {}", found.new.system, workload.in_full()));
    let row = format!("{}  {}{interval}", columns(&base, &change, &new), judgement.verdict);
    let profile = found.profile.iter().filter(|_| judgement.verdict == Verdict::Slower);
    chain([name, row], profile.flat_map(functions)).join("\n")
}

fn functions(profile: &ProfileChange) -> impl Iterator<Item = String> {
    profile.functions.iter().take(MAX_FUNCTIONS).map(|function| {
        let [base, new] = [function.base, function.new].map(|cost| profile.unit.text(cost));
        let figures = columns(&base, &profile.unit.signed(function.change()), &new);
        let callers =
            (!function.callers.is_empty()).then(|| printable(&function.callers.join(" < ")));
        format!("{figures}  {}{}", printable(&function.name), prefixed("\n    from ", callers))
    })
}

/// The command, on lines that a shell joins again. Empty for an imported log.
fn reproduction(command: &[String]) -> String {
    let Some((_, arguments)) = command.split_first() else { return String::new() };
    let mut lines = vec!["  xdpbench".to_owned()];
    for argument in arguments.iter().map(|argument| printable(argument)) {
        let word = shlex::try_quote(&argument).unwrap_or_default();
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() + 3 <= WIDTH => {
                *line += &format!(" {word}");
            }
            _ => lines.push(format!("    {word}")),
        }
    }
    format!("To reproduce it:\n\n{}\n\n", lines.join(" \\\n"))
}
