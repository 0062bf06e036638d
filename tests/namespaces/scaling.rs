//! Using the machine: workers for a rate, lists of workers, and `fastest`.

use serde_json::Value;

use crate::bed::{self, FAR, Pair};
use crate::process::Json;

fn senders(run: &Value) -> usize {
    run["sender"]["workers"].as_array().unwrap().len()
}

#[test]
fn a_named_rate_gets_the_workers_that_queues_and_streams_allow() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::with_queues(2);
    let _server = far.serve("");
    for (flags, workers) in [
        ("--iface eth0 --pps 5M", 2),
        ("--iface eth0 --bitrate 640M", 2),
        ("--iface eth0 --pps 100k", 1),
        ("--iface eth0 --pps max", 1),
        ("--iface eth0 --pps 5M --workers 1", 1),
        ("--iface eth0 --pps 5M --queues 1", 1),
        ("--iface eth0 --pps 5M -P 1", 1),
        (&format!("--peer {FAR} -R --pps 5M"), 2),
        (&format!("--peer {FAR} -R --pps 5M -P 6"), 2),
    ] {
        assert_eq!(senders(&near.tx(&format!("{flags} --count 1000"))), workers, "{flags}");
    }
    let Pair { near, far: _far } = Pair::new();
    let before = near.frames_out();
    let tx = near.ok("xdpbench tx --iface eth0 --pps 5M --count 1000").says("(1 worker)");
    assert_eq!(near.frames_out() - before, 1000, "no trial packets: {}", tx.stderr);
}

#[test]
fn a_change_in_the_chosen_workers_is_not_compared_as_a_change_in_the_system() {
    let _lock = bed::lock_cpus();
    let folder = tempfile::tempdir().unwrap();
    let file = |queues: u32| folder.path().join(format!("{queues}.json")).display().to_string();
    let hosts = [1, 2].map(|queues| {
        let pair = Pair::with_queues(queues);
        pair.near.ok(&format!("xdpbench tx --iface eth0 --pps 5M -t 0.05 -o {}", file(queues)));
        pair
    });
    let compare = hosts[0].near.run(&format!("xdpbench compare {} {}", file(1), file(2)));
    assert!(compare.exits(1).says("nothing was compared").stdout.contains("workers"));
}

#[test]
fn lists_of_workers_and_streams_give_the_rate_per_core_and_the_efficiency() {
    let _lock = bed::lock_cpus();
    let Pair { near, far: _far } = Pair::with_queues(2);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("result.json");
    let flags = format!("--iface eth0 --pps max -t 0.1 --workers 1,2 -P 1,4 -o {}", file.display());
    let text = near.ok(&format!("xdpbench tx {flags}")).stdout;
    let result: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let runs = result["runs"].as_array().unwrap();
    let cases: Vec<_> =
        runs.iter().map(|run| (run.count("/sender/streams"), senders(run))).collect();
    assert_eq!(cases, [(1, 1), (4, 1), (4, 2)]);

    let efficiency = runs[2].number("/sender/pps") / 2.0 / runs[1].number("/sender/pps");
    let last_row = text.lines().rfind(|line| line.starts_with("  ")).unwrap();
    assert!(text.contains("per core") && text.contains("efficiency"), "{text}");
    assert!(last_row.contains(&results::units::percent(efficiency)), "{text}");
    near.run("xdpbench rx --workers 1,2 -t 1").exits(2).says("one number");
}

#[test]
fn a_list_of_workers_says_where_auto_changed_its_engine_and_what_could_not_run() {
    let Pair { near, far: _far } = Pair::new();
    let tx = near.run(&format!("xdpbench tx --to {FAR} --workers 1,2,999 --count 999 --pps 9k"));
    let tx = tx.exits(1).says("auto chose xdp-copy").says("auto chose mmsg");
    assert!(tx.stdout.contains("Some cases could not run here"), "{}", tx.stdout);
}

#[test]
fn fastest_takes_the_best_of_its_trials_and_stamps_them_as_warm_up() {
    let _lock = bed::lock_cpus();
    let bed::Routed { near, router, far } = bed::Routed::new();
    let _server = far.serve("");
    router.filter("prerouting", "meta l4proto udp @th,64,16 0xb5d8 counter");
    let flags = "--engine fastest --rx-engine fastest --count 1000 --pps max";
    let run = near.tx(&format!("--peer {} {flags}", bed::Routed::FAR));
    assert_eq!(router.filtered(), run.count("/sender/packets"));
    assert_eq!([&run["parameters"]["engine"], &run["parameters"]["rx_engine"]], ["fastest"; 2]);
    for end in [&run["sender"], &run["receiver"]] {
        let tried = end["setup"]["tried"].as_array().unwrap();
        let rate = |tried: &Value| tried["pps"].as_f64().unwrap_or(0.0);
        let chosen = tried.iter().find(|tried| tried["engine"] == end["engine"]).unwrap();
        assert!(tried.iter().all(|other| rate(chosen) >= 0.98 * rate(other)), "{end}");
        assert!(tried.iter().all(|tried| tried["pps"].is_number() != tried["reason"].is_string()));
        assert!(tried.iter().filter(|tried| rate(tried) > 0.0).count() >= 4, "{end}");
    }

    let (_, flags) = run.note("fastest-flags").split_once(": ").unwrap();
    let again = near.tx(&format!("--peer {} {flags} --count 1000", bed::Routed::FAR));
    for key in ["engine", "setup/batch", "workers/0/cpu"] {
        let key = format!("/sender/{key}");
        assert_eq!(again.pointer(&key).unwrap(), run.pointer(&key).unwrap(), "{flags}");
    }
    assert_eq!(again["receiver"]["engine"], run["receiver"]["engine"]);
    let tuned = run["sender"]["setup"]["tuned"].as_array().unwrap();
    assert!(tuned.iter().any(|other| other["cpus"] != tuned[0]["cpus"]), "{run}");
}

#[test]
fn fastest_does_not_take_uncut_batches_for_packets() {
    let _lock = bed::lock_cpus();
    let run = bed::Host::new()
        .ok("xdpbench loopback --path lo --engine fastest --count 1000 --json")
        .only_run();
    let gso = &run["sender"]["setup"]["tried"][2];
    assert!(gso["engine"] == "gso" && gso["reason"].as_str().unwrap().contains("not segmented"));
    assert_ne!(run["sender"]["engine"], "gso");
}
