//! Saved results and pasted logs, through every report and a comparison with themselves.
#![no_main]

use results::analysis::comparison;
use results::analysis::history::{History, HistoryEntry};
use results::import;
use results::report::export::{checks, csv, folded, mail, trends};
use results::report::page::checks::Checks;
use results::report::page::scorecard::Scorecard;
use results::report::page::{self, document, history};
use results::report::render::{html, markdown, terminal};
use results::report::summary;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(document) = import::read(bytes, "fuzz") else { return };
    let scorecard = Scorecard::of(&document, &[("fuzz".into(), 0.1)].into());
    let page = document::page(&document, &scorecard);
    let _ = (
        csv::of_rows(scorecard.cells()),
        csv::render(&document),
        html::render(&page),
        html::svg_files(&page),
        markdown::render(&page),
    );
    let nights = || HistoryEntry::all_of(&document, "fuzz");
    let history = History::of(nights(), 0.02, 5);
    let of_history = history::page(&history);
    let _ = (
        trends::bencher(&document),
        trends::otava(nights()),
        html::render(&of_history),
        history::checks(&history),
    );
    let compared = comparison::of_variants(&document, &comparison::Options::default());
    for text in [
        terminal::render(&page),
        folded::render(&document).unwrap_or_default(),
        terminal::render(&of_history),
        summary::details(&document.runs, &document.systems, true),
    ]
    .into_iter()
    .chain(compared.iter().flat_map(|compared| {
        let checks = Checks::of_comparison(compared);
        let mail = mail::render(compared, &checks);
        [
            terminal::render(&page::comparison::page(compared, false)),
            checks::junit(&checks, "fuzz"),
            checks::ktap(&checks),
            mail,
        ]
    })) {
        assert!(!text.contains('\x1b'), "an escape code reached the terminal");
    }
});
