use serde_json::{Value, json};

use crate::support::*;

fn desk(base: &Value, new: &Value) -> Desk {
    let desk = Desk::new();
    desk.save("base.json", base).save("new.json", new);
    desk
}

fn compare(base: &Value, new: &Value) -> Value {
    desk(base, new).json("compare base.json new.json")
}

/// Rates that double over the campaign, far more than the sides differ.
fn drifting(level: f64) -> Vec<f64> {
    steady(level)
        .iter()
        .zip(0..)
        .map(|(rate, repeat)| rate * (1.0 + 0.1 * f64::from(repeat)))
        .collect()
}

#[test]
fn each_verdict_has_its_exit_status() {
    let cases = [
        (steady(0.9e6), "slower", 3, 1),
        (steady(1.1e6), "faster", 0, 0),
        (steady(1.005e6), "unchanged", 0, 0),
        (vec![0.85e6, 1.05e6, 0.95e6], "inconclusive", 0, 125),
        (vec![0.0, 0.0], "slower", 3, 1),
        (vec![0.0, 1e6, 1e6], "inconclusive", 0, 125),
    ];
    for (rates, verdict, in_ci, in_bisect) in cases {
        let desk = desk(&result(&steady(1e6)), &result(&rates));
        assert_eq!(desk.json("compare base.json new.json")["comparisons"][0]["verdict"], verdict);
        assert_says(&desk.text("compare base.json new.json"), verdict);
        assert_eq!(desk.run("compare base.json new.json --fail-on-regression").status, in_ci);
        assert_eq!(desk.run("compare base.json new.json --bisect").status, in_bisect);
    }
}

#[test]
fn the_threshold_decides_what_matters() {
    let desk = desk(&result(&steady(1e6)), &result(&steady(0.9e6)));
    let found = &desk.json("compare base.json new.json --threshold 15%")["comparisons"][0];
    assert_eq!(found["verdict"], "unchanged");
    assert!((found["ratio"].as_f64().unwrap() - 0.9).abs() < 1e-9);
}

#[test]
fn more_of_a_cost_is_slower() {
    let cost = |level| {
        with_runs(result(&steady(level)), |_, run| {
            run["metric"]["name"] = json!("instructions_per_packet");
            run["metric"]["better"] = json!("lower");
        })
    };
    assert_eq!(compare(&cost(5000.0), &cost(5500.0))["comparisons"][0]["verdict"], "slower");
}

#[test]
fn folders_that_alternated_are_paired() {
    let verdict = |minute: fn(usize, usize) -> usize| {
        let desk = Desk::new();
        for (side, (folder, level)) in [("old", 1e6), ("new", 0.95e6)].into_iter().enumerate() {
            for (repeat, rate) in drifting(level).into_iter().enumerate() {
                let started = format!("2026-01-01T00:{:02}:00Z", minute(side, repeat));
                let run = with_runs(result(&[rate]), |_, run| run["started"] = json!(started));
                desk.save(&format!("{folder}/{repeat}.json"), &run);
            }
        }
        let found = &desk.json("compare old new")["comparisons"][0];
        json!([found["method"], found["verdict"], found["repeats_needed"].is_u64()])
    };
    assert_eq!(verdict(|side, repeat| 2 * repeat + side), json!(["paired", "slower", false]));
    assert_eq!(
        verdict(|side, repeat| 10 * side + repeat),
        json!(["unpaired", "inconclusive", true])
    );
}

#[test]
fn variants_are_paired_by_repeat_and_the_cause_is_named_first() {
    let rates = [drifting(1e6), drifting(0.95e6)].concat();
    let document = with_runs(result(&rates), |index, run| {
        let (variant, netfilter) = if index < 10 { ("open", 5) } else { ("chain", 60) };
        run["parameters"]["variant"] = json!(variant);
        run["repeat"] = json!(index % 10);
        run["profile"] = json!({
            "samples": 1000,
            "groups": [
                { "name": "driver", "ns_per_packet": 900 + index },
                { "name": "netfilter", "ns_per_packet": netfilter },
            ],
            "functions": [{ "name": "nft_do_chain", "group": "netfilter", "ns_per_packet": netfilter }],
        });
        if index == 2 {
            run["status"] = json!("interrupted");
        }
    });
    let desk = Desk::new();
    let comparison = desk.save("both.json", &document).json("compare both.json");
    let found = &comparison["comparisons"][0];
    assert_eq!(json!([found["verdict"], found["method"]]), json!(["slower", "paired"]));
    assert!((found["ratio"].as_f64().unwrap() - 0.95).abs() < 1e-9);
    assert_eq!(column(&found["profile"]["groups"], "/name"), json!(["netfilter", "driver"]));
    assert_eq!(column(&comparison["left_out"], "/system"), json!(["open"]));
    assert_eq!(comparison["warnings"], json!([]));
    assert_says(&desk.text("compare both.json"), "nft_do_chain");
}

#[test]
fn unlike_runs_are_listed_and_never_compared() {
    let changes = [
        ("parameters", "length", json!(64), "differs in length"),
        ("parameters", "of_a_later_release", json!(1), "differs in of_a_later_release"),
        ("sender", "engine", json!("xdp-copy"), "differs in engine"),
        ("sender", "setup", json!({ "segmented": false }), "not segmented"),
    ];
    for (part, key, value, reason) in changes {
        let new = with_runs(result(&steady(2e6)), |_, run| run[part][key] = value.clone());
        let desk = desk(&result(&steady(1e6)), &new);
        let outcome = desk.run("compare base.json new.json");
        assert_eq!(outcome.status, 1);
        assert_says(&outcome.stdout, reason);
        assert_eq!(desk.run("compare base.json new.json --bisect").status, 125);
        let ignoring = desk.run(&format!("compare base.json new.json --ignore {key}"));
        assert_eq!(ignoring.status, i32::from(key == "setup"), "{key}");
    }
}

#[test]
fn the_engine_obtained_matches_and_another_address_only_warns() {
    let new = with_runs(result(&steady(1e6)), |_, run| {
        run["parameters"]["engine"] = json!("mmsg");
        run["parameters"]["to"] = json!("10.0.0.2");
    });
    let comparison = compare(&result(&steady(1e6)), &new);
    assert_eq!(column(&comparison["comparisons"], "/verdict"), json!(["unchanged"]));
    assert_eq!(column(&comparison["warnings"], "/code"), json!(["parameters-differ"]));
}

#[test]
fn weak_evidence_is_flagged_and_the_systems_differences_listed() {
    let mut new = result(&[0.5e6]);
    new["systems"][0] = json!({
        "label": "lab", "boot_id": "second", "kernel": "6.12.0", "settings": { "conntrack": "on" },
    });
    new["systems"][0]["cpu"] = json!({ "model": "any", "count": 2 });
    let mut base = result(&[1e6]);
    base["systems"][0]["settings"] = json!({ "preemption": "none" });
    let comparison = compare(&base, &new);
    assert_eq!(comparison["comparisons"][0]["verdict"], "inconclusive");
    assert_eq!(comparison["comparisons"][0]["ratio"], 0.5);
    assert_eq!(column(&comparison["warnings"], "/code"), json!(["single-runs", "one-boot"]));
    let expected = json!([
        { "key": "kernel", "values": ["6.1.0", "6.12.0"] },
        { "key": "settings.conntrack", "values": [null, "on"] },
        { "key": "settings.preemption", "values": ["none", null] },
        { "key": "unrecorded", "values": ["cpu", "nothing"] },
    ]);
    assert_eq!(comparison["differences"], expected);
}

#[test]
fn a_single_run_is_judged_by_its_intervals() {
    let single = |level: f64| {
        let intervals = steady(level).into_iter().zip(0..).map(|(rate, second)| {
            json!({ "start_seconds": second, "seconds": 1, "received": rate as u64 })
        });
        let intervals: Value = intervals.collect();
        with_runs(result(&[level]), |_, run| run["intervals"] = intervals.clone())
    };
    let found = &compare(&single(1e6), &single(0.5e6))["comparisons"][0];
    assert_eq!(json!([found["verdict"], found["method"]]), json!(["slower", "within-run"]));
}

#[test]
fn runs_held_to_their_rate_are_flagged() {
    let paced = with_runs(result(&[1e6, 1e6]), |_, run| run["parameters"]["pps"] = json!(1e6));
    assert_eq!(column(&compare(&paced, &paced)["warnings"], "/code"), json!(["rate-limited"]));
}

#[test]
fn bisect_skips_what_cannot_be_judged() {
    let two_sizes = with_runs(result(&[1e6; 4]), |index, run| {
        run["parameters"]["length"] = json!([16, 64][index % 2]);
    });
    let one_broke = with_runs(two_sizes.clone(), |index, run| {
        run["status"] = json!(["complete", "failed"][index % 2]);
    });
    let desk = desk(&two_sizes, &one_broke);
    assert_eq!(desk.run("compare base.json new.json --bisect").status, 125);
    assert_eq!(desk.run("compare base.json missing.json --bisect").status, 125);
    assert_eq!(desk.run("compare base.json missing.json").status, 1);
    assert_eq!(desk.run("compare base.json").status, 2);
}

#[test]
fn a_mode_that_cannot_see_mitigations_gives_no_verdict_on_them() {
    let campaign = |note: &str, flags: &str| {
        let mut document = with_runs(result(&[steady(1e6), steady(1e6)].concat()), |index, run| {
            run["parameters"]["variant"] = json!(["plain", "flagged"][index / 10]);
            run["repeat"] = json!(index % 10);
            run["sender"]["system"] = json!(index / 10);
            run["notes"] = json!([{ "code": note, "message": "" }]);
        });
        document["systems"] =
            json!([{ "cmdline": "quiet" }, { "cmdline": format!("quiet {flags}") }]);
        let desk = Desk::new();
        desk.save("boots.json", &document);
        desk
    };
    for (note, flags) in [("instruction-counts", "mitigations=off"), ("emulated-time", "nopti")] {
        let desk = campaign(note, flags);
        let text = desk.text("compare boots.json");
        assert!(text.starts_with("No verdict on mitigations"), "{text}");
        assert!(!text.contains("unchanged"), "{text}");
        let found = &desk.json("compare boots.json")["comparisons"][0];
        assert_eq!(json!([found["verdict"], found["method"]]), json!(["inconclusive", "withheld"]));
        assert_eq!(desk.run("compare boots.json --bisect").status, 125);
    }
    for (note, flags) in [("virtual-machine", "mitigations=off"), ("emulated-time", "nosmp")] {
        let comparison = campaign(note, flags).json("compare boots.json");
        assert_eq!(comparison["comparisons"][0]["verdict"], "unchanged");
    }
}

#[test]
fn noise_in_the_null_system_call_is_no_difference() {
    let is_listed = |boot: &str, nanoseconds: f64| {
        let mut base = result(&steady(1e6));
        let mut new = base.clone();
        base["systems"][0]["null_syscall_ns"] = json!(134);
        new["systems"][0]["null_syscall_ns"] = json!(nanoseconds);
        new["systems"][0]["boot_id"] = json!(boot);
        column(&compare(&base, &new)["differences"], "/key") == json!(["null_syscall_ns"])
    };
    assert!(!is_listed("first", 179.0));
    assert!(!is_listed("first", 400.0));
    assert!(!is_listed("second", 179.0));
    assert!(is_listed("second", 400.0));
}
