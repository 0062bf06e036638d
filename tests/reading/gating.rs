//! `compare` as a kernel CI uses it: nothing that is worse may pass.

use serde_json::{Value, json};

use crate::support::*;

fn desk(base: &Value, new: &Value) -> Desk {
    let desk = Desk::new();
    desk.save("base.json", &invocations(base)).save("new.json", &invocations(new));
    desk
}

fn statuses(desk: &Desk) -> [i32; 3] {
    ["--fail-on-regression", "--strict", "--bisect"]
        .map(|flag| desk.run(&format!("compare base.json new.json {flag}")).status)
}

#[test]
fn a_large_drop_is_slower_on_single_runs_and_zeros_hide_nothing() {
    let with_zeros =
        |level: f64, zeros: usize| [vec![0.0; zeros], steady(level)[zeros..9].into()].concat();
    for (base, new, verdict, method) in [
        (vec![1e6], vec![0.07e6], "slower", "far-apart"),
        (vec![1e6, 1.4e6], vec![0.1e6, 0.3e6], "slower", "far-apart"),
        (vec![1e6], vec![3e6], "faster", "far-apart"),
        (vec![1e6], vec![0.8e6], "inconclusive", "one-invocation"),
        (steady(1e6), with_zeros(0.5e6, 1), "slower", "zeros"),
        (with_zeros(1e6, 1), steady(0.5e6), "slower", "zeros"),
        (steady(1e6), with_zeros(1e6, 1), "inconclusive", "zeros"),
        (steady(1e6), with_zeros(2e6, 1), "inconclusive", "zeros"),
        (steady(1e6), with_zeros(2e6, 6), "slower", "zeros"),
        (vec![0.0], vec![0.0], "inconclusive", "zeros"),
    ] {
        let desk = desk(&result(&base), &result(&new));
        let found = &desk.json("compare base.json new.json")["comparisons"][0];
        assert_eq!([&found["verdict"], &found["method"]], [verdict, method], "{base:?} {new:?}");
        let expected = match verdict {
            "slower" => [3, 3, 1],
            "inconclusive" => [0, 3, 125],
            _ => [0; 3],
        };
        assert_eq!(statuses(&desk), expected, "{base:?} {new:?}");
    }
}

#[test]
fn the_gate_fails_on_what_is_missing_or_failed_and_the_last_line_says_it() {
    let two_sizes = with_runs(result(&steady(1e6)), |index, run| {
        run["parameters"]["length"] = json!([16, 64][index % 2]);
    });
    let ending = |status: &'static str, which: fn(usize) -> bool| {
        with_runs(two_sizes.clone(), move |index, run| {
            run["status"] = json!(if which(index) { status } else { "complete" });
        })
    };
    let one_size = result(&steady(1e6));
    for (base, new, last_line, expected) in [
        (&two_sizes, &two_sizes, "2 unchanged", [0, 0, 0]),
        (&two_sizes, &one_size, "1 missing, 1 unchanged", [3, 3, 125]),
        (&one_size, &two_sizes, "1 unchanged, 1 new", [0, 0, 0]),
        (
            &two_sizes,
            &ending("unavailable", |index| index % 2 == 1),
            "1 missing, 1 unchanged",
            [3, 3, 125],
        ),
        (&two_sizes, &ending("failed", |index| index == 3), "1 failed, 2 unchanged", [3, 3, 125]),
        (&two_sizes, &ending("failed", |_| true), "2 missing, 2 failed", [3, 3, 125]),
        (&ending("failed", |_| true), &two_sizes, "2 inconclusive", [1, 1, 125]),
        (
            &ending("failed", |index| index % 2 == 1),
            &two_sizes,
            "1 inconclusive, 1 unchanged",
            [0, 3, 125],
        ),
    ] {
        let desk = desk(base, new);
        let text = desk.run("compare base.json new.json --fail-on-regression").stdout;
        assert_eq!(text.lines().last().unwrap(), format!("Result: {last_line}."));
        assert_eq!(statuses(&desk), expected, "{last_line}");
    }
}

#[test]
fn a_base_may_be_nights_with_their_own_kernels_whose_spread_is_the_noise() {
    let night = |release: &str, rate: f64, is_guest: bool| {
        let mut night = with_runs(result(&[rate]), |_, run| {
            run["parameters"]["variant"] = json!(is_guest.then_some(release));
        });
        night["systems"][0] = json!({ "label": release, "kernel": release });
        night
    };
    for is_guest in [false, true] {
        let desk = Desk::new();
        for (index, rate) in [0.97e6, 1.02e6, 1e6, 1.03e6, 0.98e6, 1e6].into_iter().enumerate() {
            desk.save(
                &format!("nights/{index}.json"),
                &night(&format!("7.0-rc{index}"), rate, is_guest),
            );
        }
        for (release, rate, verdict) in [
            ("7.1", 0.85e6, "slower"),
            ("7.0-rc5", 0.85e6, "slower"),
            ("7.1", 0.97e6, "inconclusive"),
        ] {
            let found = desk
                .save("new.json", &night(release, rate, is_guest))
                .json("compare nights new.json");
            assert_eq!(column(&found["comparisons"], "/verdict"), json!([verdict]), "{found}");
            assert_eq!(found["comparisons"][0]["base"]["repeats"], 6);
            assert_eq!(found["comparisons"][0]["method"], "prediction");
        }
        let named = desk.json("compare old=nights/0.json new=new.json");
        assert_eq!(column(&named["comparisons"], "/ratio"), json!([1.0]), "{named}");
    }
}

#[test]
fn under_bisect_bad_usage_or_a_broken_set_up_stops_and_marks_nothing_bad() {
    let desk = desk(&result(&steady(1e6)), &result(&steady(1e6)));
    desk.save(
        "failed.json",
        &with_runs(result(&[1.0]), |_, run| *run = json!({ "status": "failed" })),
    );
    for arguments in [
        "compare base.json new.json --bisect --treshold 3%",
        "compare base.json new.json --bisect --threshold 3",
        "compare base.json --bisect",
        "compare absent.json new.json --bisect",
        "compare failed.json new.json --bisect",
        "compaer base.json new.json --bisect",
        "kernels absent other --bisect",
        "kernels absent --bisect",
        "kernels absent other --instructions --count 5 --bisect",
    ] {
        let outcome = desk.run(arguments);
        assert_eq!(outcome.status, 128, "{arguments}: {}", outcome.stderr);
        assert_says(&outcome.stderr, "error:");
    }
    assert_eq!(desk.run("compare base.json failed.json --bisect").status, 125);
    assert_eq!(desk.run("compare base.json new.json --treshold 3%").status, 2);
}

#[test]
fn a_file_cut_short_in_a_folder_of_both_sides_fails_the_gate() {
    let mut other = result(&steady(1e6));
    other["systems"][0]["label"] = json!("other");
    let desk = Desk::new();
    desk.save("both/a.json", &invocations(&result(&steady(1e6))));
    desk.save("both/b.json", &invocations(&other));
    assert_eq!(desk.run("compare both --strict").status, 0);
    assert_eq!(desk.write("both/c.json", "{").run("compare both --fail-on-regression").status, 3);
}

/// Ten repeats in which `asked` became these sending and receiving engines.
pub fn with_engines(rate: f64, asked: &str, [sender, receiver]: [&str; 2]) -> Value {
    with_runs(result(&steady(rate)), |_, run| {
        run["parameters"]["engine"] = json!(asked);
        run["sender"]["engine"] = json!(sender);
        run["receiver"] = json!({ "system": 0, "engine": receiver });
    })
}

#[test]
fn only_autos_step_down_is_a_fallback() {
    let [copy, mixed, sockets] = [["xdp-copy"; 2], ["xdp-copy", "mmsg"], ["mmsg"; 2]];
    let sending = "auto fell back from xdp-copy to mmsg as the sending engine";
    let receiving = "auto fell back from xdp-copy to mmsg as the receiving engine";
    for (asked, [base, new], said, summary, expected) in [
        ("auto", [mixed, sockets], sending, "1 fell back, 1 new", [3, 3, 125]),
        ("xdp-copy", [copy, mixed], receiving, "1 fell back, 1 new", [3, 3, 125]),
        ("auto", [sockets, mixed], "was mmsg, and is now", "1 inconclusive, 1 new", [0, 3, 125]),
        ("fastest", [mixed, sockets], "is now mmsg", "1 inconclusive, 1 new", [0, 3, 125]),
    ] {
        // A second workload matches, so that there is a comparison.
        let [base, new] = [base, new].map(|engines| {
            let mut side = with_engines(1e6, asked, engines);
            let other = with_runs(result(&steady(1e6)), |_, run| run["test"] = json!("rtt"));
            side["runs"].as_array_mut().unwrap().extend(other["runs"].as_array().unwrap().clone());
            side
        });
        let desk = desk(&base, &new);
        let text = desk.text("compare base.json new.json");
        assert_says(&text, said);
        assert_says(&text, &format!("Result: {}.", summary.replace(", ", ", 1 unchanged, ")));
        assert_eq!(statuses(&desk), expected, "{text}");
    }
}

#[test]
fn a_fallback_fails_every_format_until_the_user_accepts_it() {
    let base = with_engines(1e6, "auto", ["xdp-copy", "mmsg"]);
    let desk = desk(&base, &with_engines(1e6, "auto", ["mmsg"; 2]));
    let gate = "compare base.json new.json --fail-on-regression";
    for (format, failure) in [
        ("--junit", "failures=\"1\""),
        ("--ktap", "not ok"),
        ("--markdown", "Failed checks"),
        ("--mail", "Failed checks"),
        ("--json", "\"fell_back\": true"),
    ] {
        let failed = desk.run(&format!("{gate} {format}"));
        assert_eq!(failed.status, 3, "{format}");
        assert_says(&failed.stdout, failure);
        assert_says(&failed.stdout, "auto fell back from xdp-copy to mmsg");
        let passed = desk.text(&format!("{gate} {format} --ignore engine"));
        assert!(!passed.contains(failure), "{passed}");
    }
}

#[test]
fn a_fallback_in_one_repeat_fails_the_gate_and_the_mail_says_so() {
    let base = with_engines(1e6, "auto", ["xdp-copy", "mmsg"]);
    let mut new = base.clone();
    new["runs"][4]["sender"]["engine"] = json!("mmsg");
    assert_eq!(statuses(&desk(&base, &new)), [3, 3, 125]);
    let mail = desk(&base, &new).text("compare base.json new.json --mail");
    assert!(mail.starts_with("Subject: workloads no longer run"), "{mail}");
    assert_says(&mail, "auto fell back from xdp-copy to mmsg");
    assert_eq!(statuses(&desk(&new, &new)), [0, 3, 125], "the single run is inconclusive");
}

#[test]
fn only_the_workload_that_the_user_names_may_be_missing() {
    let two_sizes = with_runs(result(&[steady(1e6), steady(1e6)].concat()), |index, run| {
        run["parameters"]["length"] = json!([16, 164][index / 10]);
    });
    let desk = desk(&two_sizes, &result(&steady(1e6)));
    for (pattern, status) in [
        ("164 B", 0),
        ("164 B, lo", 0),
        ("udp, received pps (lo, mmsg, 164 B)", 0),
        ("64 B", 3),
        ("164 B, veth", 3),
        ("", 3),
    ] {
        let mut command =
            desk.command("compare base.json new.json --strict --ktap --allow-missing");
        let output = command.arg(pattern).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{pattern}");
        let ktap = String::from_utf8(output.stdout).unwrap();
        assert_eq!([ktap.contains("not ok"), !ktap.contains("SKIP removed")], [status == 3; 2]);
    }
    let mut failed = two_sizes;
    failed["runs"][0]["status"] = json!("failed");
    let gate = "compare base.json new.json --fail-on-regression --allow-missing lo";
    assert_eq!(desk.save("new.json", &failed).run(gate).status, 3);
}

#[test]
fn a_host_that_joins_is_new_and_one_that_leaves_is_missing() {
    let desk = Desk::new();
    for file in ["two/a", "two/b", "three/a", "three/b", "three/c"] {
        let mut host = result(&steady(1e6));
        host["systems"][0]["label"] = json!(file.split('/').next_back());
        desk.save(&format!("{file}.json"), &invocations(&host));
    }
    assert_says(&desk.text("compare two three --strict"), "Result: 2 unchanged, 1 new.");
    assert_eq!(desk.run("compare three two --fail-on-regression").status, 3);
}

#[test]
fn a_saved_result_passes_the_gate_against_itself_unless_a_run_was_interrupted() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/results-1");
    for file in std::fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let saved = std::fs::read(&path).unwrap();
        let desk = Desk::new();
        desk.write("a.json", &saved).write("b.json", &saved);
        for command in ["compare", "history"] {
            let outcome = desk.run(&format!("{command} a.json b.json --fail-on-regression"));
            let expected = if path.ends_with("imported.json") { 3 } else { 0 };
            assert_eq!(outcome.status, expected, "{}", outcome.stdout);
        }
    }
}
