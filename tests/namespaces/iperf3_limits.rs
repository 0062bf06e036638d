//! The limits of `iperf3 -s` hold on the wire, and a test that they cut short keeps its counts.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{FAR, Pair};
use crate::iperf3::{OURS, serve, stock, with_each_release};
use crate::process::Json;

#[test]
fn requests_that_hide_their_frames_are_refused() {
    for flags in [
        "-R -b 80k -P 128 -l 1M",
        "-b 80k -P 128 -l 1M",
        "-R -b 1M -l 1M",
        "-R -b 1M/50 -l 1400 -P 9",
        "-R -b 5M -l 1400 -M 100",
        "-R -b 1M -l 10 -N",
        "--bidir -b 8M -l 1400",
        "-u -R -b 500M -l 65000",
        "-u -b 500M -l 65000",
        "-u -R -b 1M/50 -l 65000",
    ] {
        let Pair { near, far } = Pair::new();
        let server = serve(&far, &format!("{OURS} --max-pps 1000 -1"));
        near.run(&format!("{} -c {FAR} -t 1 {flags}", stock("3.22")))
            .exits(1)
            .says("total required");
        server.finish().says("--max-pps");
        assert!(far.frames_out() < 1000, "{flags}: {}", far.frames_out());
    }
}

#[test]
fn a_request_within_the_limit_runs() {
    let Pair { near, far } = Pair::new();
    let _server = serve(&far, &format!("{OURS} --max-pps 1000"));
    for flags in
        ["-R -b 5M", "-b 1M -l 1400 -P 3", "-u -R -b 10M -l 65000", "-u -R -b 8K -l 200 -P 128"]
    {
        let client = near.ok(&format!("{} -c {FAR} -t 1 -J {flags}", stock("3.22")));
        assert!(client.json().count("/end/sum_received/bytes") > 0, "{flags}");
    }
}

#[test]
fn data_that_waited_for_a_stalled_end_does_not_leave_at_once() {
    let check = |stalls_server: bool| {
        let Pair { near, far } = Pair::new();
        far.ok("ip link set eth0 gso_max_segs 1");
        far.sysctl("ipv4/tcp_wmem", "4000000 4000000 4000000");
        let mut server = serve(&far, &format!("{OURS} --max-pps 1000"));
        let mut client = near.spawn(&format!("{OURS} -c {FAR} -R -t 300 -i 0.1 -b 10M -l 1448"));
        client.wait_until("interval", |client| client.stdout().contains("/sec"));
        let stalled = if stalls_server { &mut server } else { &mut client };
        stalled.pause();
        thread::sleep(Duration::from_secs(3));

        let started = Instant::now();
        let before = far.frames_out();
        stalled.signal(Signal::CONT);
        thread::sleep(Duration::from_millis(500));
        let frames = far.frames_out() - before;
        let seconds = started.elapsed().as_secs_f64();
        assert!(frames as f64 <= 1000.0 * seconds + 150.0, "{frames} frames in {seconds} s");
        client.wait_until("more data", |_| far.frames_out() > before + frames + 100);
    };
    thread::scope(|scope| {
        scope.spawn(|| check(true));
        check(false);
    });
}

/// The request is within the limit at the control connection's MSS.
#[test]
fn small_segments_that_the_request_does_not_mention_are_found() {
    let small_mss = "tcp flags syn tcp sport 45000 tcp option maxseg size set 100";
    let small_window = "tcp sport 45000 tcp flags & syn == 0 tcp window set 100";
    for rule in [small_mss, small_window] {
        let Pair { near, far } = Pair::new();
        near.sysctl("ipv4/tcp_window_scaling", "0");
        near.filter("output", rule);
        let server = serve(&far, &format!("{OURS} --max-pps 1000 -1"));
        near.run(&format!("{OURS} -c {FAR} -R -t 30 -b 10M -l 1400 --cport 45000"))
            .exits(1)
            .says("total required");
        server.finish().says("--max-pps");
    }
}

#[test]
fn a_test_that_is_cut_short_says_so_and_keeps_both_counts() {
    let check = |client: &str, flags: &str| {
        let Pair { near, far } = Pair::new();
        let file = tempfile::NamedTempFile::new().unwrap();
        let server = serve(&far, &format!("{OURS} --max-time 1 -1 -o {}", file.path().display()));
        let client = near.run(&format!("{client} -c {FAR} -l 1000 -b 800K -n 1G {flags}")).exits(1);
        server.finish().exits(1).says("--max-time");
        let result: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
        let run = &result["runs"][0];
        assert!(run.note("cut-short").contains("--max-time"));
        assert!(run.count("/sender/bytes") > 0 && run.count("/receiver/bytes") > 0, "{run}");
        (client, run.clone())
    };
    for flags in ["", "-u", "-R", "-u -R"] {
        let (client, run) = check(OURS, &format!("{flags} -J"));
        let client = client.says("server test duration expired").json();
        assert_eq!(client.count("/end/sum_sent/bytes"), run.count("/sender/bytes"));
        assert_eq!(client.count("/end/sum_received/bytes"), run.count("/receiver/bytes"));
        with_each_release(|stock| drop(check(stock, flags)));
    }
}

#[test]
fn iperf3s_own_limits_refuse_and_stop_tests() {
    let Pair { near, far } = Pair::new();
    let _server =
        serve(&far, &format!("{OURS} --server-bitrate-limit 1M/0.2 --server-max-duration 40"));
    near.ok("tc qdisc add dev eth0 root tbf rate 20mbit burst 20k limit 50k");
    for client in [OURS, &stock("3.22")] {
        let ask = |flags: &str| near.run(&format!("{client} -c {FAR} {flags}"));
        ask("-u -b 600K -P 2 -t 1").exits(1).says("total required bandwidth");
        ask("-t 40").exits(1).says("total required bandwidth");
        ask("-b 1K -t 39 -O 2").exits(1).says("requested duration exceeds");
        ask("-b 1K -n 1").exits(1).says("requested duration exceeds");
        ask("-u -b 50K -l 100 -t 1").exits(0);
    }
}
