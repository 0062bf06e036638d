//! Workers, queues, and the record of what was obtained.

use std::fs;

use serde_json::json;

use crate::bed::{self, FAR, Host, Pair};
use crate::process::{Json, Process};

/// The frames that each of eth0's first queues gave its XDP program.
fn frames_by_queue<const N: usize>(host: &Host) -> [u64; N] {
    let statistics = host.ok("ethtool -S eth0").stdout;
    std::array::from_fn(|queue| {
        let name = format!("rx_queue_{queue}_xdp_packets: ");
        statistics.lines().find_map(|line| line.trim().strip_prefix(&name)?.parse().ok()).unwrap()
    })
}

/// Whether the kernel shows huge pages in a mapping for which the process asked for them.
fn has_huge_pages(process: &Process) -> bool {
    let smaps = fs::read_to_string(format!("/proc/{}/smaps", process.id())).unwrap();
    let mut has_transparent_pages = false;
    for line in smaps.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[0] {
            "AnonHugePages:" => has_transparent_pages = words[1] != "0",
            // A mapping's last line. `ht` is MAP_HUGETLB, and `hg` is MADV_HUGEPAGE.
            "VmFlags:" if words.contains(&"ht") => return true,
            "VmFlags:" if words.contains(&"hg") && has_transparent_pages => return true,
            _ => {}
        }
    }
    false
}

#[test]
fn workers_send_on_their_own_queues_and_a_receiver_covers_all() {
    let Pair { near, far } = Pair::with_queues(4);
    let [first, second] = bed::cpus();
    let rx = far.listen("--engine xdp-copy");
    let sent =
        near.tx(&format!("--to {FAR} --cpus {first},{second} --queues 1,3 --pps 20k --count 1001"));
    assert_eq!(frames_by_queue(&far), [0, 501, 0, 500]);
    let workers = sent["sender"]["workers"].as_array().unwrap().iter();
    let workers: Vec<_> =
        workers.map(|worker| json!([worker["cpu"], worker["queue"], worker["packets"]])).collect();
    assert_eq!(workers, [json!([first, 1, 501]), json!([second, 3, 500])]);
    let run = rx.drain().exits(0).only_run();
    assert_eq!(run.count("/receiver/packets"), 1001);
    assert_eq!(run.sum("/receiver/workers", "packets"), 1001);
}

#[test]
fn a_worker_is_pinned_to_its_cpu() {
    let pair = Pair::new();
    for cpu in bed::cpus() {
        let threads = pair.far.listen(&format!("--cpus {cpu}")).threads();
        let worker = threads.iter().find(|status| status.contains("xdpbench-rx")).unwrap();
        assert!(worker.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{worker}");
    }
}

#[test]
fn all_workers_means_no_more_than_there_are_queues() {
    let pair = Pair::new();
    let run = pair.near.tx(&format!("--to {FAR} --workers all --pps max --count 10"));
    assert_eq!(run["sender"]["engine"], "xdp-copy");
    assert_eq!(run["sender"]["workers"].as_array().unwrap().len(), 1);
    assert_eq!(run["parameters"]["all_workers"], true);
}

#[test]
fn packets_on_a_queue_that_was_left_out_are_named_and_counted() {
    let Pair { near, far } = Pair::with_queues(2);
    let rx = far.listen("--queues 0");
    near.tx(&format!("--to {FAR} --workers 2 --pps 10k --count 200"));
    let run = rx.drain().exits(0).only_run();
    assert_eq!([run.count("/receiver/packets"), run.count("/receiver/lost")], [200, 0]);
    assert_eq!([run.count("/receiver/via_stack"), far.counter("Udp", "InDatagrams")], [100; 2]);
    assert!(run.note("unserved-queue").starts_with("100 packets"));
}

#[test]
fn tuning_is_recorded_and_busy_polling_loses_nothing() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    for (flag, busy_poll) in [("", false), ("--busy-poll", true)] {
        let rx = far.listen(&format!("--batch 8 {flag}"));
        let sent = near.tx(&format!("--to {FAR} --batch 8 {flag} --pps 10k --count 200"));
        let receiver_has_huge_pages = has_huge_pages(&rx);
        let received = rx.drain().exits(0).only_run();
        for end in [&sent["sender"], &received["receiver"]] {
            let setup = &end["setup"];
            assert_eq!(end["packets"], 200);
            let obtained =
                ["bind_mode", "need_wakeup", "batch", "busy_poll"].map(|key| &setup[key]);
            assert_eq!(json!(obtained), json!(["copy", true, 8, busy_poll]));
            assert!(setup["huge_pages"].is_boolean() && setup["counted_by"].is_string(), "{setup}");
            assert_eq!(setup["refused"][0]["engine"], "xdp-zerocopy");
        }
        assert_eq!(sent.count("/sender/setup/frame_stride_bytes"), 64);
        // With 64 bytes per frame, the sender's UMEM is smaller than one huge page.
        assert_eq!(sent["sender"]["setup"]["huge_pages"], false);
        let setup = &received["receiver"]["setup"];
        assert_eq!(setup["huge_pages"], receiver_has_huge_pages);
        assert_eq!(setup["prefetch"], cfg!(any(target_arch = "x86_64", target_arch = "aarch64")));
    }
}

/// Whether the kernel refused live frames, by strace's list of the bpf() calls that failed.
fn kernel_refused_live_frames(failed_calls: &str) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).flat_map(str::parse).collect();
    // Since Linux 5.18, EINVAL would mean that our own call is wrong.
    let refusal = if version < vec![5, 18] { "EINVAL" } else { "EPERM" };
    failed_calls.lines().any(|call| call.contains("BPF_PROG_TEST_RUN") && call.contains(refusal))
}

/// The guest tests run `xdp-live` on kernels that are known to allow it.
#[test]
fn xdp_live_is_exact_unless_the_kernel_refuses_it_and_doctor_agrees() {
    let Pair { near, far } = Pair::new();
    let rx = far.listen("--engine xdp-copy");
    let trace = tempfile::NamedTempFile::new().unwrap();
    let strace = format!("strace -f --failed-only -e trace=bpf -o {}", trace.path().display());
    let flags = format!("--to {FAR} --engine xdp-live --pps 10k --count 1000 --json");
    let tx = near.run(&format!("{strace} xdpbench tx {flags}"));
    let arrived = rx.drain().only_run().count("/receiver/packets");

    let failed_calls = fs::read_to_string(&trace).unwrap();
    let is_available = !kernel_refused_live_frames(&failed_calls);
    let doctor = near.ok("xdpbench doctor").stdout;
    assert_eq!(doctor.contains("xdp-live is available"), is_available, "{doctor}{failed_calls}");
    if is_available {
        let run = tx.exits(0).only_run();
        assert!(arrived > 0, "{run}");
        assert_eq!(run.count("/sender/packets"), arrived);
        assert_eq!(run.count("/sender/dropped"), 1000 - arrived);
    } else {
        let run = tx.exits(1).says("xdp-live is unavailable").says("live frames").only_run();
        assert_eq!(run["status"], "unavailable");
        assert_eq!(arrived, 0);
    }
}
