//! Saved results and pasted logs, through every report and a comparison with themselves.
#![no_main]

use xdpbench::import;
use xdpbench::report::{comparison, comparison_text, csv, html, markdown, summary, terminal};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(document) = import::read(bytes, "fuzz") else { return };
    let _ = (
        csv::render(&document),
        html::render(&document, None),
        html::svg_files(&document, None),
        markdown::render(&document, None),
    );
    let compared = comparison::of_variants(&document, &comparison::Options::default());
    for text in [
        terminal::render(&document, None),
        summary::details(&document.runs, &document.systems, true),
    ]
    .into_iter()
    .chain(compared.as_ref().map(comparison_text::render))
    {
        assert!(!text.contains('\x1b'), "an escape code reached the terminal");
    }
});
