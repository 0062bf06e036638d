//! A comparison as a plain-text report for a mailing list: the claim, the systems, the figures, and
//! how to reproduce them.

use crate::analysis::comparison::{Comparison, Match, Side, Verdict};
use crate::analysis::figures;
use crate::analysis::outcome::Outcome;
use crate::analysis::profile_change::ProfileChange;
use crate::record::{Better, System};
use crate::report::layout;
use crate::report::page::checks::Checks;
use crate::report::page::history::in_percent;
use crate::text::printable;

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
    paragraphs.push(format!(
        "{:>16} {:>9} {:>16}\n{:->16} {:->9} {:->16}",
        "base", "change", "new", "", "", ""
    ));
    paragraphs.extend(matches.iter().map(|found| rows(found)));
    paragraphs.extend(
        comparison.warnings.iter().map(|note| format!("Note: {}.", printable(&note.message))),
    );
    let prose = Vec::from_iter(paragraphs.iter().map(|it| wrapped(it)));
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
    format!("{}\n\n{reproduction}{regzbot}{summary}\n", prose.join("\n\n"))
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
        let subject = format!("SystemResults: workloads no longer run in {new} as in {base}");
        return [subject]
            .into_iter()
            .chain(checks.failures().iter().map(|line| printable(line)))
            .collect();
    }
    if worst.judgement.verdict != Verdict::Slower {
        return vec![
            format!("SystemResults: no regression found in {new}"),
            format!("No figure is shown to be worse than in {base}."),
        ];
    }
    let change = worst.judgement.ratio.map_or("a change".into(), in_percent);
    let metric = printable(&figures::name(&worst.workload.metric));
    vec![
        format!("SystemResults: [REGRESSION] {new}: {change} {metric}"),
        format!(
            "From {base} to {new}, xdpbench measures {change} in {}.",
            printable(&worst.workload.in_full())
        ),
    ]
}

fn systems(comparison: &Comparison, worst: &Match, system: Option<&System>) -> String {
    let cpu = system.and_then(|system| system.cpu.as_ref());
    let facts = [
        ("base", Some(worst.base.system.clone())),
        ("new", Some(worst.new.system.clone())),
        ("machine", system.and_then(|it| it.machine.clone())),
        ("CPU", cpu.and_then(|cpu| Some(format!("{} x {}", cpu.count?, cpu.model.as_ref()?)))),
        ("driver", system.and_then(|it| it.nic.as_ref()?.driver.clone())),
        ("flags", system.and_then(|it| it.cmdline.clone())),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(format!("  {name:<8} {}", value?)));
    let differences = comparison.differences.iter().map(|difference| {
        format!("  {}: {}", difference.key, Vec::from_iter(difference.texts()).join(" -> "))
    });
    let heading =
        (!comparison.differences.is_empty()).then(|| [String::new(), "What differs:".into()]);
    let lines = facts.chain(heading.into_iter().flatten()).chain(differences);
    Vec::from_iter(lines.map(|line| printable(&line))).join("\n")
}

fn rows(found: &Match) -> String {
    let side = |side: &Side| {
        let deviation =
            side.deviation.map(|it| format!(" +-{:.0}%", 100.0 * it)).unwrap_or_default();
        format!("{}{deviation}", figures::value(&found.workload.metric, side.value))
    };
    let change = found.judgement.ratio.map(in_percent).unwrap_or_default();
    let interval =
        found.judgement.interval.map(|ends| format!(", {}", ends.map(in_percent).join(" to ")));
    let verdict = found.judgement.verdict;
    let mut lines = vec![
        printable(&format!("{}: {}", found.new.system, found.workload.in_full())),
        format!(
            "{:>16} {change:>9} {:>16}  {verdict}{}",
            side(&found.base),
            side(&found.new),
            interval.unwrap_or_default()
        ),
    ];
    lines.extend(found.profile.iter().filter(|_| verdict == Verdict::Slower).flat_map(functions));
    lines.join("\n")
}

fn functions(profile: &ProfileChange) -> impl Iterator<Item = String> {
    profile.functions.iter().take(MAX_FUNCTIONS).flat_map(|it| {
        let [base, new] = [it.base, it.new].map(|cost| profile.unit.text(cost));
        let row = format!(
            "{base:>16} {:>9} {new:>16}  {}",
            profile.unit.signed(it.change()),
            printable(&it.name)
        );
        let callers = (!it.callers.is_empty())
            .then(|| format!("    from {}", printable(&it.callers.join(" < "))));
        [row].into_iter().chain(callers)
    })
}

/// The command, on lines that a shell joins again. Empty for an imported log.
fn reproduction(command: &[String]) -> String {
    let Some((_, arguments)) = command.split_first() else { return String::new() };
    let mut lines = vec!["  xdpbench".to_owned()];
    for argument in arguments.iter().map(|it| printable(it)) {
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
