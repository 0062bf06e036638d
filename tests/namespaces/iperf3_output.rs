//! What `xdpbench iperf3` prints, against what release 3.22 prints.

use std::collections::BTreeSet;
use std::{fs, thread};

use serde_json::Value;

use crate::bed::{FAR, Host, Pair};
use crate::iperf3::{OURS, run, serve, stock};
use crate::process::{Finished, Json};

/// The protocol does not carry these from the sender, and iperf3 prints 0 for them at the receiver.
const KNOWN_TO_THE_SENDER: [&str; 6] =
    ["max_snd_cwnd", "max_snd_wnd", "max_rtt", "min_rtt", "mean_rtt", "reorder"];

fn add_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_keys(item, path, keys)),
        Value::Object(object) => {
            let is_received = value["sender"] == false;
            for (key, inner) in object {
                if !(is_received && KNOWN_TO_THE_SENDER.contains(&key.as_str())) {
                    add_keys(inner, &format!("{path}/{key}"), keys);
                }
            }
        }
        _ => drop(keys.insert(path.into())),
    }
}

/// The keys of each event, and of the whole document.
fn keys(output: &Finished) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for value in serde_json::Deserializer::from_str(&output.stdout).into_iter::<Value>() {
        let value = value.unwrap();
        add_keys(&value, value["event"].as_str().unwrap_or(""), &mut keys);
    }
    keys
}

#[test]
fn json_and_its_stream_have_every_key_of_stocks() {
    let stock = stock("3.22");
    let check = |protocol: &str, layout: &str| {
        let pair = Pair::new();
        for shape in ["", "-R", "--bidir -P 2"] {
            let flags = format!("{protocol} {shape} -t 1 -T title --extra-data note");
            let [theirs, ours] = [stock.as_str(), OURS].map(|program| {
                let program = format!("{program} {layout}");
                run(&pair, &program, &program, &flags)
            });
            for (theirs, ours) in theirs.iter().zip(&ours) {
                let [theirs, ours] = [keys(theirs), keys(ours)];
                let missing = Vec::from_iter(theirs.difference(&ours));
                assert!(theirs.len() > 50 && missing.is_empty(), "{layout} {flags}: {missing:?}");
            }
        }
    };
    thread::scope(|scope| {
        for protocol in ["-b 1M", "-u"] {
            scope.spawn(|| check(protocol, "-J"));
            scope.spawn(|| check(protocol, "--json-stream --json-stream-full-output"));
        }
    });
}

#[test]
fn json_states_the_flags_and_the_peers_window() {
    let pair = Pair::new();
    pair.near.sysctl("ipv4/tcp_window_scaling", "0");
    pair.far.filter("output", "tcp sport 5201 tcp window set 4321");
    let flags = "-t 1 -b 80K -l 100 -i 0.5 --fq-rate 3M -T -title --extra-data 'a \"b\"' -J";
    let [client, server] =
        run(&pair, OURS, &format!("{} -J", stock("3.22")), flags).map(|end| end.json());
    assert_eq!(client.count("/intervals/0/streams/0/snd_wnd"), 4321);
    assert_eq!(client.number("/start/test_start/interval"), 0.5);
    for end in [client, server] {
        assert_eq!(end.count("/start/test_start/fqrate"), 3_000_000);
        assert_eq!([&end["title"], &end["extra_data"]], ["-title", "a \"b\""]);
    }
}

#[test]
fn decorated_text_has_stocks_lines_and_report_reads_it() {
    let pair = Pair::new();
    let stock = stock("3.22");
    let flags = "-n 1M -V -T left --timestamps='%Y|'";
    let [theirs, ours] = [stock.as_str(), OURS].map(|client| {
        let [client, _] = run(&pair, client, &stock, flags);
        client.stdout
    });
    let prefix = format!("{}|left:  ", pair.near.ok("date +%Y").stdout.trim());
    let first_words = |text: &str| -> BTreeSet<String> {
        let lines = text.lines().filter_map(|line| line.strip_prefix(&prefix));
        let words = lines.filter_map(|line| line.split_whitespace().next());
        words.filter(|word| !word.contains('|') && *word != "Linux").map(Into::into).collect()
    };
    assert!(ours.lines().all(|line| line.starts_with(&prefix)), "{ours}");
    assert_eq!(first_words(&ours), first_words(&theirs));

    for flags in ["-n 1M -V -T left --timestamps", "-n 1M --json-stream"] {
        let [client, _] = run(&pair, OURS, OURS, flags);
        let document = results::import::read(client.stdout.as_bytes(), "").unwrap();
        assert_eq!(document.runs[0].receiver.as_ref().unwrap().bytes, Some(1 << 20), "{flags}");
    }
}

#[test]
fn debugging_shows_the_control_connection_and_leaves_the_json_whole() {
    let [client, _] = run(&Pair::new(), OURS, OURS, "-n 1 -dJ --pacing-timer 200");
    let client = client.says("TestRunning").says("\"pacing_timer\":200");
    assert_eq!(client.json().count("/start/test_start/bytes"), 1);
}

#[test]
fn output_that_cannot_be_written_fails_the_command() {
    let Pair { near, far } = Pair::new();
    let client = format!("{OURS} -c {FAR} -n 1");
    for flags in
        ["-o /dev/full", "--logfile /dev/full", "-J >/dev/full", "--json-stream >/dev/full"]
    {
        let _server = serve(&far, OURS);
        near.run(&format!("sh -c '{client} {flags}'")).exits(1).says("No space left");
    }
    let server = serve(&far, &format!("{OURS} -o /dev/full"));
    near.ok(&client);
    server.finish().exits(1).says("No space left");
}

#[test]
fn a_client_that_measured_nothing_says_that_the_file_is_older() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "earlier").unwrap();
    let line = format!("{OURS} -c 127.0.0.1 -o {}", file.path().display());
    Host::new().run(&line).exits(1).says("still holds an earlier result");
    assert_eq!(fs::read_to_string(&file).unwrap(), "earlier");
}
