//! `loopback --setup`, and sides that take turns in slices.

use serde_json::Value;

use crate::support::{each, isolated, json, number, text};

const LOOPBACK: &str = "$XDPBENCH loopback";
/// The least rounds that a time limit allows.
const BRIEFLY: &str = "-t 0.02 --time-limit 0.001";

fn rule(hook: &str, rule: &str) -> String {
    format!("nft \"table ip t {{ chain c {{ type filter hook {hook} priority 0; {rule}; }}; }}\"")
}

fn runs_of<'a>(result: &'a Value, variant: &str) -> Vec<&'a Value> {
    let runs = result["runs"].as_array().unwrap().iter();
    runs.filter(|run| run["parameters"]["variant"] == variant).collect()
}

#[test]
fn a_long_chain_is_priced_without_root_and_the_host_stays_as_it_was() {
    // In a user namespace, nft cannot enlarge its socket for one long batch.
    let output = isolated(
        "for port in $(seq 10000 10250); do echo \"udp dport $port counter\"; done > rules
         echo 'table ip t { chain c { type filter hook output priority 0; include \"./rules\"; }; }' > nft
         chmod a+rwx . && cp $XDPBENCH . && chrt --rr 1 setpriv --reuid 65534 --regid 65534 --clear-groups \
           ./xdpbench loopback --repeat 8 -t 0.02 -o result.json >&2 \
           --setup none='echo none >> ran' --setup long='echo long >> ran; nft -f nft; nft -f nft'
         [[ -z $(nft list ruleset) && $(sort ran | uniq -c | xargs) == '9 long 9 none' ]] &&
           $XDPBENCH compare result.json --json"
    );
    let (found, shown) = (&json(&output)["comparisons"][0], text(&output.stderr));
    assert_eq!([&found["verdict"], &found["method"]], ["slower", "paired"], "{shown}");
    let share = 100.0 * (1.0 - number(&found["ratio"]));
    let answer = shown.lines().last().unwrap();
    assert!(answer.starts_with("long costs "), "{shown}");
    assert!(answer.ends_with(&format!("), {share:.1}% of the rate")), "{shown}");
}

#[test]
fn a_command_reaches_the_namespace_that_it_names_and_every_slice_is_counted() {
    let drop = "numgen inc mod 1000 == 999 drop";
    let [router, receiver] = ["forward", "input"].map(|hook| rule(hook, drop));
    let output = isolated(&format!(
        "{LOOPBACK} --path route {BRIEFLY} --json --setup sender='{router}; ls /sys/class/net/veth0' \
           --setup router='router: {router}' --setup receiver='receiver: {receiver}'"
    ));
    let result = json(&output);
    assert_eq!(result["schedule"]["stopped_by"], "time-limit");
    assert!(!result["command"].to_string().contains("nft"));
    for (variant, drops) in [("sender", 0), ("router", 1), ("receiver", 1)] {
        let runs = runs_of(&result, variant);
        assert_eq!(runs.len(), 3);
        for run in runs {
            let sent = run["sender"]["packets"].as_u64().unwrap();
            assert_eq!(run["ledger"]["unaccounted"], drops * sent / 1000, "{run}");
            let least_seconds = 0.001 * number(&run["slices"]["count"]);
            let [sending, all] = ["sender", "receiver"].map(|end| number(&run[end]["seconds"]));
            assert!(0.0 < least_seconds && least_seconds <= sending && sending <= all, "{run}");
        }
    }
    let runs = each(&result["runs"], "/receiver/seconds");
    assert!(runs.into_iter().map(number).sum::<f64>() < number(&result["schedule"]["seconds"]));
}

#[test]
fn a_shaper_gets_whole_runs_and_shows_its_own_rate() {
    let output = isolated(&format!(
        "chrt --rr 1 {LOOPBACK} --repeat 1 -t 0.5 --json \
           --setup slow='tc qdisc add dev lo root tbf rate 464kbit burst 200 limit 2k' \
           --setup fast='tc qdisc add dev lo root tbf rate 928kbit burst 400 limit 4k'"
    ));
    let runs = &json(&output)["runs"];
    assert!(each(&runs[0]["notes"], "/code").iter().any(|code| *code == "long-slices"));
    // A frame has 464 bits.
    for (run, pps) in [(&runs[0], 1000.0), (&runs[1], 2000.0)] {
        let share = number(&run["metric"]["value"]) / pps;
        assert!((0.9..1.03).contains(&share) && run["slices"].is_null(), "{run}");
    }
}

#[test]
fn a_shaper_that_holds_nothing_back_or_a_policer_gets_whole_runs_and_the_first_side_stays_the_base()
{
    let policer = rule("input", "limit rate over 100/second drop");
    for command in ["tc qdisc add dev lo root tbf rate 10gbit burst 1m limit 1m", &policer] {
        let flags = format!("--setup none= --setup slow='{command}' {BRIEFLY} --json");
        let output = isolated(&format!("{LOOPBACK} {flags}"));
        let runs = &json(&output)["runs"];
        assert!(each(&runs[0]["notes"], "/code").iter().any(|code| *code == "long-slices"));
        assert_eq!(each(runs, "/repeat"), [0, 0, 1, 1, 2, 2]);
        assert!(text(&output.stderr).contains("against none"), "{}", text(&output.stderr));
    }
}

#[test]
fn variants_that_cannot_come_round_again_or_have_their_repeats_run_once() {
    for flags in ["--variant a=true", "--variant a='echo undo' --repeat 1"] {
        let output = isolated(&format!(
            "{LOOPBACK} --path lo --engine send {flags} --variant b='echo apply' --json"
        ));
        assert_eq!(text(&output.stderr).matches("apply\n").count(), 1, "{flags}");
        assert_eq!(each(&json(&output)["runs"], "/parameters/seconds"), [1.0, 1.0]);
    }
}

#[test]
fn a_command_that_fails_ends_the_run_with_its_own_message_and_leaves_no_process() {
    let output = isolated(&format!(
        "{LOOPBACK} --setup a='sleep 100 & echo $! > pid' --setup b='echo no such rule >&2; exit 7'
         status=$?; timeout 5 sh -c 'while grep -qs sleeping /proc/$(cat pid)/status; do sleep 0.1; done' &&
           exit $status"
    ));
    let stderr = text(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains("--setup b failed (exit status 7): no such rule"), "{stderr}");

    for (flags, words) in [
        ("--setup a=", "nothing to be compared with"),
        ("--setup a= --setup b='router: true'", "--path route"),
        ("--setup a= --setup b= --repeat 3 --precision 1%", "cannot be used with"),
        ("--setup a= --setup b= --precision 0%", "no interval is that narrow"),
    ] {
        let output = isolated(&format!("{LOOPBACK} {flags}"));
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(text(&output.stderr).contains(words), "{flags}");
    }
}

#[test]
fn variants_keep_the_order_of_their_commands_and_engines_take_turns_in_slices() {
    let output = isolated(&format!(
        "{LOOPBACK} --path lo --engine send --time-limit 0.001 --json \
           --variant a='printf a >> ran' --variant b='printf b >> ran' --variant c='printf c >> ran'
         cat ran >&2"
    ));
    let ran = text(&output.stderr).lines().last().unwrap().to_owned();
    assert!(ran.len() >= 9 && "abc".repeat(ran.len()).starts_with(&ran), "{ran}");
    assert_eq!(json(&output)["schedule"]["rounds"], 3);

    let engines = "--path veth --engine mmsg,xdp-copy,xdp-zerocopy --time-limit 0.001 --json";
    let result = json(&isolated(&format!("{LOOPBACK} {engines}")));
    let mut runs = result["runs"].as_array().unwrap().clone();
    assert_eq!(runs.remove(2)["status"], "unavailable");
    assert_eq!(each(&runs.clone().into(), "/repeat"), [0, 0, 1, 1, 2, 2]);
    assert!(runs.iter().all(|run| run["ledger"]["unaccounted"] == 0 && run["slices"].is_object()));
}

#[test]
fn mitigations_measures_sockets_on_lo() {
    let result = json(&isolated("$XDPBENCH mitigations --measure --path lo -t 0.01"));
    assert_eq!(each(&result["runs"], "/parameters/path"), ["lo", "lo"]);
    assert_eq!(each(&result["runs"], "/receiver/engine"), ["send", "mmsg"]);
    assert_eq!(each(&result["runs"], "/status"), ["complete", "complete"]);
}
