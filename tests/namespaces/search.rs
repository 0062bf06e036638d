//! `search` on real paths. src/procedure/search.rs tests its logic on scripted ones.

use crate::bed::{self, FAR, PUNCTUAL, Pair, Routed};
use crate::process::Json;

#[test]
fn behind_a_policer_it_finds_that_rate_and_names_the_path_as_the_limit() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    router.police(1000, 6);
    let flags = "--pps 1500 -t 0.25 --trials 3 --drain 30ms --max-loss 10%";
    let search = near.trials(&format!("search --peer {} {flags}", Routed::FAR));
    let run = search.says("with no loss").says("limited by the path").only_run();

    // The bucket adds 24 packets per second to a trial, and a tenth may be lost on top of that.
    for (goal, load) in [(0, 990.0..=1030.0), (1, 1100.0..=1145.0)] {
        run.assert_within(&format!("/search/goals/{goal}/lower_pps"), load);
        run.assert_within(&format!("/search/goals/{goal}/pps"), 980.0..=1030.0);
        assert_eq!(run["search"]["goals"][goal]["limited_by"], "path");
    }
    assert_eq!(run["metric"]["value"], run["search"]["goals"][1]["pps"]);
}

#[test]
fn timed_it_says_when_the_generator_or_the_ceiling_was_the_limit() {
    let Pair { near, far } = Pair::new();
    let _server = far.serve("").punctual();
    // A queue longer than its socket's buffer holds the sender back, and drops nothing.
    near.ok("tc qdisc add dev eth0 root tbf rate 8mbit burst 10k limit 100mb");
    let search = format!("search --peer {FAR} --engine send --rx-engine mmsg");
    let run = near.timed(&format!("{search} -l 958 -t 0.4 --trials 3"));
    assert!(run.note("generator-limited").contains("the sender's own tbf qdisc"), "{run}");
    assert_eq!(run["search"]["goals"][1]["limited_by"], "generator");
    // 1000 frames of 1000 bytes per second, and the bucket's 10 in each trial.
    run.assert_within("/metric/value", 950.0..=1030.0);

    let line = format!("env COLUMNS=160 {PUNCTUAL} xdpbench {search} -t 0.2 --trials 1");
    let table = near.ok(&format!("{line} --pps 5 -l 16,200 --reverse")).stdout;
    assert!(table.contains("no loss") && table.contains("% loss"), "{table}");
    assert_eq!(table.matches("limited by the ceiling").count(), 2, "{table}");
}

#[test]
fn in_both_directions_the_worse_one_decides_and_its_drops_have_reasons() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    router.filter(
        "forward",
        "iifname eth1 meta l4proto udp limit rate over 1000/second burst 6 packets drop",
    );
    let flags = "--bidir --drop-reasons --pps 1100 -t 0.25 --trials 1 --drain 30ms --max-loss 0";
    let run = near.trials(&format!("search --peer {} {flags}", Routed::FAR)).only_run();
    run.assert_within("/metric/value", 980.0..=1030.0);
    let goal = &run["search"]["goals"][0];
    assert!(goal["failure"].as_str().unwrap().starts_with("in reverse the path dropped"), "{goal}");
    assert!(goal.count("/drop_reasons/NETFILTER_DROP") > 0);
}
