//! `compare` as a kernel CI uses it: nothing that is worse may pass.

use serde_json::{Value, json};

use crate::support::*;

fn desk(base: &Value, new: &Value) -> Desk {
    let desk = Desk::new();
    desk.save("base.json", base).save("new.json", new);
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
        (vec![1e6], vec![0.8e6], "inconclusive", "within-run"),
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
fn strict_fails_on_what_is_missing_or_failed_and_the_last_line_says_it() {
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
        (&two_sizes, &one_size, "1 missing, 1 unchanged", [0, 3, 125]),
        (&one_size, &two_sizes, "1 unchanged, 1 new", [0, 0, 0]),
        (
            &two_sizes,
            &ending("unavailable", |index| index % 2 == 1),
            "1 missing, 1 unchanged",
            [0, 3, 125],
        ),
        (&two_sizes, &ending("failed", |index| index == 3), "1 failed, 2 unchanged", [0, 3, 125]),
        (
            &ending("failed", |index| index % 2 == 1),
            &two_sizes,
            "1 inconclusive, 1 unchanged",
            [0, 3, 125],
        ),
    ] {
        let desk = desk(base, new);
        let text = desk.text("compare base.json new.json --fail-on-regression");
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
fn a_file_cut_short_in_a_folder_of_both_sides_fails_a_strict_gate() {
    let mut other = result(&steady(1e6));
    other["systems"][0]["label"] = json!("other");
    let desk = Desk::new();
    desk.save("both/a.json", &result(&steady(1e6))).save("both/b.json", &other);
    assert_eq!(desk.run("compare both --strict").status, 0);
    assert_eq!(desk.write("both/c.json", "{").run("compare both --strict").status, 3);
}
