use serde_json::{Value, json};

use crate::support::*;

fn desk(base: &Value, new: &Value) -> Desk {
    let desk = Desk::new();
    desk.save("base.json", &invocations(base)).save("new.json", &invocations(new));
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
fn repeats_within_one_invocation_give_no_interval_and_say_what_disturbed_them() {
    let new = with_runs(result(&steady(0.8e6)), |_, run| {
        run["notes"] = json!([{ "code": "busy-core", "message": "" }]);
    });
    let desk = Desk::new();
    desk.save("base.json", &result(&steady(1e6))).save("new.json", &new);
    let comparison = desk.json("compare base.json new.json --fail-on-regression");
    let found = &comparison["comparisons"][0];
    assert_eq!(json!([found["verdict"], found["interval"]]), json!(["inconclusive", null]));
    assert_eq!(column(&comparison["warnings"], "/code"), json!(["single-runs", "busy-core"]));
}

#[test]
fn the_reference_loop_tells_drift_from_a_change_on_the_same_cpu() {
    // The rate that was reached, that of the undisturbed slices, and the reference loop's time.
    let judge = |[reached, undisturbed, reference_ns]: [f64; 3], cpu: &str| {
        let sliced = |reached: f64, undisturbed: f64, reference_ns: f64, cpu: &str| {
            let mut document = with_runs(result(&[reached; 10]), |_, run| {
                run["slices"] =
                    json!({ "undisturbed_pps": undisturbed, "reference_ns": reference_ns });
            });
            document["systems"][0]["cpu"] = json!({ "model": cpu });
            document
        };
        let desk = Desk::new();
        desk.save("base.json", &sliced(1e6, 1e6, 8000.0, "a"));
        desk.save("new.json", &sliced(reached, undisturbed, reference_ns, cpu));
        let found = &desk.json("compare base.json new.json")["comparisons"][0];
        assert_eq!(found["new"]["value"], reached);
        let rounded = |key: &str| found[key].as_f64().map(|value| (100.0 * value).round() as u32);
        json!([found["verdict"], found["method"], rounded("ratio"), rounded("drift")])
    };
    assert_eq!(judge([8e5, 8e5, 8000.0], "a"), json!(["slower", "reference", 80, null]));
    assert_eq!(judge([8e5, 8e5, 10_000.0], "a"), json!(["inconclusive", "reference", 100, 80]));
    assert_eq!(judge([4e5, 1e6, 8000.0], "a"), json!(["inconclusive", "reference", 100, 40]));
    assert_eq!(judge([1e6, 1e6, 6400.0], "a"), json!(["slower", "reference", 80, 125]));
    assert_eq!(judge([8e5, 8e5, 8000.0], "b"), json!(["inconclusive", "one-invocation", 80, null]));
}

#[test]
fn rounds_that_scatter_or_are_disturbed_leave_a_fifth_inconclusive() {
    let verdict = |swing: f64, disturbed: u32| {
        let desk = Desk::new();
        for (file, rate) in [("base.json", 1e6), ("new.json", 0.8e6)] {
            let side = with_runs(result(&[rate; 40]), |index, run| {
                let pps = rate * [1.0 - swing, 1.0 + swing][index % 2];
                run["slices"] = json!({
                    "count": 100, "disturbed": disturbed, "undisturbed_pps": pps, "reference_ns": 8000,
                });
            });
            desk.save(file, &side);
        }
        desk.json("compare base.json new.json")["comparisons"][0]["verdict"].take()
    };
    assert_eq!(verdict(0.02, 5), "slower");
    assert_eq!([verdict(0.2, 5), verdict(0.12, 100)], ["inconclusive"; 2]);
    assert_eq!(verdict(0.1, 5), "slower");
}

/// Ten rounds, of which the first `far` ran on distant cores, and at two thirds of the rate.
fn on_moving_cores(pps: f64, far: usize) -> Value {
    with_runs(result(&[pps; 10]), |index, run| {
        let (share, ns) = if index < far { (2.0 / 3.0, 420) } else { (1.0, 100) };
        run["slices"] = json!({
            "undisturbed_pps": share * pps, "reference_ns": 8000, "core_round_trip_ns": ns,
        });
    })
}

#[test]
fn only_rounds_whose_cores_lay_alike_are_compared() {
    let judge = |base_far: usize, pps: f64, far: usize| {
        let desk = Desk::new();
        desk.save("base.json", &on_moving_cores(1e6, base_far));
        desk.save("new.json", &on_moving_cores(pps, far));
        let comparison = desk.json("compare base.json new.json");
        let found = &comparison["comparisons"][0];
        let percent = (100.0 * found["ratio"].as_f64().unwrap()).round() as u32;
        json!([found["verdict"], percent, column(&comparison["warnings"], "/code")])
    };
    assert_eq!(judge(1, 1e6, 8), json!(["inconclusive", 100, []]));
    assert_eq!(judge(8, 0.8e6, 1), json!(["slower", 80, []]));
    assert_eq!(judge(0, 1e6, 10), json!(["inconclusive", 67, ["cores-moved"]]));
}

#[test]
fn boots_that_took_turns_are_compared_without_the_machines_drift() {
    // The machine is slow in every boot of the second side, whose kernel is as fast as the first.
    let rates = [1e6, 0.7e6, 1.01e6, 0.7e6, 0.99e6, 0.7e6];
    let boots = with_runs(result(&rates), |boot, run| {
        (run["block"], run["parameters"]["variant"]) =
            (json!(boot / 2), json!(["a", "b"][boot % 2]));
        let ns = [7000, 10_000][boot % 2];
        run["slices"] = json!({ "seed": boot, "undisturbed_pps": rates[boot], "reference_ns": ns });
    });
    let found =
        &Desk::new().save("boots.json", &boots).json("compare boots.json")["comparisons"][0];
    let rounded = |key: &str| (100.0 * found[key].as_f64().unwrap()).round();
    assert_eq!(
        (rounded("ratio"), rounded("drift"), &found["method"]),
        (100.0, 70.0, &json!("paired"))
    );
}

#[test]
fn nights_that_differ_by_more_than_the_reference_shows_widen_its_interval() {
    let verdict = |nights: [f64; 4]| {
        let desk = Desk::new();
        let files = ["base/1", "base/2", "base/3", "base/4", "new"].into_iter().zip(0..);
        for ((file, seed), rate) in files.zip(nights.into_iter().chain([0.8e6])) {
            let slices = json!({ "seed": seed, "undisturbed_pps": rate, "reference_ns": 8000 });
            let night = with_runs(result(&[rate; 10]), |_, run| run["slices"] = slices.clone());
            desk.save(&format!("{file}.json"), &night);
        }
        desk.json("compare base new.json")["comparisons"][0]["verdict"].take()
    };
    assert_eq!(verdict([0.99e6, 1e6, 1e6, 1.01e6]), "slower");
    assert_eq!(verdict([0.85e6, 1e6, 1e6, 1.15e6]), "inconclusive");
}

#[test]
fn the_intervals_of_many_rows_hold_together() {
    let verdicts = |lengths: usize| {
        let side = |rates: [f64; 4]| {
            with_runs(result(&rates.repeat(lengths)), |index, run| {
                (run["repeat"], run["parameters"]["length"]) = (json!(index % 4), json!(index / 4));
            })
        };
        let found = compare(&side([97.0, 99.0, 101.0, 103.0]), &side([91.0, 93.0, 95.0, 97.0]));
        column(&found["comparisons"], "/verdict")
    };
    // Welch's test gives p = 0.017.
    assert_eq!(verdicts(2), json!(["slower", "slower"]));
    assert_eq!(verdicts(4), json!(vec!["inconclusive"; 4]));
}

#[test]
fn the_figures_of_a_paired_comparison_agree_with_its_ratio() {
    // One disturbed run on each side, in different pairs.
    let mut rates = [drifting(1e6), drifting(1e6)].concat();
    (rates[9], rates[10]) = (0.5e6, 3e6);
    let document = with_runs(result(&rates), |index, run| {
        (run["parameters"]["variant"], run["repeat"]) =
            (json!(["a", "b"][index / 10]), json!(index % 10));
    });
    let found =
        &Desk::new().save("both.json", &document).json("compare both.json")["comparisons"][0];
    let [base, new, ratio] = ["/base/value", "/new/value", "/ratio"]
        .map(|key| found.pointer(key).unwrap().as_f64().unwrap());
    assert!((new / base - ratio).abs() < 1e-9, "{found}");
}

#[test]
fn a_test_that_iperf3_printed_twice_is_one_run() {
    let twice = |cookie: &str, bits_per_second: f64| {
        let sum = json!({ "start": 0, "end": 10, "seconds": 10, "bytes": (bits_per_second * 1.25) as u64, "bits_per_second": bits_per_second });
        let start = json!({ "cookie": cookie, "version": "iperf 3.17", "connecting_to": { "host": "10.0.0.2" }, "test_start": { "protocol": "TCP", "num_streams": 1 } });
        let streams = json!([{ "sender": sum, "receiver": sum }]);
        let end = json!({ "sum_sent": sum, "sum_received": sum, "streams": streams });
        format!("{}\n", json!({ "start": start, "intervals": [], "end": end })).repeat(2)
    };
    let desk = Desk::new();
    desk.write("before.json", twice("a", 940e6)).write("after.json", twice("b", 900e6));
    let found = &desk.json("compare before.json after.json")["comparisons"][0];
    let outcome = json!([found["base"]["repeats"], found["new"]["repeats"], found["verdict"]]);
    assert_eq!(outcome, json!([1, 1, "inconclusive"]));
}

#[test]
fn rates_that_differ_in_the_fifth_digit_have_two_names() {
    let both = with_runs(result(&[1e4, 1e4]), |index, run| {
        run["parameters"]["pps"] = json!(10_000 + index);
    });
    let desk = desk(&both, &both);
    for command in [
        "compare base.json new.json --ktap",
        "compare base.json new.json --junit",
        "report base.json --bencher",
    ] {
        let text = desk.text(command);
        assert!(text.contains("at 10.00 kpps") && text.contains("at 10,001 pps"), "{text}");
    }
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
        let desk = Desk::new();
        let found =
            desk.save("base.json", &base).save("new.json", &new).json("compare base.json new.json");
        column(&found["differences"], "/key") == json!(["null_syscall_ns"])
    };
    assert!(!is_listed("first", 179.0));
    assert!(!is_listed("first", 400.0));
    assert!(!is_listed("second", 179.0));
    assert!(is_listed("second", 400.0));
}
