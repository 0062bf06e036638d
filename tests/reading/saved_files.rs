//! Files as people save them give the same figures, or a message that names the cause.

use results::record::Status;
use serde_json::{Value, json};

use crate::support::*;

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    text.lines().map(|line| change(line) + "\n").collect::<String>().into()
}

fn figures(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let runs = &import(bytes)["runs"];
    ["/metric", "/parameters", "/status", "/intervals"].map(|key| column(runs, key)).into()
}

#[test]
fn encodings_and_spacing_change_nothing() {
    let own = format!("{:#}", result(&[1e6, 2e6]));
    let logs = ["iperf-3.9-client.txt", "iperf-2.1-udp-client.txt", "iperf-3.12-client.json"];
    for text in logs.map(log).into_iter().chain([own]) {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms = [
            ("a BOM and CRLF", windows.clone().into()),
            ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
            ("UTF-16BE with no BOM", utf16(&text, u16::to_be_bytes)),
            ("collapsed", each_line(&text, |l| Vec::from_iter(l.split_whitespace()).join(" "))),
            ("indented", each_line(&text, |line| format!("\t{line}  "))),
            ("coloured", each_line(&text, |line| format!("\x1b[1;32m{line}\x1b[0m"))),
            ("in prose", format!("We saw this.\n```\n{text}\n```\nAny ideas?\n").into()),
        ];
        let expected = figures(&text);
        for (form, bytes) in forms {
            assert_eq!(figures(bytes), expected, "{form}");
        }
    }
}

#[test]
fn a_log_cut_at_any_byte_never_gives_another_figure() {
    for name in ["iperf-3.9-client.txt", "iperf-3.9-server.txt"] {
        let text = log(name);
        let whole = results::import::read(text.as_bytes(), name).unwrap();
        // Every seventh byte reaches each column of some row.
        for end in (0..text.len()).step_by(7) {
            let Ok(cut) = results::import::read(&text.as_bytes()[..end], name) else { continue };
            for (run, original) in cut.runs.iter().zip(&whole.runs) {
                if run.status == Status::Complete {
                    assert_eq!(run.metric, original.metric, "{}", &text[..end]);
                }
            }
        }
    }
}

#[test]
fn a_spoiled_run_is_left_out_by_line() {
    let text = log("iperf-3.9-client.txt");
    let desk = Desk::new();
    desk.write("cut.txt", text.lines().take(18).collect::<Vec<_>>().join("\n"));
    assert_says(&desk.text("report cut.txt"), "interrupted at line 14");
    desk.write("typo.txt", text.replace("1.96 Mbits", "1,96 Mbits"));
    assert_says(&desk.text("report typo.txt"), "line 10 is not a row");
}

#[test]
fn a_later_releases_result_opens() {
    let mut document = with_runs(result(&[1e6, 2e6, 3e6, 4e6]), |index, run| {
        run["ledger"] = json!({ "unaccounted": 0 });
        match index {
            1 => run["status"] = json!("paused"),
            2 => run["metric"]["better"] = json!("nearer"),
            3 => run["role"] = json!("witness"),
            _ => {}
        }
    });
    document["signature"] = json!([1, 2]);
    let report = Desk::new().save("later.json", &document).text("report later.json");
    for part in ["1.000 Mpps", "paused", "only a later release", "witness"] {
        assert_says(&report, part);
    }
    assert!(!report.contains("2.000 Mpps") && !report.contains("3.000 Mpps"), "{report}");
}

#[test]
fn a_json_stream_gives_its_last_line() {
    let document = result(&[1e6]);
    let stream =
        format!("{}\n{document}\n", json!({ "start_seconds": 0, "seconds": 1, "sent": 5 }));
    assert_eq!(figures(stream), figures(document.to_string()));
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let good = format!("{:#}", result(&[1e6]));
    let line_of = |part| good.lines().position(|line| line.contains(part)).unwrap() + 1;
    let cases = [
        (String::new(), "the file is empty".to_owned()),
        ("Dear diary\n".into(), "the file holds no run".into()),
        (" ".repeat((64 << 20) + 1), "the file is larger than 64 MiB".into()),
        (r#"{"schema": 2, "trials": []}"#.into(), "the result has schema 2".into()),
        (format!("\n{}", &good[..200]), "line 2: the JSON that starts here is cut short".into()),
        (good.replace(": 16", ": \"16\""), format!("line {}: invalid type", line_of(": 16"))),
        (
            log("iperf39-omit.json").replace("UDP", "SCTP"),
            "in the iperf3 test that starts on line 1: unknown variant `SCTP`".into(),
        ),
        (good.replace("\"system\": 0", "\"system\": 4"), "runs[0] names systems[4]".into()),
    ];
    for (text, message) in cases {
        let outcome = Desk::new().write("bad.json", text).run("report bad.json");
        assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""));
        assert_says(&outcome.stderr, &format!("bad.json: {message}"));
    }
}
