use std::{fs, io};

use serde_json::json;

use crate::support::*;

/// A desk with `a.json`, in which every text that a user or a peer chooses is `text`.
fn labelled(text: &str) -> Desk {
    let mut document = with_runs(result(&steady(1e6)), |index, run| {
        run["parameters"]["variant"] = json!(format!("{text}{}", index % 2));
        run["notes"] = json!([{ "code": "any", "message": text }]);
        run["profile"] = json!({ "samples": 1, "groups": [{ "name": text, "ns_per_packet": 1 }] });
    });
    document["systems"][0] = json!({ "label": text, "kernel": text, "settings": { text: text } });
    let desk = Desk::new();
    desk.save("a.json", &document).save("b.json", &result(&steady(2e6)));
    desk
}

fn page(desk: &Desk, files: &str) -> String {
    desk.text(&format!("report {files} --html page.html"));
    fs::read_to_string(desk.path("page.html")).unwrap()
}

#[test]
fn markup_stays_text() {
    let desk = labelled("\"><script>|[a](b)");
    for output in [page(&desk, "a.json b.json"), desk.text("report a.json b.json --markdown")] {
        assert!(!output.contains("<script"), "{output}");
        assert_says(&output, "&gt;&lt;script&gt;");
    }
    assert_says(&desk.text("report a.json --markdown"), r"\|\[a\](b)");
}

#[test]
fn a_formula_stays_text() {
    let csv = labelled("=1+1").text("report a.json --csv");
    assert_says(&csv, "\n'=1+1,'=1+1,udp,0,,complete,received_pps,990000.0,");
    assert!(!csv.contains(",=") && !csv.contains("\n="), "{csv}");
}

#[test]
fn escape_codes_stay_text() {
    let desk = labelled("\x1b[2J\r\u{9b}");
    let commands = [
        "report a.json b.json",
        "report a.json --csv",
        "report a.json --markdown",
        "compare a.json",
    ];
    for output in commands.map(|c| desk.text(c)).into_iter().chain([page(&desk, "a.json b.json")]) {
        assert!(!output.contains(['\x1b', '\r', '\u{9b}']), "{output:?}");
        assert_says(&output, "u{1b}");
    }
    assert_says(&desk.run("report \x1b[2J").stderr, r"\u{1b}[2J");
}

#[test]
fn files_with_one_label_stay_apart_and_a_folder_pools() {
    let desk = Desk::new();
    desk.save("runs/a.json", &result(&[1e6])).save("runs/b.json", &result(&[3e6]));
    let apart = desk.text("report runs/a.json runs/b.json --markdown");
    assert_says(&apart, "| lab (b) | 1 | 3.000 Mpps |\n| lab (a) | 1 | 1.000 Mpps |");
    assert_says(
        &desk.text("report runs --markdown"),
        "| lab | 2 | 2.000 Mpps | 0 pps to 14.71 Mpps |",
    );
}

#[test]
fn unsegmented_datagrams_get_a_table_of_their_own() {
    let document = with_runs(result(&[1e6, 17e6]), |index, run| {
        run["sender"]["setup"] = json!({ "segmented": index == 0 });
    });
    let report = Desk::new().save("a.json", &document).text("report a.json");
    let (packets, datagrams) = report.split_once("not segmented").unwrap();
    assert_says(packets, "1.000 Mpps");
    assert_says(datagrams, "17.00 Mpps");
}

#[test]
fn the_page_has_every_chart_and_asks_for_nothing() {
    let document = with_runs(result(&steady(1e6)), |_, run| {
        run["sender"]["cost"] = json!({ "user_ns_per_packet": 250, "kernel_ns_per_packet": 750 });
        run["intervals"] = json!([
            { "start_seconds": 0, "seconds": 1, "received": 900 },
            { "start_seconds": 1, "seconds": 1, "received": 1100 },
        ]);
        run["latency"] = json!({
            "samples": 9, "min_ns": 1, "p50_ns": 20, "p99_ns": 30, "p999_ns": 40, "max_ns": 50,
        });
    });
    let desk = Desk::new();
    desk.save("a.json", &document).write("old.txt", log("iperf-3.9-client.txt"));
    let page = page(&desk, "a.json old.txt");
    let parts = [
        "class=\"whisker",
        "900.0 pps to 1.100 kpps",
        "left:75.00%;width:25.00%",
        "20.00 ns / 30.00 ns / 40.00 ns",
        "<td class=\"\">6.1.0</td>",
    ];
    parts.into_iter().for_each(|part| assert_says(&page, part));
    for request in ["//", "src=", "url(", "@import"] {
        assert!(!page.contains(request), "{request}");
    }
}

#[test]
fn the_page_never_replaces_a_result() {
    let desk = labelled("lab");
    assert_eq!(desk.run("report --html a.json b.json").status, 2);
    assert_eq!(desk.json("report a.json")["runs"][0]["metric"]["value"], 990_000.0);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let desk = labelled("lab");
    let output = desk.command("report a.json").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_run_with_no_ends_stays_with_its_own_file() {
    let bare = |rate| with_runs(result(&[rate]), |_, run| run["sender"] = json!(null));
    let desk = Desk::new();
    let report = desk
        .save("a.json", &bare(1e6))
        .save("b.json", &bare(3e6))
        .text("report a.json b.json --markdown");
    assert_says(&report, "| lab (b) | 1 | 3.000 Mpps |");
}

#[test]
fn tcp_shows_its_cost_by_the_operation_and_its_transactions_over_time() {
    let document = with_runs(result(&[1e4]), |_, run| {
        run["metric"]["name"] = json!("transactions_per_second");
        run["sender"]["operation_cost"] =
            json!({ "operation": "transaction", "user_ns": 500, "kernel_ns": 7000 });
        run["intervals"] = json!([
            { "start_seconds": 0, "seconds": 1, "transactions": 9000 },
            { "start_seconds": 1, "seconds": 1, "transactions": 11000 },
        ]);
    });
    let desk = Desk::new();
    let table = desk.save("a.json", &document).text("report a.json");
    ["send cost per transaction", "7.500 µs"]
        .into_iter()
        .for_each(|part| assert_says(&table, part));
    assert_says(&desk.text("report a.json --csv"), ",transaction,500.0,7000.0,");
    let page = page(&desk, "a.json");
    ["Cost per transaction", "9.000 k/s to 11.00 k/s"]
        .into_iter()
        .for_each(|part| assert_says(&page, part));
}

#[test]
fn requests_with_no_reply_are_loss() {
    let document = with_runs(result(&[500.0]), |_, run| {
        run["sender"] = json!({ "packets": 1000, "transactions": 500, "lost": 500 });
        run["receiver"] = json!({ "packets": 1000, "lost": 0 });
    });
    assert_says(&Desk::new().save("a.json", &document).text("report a.json"), "50.00%");
}
