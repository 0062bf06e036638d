//! Expected figures are read off the logs.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn every_release_gives_the_figures_that_it_printed() {
    let logs = [
        // With --omit this client prints its own 7795 as received, but 128 KBytes arrived.
        (
            "iperf-3.9-client.txt",
            "> 31249 31249, > 195.0M, < 2594 2594, > 7808 7655, < 7815 7407, > 7795 8192, > interrupted, < 52.4M",
        ),
        (
            "iperf-3.9-server.txt",
            "> null 31249, > 195.0M, < 2594 null, > null 7655, < 7815 null, > null 8208, > interrupted, < 50.5M",
        ),
        (
            "iperf-3.22-client.txt",
            "> 31247 31247, > 191.0M, < 2508 2508, > 7815 7815, < 7821 7817, > 7810 7812, > interrupted, < 50.0M",
        ),
        ("iperf-3.22-decorated.txt", "> 7816 7816, > 7815 7815, > 78464 77440"),
        (
            "iperf-3.9-client.json",
            "> 31238 31238, > 192.5M, < 2598 2598, > 7806 7511, < 8080 7788, > 7811 7783, > interrupted",
        ),
        (
            "iperf-3.22-server.json",
            "> null 31259, > 200.5M, < 2504 null, > null 7815, < 7841 null, > null 7821, > interrupted",
        ),
        ("iperf-3.22-stream.json", "> 31253 31253, > 100.4M"),
        ("iperf-2.0-udp-server.txt", "> null 5247, > null 2629, > null 93"),
        ("iperf-2.1-udp-client.txt", "> 5246 5246, > 2628 2627, > 93 93"),
        ("iperf-2.1-dual-client.txt", "> 52.7M, < 52.4M, > 52.7M, < 52.4M, > interrupted"),
        ("iperf-2.1-dual-server.txt", "> 53.4M, < 51.9M, > 53.5M, < 52.2M, > 52.5M"),
        ("iperf-2.2-tcp-client.txt", "> 105.0M, > 105.0M, < 52.1M"),
    ];
    for (name, expected) in logs {
        assert_eq!(outline(&log(name)).join(", "), expected, "{name}");
    }
}

#[test]
fn the_rate_is_the_receivers_and_leaves_out_the_lost() {
    let run = &import(log("iperf-3.9-client.txt"))["runs"][3];
    assert_eq!(
        run["metric"],
        json!({ "name": "received_pps", "value": 7655.0, "better": "higher" })
    );
    assert_eq!(
        json!([run["receiver"]["lost"], run["receiver"]["jitter_ns"]]),
        json!([153, 11000.0])
    );
    assert_eq!(run["sender"]["lost"], Value::Null);
    assert_eq!(
        run["source"],
        json!({
            "tool": "iperf3", "line": 51,
            "logged_by": "client", "client_address": "127.0.0.1", "client_port": 50505,
        })
    );
}

#[test]
fn text_and_json_of_the_same_commands_are_alike() {
    let [text, json] =
        ["iperf-3.22-client.txt", "iperf-3.12-client.json"].map(|name| import(log(name)));
    for run in 0..7 {
        assert_eq!(text["runs"][run]["parameters"], json["runs"][run]["parameters"]);
    }
    assert_eq!(text["runs"][2]["parameters"]["bitrate"], 2_000_000);
    assert_eq!(json["runs"][3]["receiver"]["bytes"], 117_488);
}

#[test]
fn offloaded_datagrams_on_loopback_are_kept_apart() {
    let runs = &import(log("iperf-3.22-decorated.txt"))["runs"];
    assert_eq!(column(runs, "/sender/setup/segmented"), json!([null, null, false]));
}

/// Typed in the layout of iperf 3.1, which no current distribution packages.
const OLD_STYLE: &str = "\
$ iperf3 -c 10.0.0.2 -u -l 16 -b 20M -t 2
Connecting to host 10.0.0.2, port 5201
[  4] local 10.0.0.1 port 50000 connected to 10.0.0.2 port 5201
[ ID] Interval           Transfer     Bandwidth       Total Datagrams
[  4]   0.00-1.00   sec  1.53 MBytes  12.8 Mbits/sec  100000
[  4]   1.00-2.00   sec  1.53 MBytes  12.8 Mbits/sec  100000
- - - - - - - - - - - - - - - - - - - - - - - - -
[ ID] Interval           Transfer     Bandwidth       Jitter    Lost/Total Datagrams
[  4]   0.00-2.00   sec  3.05 MBytes  12.8 Mbits/sec  0.006 ms  5000/200000 (2.5%)
[  4] Sent 200000 datagrams

iperf Done.";

#[test]
fn the_one_summary_row_of_release_3_1_gives_both_ends() {
    assert_eq!(outline(OLD_STYLE), ["> 200000 195000"]);
    let headless: Vec<_> = OLD_STYLE.lines().filter(|line| !line.starts_with("Conn")).collect();
    let parameters = |text: &str| column(&import(text)["runs"], "/parameters");
    assert_eq!(parameters(&headless.join("\n")), parameters(OLD_STYLE));
}

#[test]
fn runs_are_labelled_by_the_heading_or_kernel_before_them() {
    let paste = format!(
        "Old Linux 7.5\n$ cloud create vm[root@vm ~]# uname -r\n3.10.0-862.el7.x86_64\n{OLD_STYLE}\n\
         Then we ran it once more, to be sure.\n{OLD_STYLE}New Linux\n\
         vm:~ # cat /proc/cmdline\nro quiet\n{OLD_STYLE}\n\
         ## Tuned\nme@vm:~$ uname -r\n6.1.0-9-amd64\n{OLD_STYLE}\n\
         me@vm:~$ uname -r\n6.12.1\n{OLD_STYLE}"
    );
    let document = import(paste);
    let (systems, runs) = (&document["systems"], &document["runs"]);
    assert_eq!(column(systems, "/label"), json!(["Old Linux 7.5", "New Linux", "Tuned", "6.12.1"]));
    let kernels = json!(["3.10.0-862.el7.x86_64", null, "6.1.0-9-amd64", "6.12.1"]);
    assert_eq!(column(systems, "/kernel"), kernels);
    assert_eq!(column(runs, "/sender/system"), json!([0, 0, 1, 2, 3]));
}

#[test]
fn a_summary_alone_is_read_with_a_note() {
    let text = log("iperf-3.9-client.txt");
    let rows = text.lines().filter(|line| line.ends_with("sender") || line.ends_with("receiver"));
    let rows = rows.take(2).collect::<Vec<_>>().join("\n");
    assert_eq!(outline(&format!("{rows}\n{rows}")), ["> 31249 31249"; 2]);
    assert_eq!(import(rows)["runs"][0]["notes"][0]["code"], "parameters-unknown");
}
