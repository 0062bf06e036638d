//! Paths with connection tracking. src/procedure/tracking.rs tests its logic on scripted ones.

use crate::bed::{self, Host, Routed, UNPRIVILEGED};
use crate::device::{Kind, Lab};
use crate::process::Json;

/// Lets established flows pass, and so many new ones a second.
pub fn limit_new_flows(router: &Host, per_second: u32) {
    let limit = format!("limit rate over {per_second}/second burst 5 packets");
    router.filter("forward", &format!("meta l4proto udp ct state new {limit} drop"));
}

/// Admits the first `size` UDP flows to the test's ports, in either direction.
pub fn limit_flows(router: &Host, size: u32) {
    let flow = "ct original proto-src . ct original proto-dst";
    router.ok(&format!(
        "nft 'table inet flows {{
            set known {{ type inet_service . inet_service; flags dynamic; size {size}; }}
            chain forward {{
                type filter hook forward priority 1
                meta l4proto udp add @known {{ {flow} }} accept
                meta l4proto udp drop
            }}
        }}'"
    ));
}

#[test]
fn flows_are_answered_through_nat_and_kept_alive() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    limit_new_flows(&router, 100);
    router.ok("nft 'table ip nat {
        chain post { type nat hook postrouting priority 100; masquerade random; }
    }'");
    for engine in ["xdp-copy", "mmsg"] {
        let run = near
            .tx(&format!("--peer {} --engine {engine} -P 16 --pps 4k --count 800", Routed::FAR));
        assert_eq!(
            (run.count("/sender/answered_flows"), run.count("/receiver/packets")),
            (16, 800)
        );
    }
    near.filter("input", "udp sport 5301 counter");
    router.filter("forward", &format!("udp dport 5301 {} counter", bed::HELLO));
    let client = near.start_client(&format!("tx --peer {} -P 3 --pps 30 -t 13", Routed::FAR));
    // A hello is repeated if its answer is slow, but none is answered twice.
    let answers = near.filtered();
    assert!((3..=router.filtered()).contains(&answers), "{answers}");
    client.finish().exits(0);
    assert_eq!(near.filtered() - answers, 3, "one keep-alive for each flow");
}

#[test]
fn flows_from_the_server_are_kept_alive() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    let client = near.start_client(&format!("tx --peer {} -R -P 3 --pps 30 -t 13", Routed::FAR));
    router.filter("forward", "udp dport 5301 counter");
    client.finish().exits(0);
    assert_eq!(router.filtered(), 3);
}

#[test]
fn flows_are_answered_while_another_client_uses_the_server() {
    for (launcher, engine, answered) in [
        ("", "xdp-copy", Some(16)),
        ("", "xdp-count", Some(16)),
        ("", "mmsg", Some(16)),
        (UNPRIVILEGED, "mmsg", None),
    ] {
        let Routed { near, router, far } = Routed::new();
        let _server = far.serve_with(launcher, "");
        let peer = format!("--peer {} --rx-engine {engine}", Routed::FAR_V6);
        limit_new_flows(&router, 100);
        let _other = near.start_client(&format!("tx {peer} --pps 100 -t 300"));
        let run = near.tx(&format!("{peer} -P 16 --pps 4k --count 800 --drain 0.3"));
        assert_eq!(run["sender"]["answered_flows"].as_u64(), answered, "{run}");
        assert_eq!(run.count("/receiver/packets") == 800, answered.is_some(), "{run}");
        assert_eq!(run.has_note("flows-unanswered"), answered.is_none(), "{run}");
    }
}

#[test]
fn flows_that_were_answered_count_when_the_time_for_hellos_runs_out() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    limit_new_flows(&router, 20);
    let run = near.tx(&format!("--peer {} -P 800 --pps 2k --count 800 --drain 50ms", Routed::FAR));
    // 20 a second, for the 12 s.
    run.assert_within("/sender/answered_flows", 150.0..=260.0);
}

#[test]
fn flows_that_the_servers_firewall_leaves_unanswered_are_noted() {
    let Routed { near, far, router: _router } = Routed::new();
    let _server = far.serve("");
    far.filter("input", "udp dport 5301 drop");
    let run = near.tx(&format!("--peer {} --pps 1k --count 20", Routed::FAR));
    assert!(run.note("flows-unanswered").contains("server's firewall"), "{run}");
    assert_eq!(run.count("/receiver/packets"), 20);
}

#[test]
fn two_ports_answer_their_flows_on_request() {
    let lab = Lab::new(Kind::Masquerading, 1);
    limit_new_flows(&lab.device, 100);
    let flags = "--flows 20 --pps 4k --count 800 --drain 50ms";
    assert!(lab.tx(flags).count("/receiver/packets") < 100);
    let run = lab.tx(&format!("{flags} --establish"));
    assert_eq!((run.count("/sender/answered_flows"), run.count("/receiver/packets")), (20, 800));
}

#[test]
fn a_policer_between_two_ports_may_be_of_new_flows_unless_they_are_answered() {
    let _lock = bed::lock_trials();
    let lab = Lab::new(Kind::Masquerading, 1);
    limit_new_flows(&lab.device, 1000);
    let limit = |flags: &str| {
        let command = format!("limits {} --only pps --pps 2k -t 0.6 {flags}", lab.ports);
        lab.tester.trials(&command).json()["limits"]["pps"].take()
    };
    let unanswered = limit("");
    let has_advice = unanswered["evidence"].as_str().unwrap().contains("--establish");
    assert_eq!(has_advice, unanswered["limited_by"] == "policer", "{unanswered}");
    unanswered.assert_within("/value", 0.0..=1030.0);
    limit("--establish").assert_within("/value", 1500.0..=2020.0);
}

#[test]
fn flows_that_get_nothing_through_are_named_and_hide_no_policer() {
    let _lock = bed::lock_trials();
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve_with(bed::TRIALS, "");
    limit_flows(&router, 40);
    let run = near.tx(&format!("--peer {} -P 128 --pps 2k --count 512 --drain 50ms", Routed::FAR));
    assert!(run.note("flows-blocked").starts_with("88 of 128 flows got nothing"), "{run}");

    router.police(1500, 30);
    let flags = "--only pps --pps 3k -t 0.6";
    let found = near.trials(&format!("limits --peer {} {flags}", Routed::FAR));
    let limit = &found.says("only 40 of 128 flows").json()["limits"]["pps"];
    limit.assert_within("/value", 1455.0..=1545.0);
    assert_eq!((limit["limited_by"].as_str(), limit.count("/flows")), (Some("policer"), 40));
}

#[test]
fn the_limits_on_new_and_tracked_flows_are_found_with_a_peer_and_between_two_ports() {
    let _lock = bed::lock_trials();
    let find = |tester: &Host, router: &Host, target: &str| {
        limit_new_flows(router, 1000);
        limit_flows(router, 6000);
        let flags = "--only pps --tracking --pps 4k -t 0.3";
        let found = tester.trials(&format!("limits {target} {flags}"));
        let found = found.says("can cut off other connections").json();
        crate::packaging::assert_valid(&found);
        let limits = &found["limits"];
        limits.assert_within("/new_flows_per_second/value", 970.0..=1030.0);
        let kinds = ["pps", "new_flows_per_second", "tracked_flows"];
        assert_eq!(
            kinds.map(|kind| &limits[kind]["limited_by"]),
            ["ceiling", "policer", "flow-table"]
        );
        assert_eq!(limits.number("/tracked_flows/value"), 6000.0);
    };
    let (Routed { near, router, far }, lab) = (Routed::new(), Lab::new(Kind::Router, 1));
    let _server = far.serve_with(bed::TRIALS, "");
    std::thread::scope(|scope| {
        scope.spawn(|| find(&near, &router, &format!("--peer {}", Routed::FAR)));
        find(&lab.tester, &lab.device, &lab.ports);
    });
}

#[test]
fn the_connect_test_counts_the_syns_that_it_sent_again() {
    let Routed { near, router, far } = Routed::new();
    let _server = far.serve("");
    router.filter(
        "forward",
        "tcp dport 5302 tcp flags == syn numgen inc mod 100 { 3, 5 } counter drop",
    );
    let line = format!("xdpbench tcp --peer {} --test connect -P 1 --count 10 --json", Routed::FAR);
    let run = near.ok(&line).says("2 SYNs were lost").only_run();
    assert_eq!((run.count("/sender/retransmits"), router.filtered()), (2, 2));
}
