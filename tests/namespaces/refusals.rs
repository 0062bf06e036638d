//! What cannot work gets one message, with cause and remedy, before any test packet leaves.

use crate::bed::{FAR, FAR_MAC, Pair, UNPRIVILEGED};

const TX: &str = "xdpbench tx --pps 1k --count 5";

#[track_caller]
fn refuses(pair: &Pair, line: &str, code: i32, [cause, remedy]: [&str; 2]) {
    let finished = pair.near.run(line).exits(code).says(cause).says(remedy);
    assert_eq!(finished.stderr.matches("error: ").count(), 1, "{}", finished.stderr);
    assert_eq!(finished.stdout, "");
    assert_eq!(pair.far.frames_in(), 0, "`{line}` sent something");
}

#[test]
fn flags_that_do_not_fit_this_host() {
    let pair = Pair::new();
    for (flags, code, message) in [
        ("--iface eth9", 1, ["no interface \"eth9\"", "one of: lo"]),
        ("-l 16,1473", 1, ["MTU of 1500", "-l 1472"]),
        ("-l 15", 2, ["stamp", "-l 16"]),
        ("--cpus 999", 1, ["CPU 999", "choose --cpus"]),
        ("--workers 999", 1, ["999 workers", "or fewer"]),
        ("--queues 3", 1, ["no queue 3", "ethtool -L eth0"]),
        ("--engine xdp-copy --workers 2", 1, ["no queue 1", "ethtool -L eth0"]),
        ("--engine xdp-zerocopy", 1, ["veth, has no zero-copy", "xdp-copy"]),
        ("--engine mmsg --vlan 7", 1, ["cannot honour --vlan", "XDP engine"]),
        ("--engine mmsg --src 10.0.0.9", 1, ["not an address of this host", "--src"]),
        ("--src fd00::1", 2, ["different IP versions", "give both"]),
        ("-o /proc/no/result.json", 1, ["cannot write /proc/no/result.json", "name a file"]),
    ] {
        refuses(&pair, &format!("{TX} --to {FAR} {flags}"), code, message);
    }
    let rx = "xdpbench rx -t 1 --iface";
    refuses(&pair, &format!("{rx} eth9"), 1, ["no interface", "eth0"]);
    refuses(&pair, &format!("{rx} eth0 --queues 3"), 1, ["no queue 3", "ethtool -L eth0"]);
}

#[test]
fn a_route_whose_mtu_is_below_the_interfaces() {
    let pair = Pair::new();
    pair.near.ok(&format!("ip route add {FAR} dev eth0 mtu 1000"));
    for engine in ["send", "mmsg", "gso"] {
        let line = format!("{TX} --to {FAR} --engine {engine} -l 1200");
        refuses(&pair, &line, 1, ["MTU of 1000", "-l 972"]);
    }
}

#[test]
fn no_route() {
    let pair = Pair::new();
    pair.far.ok("ip address add 10.9.0.2/32 dev eth0");
    for flags in ["", "--iface eth0"] {
        refuses(&pair, &format!("{TX} --to 10.9.0.2 {flags}"), 1, ["no route", "ip route add"]);
    }
}

#[test]
fn no_carrier_or_a_link_that_is_down() {
    let pair = Pair::new();
    pair.far.ok("ip link set eth0 down");
    refuses(&pair, &format!("{TX} --to {FAR}"), 1, ["no carrier", "check the cable"]);
    pair.near.ok("ip link set eth0 down");
    refuses(&pair, &format!("{TX} --iface eth0"), 1, ["eth0 is down", "ip link set eth0 up"]);
}

#[test]
fn a_silent_next_hop() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    far.sysctl("ipv4/conf/eth0/arp_ignore", "8");
    near.ok("ip neighbour flush dev eth0 nud all");
    near.run(&format!("{TX} --to {FAR}")).exits(1).says("does not answer ARP").says("--dst-mac");
    assert_eq!(far.filtered(), 0);
    near.ok(&format!("{TX} --to {FAR} --dst-mac {FAR_MAC}"));
    assert_eq!(far.filtered(), 5);
}

#[test]
fn a_missing_capability() {
    let pair = Pair::new();
    let tx = format!("{UNPRIVILEGED} {TX} --to {FAR} --engine xdp-copy");
    refuses(&pair, &tx, 1, ["CAP_NET_RAW", "--cap-add NET_RAW"]);
    let rx = "xdpbench rx --iface eth0 --engine xdp-copy -t 1";
    refuses(
        &pair,
        &format!("setpriv --bounding-set=-bpf,-sys_admin {rx}"),
        1,
        ["CAP_BPF", "with --cap-add BPF;"],
    );
}

#[test]
fn too_little_locked_memory() {
    let confined = "prlimit --memlock=4096 setpriv --bounding-set=-ipc_lock";
    let line = format!("{confined} {TX} --to {FAR} --engine xdp-copy");
    refuses(&Pair::new(), &line, 1, ["too little locked memory", "ulimit -l"]);
}

#[test]
fn a_port_that_is_in_use() {
    let pair = Pair::new();
    let _owner = pair.near.udp_socket();
    for workers in [1, 2] {
        let line = format!("xdpbench rx --engine mmsg --workers {workers} -t 1");
        refuses(&pair, &line, 1, ["5301 is in use", "--port"]);
    }
}

/// Each address is the far host's own, and neither host has a route out.
#[test]
fn a_destination_that_could_harm_others_needs_a_flag() {
    let pair = Pair::new();
    pair.far.ok("ip address add 172.32.0.2/32 dev eth0");
    pair.far.ok("ip address add 239.1.1.1/32 dev eth0 autojoin");
    pair.near.ok(&format!("ip route add 172.32.0.2 via {FAR}"));
    let harmful = [
        ("--to 172.32.0.2", "globally routable"),
        ("--to 10.0.0.255", "broadcast"),
        ("--to 255.255.255.255 --iface eth0", "broadcast"),
        ("--to 239.1.1.1 --iface eth0", "multicast"),
        ("--to ff02::1 --iface eth0", "multicast"),
        ("--to 10.0.0.2 --dst-mac ff:ff:ff:ff:ff:ff", "broadcast or multicast MAC"),
    ];
    for (flags, what) in harmful {
        refuses(&pair, &format!("{TX} {flags}"), 2, [what, "--allow-any-destination"]);
    }
    pair.far.count_and_drop_udp();
    for (done, (flags, _)) in (1..).zip(harmful) {
        pair.near.ok(&format!("{TX} {flags} --allow-any-destination"));
        assert_eq!(pair.far.filtered(), 5 * done, "{flags}");
    }
}

#[test]
fn no_destination_where_frames_would_not_end_at_the_switch() {
    let pair = Pair::new();
    pair.near.ok("ip link add bridge0 up type bridge");
    pair.near.ok("ip link add macvlan0 link eth0 up type macvlan");
    for flags in ["--iface bridge0", "--iface macvlan0", "--iface lo", "--iface eth0 --engine mmsg"]
    {
        let cause =
            if flags.contains("mmsg") { "flood the gateway" } else { "do not reach a wire" };
        refuses(&pair, &format!("{TX} {flags}"), 1, [cause, "--to HOST"]);
    }
}
