//! A test goes through the shapers, filters and firewalls that the user set up, or says that it
//! does not.

use serde_json::Value;

use crate::bed::{self, FAR, Host, PUNCTUAL, Pair};
use crate::iperf3::{self, OURS, stock};
use crate::process::Json;

const TBF: &str = "tbf rate 1mbit burst 10k limit 10k";
const BRIEFLY: &str = "--pps 1k --count 20";

/// Without the rule that every test host starts with.
fn bare_pair(queues: u32) -> Pair {
    let pair = Pair::with_queues(queues);
    for host in [&pair.near, &pair.far] {
        // The rules that are flushed kept IPv6's multicast reports off the link.
        host.sysctl("ipv6/conf/eth0/disable_ipv6", "1");
        host.ok("nft flush ruleset");
    }
    pair
}

fn engines(run: &Value) -> [&str; 2] {
    ["sender", "receiver"].map(|end| run[end]["engine"].as_str().unwrap())
}

/// Attaches a program that passes everything, which Debian 12's `tc` cannot do with tcx.
fn tcx(is_egress: bool) -> String {
    let (bpf, hook) = (libc::SYS_bpf, 46 + u8::from(is_egress));
    format!(
        r#"perl -e 'my $code = pack "Q2", 0xb7, 0x95; my $license = "MIT";
        my $program = syscall {bpf}, 5, (my $load = pack "LLPp", 3, 2, $code, $license), 24;
        my $attach = pack "L4", 0 + `ip -o link show eth0`, $program, {hook}, 0;
        syscall({bpf}, 8, $attach, 16) == 0 or die $!'"#
    )
}

fn shell(commands: &str) -> String {
    format!("sh -ec '{commands}'")
}

fn tc_filter(qdisc: &str, place: &str) -> String {
    shell(&format!(
        "tc qdisc add dev eth0 {qdisc}; tc filter add dev eth0 {place} u32 match u32 0 0"
    ))
}

/// After `set_up` on the far host, `obstacles` keep its sender and its receiver from AF_XDP.
fn assert_auto(set_up: &str, run: impl Fn(&Pair, bool) -> Value, obstacles: [Option<&str>; 2]) {
    let pair = bare_pair(2);
    pair.far.ok(set_up);
    for (sends, obstacle) in [true, false].into_iter().zip(obstacles) {
        let end = run(&pair, sends)[if sends { "sender" } else { "receiver" }].take();
        assert_eq!(end["engine"], obstacle.map_or("xdp-copy", |_| "mmsg"), "{set_up}: {end}");
        if let Some(obstacle) = obstacle {
            let reason = end["setup"]["refused"][1]["reason"].as_str().unwrap();
            assert!(reason.contains(obstacle), "{set_up}: {reason}");
        }
    }
}

fn served(pair: &Pair, sends: bool) -> Value {
    let _server = pair.far.serve("");
    let reverse = if sends { "--reverse" } else { "" };
    let run = pair.near.tx(&format!("--peer {FAR} {BRIEFLY} {reverse}"));
    assert_eq!(run.count("/receiver/packets"), 20, "{run}");
    run
}

fn served_by_iperf3(pair: &Pair, sends: bool) -> Value {
    let saved = tempfile::NamedTempFile::new().unwrap();
    let server = format!("{OURS} -o {}", saved.path().display());
    iperf3::run(pair, OURS, &server, if sends { "-u -l 16 -k 20 -R" } else { "-u -l 16 -k 20" });
    let mut result: Value = serde_json::from_slice(&std::fs::read(&saved).unwrap()).unwrap();
    result["runs"][0].take()
}

#[test]
fn auto_bypasses_no_shaper_or_filter_on_its_side_of_the_interface() {
    let filter = Some("a tc filter on eth0");
    let program = Some("a tcx program on eth0");
    let under_mq =
        format!("tc qdisc add dev eth0 root handle 1: mq; tc qdisc add dev eth0 parent 1:2 {TBF}");
    for (set_up, obstacles) in [
        (shell("tc qdisc add dev eth0 root mq; tc qdisc add dev eth0 clsact"), [None, None]),
        ("tc qdisc add dev eth0 root htb".into(), [Some("the htb qdisc on eth0"), None]),
        (shell(&under_mq), [Some("the tbf qdisc on eth0"), None]),
        (tc_filter("clsact", "egress"), [filter, None]),
        (tc_filter("clsact", "ingress"), [None, filter]),
        (tc_filter("ingress", "parent ffff:"), [None, filter]),
        (tcx(true), [program, None]),
        (tcx(false), [None, program]),
    ] {
        assert_auto(&set_up, served, obstacles);
    }
}

#[test]
fn iperf3_bypasses_no_firewall_rule_on_its_packets_way() {
    let nft = |family: &str, chain: &str| {
        format!("nft 'table {family} t {{ chain c {{ type filter hook {chain}; }}; }}'")
    };
    let [nftables, iptables] = [Some("the firewall (nftables)"), Some("the firewall (iptables)")];
    for (set_up, obstacles) in [
        (nft("inet", "input priority 0"), [None, None]),
        (nft("inet", "forward priority 0; counter"), [None, None]),
        (nft("ip", "postrouting priority 0; counter"), [nftables, None]),
        (nft("inet", "input priority 0; counter"), [None, nftables]),
        (nft("ip6", "input priority 0; policy drop"), [None, nftables]),
        (nft("netdev", "egress device eth0 priority 0; counter"), [nftables, None]),
        (nft("netdev", "ingress device eth0 priority 0; counter"), [None, nftables]),
        ("iptables-legacy -w -A FORWARD -j DROP".into(), [None, None]),
        ("iptables-legacy -w -A OUTPUT -p udp".into(), [iptables, None]),
        ("ip6tables-legacy -w -P INPUT DROP".into(), [None, iptables]),
        ("ip xfrm policy add dst 10.9.0.0/24 dir out action block".into(), [Some("IPsec"), None]),
        ("ip xfrm policy add src 10.9.0.0/24 dir in action block".into(), [None, Some("IPsec")]),
        (tc_filter("clsact", "ingress"), [None, Some("a tc filter")]),
    ] {
        assert_auto(&set_up, served_by_iperf3, obstacles);
    }
}

#[test]
fn iperf3_uses_a_socket_when_it_may_not_read_the_firewall() {
    let client = format!("setpriv --bounding-set=-all,+net_raw --inh-caps=-all {OURS}");
    let [client, _] = iperf3::run(&bare_pair(1), &client, OURS, "-u -l 16 -k 20");
    client.says("auto chose mmsg").says("only root can see");
}

#[test]
fn timed_iperf3_gets_the_rate_that_stock_iperf3_gets_through_a_shaper() {
    let stock = stock("3.12");
    let [theirs, ours] = [stock.as_str(), OURS].map(|client| {
        let pair = bare_pair(1);
        pair.near.ok(&format!("tc qdisc add dev eth0 root {TBF}"));
        let [client, _] = iperf3::run(
            &pair,
            &format!("{PUNCTUAL} {client}"),
            &format!("{PUNCTUAL} {stock}"),
            "-u -l 1000 -b 4M -t 2 -J",
        );
        client.json().number("/end/sum_received/bits_per_second")
    });
    assert!((ours / theirs - 1.0).abs() < 0.05 && ours < 1.05e6, "{ours}, and iperf3 {theirs}");
}

#[test]
fn a_named_engine_bypasses_them_and_the_heading_and_the_result_say_so() {
    let Pair { near, far } = bare_pair(1);
    let _server = far.serve("");
    let tx = |flags: &str| near.ok(&format!("xdpbench tx --peer {FAR} {BRIEFLY} --json {flags}"));
    let bare = tx("");
    assert!(
        !bare.stderr.contains("bypass") && !bare.stdout.contains("bypassed"),
        "{}",
        bare.stderr
    );

    far.count_and_drop_udp();
    near.ok(&format!("tc qdisc add dev eth0 root {TBF}"));
    let named = tx("--engine xdp-copy");
    let heading = named.stderr.lines().next().unwrap();
    let expected =
        "the sender bypasses the tbf qdisc on eth0; the receiver bypasses its host's firewall";
    assert!(heading.ends_with(expected), "{heading}");
    assert_eq!(named.stderr.matches("bypasses").count(), 2, "{}", named.stderr);
    let run = named.only_run();
    assert_eq!(run["sender"]["setup"]["bypassed_tc"], "the tbf qdisc on eth0");
    assert_eq!(run["receiver"]["setup"]["bypassed_firewall"], "nftables");
    assert_eq!([run.count("/receiver/packets"), far.filtered()], [20, 0]);

    // A search has no heading.
    near.ok(&format!("xdpbench search --peer {FAR} --pps 100 -t 0.1 --trials 1"))
        .says("receiver: xdp-copy bypasses the firewall (nftables)");
}

#[test]
fn auto_fails_where_only_bypassing_a_shaper_would_work() {
    let Pair { near, far } = bare_pair(1);
    near.ok(&format!("tc qdisc add dev eth0 root {TBF}"));
    let tx = near.run(&format!("xdpbench tx --to {FAR} --vlan 5 {BRIEFLY}"));
    tx.exits(1).says("it would bypass the tbf qdisc on eth0; to do that, name the engine");
    assert_eq!(far.frames_in(), 0);
}

#[test]
fn fastest_and_the_suite_leave_out_the_engines_that_would_bypass_a_shaper() {
    let _lock = bed::lock_cpus();
    let Pair { near, far } = bare_pair(1);
    let _server = far.serve("");
    near.ok(&format!("tc qdisc add dev eth0 root {TBF}"));
    far.ok(&tc_filter("clsact", "ingress"));
    let run =
        near.tx(&format!("--peer {FAR} --engine fastest --rx-engine fastest --pps 500 -t 0.1"));
    for (end, obstacle) in [("sender", "the tbf qdisc"), ("receiver", "a tc filter")] {
        let tried = run[end]["setup"]["tried"].as_array().unwrap();
        for xdp in tried.iter().filter(|tried| tried["engine"].to_string().contains("xdp")) {
            assert!(xdp["pps"].is_null(), "{xdp}");
        }
        let copy = tried.iter().find(|tried| tried["engine"] == "xdp-copy").unwrap();
        assert!(copy["reason"].as_str().unwrap().contains(obstacle), "{copy}");
    }

    let suite = near.ok(&format!("xdpbench suite --peer {FAR} --only small-packets -t 0.1 --json"));
    for run in suite.says("xdp-copy is left out: it would bypass the tbf qdisc").runs() {
        let is_xdp = run["parameters"]["engine"].to_string().contains("xdp");
        assert_eq!(run["status"], if is_xdp { "unavailable" } else { "complete" }, "{run}");
    }
}

#[test]
fn timed_a_variants_shaper_holds_the_sender_to_its_rate() {
    let Pair { near, far } = bare_pair(1);
    let _server = far.serve("");
    let tx = near.ok(&format!(
        "{PUNCTUAL} xdpbench tx --peer {FAR} -l 1000 --pps 500 -t 1 --json --variant free= \
         --variant shaped='tc qdisc add dev eth0 root {TBF}'"
    ));
    let [free, shaped] = tx.runs().try_into().unwrap();
    assert_eq!([engines(&free), engines(&shaped)], [["mmsg"; 2]; 2]);
    assert_eq!(free["parameters"]["engine"], "auto");
    assert!(free["parameters"]["rx_engine"].is_null(), "{free}");
    assert!(free.note("engine-fallback").contains("--variant"));
    // 1 Mbit/s is 120 such frames a second, and the burst and the queue hold 9 more each.
    // While the sender was stalled it offered nothing, and the shaper may have stood idle.
    let stalled_seconds = 1.0 - shaped.number("/ledger/offered") / 500.0;
    shaped.assert_within("/receiver/packets", 133.0 - 120.0 * stalled_seconds..=140.0);
    assert!(stalled_seconds < 0.5 && free.count("/ledger/offered") > 250, "{free} {shaped}");
    assert_eq!(free.count("/receiver/packets"), free.count("/ledger/offered"));
}

#[test]
fn under_variants_only_a_named_engine_or_a_need_for_frames_bypasses_the_stack() {
    let Pair { near, far } = bare_pair(1);
    let _server = far.serve("");
    let runs_of = |command: &str| {
        let line = format!("xdpbench {command} --peer {FAR} --json --variant a= --variant b=");
        near.ok(&line).runs()
    };
    let dst_mac = format!("tx --dst-mac {}", bed::FAR_MAC);
    for (command, expected) in [
        ("tx --engine xdp-copy", ["xdp-copy", "mmsg"]),
        ("tx --engine xdp-copy --bidir", ["xdp-copy", "xdp-copy"]),
        ("tx --rx-engine xdp-count", ["mmsg", "xdp-count"]),
        (&dst_mac, ["xdp-copy", "mmsg"]),
        ("rtt", ["mmsg", "mmsg"]),
    ] {
        assert_eq!(engines(&runs_of(&format!("{command} {BRIEFLY}"))[0]), expected, "{command}");
    }
    for command in ["rtt --load 1k", "tx --engine fastest --rx-engine fastest"] {
        for run in runs_of(&format!("{command} --pps 1k -t 0.05")) {
            assert!(!engines(&run).concat().contains("xdp"), "{command}: {run}");
        }
    }
}

#[test]
fn a_variant_that_cannot_reach_the_private_paths_is_an_error() {
    let loopback = |path: &str, command: &str| {
        Host::new().run(&format!(
            "xdpbench loopback --path {path} --engine send {BRIEFLY} --json \
             --variant a= --variant b='{command}'"
        ))
    };
    let drop_all = "nft add rule inet test output drop";
    for (command, what) in [
        (drop_all, "the firewall"),
        ("iptables-legacy -w -P INPUT DROP", "the firewall"),
        ("tc qdisc add dev lo root pfifo", "a qdisc"),
        ("ip route add blackhole 198.18.0.0/15", "route"),
        ("ip link set lo mtu 1500", "the interface lo"),
        ("sysctl -q net.ipv4.udp_early_demux=0", "net.ipv4.udp_early_demux"),
    ] {
        let refused = loopback("veth,route", command).exits(1).says(what).says("--path lo");
        assert_eq!(refused.only_run()["parameters"]["variant"], "a");
    }
    assert_eq!(loopback("lo", "tc qdisc add dev lo root pfifo").exits(0).runs().len(), 2);

    let host_wide = tempfile::NamedTempFile::new().unwrap();
    let command = format!("nft list ruleset; echo set >> {}", host_wide.path().display());
    assert_eq!(loopback("veth,route", &command).exits(0).runs().len(), 4);
    assert_eq!(std::fs::read_to_string(host_wide).unwrap(), "set\nset\n");
}
