//! Checks as JUnit XML and as KTAP.

use maud::{PreEscaped, html};

use crate::report::page::checks::{Check, Checks};
use crate::text::{prefixed, printable};

pub fn junit(checks: &Checks, suite: &str) -> String {
    // XML has no place for these two, even escaped.
    let text = |text: &str| printable(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}");
    let failures = checks.all.iter().filter(|check| checks.fails(check)).count();
    let skipped = checks.all.iter().filter(|check| checks.is_skipped(check)).count();
    let xml = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites {
            testsuite name=(suite) tests=(checks.all.len()) failures=(failures) errors="0" skipped=(skipped) {
                @for check in &checks.all {
                    @let message = text(&format!("{}: {}", check.outcome, check.message));
                    "\n"
                    testcase classname=(suite) name=(text(&check.name)) {
                        @if checks.fails(check) {
                            failure type=(check.outcome) message=(message) {}
                        } @else if checks.is_skipped(check) {
                            skipped message=(message) {}
                        } @else {
                            system-out { (message) }
                        }
                    }
                }
                "\n"
            }
        }
        "\n"
    };
    xml.into_string()
}

pub fn ktap(checks: &Checks) -> String {
    let line = |(check, number): (&Check, usize)| {
        let result = if checks.fails(check) { "not ok" } else { "ok" };
        // A `#` would begin a directive.
        let name = printable(&check.name).replace('#', "");
        let message = printable(&check.message);
        let skip = prefixed(" # SKIP ", checks.is_skipped(check).then_some(check.outcome));
        format!("# {}: {message}\n{result} {number} {name}{skip}\n", check.outcome)
    };
    let lines = String::from_iter(checks.all.iter().zip(1..).map(line));
    format!("KTAP version 1\n1..{}\n{lines}# {}\n", checks.all.len(), checks.summary())
}
