//! One bad run or file never spoils the others, and costs no more than its size.

use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn a_file_with_no_run_is_named_and_the_rest_are_read() {
    let desk = Desk::new();
    desk.save("runs/a.json", &result(&steady(1e6))).write("runs/notes.txt", "Dear diary\n");
    desk.save("b.json", &result(&steady(1e6)));
    let commands = [
        "report runs",
        "report runs/notes.txt b.json",
        "report b.json runs/notes.txt",
        "compare runs b.json",
        "compare runs/a.json runs/notes.txt b.json",
    ];
    for command in commands {
        let outcome = desk.run(command);
        assert_eq!(outcome.status, 0, "{command}: {}", outcome.stderr);
        assert_says(&outcome.stderr, "notes.txt: the file holds no run");
        assert_says(&outcome.stdout, "999.0 kpps");
    }
    let failures = [
        "report runs/notes.txt runs/notes.txt",
        "report b.json missing.json",
        "compare runs/notes.txt runs/a.json b.json",
        "compare b.json runs/notes.txt",
        "compare runs/a.json runs/notes.txt b.json --fail-on-regression",
    ];
    for command in failures {
        assert_eq!(desk.run(command).status, 1, "{command}");
    }
}

#[test]
fn a_run_that_cannot_be_read_is_named_and_the_rest_are_read() {
    let faults = [
        ("/metric/value", json!(null), "runs[1] cannot be read at `metric`"),
        ("/sender/system", json!("one"), "runs[1] cannot be read at `sender`"),
        ("/sender/system", json!(9), "runs[1] names systems[9]"),
        ("", json!(null), "runs[1] cannot be read"),
    ];
    for (pointer, value, message) in faults {
        let mut document = result(&[1e6, 9e6, 3e6]);
        *document["runs"][1].pointer_mut(pointer).unwrap() = value;
        let outcome = Desk::new().save("a.json", &document).run("report a.json");
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        assert_says(&outcome.stdout, "2.000 Mpps");
        assert_says(&outcome.stdout, message);
        assert_says(&outcome.stderr, &format!("a.json: {message}"));
    }
}

#[test]
fn json_that_was_cut_short_spoils_nothing_after_it() {
    let whole = log("iperf30-server-nan.json");
    for end in (20..whole.len() - 3).step_by(11) {
        for (after, runs) in
            [(whole.repeat(2), 2), (format!("{whole}{}", log("iperf2-sum.log")), 2)]
        {
            let text = format!("{}\n{after}", &whole[..end]);
            let contents = results::import::read_with_warnings(text.as_bytes(), "").unwrap();
            assert_eq!(contents.document.runs.len(), runs, "{text}");
            assert_says(&contents.warnings[0].cause, "line ");
        }
    }
}

#[test]
fn lines_that_start_tests_take_little_memory() {
    const LIMIT_KIB: u32 = 64 << 10;
    let report = |text: String| {
        let desk = Desk::new();
        let script = format!("ulimit -d {LIMIT_KIB} && exec \"$0\" report \"$1\"");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_xdpbench")]);
        let output = shell.arg(desk.write("log", text).path("log")).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let banners = "Connecting to host 127.0.0.1, port 5201\n".repeat(150_000);
    let (status, message) = report(banners.clone());
    assert_eq!(status, Some(1), "{message}");
    assert_says(&message, "holds no run");
    let (status, message) = report(banners + &log("iperf2-sum.log"));
    assert_eq!(status, Some(0), "{message}");
    assert_says(&message, "150000 runs are incomplete");
}

#[test]
fn a_stream_that_connects_before_its_banner_belongs_to_that_test() {
    let document = import(log("iperf2-streams-before-banner.log"));
    assert_eq!(outline_of(&document), ["> 940.0M", "> 900.0M"]);
    assert_eq!(column(&document["runs"], "/parameters/streams"), json!([1, 2]));
    assert_eq!(document["systems"][1]["label"], "After the change");
}

#[test]
fn a_latency_test_of_iperf2_is_no_throughput() {
    let report = Desk::new().write("a.log", log("iperf2-bounceback.log")).text("report a.log");
    assert_says(&report, "--bounceback, a latency test");
    assert!(!report.contains("15.8"), "{report}");
}

#[test]
fn a_server_report_that_is_not_a_number_leaves_the_senders_figure() {
    let text = log("iperf-2.1-udp-client.txt");
    let (before, _) = text.trim_end().rsplit_once('\n').unwrap();
    let report = "[  1] 0.0000-0.0000 sec  0.000 Bytes  -nan bits/sec   0.000 ms 0/0 (-nan%)";
    assert_eq!(outline(&format!("{before}\n{report}\n")).pop().unwrap(), "> 93 null");
}

#[test]
fn a_null_in_an_interval_costs_no_more_than_that_interval() {
    let text = log("iperf-3.22-stream.json");
    let whole = import(&text)["runs"][0].take();
    for field in ["\"bytes\":250032", "\"packets\":15627", "\"omitted\":false", "\"start\":0"] {
        let null = format!("{}:null", field.split(':').next().unwrap());
        let run = import(text.replacen(field, &null, 1))["runs"][0].take();
        assert_eq!([&run["parameters"], &run["metric"]], [&whole["parameters"], &whole["metric"]]);
    }
}
