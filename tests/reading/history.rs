//! `history`: the night it changed, and a gate that turns green again.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::gating::with_engines;
use crate::support::*;

/// Night `n` has the label `night-n`. The files' names are in another order than their times.
pub fn nights(levels: &[f64]) -> Desk {
    let desk = Desk::new();
    for (index, level) in levels.iter().enumerate() {
        let time = UNIX_EPOCH + Duration::from_secs(1_800_000_000 + 86_400 * index as u64);
        let mut night = with_runs(result(&[steady(*level)[index % 10], 5e5]), |place, run| {
            run["started"] = json!(humantime::format_rfc3339_millis(time).to_string());
            run["parameters"]["length"] = json!([16, 1472][place]);
            run["parameters"]["port"] = json!(5000 + index);
        });
        night["systems"][0] = json!({
            "label": format!("night-{index}"),
            "tags": { "commit": format!("c{index}") },
            "settings": { "conntrack": if *level < 0.95e6 { "on" } else { "off" } },
        });
        desk.save(&format!("nights/{}.json", index * 7 % 31), &night);
    }
    desk
}

pub fn stepping(before: usize, after: usize) -> Vec<f64> {
    [vec![1e6; before], vec![0.9e6; after]].concat()
}

#[test]
fn it_names_the_night_the_size_and_what_differs() {
    let mut levels = stepping(20, 10);
    levels[7] = 0.3e6;
    let desk = nights(&levels);
    desk.write("nights/broken.json", "{");
    let outcome = desk.run("history nights --json --html page.html");
    assert_says(&outcome.stderr, "broken.json");
    let history: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(column(&history["changes"], "/label"), json!(["night-20"]));
    let change = &history["changes"][0];
    assert_eq!(
        (&change["verdict"], &change["parameters"]["length"]),
        (&json!("slower"), &json!(16))
    );
    let [low, high] = [0, 1].map(|end| change["interval"][end].as_f64().unwrap());
    assert!(0.88 < low && low < 0.9 && 0.9 < high && high < 0.92, "{change}");
    assert_eq!(change["last_before"]["tags"]["commit"], "c19");
    let differences = json!([
        { "key": "settings.conntrack", "values": ["off", "on"] },
        { "key": "tags.commit", "values": ["c19", "c20"] },
    ]);
    assert_eq!(change["differences"], differences);

    let page = std::fs::read_to_string(desk.path("page.html")).unwrap();
    assert_eq!(page.matches("stroke-dasharray").count(), 1);
    insta::assert_snapshot!(desk.text("history nights"));
}

#[test]
fn the_gate_fails_only_while_the_change_is_recent() {
    for (after, flags, status) in
        [(0, "", 0), (1, "", 3), (2, "", 3), (5, "", 3), (6, "", 0), (6, " --recent 6", 3)]
    {
        let desk = nights(&stepping(20, after));
        assert_eq!(
            desk.run(&format!("history nights --fail-on-regression{flags}")).status,
            status,
            "{after}"
        );
        assert_eq!(desk.run(&format!("history nights{flags}")).status, 0);
    }
    let faster = nights(&[vec![0.9e6; 20], vec![1e6; 3]].concat());
    assert_says(&faster.text("history nights --strict"), "Result: 1 faster, 1 unchanged.");
    assert_eq!(nights(&stepping(20, 3)).run("history nights --strict --threshold 15%").status, 0);
}

#[test]
fn a_workload_that_vanishes_is_said_and_fails_the_gate() {
    let desk = nights(&stepping(10, 0));
    let last = with_runs(result(&[1e6]), |_, run| run["started"] = json!("2030-01-01T00:00:00Z"));
    desk.save("nights/last.json", &last);
    let outcome = desk.run("history nights --fail-on-regression");
    assert_eq!(outcome.stdout.lines().last(), Some("Result: 1 missing, 1 unchanged."));
    assert_eq!(outcome.status, 3);
    let text = desk.text("history nights --strict --allow-missing udp");
    assert_eq!(text.lines().last(), Some("Result: 1 unchanged, 1 removed."));
    assert_eq!(nights(&stepping(2, 0)).run("history nights --strict").status, 3);
}

#[test]
fn a_file_cut_short_fails_the_gate_and_one_named_twice_counts_once() {
    let desk = nights(&stepping(10, 0));
    assert_eq!(desk.run("history nights --strict").status, 0);
    desk.write("nights/tonight.json", "");
    for command in ["history nights", "compare nights/0.json nights"] {
        assert_eq!(desk.run(&format!("{command} --fail-on-regression")).status, 3, "{command}");
        assert_says(&desk.text(command), "Result: 1 failed, ");
    }
    let desk = nights(&stepping(20, 3));
    assert_eq!(desk.run("history nights ./nights --fail-on-regression").status, 3);
}

#[test]
fn nothing_to_read_is_an_error() {
    let desk = Desk::new();
    desk.write("empty/notes.md", "");
    for (path, cause) in [("empty", "no result"), ("absent", "No such file")] {
        let outcome = desk.run(&format!("history {path} --fail-on-regression"));
        assert_eq!(outcome.status, 1);
        assert_says(&outcome.stderr, cause);
    }
}

#[test]
fn a_bad_last_night_is_no_change_and_is_only_in_doubt_if_one_before_was_as_bad() {
    for (earlier, last, statuses) in
        [(1e6, 0.0, [3, 3]), (0.1e6, 0.1e6, [0, 3]), (1e6, 2e6, [0, 0])]
    {
        let desk = nights(&[stepping(4, 0), vec![earlier], stepping(10, 0), vec![last]].concat());
        let text = desk.text("history nights");
        assert_eq!(text.contains("the next will tell"), statuses[1] == 3, "{text}");
        assert_eq!(desk.json("history nights")["changes"], json!([]));
        let status = |gate| desk.run(&format!("history nights {gate}")).status;
        assert_eq!(["--fail-on-regression", "--strict"].map(status), statuses);
    }
}

#[test]
fn a_night_may_be_several_files() {
    for (bad_nights, status) in [(0, 0), (2, 3), (5, 3), (6, 0)] {
        let desk = Desk::new();
        for (night, level) in stepping(10, bad_nights).into_iter().enumerate() {
            for file in 0..6 {
                let rate = steady(if file == 0 { level } else { 1e6 })[night % 10];
                let result = with_runs(result(&[rate]), |_, run| {
                    run["parameters"]["length"] = json!(16 << file);
                });
                desk.save(&format!("nights/{night:02}-{file}.json"), &result);
            }
        }
        assert_eq!(desk.run("history nights --strict").status, status, "{bad_nights}");
    }
}

#[test]
fn each_nights_kernel_against_one_base_is_one_series() {
    let desk = Desk::new();
    for (night, level) in stepping(10, 3).into_iter().enumerate() {
        // On the first night, both trees have the same release.
        let release = format!("7.0-rc{night}");
        let name = if night == 0 { "7.0-rc0 #2" } else { &release };
        let mut result = with_runs(result(&[1e6, steady(level)[night % 10]]), |side, run| {
            run["repeat"] = json!(0);
            run["sender"]["system"] = json!(side);
            run["parameters"]["variant"] = json!(["7.0-rc0", name][side]);
        });
        result["systems"] = json!([
            { "label": "7.0-rc0", "kernel": "7.0-rc0" },
            { "label": name, "kernel": release },
        ]);
        desk.save(&format!("nights/{night:02}.json"), &result);
    }
    let history = desk.json("history nights");
    assert_eq!(column(&history["series"], "/parameters/variant"), json!(["side 1", "side 2"]));
    assert_eq!(column(&history["changes"], "/label"), json!(["7.0-rc10"]));
    let names = ["00", "12"].map(|night| {
        let text = desk.text(&format!("report nights/{night}.json --bencher"));
        Vec::from_iter(text.lines().filter(|line| line.contains("udp")).map(String::from))
    });
    assert!(names[0].len() == 2 && names[0] == names[1], "{names:?}");
}

#[test]
fn a_fallback_fails_the_gate_by_name_from_its_first_night_until_it_is_past() {
    for (nights, status) in [
        ("xm", 3),
        ("xxxxxxm", 3),
        ("xxxxxxmmmmm", 3),
        ("xxxxxxmmmmmm", 0),
        ("xxxxxxmx", 0),
        ("mmmmmmx", 0),
    ] {
        let desk = Desk::new();
        for (night, engine) in nights.chars().enumerate() {
            let (rate, engine) = if engine == 'x' { (1e6, "xdp-copy") } else { (5e5, "mmsg") };
            desk.save(
                &format!("nights/{night:02}.json"),
                &with_engines(rate, "auto", [engine, "mmsg"]),
            );
        }
        for format in ["", " --junit", " --ktap", " --markdown", " --json"] {
            let outcome =
                desk.run(&format!("history nights --fail-on-regression --html page.html{format}"));
            assert_eq!(outcome.status, status, "{nights}{format}: {}", outcome.stdout);
            let page = std::fs::read_to_string(desk.path("page.html")).unwrap();
            for text in [if format == " --json" { outcome.stderr } else { outcome.stdout }, page] {
                let text = Vec::from_iter(text.split_whitespace()).join(" ");
                let is_named = text.contains("auto fell back from xdp-copy to mmsg");
                assert_eq!(is_named, status == 3, "{nights}{format}: {text}");
            }
        }
    }
}

#[test]
fn a_young_history_of_several_files_a_night_fails_only_for_a_run_that_failed_last_night() {
    let desk = Desk::new();
    let save = |night: usize, file: usize, status: &str| {
        let mut result = with_runs(result(&steady(1e6)), |_, run| {
            run["parameters"]["length"] = json!(16 << file);
        });
        result["runs"][0]["status"] = json!(status);
        desk.save(&format!("nights/{night}-{file}.json"), &result);
        desk.run("history nights --fail-on-regression").status
    };
    for turn in 0..9 {
        assert_eq!(save(turn / 3, turn % 3, "complete"), 0, "{turn}");
    }
    assert_eq!(save(1, 2, "failed"), 0);
    assert_eq!(save(2, 0, "failed"), 3);
}

/// Night `day` of a host, with one figure.
fn night(day: u64, system: serde_json::Value, pps: f64) -> serde_json::Value {
    let time = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + 86_400 * day);
    let mut night = with_runs(result(&[pps * steady(1.0)[day as usize % 10]]), |_, run| {
        run["started"] = json!(humantime::format_rfc3339_millis(time).to_string());
    });
    night["systems"][0] = system;
    night
}

/// Twelve nights, of which the last three are 30% slower.
fn falling(day: u64) -> f64 {
    if day < 9 { 1e6 } else { 0.7e6 }
}

#[test]
fn a_last_night_far_below_all_others_is_suspect_until_the_next_recovers() {
    let levels = [&[1e6; 8][..], &[0.5e6, 1e6]].concat();
    let outcome = nights(&levels[..9]).run("history nights --fail-on-regression");
    assert_eq!(outcome.status, 3);
    assert_says(&outcome.stdout, "Result: 1 suspect, 1 unchanged.");
    assert_eq!(nights(&levels).run("history nights --fail-on-regression --strict").status, 0);
}

#[test]
fn each_host_has_its_own_series_by_label_or_by_cpu() {
    let by_label = |host: &str| json!({ "label": host, "kernel": "6.12" });
    let by_cpu =
        |host: &str| json!({ "label": "6.12", "kernel": "6.12", "cpu": { "model": host } });
    for system in [by_label, by_cpu] {
        let desk = Desk::new();
        for day in 0..12 {
            desk.save(&format!("n/a{day}.json"), &night(day, system("a"), 2e6));
            desk.save(&format!("n/b{day}.json"), &night(day, system("b"), falling(day)));
        }
        let history = desk.json("history n");
        assert_eq!(column(&history["series"], "/host"), json!(["a", "b"]));
        assert_eq!(column(&history["changes"], "/first_after/file"), json!(["n/b9.json"]));
        for order in ["time", "name"] {
            let outcome = desk.run(&format!("history n --fail-on-regression --order {order}"));
            assert_eq!(outcome.status, 3);
            assert_says(&outcome.stdout, "slower: b: udp");
            assert_says(&outcome.stdout, "Result: 1 slower, 1 unchanged.");
        }

        // A host that is gone does not keep the gate red.
        for day in 12..24 {
            desk.save(&format!("n/a{day}.json"), &night(day, system("a"), 2e6));
        }
        assert_says(&desk.text("history n --fail-on-regression"), "it has no recent result");
    }
}

#[test]
fn labels_that_follow_the_kernel_are_one_host() {
    let desk = Desk::new();
    for day in 0..12 {
        let build = if day < 9 { "old" } else { "new" };
        let system = json!({ "label": build, "kernel": format!("6-{build}") });
        desk.save(&format!("n/{day}.json"), &night(day, system, falling(day)));
    }
    assert_eq!(column(&desk.json("history n")["changes"], "/label"), json!(["new"]));
}

#[test]
fn a_run_counts_once_however_often_it_was_saved() {
    let desk = Desk::new();
    for day in 0..10 {
        desk.save(&format!("n/{day}.json"), &night(day, json!({ "label": "host" }), falling(day)));
    }
    let (before, report) = (desk.json("history n"), desk.text("report n --json"));
    let last = std::fs::read(desk.path("n/9.json")).unwrap();
    desk.write("n/latest.json", &last).write("n/9.json~", &last).write("n/0-all.json", &report);
    assert_eq!(desk.json("history n"), before);
    assert_eq!(desk.json("report n")["runs"].as_array().unwrap().len(), 10);
}

#[test]
fn the_order_can_be_by_name_or_by_a_tag_and_a_future_date_is_an_error() {
    let desk = Desk::new();
    // Three old builds were measured last.
    let days = [9, 10, 11, 0, 1, 2, 3, 4, 5, 6, 7, 8];
    let save = |build: u64, day| {
        let system = json!({ "label": "host", "tags": { "build": format!("v{build}") } });
        desk.save(&format!("n/run{build}.json"), &night(day, system, falling(build)));
    };
    (0..12).zip(days).for_each(|(build, day)| save(build, day));
    let found = |order| {
        column(&desk.json(&format!("history n --order {order}"))["changes"], "/first_after/file")
    };
    assert_eq!(
        [found("name"), found("tag:build")],
        [json!(["n/run9.json"]), json!(["n/run9.json"])]
    );
    assert_says(&desk.run("history n --order tag:commit").stderr, "has no tag commit");

    save(3, 40_000);
    let outcome = desk.run("history n");
    assert_eq!(outcome.status, 1);
    assert_says(&outcome.stderr, "n/run3.json is dated 2133-");
    assert_eq!(found("name"), json!(["n/run9.json"]));
}

#[test]
fn otavas_csv_has_a_row_for_each_result_and_no_empty_figure() {
    let desk = nights(&[1e6, 1e6]);
    desk.save("nights/old.json", &night(0, json!({ "label": "old" }), 1e6));
    let outcome = desk.run("report nights --otava-csv");
    assert_says(&outcome.stderr, "old.json lacks a figure");
    let lines = Vec::from_iter(outcome.stdout.lines());
    assert!(lines[0].starts_with("time,") && lines[0].contains("1472 B"), "{}", lines[0]);
    assert!(lines.len() == 3 && lines[2].starts_with("2027-01-16T08:00:00"), "{lines:?}");
}
