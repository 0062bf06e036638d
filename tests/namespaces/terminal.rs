//! What measuring commands show, on a terminal and in a pipe.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::bed::{self, FAR, Host, Pair};
use crate::process::Json;

const BOLD: &str = "\x1b[1m";

/// What a terminal of 80 columns is sent.
fn on_terminal(host: &Host, environment: &str, arguments: &str) -> String {
    let script = tempfile::NamedTempFile::new().unwrap();
    let command = format!(
        "stty cols 80 rows 40; {environment} {} {arguments}",
        env!("CARGO_BIN_EXE_xdpbench")
    );
    fs::write(&script, command).unwrap();
    let terminal = "env -u COLUMNS -u NO_COLOR TERM=xterm SHELL=/bin/sh script -qec";
    host.ok(&format!("{terminal} '. {}' /dev/null", script.path().display())).stdout
}

#[track_caller]
fn assert_fits(screen: &str) {
    // A progress bar fits itself, and moves the cursor in place of ending its line.
    let lines = screen.replace('\r', "\n");
    let plain = console::strip_ansi_codes(&lines);
    assert!(
        plain
            .lines()
            .filter(|line| !line.contains(['█', '░']))
            .all(|line| line.chars().count() <= 80),
        "{plain}"
    );
}

#[test]
fn a_run_shows_its_cores_in_place_and_ends_with_its_result_in_colour() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let tx = format!("tx --peer {FAR} --pps 2k -t 1.5 --cpus {}", bed::cpus()[0]);
    let screen = on_terminal(&near, "", &tx);
    assert_fits(&screen);
    assert!(
        screen.contains(&format!("sending   CPU {} ", bed::cpus()[0]))
            && !screen.contains("0.00-1.00 s"),
        "{screen}"
    );
    let last = screen.lines().last().unwrap();
    assert!(last.contains(BOLD) && last.contains("kpps received"), "{screen}");
    assert!(screen.contains("on the wire"), "{screen}");

    let plain = on_terminal(&near, "NO_COLOR=1", &format!("tx --peer {FAR} --pps 2k --count 9"));
    assert!(!plain.contains(BOLD), "{plain}");
}

#[test]
fn loopback_doctor_and_help_fit_and_the_uncut_figure_is_withheld() {
    let _lock = bed::lock_cpus();
    let host = Host::new();
    let loopback = on_terminal(&host, "NO_COLOR=1", "loopback -t 0.05");
    let has_row = loopback.lines().any(|line| line.split_whitespace().take(2).eq(["lo", "gso"]));
    assert!(!has_row && loopback.contains("gso is left out on lo"), "{loopback}");
    assert!(!loopback.contains("is unavailable:") && loopback.contains("xdp-zerocopy; --verbose"));
    assert!(loopback.lines().last().unwrap().starts_with("Highest: "), "{loopback}");
    assert_fits(&loopback);
    for arguments in
        ["doctor", "--help", "tx --help", "mitigations --help", "suite -t 0.05 --bitrate 1M"]
    {
        assert_fits(&on_terminal(&host, "", arguments));
    }
}

#[test]
fn quiet_has_only_the_result_and_a_sweep_has_one_table() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let tx = |flags: &str| near.ok(&format!("xdpbench tx --peer {FAR} --count 100 {flags}"));
    let quiet = tx("--pps 2k --quiet");
    assert!(
        quiet.stdout.lines().count() == 1
            && quiet.stdout.ends_with("pps received\n")
            && quiet.stderr.is_empty()
    );
    assert!(
        !tx("--pps 2k").stdout.contains("system calls")
            && tx("--pps 2k --verbose").stdout.contains("system calls")
    );

    let sweep = tx("--pps 2k,4k -l 16,64").stdout;
    assert_eq!(sweep.lines().filter(|line| line.contains("  received  ")).count(), 1, "{sweep}");
    assert!(!sweep.contains("packets in") && !sweep.contains('\x1b'), "{sweep}");
}

#[test]
fn a_stream_has_what_monitoring_needs() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    let lines = |command: &str| {
        let line = format!(
            "xdpbench {command} --peer {FAR} -t 0.6 --interval 0.2 --label here --json-stream"
        );
        let stdout = near.ok(&line).stdout;
        let mut lines: Vec<serde_json::Value> =
            stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let run = lines.pop().unwrap()["runs"][0].take();
        (lines, run)
    };
    // A flood's last batch always ends after the time is up.
    for (command, end) in [("tx --pps max --engine send", "sender"), ("tx --pps 2k -R", "receiver")]
    {
        let (intervals, run) = lines(command);
        let cores =
            intervals.iter().flat_map(|line| line[format!("{end}_cores")].as_array().unwrap());
        assert_eq!(
            cores.map(|core| core.count("/packets")).sum::<u64>(),
            run[end].count("/packets")
        );
    }
    let (intervals, run) = lines("tx --pps 2k");
    for line in &intervals {
        assert!(line["label"] == "here" && line["asked_pps"] == 2000.0, "{line}");
        assert!(line["time"].as_str() > run["started"].as_str(), "{line}");
    }
    for command in ["rtt --pps 2k", "rtt --pps 2k --tcp"] {
        let (intervals, run) = lines(command);
        let possible = 0.9 * run.number("/latency/min_ns")..=1.1 * run.number("/latency/max_ns");
        assert!(
            ["p50_ns", "p99_ns"]
                .iter()
                .all(|key| possible.contains(&intervals[0].number(&format!("/latency/{key}"))))
        );
    }
}

#[test]
fn under_sudo_new_files_are_the_users_and_roots_stay_roots() {
    let host = Host::new();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let sudo = |arguments: String| {
        host.ok(&format!("env SUDO_UID=1234 SUDO_GID=567 xdpbench {arguments}"))
    };
    fs::write(path("old.html"), "").unwrap();
    sudo(format!("loopback --path lo --engine mmsg --pps 10k --count 500 -o {}", path("new.json")));
    sudo(format!(
        "report {} --html {} --svg {}",
        path("new.json"),
        path("old.html"),
        path("charts")
    ));
    let owners = ["new.json", "charts", "charts/01-peak-pps.svg", "old.html"].map(|name| {
        let metadata = fs::metadata(path(name)).unwrap();
        (metadata.uid(), metadata.gid())
    });
    assert_eq!(owners, [(1234, 567), (1234, 567), (1234, 567), (0, 0)]);
}
