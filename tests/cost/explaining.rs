//! What `loopback` adds to its table.

use crate::support::{each, isolated, json, number, text};

#[test]
fn the_default_run_explains_itself_on_one_screen() {
    let output = isolated("$XDPBENCH loopback -t 0.2 -o result.json >&2 2>notes; cat result.json");
    let (explanation, screen) = (&json(&output)["explanation"], text(&output.stderr));
    assert_eq!(each(&explanation["engines"], "/engine"), ["mmsg", "xdp-copy"]);
    let stack = &explanation["stack_ns_per_packet"];
    assert!(number(&stack["low"]) < number(&stack["high"]));
    assert!(screen.contains("the stack over AF_XDP") && screen.contains("Mitigations:"));
    assert!(screen.lines().count() <= 30, "{screen}");
}

#[test]
fn only_what_was_asked_is_run() {
    for flags in ["--engine mmsg", "--batch 8", "--pps 10k"] {
        let output = isolated(&format!("$XDPBENCH loopback --path lo -t 0.05 {flags} --json"));
        assert!(json(&output)["explanation"].is_null(), "{flags}");
    }
}
