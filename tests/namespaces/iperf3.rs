//! `xdpbench iperf3` against real releases, which `scripts/setup test` provides.

use std::{fs, thread};

use serde_json::Value;

use crate::bed::{FAR, FAR_V6, Host, Pair, UNPRIVILEGED, cached};
use crate::process::{Finished, Json, Process};

pub const OURS: &str = "xdpbench iperf3";

pub fn stock(release: &str) -> String {
    let program = cached(&format!("iperf3/{release}")).join("run/iperf3");
    format!("{} --forceflush", program.display())
}

/// Runs `check` for all releases at once.
pub fn with_each_release(check: impl Fn(&str) + Sync) {
    thread::scope(|scope| {
        for release in ["3.9", "3.12", "3.22"] {
            let check = &check;
            scope.spawn(move || check(&stock(release)));
        }
    });
}

pub fn serve(host: &Host, program: &str) -> Process {
    let mut server = host.spawn(&format!("{program} -s"));
    server.wait_until("listening", |_| !host.ok("ss -Hltn sport = 5201").stdout.is_empty());
    server
}

/// Both ends' output, the client's first.
pub fn run(pair: &Pair, client: &str, server: &str, flags: &str) -> [Finished; 2] {
    let server = serve(&pair.far, &format!("{server} -1"));
    [pair.near.ok(&format!("{client} -c {FAR} {flags}")), server.finish().exits(0)]
}

/// For each row of the summary: its transfer, its lost/total datagrams if UDP, and its role.
fn totals(output: &str) -> Vec<String> {
    let rows = output.lines().filter(|line| line.ends_with("sender") || line.ends_with("receiver"));
    let total = |row: &str| {
        let words: Vec<_> = row.split_once(" sec ").unwrap().1.split_whitespace().collect();
        let datagrams = if words[5..].contains(&"ms") { words[6] } else { "" };
        format!("{} {} {datagrams} {}", words[0], words[1], words.last().unwrap())
    };
    rows.map(total).collect()
}

/// The streams in the results that a stock server with `--debug` sent. From release 3.16 its
/// threads go on counting after it has made its own summary, so that may show less.
fn streams_in_results(server: &Finished) -> Vec<Value> {
    let (_, rest) = server.stdout.split_once("send_results\n").unwrap();
    let results: Value =
        serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap();
    results["streams"].as_array().unwrap().clone()
}

/// Runs `check` for TCP and UDP in each direction, with the flags and the server's role.
fn with_each_shape(check: impl Fn(&str, &str)) {
    for protocol in ["-b 14M", "-u -l 100 -b 80K"] {
        for streams in ["-P 1", "-P 3"] {
            check(&format!("{protocol} {streams} -t 1"), "receiver");
            check(&format!("{protocol} {streams} -t 1 -R"), "sender");
        }
    }
}

fn agree_on_totals(client: &str, server: &str) {
    let pair = Pair::new();
    with_each_shape(|flags, role| {
        let [at_client, at_server] = run(&pair, client, server, flags).map(|end| end.stdout);
        let shown = format!("{client} {flags}\n{at_client}\n{server}\n{at_server}");
        let of_server =
            |output| Vec::from_iter(totals(output).into_iter().filter(|row| row.ends_with(role)));
        let rows = of_server(&at_server);
        assert_eq!(rows.len(), if flags.contains("-P 3") { 4 } else { 1 }, "{shown}");
        assert_eq!(rows, of_server(&at_client), "{shown}");
        for row in totals(&at_client) {
            assert!(
                !row.starts_with("0.00") && (!row.contains('/') || row.contains(" 0/")),
                "{shown}"
            );
        }
    });
}

#[test]
fn our_client_and_stock_servers_without_threads_print_the_same_totals() {
    thread::scope(|scope| {
        for release in ["3.9", "3.12"] {
            scope.spawn(|| agree_on_totals(OURS, &stock(release)));
        }
    });
}

#[test]
fn our_client_gives_the_totals_that_a_stock_server_with_threads_sent() {
    let pair = Pair::new();
    let server = format!("{} -d", stock("3.22"));
    with_each_shape(|flags, role| {
        let [client, server] = run(&pair, OURS, &server, &format!("{flags} -J"));
        let (client, streams) = (client.json(), streams_in_results(&server));
        let shown = format!("{flags}\n{client}\n{streams:?}");
        let sum = |key| streams.iter().map(|stream| stream.count(key)).sum::<u64>();
        let total = &client["end"][if role == "sender" { "sum_sent" } else { "sum_received" }];
        assert!(sum("/bytes") > 0, "{shown}");
        assert_eq!(total.count("/bytes"), sum("/bytes"), "{shown}");
        if flags.starts_with("-u") {
            assert_eq!(total.count("/packets"), sum("/packets"), "{shown}");
            assert_eq!(client.count("/end/sum_received/lost_packets"), 0, "{shown}");
        }
    });
}

#[test]
fn stock_clients_and_our_server_print_the_same_totals() {
    with_each_release(|stock| agree_on_totals(stock, OURS));
}

#[test]
fn stock_receivers_find_only_the_loss_that_the_path_has() {
    with_each_release(|stock| {
        let pair = Pair::new();
        // The first of every ten, so that none is after the last to arrive.
        pair.far.filter("input", "udp length 24 numgen inc mod 10 == 0 counter drop");
        let engines = ["xdp-copy", "mmsg", "gso"].into_iter();
        for (engine, counter) in
            engines.flat_map(|engine| [(engine, ""), (engine, "--udp-counters-64bit")])
        {
            let flags = format!("-u -l 16 -b 100K -k 100 --engine {engine} {counter}");
            let before = pair.far.filtered();
            let [client, _] = run(&pair, OURS, stock, &flags);
            assert_eq!(pair.far.filtered() - before, 10);
            let rows = totals(&client.stdout);
            assert_eq!(rows[0], "1.56 KBytes 0/100 sender", "{flags}");
            // A server that is kept waiting for a CPU may miss the last few.
            let (lost, highest) = rows[1].split(' ').nth(2).unwrap().split_once('/').unwrap();
            let highest: u64 = highest.parse().unwrap();
            assert!(highest > 0 && lost == highest.div_ceil(10).to_string(), "{flags}: {rows:?}");
        }
    });
}

#[test]
fn our_receivers_count_what_a_stock_sender_lost_on_the_way() {
    let pair = Pair::new();
    // iperf3's 64-bit sequence number is 128 bits into the UDP datagram.
    let rule = "udp length 108 @th,128,64 { 1, 5, 6 } drop";
    let chain = format!("type filter hook egress device eth0 priority 0; {rule}");
    pair.near.ok(&format!("nft 'table netdev wire {{ chain out {{ {chain}; }}; }}'"));
    for engine in ["xdp-copy", "mmsg", "send", "gso"] {
        let server = format!("{OURS} -J --engine {engine}");
        let flags = "-u -l 100 -b 100K -P 2 -t 1 --udp-counters-64bit -J";
        let [client, server] = run(&pair, &stock("3.12"), &server, flags).map(|end| end.json());
        let sent = client.count("/end/sum_sent/packets");
        for end in [client, server] {
            assert_eq!(end.count("/end/sum_received/lost_packets"), 6, "{engine}");
            assert_eq!(end.count("/end/sum_received/bytes"), 100 * (sent - 6), "{engine}");
        }
    }
}

#[test]
fn both_directions_at_once_and_omitted_time_work_in_both_roles() {
    let stock = stock("3.22");
    let totals = |end: &Value| {
        ["/end/sum_received/bytes", "/end/sum_sent_bidir_reverse/bytes"].map(|key| end.count(key))
    };
    let check = |client: &str, server: &str, protocol: &str| {
        let flags = format!("{protocol} --bidir -P 2 -O 1 -t 1 -S 0x20 -J --get-server-output");
        let [client, at_server] = run(&Pair::new(), client, &format!("{server} -J -d"), &flags);
        let client = client.json();
        let expected = if server == OURS {
            totals(&at_server.json())
        } else {
            let streams = streams_in_results(&at_server);
            [&streams[..2], &streams[2..]]
                .map(|direction| direction.iter().map(|stream| stream.count("/bytes")).sum())
        };
        assert!(!expected.contains(&0), "{}", at_server.stdout);
        assert_eq!(totals(&client), expected, "{client}\n{}", at_server.stdout);
        assert_eq!(client["intervals"][0]["sum"]["omitted"], true);
        assert_eq!(client.count("/server_output_json/start/test_start/tos"), 0x20);
    };
    thread::scope(|scope| {
        for protocol in ["-u -b 1M", "-b 10M -N -M 1000 -C reno -w 64K"] {
            scope.spawn(|| check(OURS, &stock, protocol));
            scope.spawn(|| check(&stock, OURS, protocol));
        }
    });
}

#[test]
fn drops_in_the_omitted_time_are_not_subtracted_from_the_measured_packets() {
    let Pair { near, far } = Pair::new();
    let _server = serve(&far, &format!("{OURS} --engine mmsg"));
    // The sender's veth drops frames that exceed the far end's MTU.
    far.ok("ip link set eth0 mtu 1280");
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = "-u -l 1400 -b 2M -O 5 -t 1 --engine xdp-copy -J";
    let mut client = near.spawn(&format!("{OURS} -c {FAR} {flags} -o {}", file.path().display()));
    client.wait_until("drops", |_| near.link().count("/stats64/tx/dropped") >= 10);
    far.ok("ip link set eth0 mtu 1500");

    let measured_bytes = client.finish().exits(0).json().count("/end/sum_sent/bytes");
    let result: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    assert!(measured_bytes > 0);
    assert_eq!(result.count("/runs/0/sender/packets"), measured_bytes / 1400, "{result}");
    assert_eq!(result.count("/runs/0/sender/dropped"), 0, "{result}");
}

#[test]
fn a_stock_client_gets_all_the_bytes_that_it_waits_for() {
    // Release 3.9 never ends such a test, even against itself.
    for release in ["3.12", "3.22"] {
        let [client, _] = run(&Pair::new(), &stock(release), OURS, "-R -n 1M -P 3 -J");
        assert!(client.json().count("/end/sum_received/bytes") >= 1 << 20);
    }
}

#[test]
fn auto_takes_af_xdp_and_falls_back_on_standard_error_alone() {
    let pair = Pair::new();
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("result.json");
    let _server = serve(&pair.far, OURS);
    pair.near.ok("nft flush ruleset");
    for (prefix, engine) in [("", "xdp-copy"), (UNPRIVILEGED, "mmsg")] {
        let flags = format!("-c {FAR_V6} -6 -u -l 16 -b 0 -k 1000 -J -o {}", saved.display());
        let client =
            pair.near.ok(&format!("{prefix} {OURS} {flags}")).says(&format!("auto chose {engine}"));
        assert_eq!(client.json().count("/end/sum_received/bytes"), 16_000);
        let result: Value = serde_json::from_slice(&fs::read(&saved).unwrap()).unwrap();
        assert_eq!(result["runs"][0]["sender"]["engine"], engine);
        assert_eq!(result.count("/runs/0/sender/packets"), 1000);
        assert_eq!(result.count("/runs/0/receiver/packets"), 1000);
        assert!(result["runs"][0]["sender"]["cost"]["syscalls_per_packet"].as_f64() > Some(0.0));
    }
}

#[test]
fn report_reads_our_text_and_json_and_result() {
    let host = Host::new();
    let folder = tempfile::tempdir().unwrap();
    let _server = serve(&host, OURS);
    let cases = [("-u -l 100 -k 90 -P 2", 9000), ("-n 1M", 1 << 20), ("-n 1M -R -P 2", 1 << 20)];
    for (index, (flags, bytes)) in cases.into_iter().enumerate() {
        let [text, json, result] = ["txt", "json", "result"]
            .map(|kind| format!("{}/{index}.{kind}", folder.path().display()));
        host.ok(&format!("{OURS} -c 127.0.0.1 {flags} -f k --logfile {text}"));
        host.ok(&format!("{OURS} -c 127.0.0.1 {flags} -J --logfile {json} -o {result}"));
        for file in [text, json, result] {
            let document = results::import::read(&fs::read(&file).unwrap(), "").unwrap();
            let [run] = &document.runs[..] else { panic!("{document:?}") };
            assert_eq!(run.status, results::record::Status::Complete, "{run:?}");
            assert_eq!(run.receiver.as_ref().unwrap().bytes, Some(bytes), "{file}: {run:?}");
            let costs =
                run.sender.iter().chain(&run.receiver).filter_map(|end| end.cost_per_unit());
            assert_eq!(costs.count(), usize::from(file.ends_with("result")), "{file}: {run:?}");
            host.ok(&format!("xdpbench report {file}"));
        }
    }
}

/// The addresses are globally routable, though here they are only the test hosts'.
#[test]
fn udp_flows_between_global_addresses_once_the_server_allows_it() {
    let Pair { near, far } = Pair::new();
    near.ok("ip address add 172.32.0.1/24 dev eth0");
    far.ok("ip address add 172.32.0.2/24 dev eth0");
    let _server = serve(&far, &format!("{OURS} --allow 172.32.0.1"));
    let client = near.ok(&format!("{OURS} -c 172.32.0.2 -u -l 16 -k 100 -J"));
    assert_eq!(client.json().count("/end/sum_received/bytes"), 1600);
}

#[test]
fn a_slow_last_acknowledgement_stretches_no_interval() {
    let pair = Pair::new();
    // What the socket takes in the second of the test needs two more to leave.
    pair.near.ok("tc qdisc add dev eth0 root tbf rate 400kbit burst 4k limit 200k");
    let [client, server] = run(&pair, OURS, &format!("{OURS} -J -i 0.5"), "-t 1 -w 100K -i 0.5 -J")
        .map(|end| end.json());
    let ends = |result: &Value| -> Vec<f64> {
        result["intervals"]
            .as_array()
            .unwrap()
            .iter()
            .map(|interval| interval["sum"]["end"].as_f64().unwrap())
            .collect()
    };
    assert_eq!(
        ends(&client).last().copied(),
        client["end"]["sum_sent"]["end"].as_f64(),
        "{client}"
    );
    assert!(ends(&client).len() <= 2 && ends(&server).len() >= 4, "{client}\n{server}");
}
