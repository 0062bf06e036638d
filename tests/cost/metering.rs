//! Costs, against counters that are not ours.

use serde_json::Value;

use crate::support::{
    CALL_NS, PACKET_NS, SEND_ON_LO, assert_cost, each, isolated, json, number, text,
    with_known_costs,
};

/// The time that both ends' workers claim, and the process's CPU time by the shell's `time`.
fn claimed_and_used_seconds(flags: &str) -> (f64, f64) {
    let output = isolated(&format!("TIMEFORMAT='%U %S'; time {SEND_ON_LO} {flags} --json"));
    let run = &json(&output)["runs"][0];
    let claimed = |end: &Value| {
        let cost = &end["cost"];
        let outside = cost["outside_workers_ns_per_packet"].as_f64().unwrap_or(0.0);
        let all = number(&cost["user_ns_per_packet"]) + number(&cost["kernel_ns_per_packet"]);
        (all - outside) * number(&end["packets"]) / 1e9
    };
    let stderr = text(&output.stderr);
    let used = stderr.lines().last().unwrap().split(' ').map(|word| word.parse::<f64>().unwrap());
    (claimed(&run["sender"]) + claimed(&run["receiver"]), used.sum())
}

#[test]
fn a_known_cost_is_found_at_full_speed_and_when_paced() {
    for (flags, batch) in [("--batch 1", 1.0), ("--batch 8", 8.0), ("--batch 1 --pps 500", 1.0)] {
        let loopback = format!("$XDPBENCH loopback --path lo --engine mmsg --count 400 {flags}");
        let result = json(&isolated(&with_known_costs(&format!("{loopback} --repeat 3 --json"))));
        // A stopped virtual CPU is charged to the thread. The slow call makes up for that, but not
        // for a stop between calls or near the end, so the cheapest run is the undisturbed one.
        let total = |cost: &Value| number(&cost["total_ns_per_packet"]);
        let costs = each(&result["runs"], "/sender/cost").into_iter();
        let cost = costs.min_by(|a, b| total(a).total_cmp(&total(b))).unwrap();
        assert_cost(&cost["total_ns_per_packet"], PACKET_NS + CALL_NS / batch, cost);
    }
}

#[test]
fn at_full_speed_the_cost_is_most_of_the_cpu_time_and_never_more() {
    let (claimed, used) = claimed_and_used_seconds("-t 2");
    assert!(claimed <= used + 0.002 && claimed > used / 2.0, "{claimed} s of {used} s");
}

#[test]
fn waiting_for_the_pacer_is_no_cost() {
    // The gaps are short enough to be spun, and far longer than a packet takes.
    let (claimed, used) = claimed_and_used_seconds("-t 1 --pps 7k");
    assert!(claimed < used / 2.0, "{claimed} s of {used} s");
}

#[test]
fn system_calls_are_those_that_strace_counts() {
    let output = isolated(
        "strace -f -c -e trace=sendmmsg -o calls \
           $XDPBENCH loopback --path lo --engine mmsg --batch 8 --count 4000 --json
         awk '/sendmmsg/ { print $4 }' calls >&2",
    );
    let counted: f64 = text(&output.stderr).lines().last().unwrap().parse().unwrap();
    let sender = &json(&output)["runs"][0]["sender"];
    assert_eq!(number(&sender["cost"]["syscalls_per_packet"]) * 4000.0, counted);
}

#[test]
fn a_napi_thread_counts_for_the_receiver() {
    let output = isolated("$XDPBENCH loopback --path veth --engine xdp-copy -t 0.3 --json");
    let receiver = &json(&output)["runs"][0]["receiver"];
    assert_eq!(receiver["setup"]["threaded_napi"], true);
    assert!(number(&receiver["cost"]["outside_workers_ns_per_packet"]) > 0.0);
}

#[test]
fn like_systems_have_equal_settings_and_a_change_shows() {
    let output = isolated(&format!(
        "run() {{ {SEND_ON_LO} --count 10 --json; }}
         echo [; run; echo ,; run; echo ,
         nft add table inet trial; echo 0 > /proc/sys/net/ipv4/udp_early_demux; run; echo ]"
    ));
    let documents = json(&output);
    let system = |index: usize| &documents[index]["systems"][0];
    assert_eq!(system(0)["settings"], system(1)["settings"]);
    assert_eq!(system(2)["settings"]["netfilter.nftables"], "trial");
    assert_eq!(system(2)["settings"]["sysctl.net.ipv4.udp_early_demux"], "0");
    assert!(number(&system(0)["null_syscall_ns"]) > 0.0);
}
