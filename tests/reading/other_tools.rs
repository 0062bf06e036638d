//! The formats of other programs, read by those programs where Debian has them.

use std::process::Command;

use serde_json::{Value, json};

use crate::history::{nights, stepping};
use crate::support::*;

const HOSTILE: &str = "a<b>&\"'# SKIP\u{1b}[2J\u{fffe}\nnot ok 9";

/// One workload is slower, one unchanged and one missing.
fn compared() -> Desk {
    let side = |name: &str, levels: &[f64], checking: u64| {
        let rates = Vec::from_iter(levels.iter().flat_map(|&level| steady(level)));
        let mut side = with_runs(result(&rates), |index, run| {
            run["parameters"]["length"] = json!(16 << (index / 10));
            run["parameters"]["congestion"] = json!((index >= 10).then_some(HOSTILE));
            run["profile"] = json!({
                "samples": 900 + checking,
                "resolution_ns_per_packet": 1.0,
                "groups": [{ "name": "driver", "ns_per_packet": 900 + checking }],
                "functions": [
                    { "name": "veth_xmit", "group": "driver", "ns_per_packet": 900 },
                    { "name": "check", "group": "driver", "ns_per_packet": checking },
                ],
                "frames": ["check", "sendto", "veth_xmit"],
                "stacks": { "1 2": 900, "1 2 0": checking - 5, "1 0": 5 },
            });
        });
        side["systems"][0] = json!({ "label": name, "tags": { "commit": format!("{name}123") } });
        side["command"] = json!([
            "/opt/xdpbench",
            "loopback",
            "--variant",
            "a=b c",
            "--engine",
            "send,mmsg,gso,xdp-copy",
            "--repeat",
            "10"
        ]);
        invocations(&side)
    };
    let desk = Desk::new();
    desk.save("base.json", &side("old", &[1e6, 1e6, 1e6], 10));
    desk.save("new.json", &side("new", &[0.9e6, 1e6], 110));
    desk
}

fn read_with(desk: &Desk, arguments: &str, reader: &[&str]) -> String {
    desk.write("output", desk.run(arguments).stdout);
    let output =
        Command::new(reader[0]).args(&reader[1..]).arg(desk.path("output")).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn junitparser_reads_each_outcome() {
    let script = "import sys, junitparser
for suite in junitparser.JUnitXml.fromfile(sys.argv[1]):
    print(suite.tests, suite.failures, *(type(c.result[0]).__name__ if c.result else 'Pass' for c in suite))";
    let read =
        |desk: &Desk, arguments| read_with(desk, arguments, &["/usr/bin/python3", "-c", script]);
    assert_eq!(
        read(&compared(), "compare base.json new.json --junit"),
        "3 2 Failure Pass Failure\n"
    );
    assert_eq!(
        read(&compared(), "compare base.json new.json --junit --allow-missing udp"),
        "3 1 Failure Pass Skipped\n"
    );
    assert_eq!(read(&nights(&stepping(20, 3)), "history nights --junit"), "2 1 Failure Pass\n");
}

#[test]
fn a_tap_harness_reads_the_ktap() {
    let read = |desk: &Desk, arguments| read_with(desk, arguments, &["prove", "--exec", "cat"]);
    let said = read(&compared(), "compare base.json new.json --ktap --allow-missing udp");
    for part in ["Failed 1/3 subtests", "less 1 skipped subtest: 1 okay", "Failed test: 1"] {
        assert_says(&said, part);
    }
    assert!(!said.contains("Parse errors"), "{said}");
    assert_says(&read(&nights(&stepping(20, 0)), "history nights --ktap"), "All tests successful");
}

#[test]
fn a_change_in_a_profile_has_an_interval_and_its_callers() {
    let found = compared().json("compare base.json new.json");
    let [check, unchanged] =
        [0, 1].map(|index| &found["comparisons"][0]["profile"]["functions"][index]);
    assert_eq!((&check["name"], &check["change_ns_per_packet"]), (&json!("check"), &json!(100.0)));
    assert_eq!(check["callers"], json!(["veth_xmit", "sendto"]));
    // Ten profiles of 10 and of 110 samples: 1.96 times the root of (11 + 111) / 10.
    let margin = |delta: &Value| {
        delta["interval"][1].as_f64().unwrap() - delta["change_ns_per_packet"].as_f64().unwrap()
    };
    assert!((margin(check) - 6.85).abs() < 0.01, "{check}");
    assert!(margin(unchanged) > margin(check));
}

#[test]
fn folded_stacks_have_one_column_or_two() {
    let desk = compared();
    let of_16 = |arguments| {
        let text = desk.text(arguments);
        Vec::from_iter(text.lines().filter_map(|line| Some(line.strip_prefix("16 B;")?.to_owned())))
    };
    let one = ["sendto;check 5000", "sendto;veth_xmit 900000", "sendto;veth_xmit;check 5000"];
    assert_eq!(of_16("report base.json --folded"), one);
    assert_eq!(
        of_16("report base.json new.json --folded")[2],
        "sendto;veth_xmit;check 5000 105000"
    );
    let without = desk.save("plain.json", &result(&[1.0])).run("report plain.json --folded");
    assert_eq!(without.status, 1);
    assert_says(&without.stderr, "--profile");
}

#[test]
fn folded_stacks_never_add_up_or_average_different_workloads() {
    let desk = Desk::new();
    for (file, key, values, cost) in [
        ("a", "variant", json!(["x", "y"]), 1),
        ("b", "variant", json!(["x", "y"]), 3),
        ("times", "seconds", json!([1, 2]), 1),
    ] {
        let result = with_runs(result(&[1e6, 1e6]), |index, run| {
            run["parameters"][key] = values[index].clone();
            run["profile"] = json!({
                "samples": 9, "groups": [{ "name": "driver", "ns_per_packet": cost }],
                "functions": [{ "name": "xmit", "group": "driver", "ns_per_packet": cost }],
                "resolution_ns_per_packet": f64::from(cost) / 9.0, "frames": ["xmit"], "stacks": { "0": 9 },
            });
        });
        desk.save(&format!("{file}.json"), &result);
    }
    assert_eq!(desk.text("report a.json --folded"), "xmit 1000 1000\n");
    assert_eq!(desk.text("report a.json b.json --folded"), "x;xmit 1000 3000\ny;xmit 1000 3000\n");
    assert_eq!(desk.text("report times.json --folded"), "1 s;xmit 1000\n2 s;xmit 1000\n");
}

#[test]
fn the_mail_fits_72_columns_and_its_command_survives_a_shell() {
    let desk = compared();
    let mail = desk.text("compare base.json new.json --mail");
    assert!(mail.lines().all(|line| line.chars().count() <= 72), "{mail}");
    let command = mail.split("To reproduce it:\n\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let words =
        "xdpbench|loopback|--variant|a=<hidden>|--engine|send,mmsg,gso,xdp-copy|--repeat|10|";
    let shell = Command::new("sh").args(["-c", &format!("printf '%s|' {command}")]).output();
    assert_eq!(String::from_utf8(shell.unwrap().stdout).unwrap(), words);
    insta::assert_snapshot!(mail);
}

#[test]
fn the_mail_names_the_last_good_commit_and_keeps_inits_arguments_to_itself() {
    let desk = Desk::new();
    for (file, day, rate) in
        [("good/a", 2, 1e6), ("good/b", 3, 1e6), ("good/c", 1, 1e6), ("bad", 4, 4e5)]
    {
        let started = format!("2030-01-0{day}T00:00:00Z");
        let mut night = with_runs(result(&steady(rate)), |_, run| run["started"] = json!(started));
        night["systems"][0]["tags"] = json!({ "commit": format!("c{day}") });
        night["systems"][0]["cmdline"] = json!(format!("maxcpus={day} -- token=secret"));
        desk.save(&format!("{file}.json"), &night);
    }
    let mail = desk.text("compare good bad.json --mail");
    assert_says(&mail, "#regzbot introduced: c3..c4\n");
    assert!(mail.contains("maxcpus=4") && !mail.contains("secret"), "{mail}");
    assert_says(&desk.text("compare good/a.json bad.json good/b.json --mail"), "c2..c4\n");
}

#[test]
fn markdown_leads_with_the_result_and_keeps_text_as_text() {
    let text = compared().text("compare base.json new.json --markdown");
    assert!(text.starts_with("**xdpbench: 1 slower, 1 missing, 1 unchanged**\n"), "{text}");
    assert!(text.contains("a&lt;b&gt;") && !text.contains("<b>") && !text.contains('\u{1b}'));
    assert_says(
        &nights(&stepping(20, 3)).text("history nights --markdown"),
        "### Changed at night-20",
    );
}

#[test]
fn bencher_and_otava_get_names_that_stay_the_same_every_night() {
    let name = "udp, received pps (lo, mmsg, 16 B)";
    let parse = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let figure = &parse(compared().text("report base.json --bencher"))[name]["throughput"];
    let [low, value, high] =
        ["lower_value", "value", "upper_value"].map(|key| figure[key].as_f64().unwrap());
    assert!(0.99e6 < low && low < value && value < high && high < 1.01e6, "{figure}");

    let desk = nights(&stepping(2, 0));
    let bare = with_runs(result(&[1e6]), |_, run| run["started"] = json!("2030-01-01T00:00:00Z"));
    desk.save("nights/bare.json", &bare);
    let entries = parse(desk.text("report nights --otava"));
    assert_eq!(
        column(&entries, "/timestamp"),
        json!([1_800_000_000, 1_800_086_400, 1_893_456_000])
    );
    assert_eq!(column(&entries, "/metrics/1/name"), json!([name, name, name]));
    assert_eq!(column(&entries, "/metrics/0/value"), json!([5e5, 5e5, null]));
    assert_eq!(column(&entries, "/attributes/commit"), json!(["c0", "c1", ""]));
    assert_eq!(column(&entries, "/attributes/branch"), json!(["main", "main", "main"]));
}
