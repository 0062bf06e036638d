//! Logs as people really have them. The `lossy` ones crossed a path that dropped one datagram in
//! ten.

use serde_json::{Value, json};

use crate::support::*;

const TEXT_LOGS: [&str; 15] = [
    "iperf-2.0-udp-server.txt",
    "iperf-2.1-dual-client.txt",
    "iperf-2.1-udp-client.txt",
    "iperf-2.2-tcp-client.txt",
    "iperf-3.22-client.txt",
    "iperf-3.22-decorated.txt",
    "iperf-3.9-client.txt",
    "iperf-3.9-server.txt",
    "iperf31-udp-tail-lost.log",
    "lossy-2.1-client.txt",
    "lossy-2.1-server.txt",
    "lossy-3.9-client.txt",
    "lossy-3.9-server.txt",
    "parallel-2.1-client.txt",
    "parallel-2.1-server.txt",
];

fn only_run(text: &str) -> Value {
    let document = import(text);
    assert_eq!(document["runs"].as_array().unwrap().len(), 1, "{document:#}");
    document["runs"][0].clone()
}

fn rate(run: &Value) -> f64 {
    (run["metric"]["value"].as_f64().unwrap() * 10.0).round() / 10.0
}

fn has_note(run: &Value, code: &str) -> bool {
    run["notes"].as_array().unwrap().iter().any(|note| note["code"] == code)
}

fn without_lines(text: &str, parts: &[&str]) -> String {
    let kept = text.lines().filter(|line| !parts.iter().any(|part| line.contains(part)));
    kept.map(|line| format!("{line}\n")).collect()
}

/// Breaks each line at its last space within `width`, and puts `quote` before each part.
fn wrapped(text: &str, width: usize, quote: &str) -> String {
    let mut mail = String::new();
    for mut line in text.lines() {
        while line.trim_end().len() > width {
            let Some(space) = line[..width].rfind(' ').or(line.find(' ')) else { break };
            mail += &format!("{quote}{}\n", line[..space].trim_end());
            line = line[space..].trim_start();
        }
        mail += &format!("{quote}{line}\n");
    }
    mail
}

#[test]
fn iperf2s_sum_row_outranks_the_streams_rates_added() {
    let text = log("iperf2-sum.log");
    assert_eq!(rate(&only_run(&text)), 10.1e6);
    assert_eq!(rate(&only_run(&without_lines(&text, &["[  4]  0.0"]))), 10.1e6);
    assert_eq!(rate(&only_run(&without_lines(&text, &["onnect", "iperf"]))), 10.1e6);
    // These have -e, --sum-only and --full-duplex.
    let expected = ["> 41.0M", "> 40.9M", "> 21.0M", "< 20.0M"];
    assert_eq!(outline(&log("parallel-2.1-client.txt")), expected);
}

#[test]
fn iperf2s_rows_alone_give_their_summary() {
    let text = log("iperf2-rows-only.log");
    let two_decimals = text.replace(".0-", ".00-").replace(".0 sec", ".00 sec");
    for text in [text, two_decimals] {
        let run = only_run(&text);
        assert_eq!((rate(&run), &run["source"]["tool"]), (50.3e6, &json!("iperf2")));
        assert_eq!(outline(&text.repeat(2)), ["> 50.3M"; 2]);
        assert_eq!(outline(&without_lines(&text, &["18.0 MBytes"])), ["> interrupted"]);
    }
}

#[test]
fn datagrams_after_the_last_one_received_were_sent_and_lost() {
    let text = log("iperf31-udp-tail-lost.log");
    for cut in [&[][..], &["iperf3.exe"], &["onnect", "iperf"], &["1000  ", "Mbits/sec  1000"]] {
        let run = only_run(&without_lines(&text, cut));
        let counts = ["/sender/packets", "/receiver/packets", "/receiver/lost"];
        let [sent, received, lost] = counts.map(|key| run.pointer(key).unwrap().as_u64().unwrap());
        // Without the intervals, the count comes from bytes with three digits.
        assert!(sent.abs_diff(2000) <= 3 * u64::from(run["intervals"] == json!([])), "{run:#}");
        assert_eq!((received, lost), (40, sent - 40), "{cut:?}");
        assert!(has_note(&run, "tail-lost"));
    }
}

#[test]
fn loss_that_includes_the_omitted_time_is_corrected_or_noted() {
    assert!(has_note(&only_run(&log("iperf39-omit.json")), "loss-includes-omitted"));
    // This client received, so its intervals have its own count and time.
    assert!((rate(&import(log("lossy-3.9-client.json"))["runs"][3]) - 450.0).abs() < 5.0);
    let text = log("omit-heavy-loss.log");
    for text in [text.replace("1500/1000 (1.5e+02%)", "Unknown/1000"), text] {
        let run = only_run(&text);
        assert_eq!((rate(&run), &run["receiver"]["lost"]), (250.0, &Value::Null));
        let without_command = only_run(&without_lines(&text, &["$ iperf3"]));
        assert!((rate(&without_command) - 250.0).abs() <= 1.0, "{without_command:#}");
    }
}

#[test]
fn json_with_nan_is_read() {
    let run = only_run(&log("iperf30-server-nan.json"));
    assert_eq!(rate(&run), 432.7);
    assert_eq!(json!([run["receiver"]["packets"], run["receiver"]["lost"]]), json!([450, 50]));
}

#[test]
fn a_server_that_prints_both_ends_still_receives() {
    let text = "\
Accepted connection from 10.0.0.1, port 40000
[  5] local 10.0.0.2 port 5201 connected to 10.0.0.1 port 40001
[ ID] Interval           Transfer     Bandwidth
[  5]   0.00-1.00   sec   110 MBytes   923 Mbits/sec
- - - - - - - - - - - - - - - - - - - - - - - - -
[ ID] Interval           Transfer     Bandwidth       Retr
[  5]   0.00-1.00   sec   112 MBytes   940 Mbits/sec    3             sender
[  5]   0.00-1.00   sec   110 MBytes   923 Mbits/sec                  receiver";
    assert_eq!(outline(text), ["> 923.0M"]);
}

#[test]
fn a_mail_program_changes_nothing() {
    let json_logs = ["iperf-3.9-client.json", "iperf-3.22-stream.json"];
    for name in TEXT_LOGS.into_iter().chain(json_logs) {
        let facts = |text: &str| {
            let mut document = import(text);
            for run in document["runs"].as_array_mut().unwrap() {
                run["source"]["line"].take();
                // A message that was wrapped is cut short.
                run["notes"] = column(&run["notes"], "/code");
            }
            document
        };
        let text = log(name);
        let expected = facts(&text);
        for (width, quote) in [(78, ""), (72, "> "), (70, ">>"), (64, "> > ")] {
            let found = facts(&wrapped(&text, width, quote));
            assert_eq!(found["systems"], expected["systems"], "{name} at {width}");
            let runs = found["runs"].as_array().unwrap();
            assert_eq!(runs.len(), expected["runs"].as_array().unwrap().len(), "{name} at {width}");
            for (index, run) in runs.iter().enumerate() {
                assert_eq!(*run, expected["runs"][index], "{name} at {width}");
            }
        }
    }
}

#[test]
fn rows_that_were_run_together_are_taken_apart() {
    let text = log("iperf-3.9-client.txt");
    assert_eq!(
        outline(&text.replace("  \n[", " [").replace("sender\n", "sender ")),
        outline(&text)
    );
}

#[test]
fn a_missing_banner_changes_no_figure() {
    let banners = ["onnecting to", "Accepted", "Server listening", "Reverse mode", "-----"];
    let names = TEXT_LOGS.into_iter().filter(|name| !name.contains("dual"));
    for name in names {
        let text = log(name);
        assert_eq!(outline(&without_lines(&text, &banners)), outline(&text), "{name}");
    }
}

#[test]
fn the_rows_of_many_tests_change_no_figure() {
    for name in ["lossy-2.1-client.txt", "lossy-3.9-server.txt", "parallel-2.1-client.txt"] {
        let text = log(name);
        let rows = text.lines().filter(|line| line.starts_with('[') && !line.contains("] local"));
        assert_eq!(outline(&Vec::from_iter(rows).join("\n")), outline(&text), "{name}");
    }
}

#[test]
fn clients_that_ran_side_by_side_are_told_apart_by_title() {
    let client = |title: &str, rate: u32| {
        [
            "Connecting to host 10.0.0.2, port 5201".to_owned(),
            format!("[  5] 0.00-1.00 sec 10.0 MBytes {rate} Mbits/sec 0 sender"),
            format!("[  5] 0.00-1.00 sec 10.0 MBytes {rate} Mbits/sec receiver"),
            String::new(),
            "iperf Done.".to_owned(),
        ]
        .map(|line| format!("Fri Dec 25 11:26:34 2026 {title}:  {line}\n"))
    };
    let mixed = client("s1", 83).into_iter().zip(client("s2", 84));
    let text: String = mixed.flat_map(|(first, second)| [first, second]).collect();
    assert_eq!(outline(&text), ["> 83.0M", "> 84.0M"]);
    assert_eq!(column(&import(&text)["systems"], "/label"), json!(["s1", "s2"]));
}

#[test]
fn a_run_that_both_ends_logged_is_one_run() {
    let cases = [
        // With --omit, only the server's log has the true count of the third run.
        (
            "lossy-3.9-@.txt",
            "> 500 450, < 523 471, > 500 472, < 523 450, > 20.2M, > 500 451, < 520 467",
        ),
        ("lossy-2.1-@.txt", "> 1003 903, > 1007 906, < 502 452"),
        ("parallel-2.1-@.txt", "> 40.9M, > 40.7M, > 21.0M, < 20.0M"),
    ];
    for (names, expected) in cases {
        let [client, server] = ["client", "server"].map(|end| log(&names.replace('@', end)));
        let desk = Desk::new();
        desk.write("both/client", &client).write("both/server", &server);
        desk.write("pasted", format!("Server output:\n{server}\nClient output:\n{client}"));
        desk.write("nat", server.replace("127.0.0.1 port 3", "192.0.2.1 port 1"));
        for files in ["both", "both/server both/client", "pasted", "both/client nat"] {
            let document = desk.json(&format!("report {files}"));
            assert_eq!(outline_of(&document).join(", "), expected, "{names}: {files}");
        }
    }
}

#[test]
fn the_servers_json_corrects_the_clients_loss() {
    let [client, server] = ["client", "server"].map(|end| log(&format!("lossy-3.9-{end}.json")));
    assert!(has_note(&import(&client)["runs"][2], "loss-includes-omitted"));
    let runs = &import(client + &server)["runs"];
    assert_eq!(column(runs, "/source/logged_by"), json!(vec!["both"; 7]));
    assert!((rate(&runs[2]) - 450.0).abs() < 5.0, "{:#}", runs[2]);
    assert!(!has_note(&runs[2], "loss-includes-omitted"));
}

#[test]
fn other_runs_with_equal_figures_stay_apart() {
    let server = log("lossy-3.9-server.txt");
    let other_ports = server.replace(" port 3", " port 1").replace(" port 4", " port 1");
    let other_ports = other_ports.replace("to 127.0.0.1 port 5", "to 127.0.0.1 port 1");
    assert_eq!(outline(&(log("lossy-3.9-client.txt") + &other_ports)).len(), 14);
}

#[test]
fn a_kernel_release_outranks_prose() {
    let run = log("iperf2-sum.log");
    let labels = |text: String| column(&import(text)["systems"], "/label");
    let sentences = [
        "here is what I got",
        "Hier die Ergebnisse",
        "Voici les résultats :",
        "Вот результаты",
        "这是升级内核之后的结果。",
        "结果如下：",
        "カーネルを更新した後の結果です",
        "Hallo\n\nDas ist seit gestern so langsam.",
    ];
    for prose in sentences {
        assert_eq!(labels(format!("{prose}\n6.1.0-9\n{run}")), json!(["6.1.0-9"]), "{prose}");
        assert_eq!(labels(format!("6.1.0-9\n{prose}\n{run}")), json!(["6.1.0-9"]), "{prose}");
    }
    let one_kernel = format!("with the firewall\n6.1.0\n{run}and then without\n6.1.0\n{run}");
    assert_eq!(labels(one_kernel), json!(["6.1.0", "6.1.0 (and then without)"]));
}
