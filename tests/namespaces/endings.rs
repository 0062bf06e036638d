//! However a run ends, it does so long before its time, keeps its result and leaves nothing.

use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{self, ENGINES, FAR, Host, Pair};
use crate::process::{Json, Process, eventually};

/// A sender that is well under way, and would outlast every deadline.
fn sending(host: &Host, flags: &str) -> Process {
    let mut tx =
        host.spawn(&format!("xdpbench tx --to {FAR} -t 300 --json-stream --interval 50ms {flags}"));
    tx.wait_until("packets", |tx| tx.stream().iter().any(|line| line["sent"].as_u64() > Some(0)));
    tx
}

#[test]
fn a_signal_interrupts_a_sender_and_its_count_is_exact() {
    for (engine, signal) in ENGINES.into_iter().zip([Signal::INT, Signal::TERM].repeat(2)) {
        let Pair { near, far } = Pair::new();
        far.count_and_drop_udp();
        let tx = sending(&near, &format!("--engine {engine} --pps max"));
        let run = tx.stop(signal).exits(128 + signal.as_raw()).only_run();
        assert_eq!(run["status"], "interrupted");
        assert_eq!(run.count("/sender/packets"), far.frames_in(), "{engine}");
    }
}

#[test]
fn a_signal_is_the_normal_end_of_a_receiver() {
    let pair = Pair::new();
    for signal in [Signal::INT, Signal::TERM] {
        assert_eq!(pair.far.listen("").stop(signal).exits(0).only_run()["status"], "complete");
        assert!(pair.far.link()["xdp"].is_null());
    }
}

#[test]
fn sigkill_leaves_nothing_on_the_interface() {
    let Pair { near, far } = Pair::new();
    for _ in 0..2 {
        let rx = far.listen("--engine xdp-copy");
        let tx = sending(&near, "--engine xdp-copy --pps 1k");
        assert!(far.link()["xdp"].is_object());
        assert_eq!([tx, rx].map(|process| process.stop(Signal::KILL).code), [None, None]);
        let is_clean = || [&near, &far].iter().all(|host| host.link()["xdp"].is_null());
        assert!(eventually(|| is_clean().then_some(())).is_some());
    }
}

#[test]
fn a_closed_pipe_ends_the_run_and_the_result_is_saved() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display();
    let tx = format!("xdpbench tx --to {FAR} --pps 1k -t 90 --interval 50ms -o {path}");
    near.run(&format!("bash -o pipefail -c '{tx} | head -n 1'")).exits(128 + libc::SIGPIPE);
    let saved: Value = std::fs::read_to_string(&file).unwrap().parse().unwrap();
    assert_eq!(saved["runs"][0]["status"], "interrupted");
    assert_eq!(saved.count("/runs/0/sender/packets"), far.frames_in());
}

#[test]
fn nothing_more_is_counted_once_the_far_end_is_down() {
    let _lock = bed::lock_cpus();
    for engine in ENGINES {
        let Pair { near, far } = Pair::new();
        far.count_and_drop_udp();
        let tx = sending(&near, &format!("--engine {engine} --pps max"));
        far.ok("ip link set eth0 down");
        let run = tx.finish().exits(1).only_run();
        assert_eq!(run["status"], "failed");
        assert_eq!(run.count("/sender/packets"), far.frames_in(), "{engine}");
        assert!(run.note("link-lost").contains("far end went down"));
    }
}

#[test]
fn uncut_gso_counts_nothing_more_once_the_far_end_is_down() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    near.ok("ethtool -K eth0 tx on tx-udp-segmentation on");
    let tx = sending(&near, "--engine gso --batch 64 --pps max");
    far.ok("ip link set eth0 down");
    assert_eq!(tx.finish().exits(1).only_run().count("/sender/packets"), 64 * far.frames_in());
}

#[test]
fn a_vanishing_interface_ends_both_ends_and_keeps_their_counts() {
    for engine in ["mmsg", "xdp-copy"] {
        let Pair { near, far } = Pair::new();
        let rx = far.listen(&format!("--engine {engine}"));
        let tx = sending(&near, &format!("--engine {engine} --pps 1k"));
        let before = near.frames_out();
        near.ok("ip link delete eth0");
        for (process, end) in [(tx, "sender"), (rx, "receiver")] {
            let run = process.finish().exits(1).only_run();
            assert!(run.count(&format!("/{end}/packets")) >= before, "{run}");
            assert!(run.note("link-lost").contains("eth0"));
        }
    }
}

#[test]
fn fifty_runs_back_to_back_all_start() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    for _ in 0..50 {
        near.tx(&format!("--to {FAR} --engine xdp-copy --pps max --count 10"));
    }
    assert_eq!(far.frames_in(), 500);
    for _ in 0..50 {
        far.ok("xdpbench rx --iface eth0 --engine xdp-copy -t 1ms");
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_file_whole_and_the_result_on_standard_output() {
    let host = Host::new();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    let finished = host.run(&format!(
        "unshare --mount sh -c 'mount -t tmpfs -o size=1 full {folder} && cd {folder} || exit 99
        echo earlier > result.json
        xdpbench loopback --path lo --engine send --count 10 --json -o result.json
        status=$?; echo left: $(ls -A) $(cat result.json) >&2; exit $status'"
    ));
    let finished = finished.exits(1).says("No space left").says("left: result.json earlier\n");
    assert_eq!(finished.only_run().count("/receiver/packets"), 10);
}
