//! iperf3's flags are all taken, and do on the wire or in the kernel what they say.

use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;

use crate::bed::{FAR, FAR_V6, Host, PUNCTUAL, Pair, join};
use crate::iperf3::{OURS, run, serve, stock};
use crate::process::{Json, Process, eventually};

fn start_client(host: &Host, flags: &str) -> Process {
    let mut client = host.spawn(&format!("{OURS} -c {FAR} -t 300 -i 0.1 {flags}"));
    client.wait_until("interval", |client| client.stdout().contains("/sec"));
    client
}

#[test]
fn every_long_flag_of_stock_is_known_by_the_shortest_name_that_stock_takes() {
    let host = Host::new();
    let stock = stock("3.22");
    let help = host.ok(&format!("{stock} --help")).stdout;
    let words = help.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let mut flags: Vec<_> = words.filter(|word| word.starts_with("--")).collect();
    assert!(flags.len() > 60);
    flags.extend(["--bandwidth", "--linux-congestion", "--no-fq-socket-pacing"]);
    for flag in &flags {
        let is_unique =
            |name: &&str| flags.iter().all(|other| other == flag || !other.starts_with(name));
        let name = (3..flag.len()).map(|length| &flag[..length]).find(is_unique).unwrap_or(flag);
        // The flag may take the first --help for its value.
        assert!(
            !host.run(&format!("{stock} {name} --help --help")).stderr.contains("ambiguous"),
            "{name}"
        );
        let ours = host.run(&format!("{OURS} {name} --help --help"));
        assert!(!ours.stderr.contains("unexpected argument"), "{name}: {}", ours.stderr);
    }
    assert!(host.ok(&format!("{OURS} -v")).stdout.starts_with("iperf 3"));
}

#[test]
fn stocks_spellings_mean_the_same_here() {
    let pair = Pair::new();
    let stock = stock("3.22");
    let server = format!("{stock} -J");
    for flags in [
        "-t 1.0 --rev --band=1Mbit -l1KB -P 2.0 --forceflush --connect-timeout 25000",
        "-t1s -uR -6 -4 -S 4 --dscp af21 --fq-rate 1M --no-fq --rcv-timeout 40000",
        "-t 1.9 --dscp 10 -S 0X10 -u --gsro --dont-frag -b 1M/2 -l 200",
    ] {
        let [theirs, ours] = [stock.as_str(), OURS].map(|client| {
            let [_, server] = run(&pair, client, &server, flags);
            server.json()["start"]["test_start"].take()
        });
        assert_eq!(ours, theirs, "{flags}");
    }
}

#[test]
fn flags_show_in_the_packets() {
    let stock = stock("3.22");
    // The first ten bytes behind a TCP header with timestamps.
    let digits = "tcp doff 8 @th,256,80 0x30313233343536373839";
    let cases = [
        (FAR, "-u -P 2 --cport 45000 --engine mmsg", "udp sport 45001 udp length 108"),
        (FAR, "-P 2 --cport 45000", "tcp sport 45001"),
        (FAR, "-u --dscp af21", "udp length 108 ip dscp af21"),
        (FAR, "-u --dont-fragment --engine mmsg", "udp length 108 ip frag-off & 0x4000 != 0"),
        (FAR_V6, "-u -L 0x12345", "udp length 108 ip6 flowlabel 0x12345"),
        (FAR_V6, "-L 0x12345 -P 2", "meta l4proto tcp ip6 flowlabel 0x12345"),
        (FAR, "-u --repeating-payload", "udp length 108 @th,224,80 0x30313233343536373839"),
        (FAR, "-N --repeating-payload", digits),
        (FAR, "-N -Z --repeating-payload", digits),
    ];
    for (address, flags, rule) in cases {
        let Pair { near, far } = Pair::new();
        near.sysctl("ipv4/ip_no_pmtu_disc", "1");
        far.filter("input", &format!("{rule} counter"));
        let _server = serve(&far, &stock);
        near.ok(&format!("{OURS} -c {address} -l 100 -k 20 {flags}"));
        assert!(far.filtered() > 0, "{flags}");
    }
    let pair = Pair::new();
    pair.near.filter("input", &format!("{digits} counter"));
    run(&pair, &stock, OURS, "-R -l 100 -k 20 -Z --repeating-payload");
    assert!(pair.near.filtered() > 0);
}

#[test]
fn a_udp_receiver_that_skips_the_copy_counts_every_byte() {
    let [client, _] =
        run(&Pair::new(), OURS, &stock("3.22"), "-u -R -l 1000 -k 50 --skip-rx-copy -J");
    assert!(client.json().count("/end/sum_received/bytes") >= 50_000);
}

#[test]
fn a_tcp_burst_leaves_at_once() {
    let [client, _] = run(&Pair::new(), OURS, OURS, "-l 1000 -b 8k/20 -t 1 -J");
    assert_eq!(client.json().count("/end/sum_sent/bytes"), 20_000);
}

#[test]
fn sendfile_and_discarding_reads_count_every_byte() {
    for flags in ["-P 1", "-P 4"] {
        let flags = format!("{flags} -n 8M -Z --skip-rx-copy -J");
        let [client, _] = run(&Pair::new(), OURS, OURS, &flags);
        let client = client.json();
        assert_eq!(client.count("/end/sum_sent/bytes"), 8 << 20);
        assert_eq!(client.count("/end/sum_received/bytes"), 8 << 20);
    }
    // The kernel counts what `sendfile` moves in a process's wchar, and not what `send` does.
    let Pair { near, far } = Pair::new();
    let _server = serve(&far, &stock("3.22"));
    let mut client = start_client(&near, "-Z -b 100M");
    client.wait_until("sendfile", |client| {
        let io = fs::read_to_string(format!("/proc/{}/io", client.id())).unwrap();
        let written = io.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
        written.parse::<u64>().unwrap() > 5 << 20
    });
}

#[test]
fn batches_are_counted_as_datagrams_in_both_roles() {
    let stock = stock("3.22");
    for (client, server) in [(OURS, stock.as_str()), (&stock, OURS)] {
        for direction in ["", "-R"] {
            let pair = Pair::new();
            let file = tempfile::NamedTempFile::new().unwrap();
            let saving = |program: &str| match program {
                OURS => format!("{OURS} -o {}", file.path().display()),
                _ => program.into(),
            };
            let flags = format!("-u --gsro -l 100 -b 400K -t 1 -J {direction}");
            let [result, _] = run(&pair, &saving(client), &saving(server), &flags);
            let result = result.json();
            assert!(result.count("/end/sum_received/bytes") > 0, "{result}");
            assert_eq!(result.count("/end/sum_received/lost_packets"), 0, "{result}");
            assert!(fs::read_to_string(&file).unwrap().contains(r#""engine": "gso""#));
        }
    }
}

#[test]
fn socket_options_reach_the_kernel() {
    let Pair { near, far } = Pair::new();
    let _server = serve(&far, OURS);
    let _client = start_client(&near, "--bidir --fq-rate 8M --cntl-ka=3000/5/3");
    for host in [&near, &far] {
        assert_eq!(host.ok("ss -Htin").stdout.matches("/8000000bps").count(), 2);
    }
    assert!(near.ok("ss -Hton").stdout.contains("keepalive,49min"));
}

#[test]
fn timed_udp_keeps_to_the_fq_rate_on_a_socket() {
    let [client, _] = run(
        &Pair::new(),
        &format!("{PUNCTUAL} {OURS}"),
        &stock("3.22"),
        "-u -b 0 -l 100 -t 1 --fq-rate 80K -J",
    );
    let client = client.says("auto chose mmsg").says("--fq-rate");
    client.json().assert_within("/end/sum_sent/packets", 95.0..=101.0);
}

#[test]
fn a_udp_window_takes_a_socket_unless_af_xdp_is_named() {
    let pair = Pair::new();
    let [client, _] = run(&pair, OURS, OURS, "-u -k 10 -w 50K -J");
    assert_eq!(client.says("auto chose mmsg").json().count("/start/sndbuf_actual"), 100 << 10);
    let [client, _] = run(&pair, OURS, OURS, "-u -k 10 -w 50K -Z --engine xdp-copy");
    client.says("--window has no effect").says("--zerocopy is for TCP");
}

#[test]
fn a_named_interface_is_the_only_one_used() {
    let Pair { near, far } = Pair::new();
    join([(&near, "eth1"), (&far, "eth1")], 1, 1);
    near.ok("ip route add 10.0.0.2/32 via 10.0.1.2 dev eth1");
    far.filter("input", "iifname eth1 counter");
    let server = serve(&far, &stock("3.22"));
    for flags in ["%eth0", " --bind-dev eth0", " -B 10.0.0.1%eth0"] {
        for protocol in ["", "-u", "-u --engine mmsg"] {
            near.ok(&format!("{OURS} -c {FAR}{flags} -l 100 -k 10 {protocol}"));
        }
    }
    assert_eq!(far.filtered(), 0);
    near.run(&format!("{OURS} -c {FAR}%eth9")).exits(1).says("eth9");
    drop(server);

    let _server = serve(&far, &format!("{OURS} --bind-dev eth0"));
    near.run(&format!("{OURS} -c {FAR} -n 1")).exits(1).says("Connection refused");
    near.ok(&format!("{OURS} -c {FAR}%eth0 -u -R -k 10"));
}

#[test]
fn each_timeout_ends_its_own_wait() {
    let ends_early = |flags: &str, rule: &str, error: &str| {
        let Pair { near, far } = Pair::new();
        let _server = serve(&far, OURS);
        let client = start_client(&near, flags);
        far.filter("output", rule);
        client.finish().exits(1).says(error);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            ends_early(
                "-R -b 1M --cport 45000 --rcv-timeout 3000",
                "tcp dport 45000 drop",
                "idle timeout",
            );
        });
        scope.spawn(|| {
            ends_early(
                "-b 1M --cport 45000 --snd-timeout 3000",
                "tcp dport 45000 drop",
                "timed out",
            );
        });

        let Pair { near, far } = Pair::new();
        far.filter("input", "udp length > 12 drop");
        let server = serve(&far, &format!("{OURS} -1 --engine mmsg --rcv-timeout 300"));
        near.run(&format!("{OURS} -c {FAR} -u -t 300")).exits(1);
        server.finish().exits(1).says("idle timeout");

        far.filter("input", "tcp dport 5201 drop");
        let started = Instant::now();
        near.run(&format!("{OURS} -c {FAR} --connect-timeout 200")).exits(1).says("timed out");
        assert!(started.elapsed() < Duration::from_secs(25));
    });
}

#[test]
fn an_idle_server_restarts_or_exits() {
    let host = Host::new();
    host.ok(&format!("{OURS} -s -1 --idle-timeout 1"));
    let mut server = serve(&host, &format!("{OURS} -V --idle-timeout 1"));
    server.wait_until("restart", |server| server.stdout().contains("restarting"));
    let client = format!("{OURS} -c 127.0.0.1 -b 1M -t 2");
    // The port is closed for a moment in each restart.
    eventually(|| (host.run(&client).code == Some(0)).then_some(())).expect("it still serves");
    server.stop(Signal::TERM).exits(0);
}

#[test]
fn a_daemon_listens_once_the_command_returns_and_keeps_a_pid_file() {
    let host = Host::new();
    let folder = tempfile::tempdir().unwrap();
    let [pid_file, log] = ["pid", "log"].map(|name| folder.path().join(name));
    // The timeout ends the daemon if the test fails.
    let line = format!(
        "{OURS} -s -D -1 --idle-timeout 60 -I {} --logfile {}",
        pid_file.display(),
        log.display()
    );
    let owner = host.enter(|| TcpListener::bind("[::]:5201")).unwrap();
    host.run(&line).exits(1).says("cannot listen");
    drop(owner);

    // Another test's child may hold a copy of the socket for a moment.
    eventually(|| (host.run(&line).code == Some(0)).then_some(())).expect("the daemon starts");
    let pid = fs::read_to_string(&pid_file).unwrap();
    assert!(host.ok("ss -Hltnp").stdout.contains(&format!("pid={pid},")));
    host.run(&format!("{line} -p 5202")).exits(1).says("still running");
    host.ok(&format!("{} -c 127.0.0.1 -u -t 1", stock("3.22")));
    eventually(|| (!pid_file.exists()).then_some(())).expect("the file is removed");
    assert!(fs::read_to_string(&log).unwrap().contains("receiver"));
}
