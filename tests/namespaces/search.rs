//! `search`: what it finds, and what it says was the limit.

use crate::bed::{self, FAR, PUNCTUAL, Pair, Routed};
use crate::process::Json;

#[test]
fn behind_a_shaper_it_finds_about_that_rate_and_names_the_path_as_the_limit() {
    let _lock = bed::lock_cpus();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    // 1000 frames of 1000 bytes per second. The bucket and the queue pass 30 more per trial.
    router.ok("tc qdisc add dev eth1 root tbf rate 8mbit burst 20000 limit 10000");
    let flags = "-l 958 --pps 20k -t 0.15 --trials 1 --drain 30ms --max-loss 5% --json";
    let search = near.ok(&format!("{PUNCTUAL} xdpbench search --peer {} {flags}", Routed::FAR));
    let run = search.says("with no loss").says("limited by the path").only_run();
    let [lossless, lossy] = [0, 1].map(|goal| &run["search"]["goals"][goal]);
    for goal in [lossless, lossy] {
        // The bounds are loads asked for. A stalled sender can raise them, but never lower them.
        let lower = goal.number("/lower_pps");
        let upper = goal.number("/upper_pps");
        assert!(upper > 1000.0, "a load that the shaper passes has failed: {run}");
        assert!(lower < upper && lower >= 0.995 * upper, "{run}");
        assert_eq!(goal["limited_by"], "path");

        // The rate is the one delivered in a trial at the lower bound.
        let trials = run["search"]["trials"].as_array().unwrap();
        let trial = trials.iter().find(|trial| {
            trial["pps"] == goal["lower_pps"] && trial["received_pps"] == goal["pps"]
        });
        let trial = trial.unwrap_or_else(|| panic!("no trial gave {goal} in {run}"));
        let lost = trial.number("/offered") - trial.number("/received");
        assert!(lost <= goal.number("/max_loss") * trial.number("/offered"), "{run}");
    }
    // The shaper passes 1000 + 30 / 0.15 packets per second. A stalled sender delivers less.
    assert!((250.0..1220.0).contains(&lossy.number("/pps")), "{run}");
    assert!(lossless.number("/lower_pps") <= lossy.number("/lower_pps"), "{run}");
    assert_eq!(run["metric"]["value"], lossy["pps"]);
}

#[test]
fn it_says_when_the_generator_or_the_ceiling_was_the_limit() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.serve("");
    // A queue longer than its socket's buffer holds the sender back, and drops nothing.
    near.ok("tc qdisc add dev eth0 root tbf rate 8mbit burst 2000 limit 100mb");
    let search = format!("xdpbench search --peer {FAR} --engine send --rx-engine mmsg --trials 3");
    let run = near.ok(&format!("{search} -t 0.2 --json")).only_run();
    assert!(run.note("generator-limited").contains("not the path"));
    assert_eq!(run["search"]["goals"][1]["limited_by"], "generator");

    let table =
        near.ok(&format!("env COLUMNS=160 {search} -t 0.2 --pps 5 -l 16,200 --reverse")).stdout;
    assert!(table.contains("no loss") && table.contains("% loss"), "{table}");
    assert_eq!(table.matches("limited by the ceiling").count(), 2, "{table}");
}
