//! What `loopback` adds to its table.

use crate::support::{
    CALL_NS, PACKET_NS, assert_cost, each, isolated, json, text, with_known_costs,
};

#[test]
fn the_default_run_finds_known_costs_and_explains_them_on_one_screen() {
    let loopback = "$XDPBENCH loopback -t 0.3 -o result.json >&2 2>notes; cat result.json";
    let output = isolated(&with_known_costs(loopback));
    let explanation = &json(&output)["explanation"];
    assert_eq!(each(&explanation["engines"], "/engine"), ["mmsg", "xdp-copy"]);
    let socket = &explanation["engines"][0];
    assert_cost(&socket["ns_per_syscall"]["value"], CALL_NS, explanation);
    assert_cost(&socket["ns_per_packet"]["value"], PACKET_NS, explanation);
    // Beside these costs, AF_XDP's is next to nothing.
    assert_cost(&explanation["stack_ns_per_packet"]["value"], PACKET_NS, explanation);

    let screen = text(&output.stderr);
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
