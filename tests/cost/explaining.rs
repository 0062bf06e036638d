//! What `loopback` adds to its table.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{each, isolated, json, number, text};

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-3, "{found} ns is not {expected} ns");
}

/// Half the width of an estimate's interval, which must be centred on its value.
#[track_caller]
fn margin(estimate: &Value) -> f64 {
    let [low, value, high] = ["low", "value", "high"].map(|key| number(&estimate[key]));
    assert_close(value - low, high - value);
    high - value
}

/// Fits the line again, by least squares, from the points that the result lists.
fn assert_is_the_fit_of_its_points(engine: &Value) {
    let mut batches = BTreeSet::new();
    let mut points = Vec::new();
    for point in engine["points"].as_array().unwrap() {
        let syscalls = number(&point["syscalls_per_packet"]);
        let ns = number(&point["ns_per_packet"]);
        assert!(syscalls >= 1.0 / number(&point["batch"]) && ns > 0.0, "{point}");
        batches.insert(point["batch"].as_u64().unwrap());
        points.push((syscalls, ns));
    }
    assert_eq!(Vec::from_iter(batches), [1, 2, 8, 64]);

    let count = points.len() as f64;
    let sum = |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();
    let mean_x = sum(&|x, _| x) / count;
    let mean_y = sum(&|_, y| y) / count;
    let spread_x = sum(&|x, _| (x - mean_x).powi(2));
    let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread_x;
    let intercept = mean_y - slope * mean_x;
    assert_close(number(&engine["ns_per_syscall"]["value"]), slope);
    assert_close(number(&engine["ns_per_packet"]["value"]), intercept);

    // At 95%, Student's t is 2.10 for 20 points and 4.30 for 4.
    let variance = sum(&|x, y| (y - intercept - slope * x).powi(2)) / (count - 2.0);
    let standard_error = (variance * (1.0 / count + mean_x.powi(2) / spread_x)).sqrt();
    let t = margin(&engine["ns_per_packet"]) / standard_error;
    assert!((2.0..4.31).contains(&t), "the margin is {t} standard errors: {engine}");
}

#[test]
fn the_default_run_explains_itself_on_one_screen() {
    let output = isolated("$XDPBENCH loopback -t 0.2 -o result.json >&2 2>notes; cat result.json");
    let explanation = &json(&output)["explanation"];
    let screen = text(&output.stderr);
    assert_eq!(each(&explanation["engines"], "/engine"), ["mmsg", "xdp-copy"]);
    for engine in explanation["engines"].as_array().unwrap() {
        assert_is_the_fit_of_its_points(engine);
    }

    let socket = &explanation["engines"][0]["ns_per_packet"];
    let xdp = &explanation["engines"][1]["ns_per_packet"];
    let stack = &explanation["stack_ns_per_packet"];
    assert!(number(&stack["low"]) < number(&stack["high"]));
    assert_close(number(&stack["value"]), number(&socket["value"]) - number(&xdp["value"]));
    assert_close(margin(stack), margin(socket).hypot(margin(xdp)));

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
