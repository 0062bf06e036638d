//! `doctor` finds what would stop a test, and its commands fix it.

use serde_json::Value;

use crate::bed::{Host, Pair, UNPRIVILEGED};
use crate::process::eventually;

fn check(host: &Host, prefix: &str, name: &str) -> Value {
    let report = host.ok(&format!("{prefix} xdpbench doctor --iface eth0 --json")).json();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn it_finds_a_veth_fit_for_copy_mode_and_changes_nothing() {
    let Pair { near, far: _far } = Pair::new();
    let before = near.link();
    for name in ["privileges", "locked memory", "AF_XDP", "BPF", "link", "queues", "XDP program"] {
        assert_eq!(check(&near, "", name)["status"], "ok", "{name}");
    }
    assert_eq!(near.link(), before);
}

#[test]
fn it_names_missing_privileges_and_locked_memory() {
    let pair = Pair::new();
    let confined = format!("prlimit --memlock=65536 {UNPRIVILEGED}");
    for (name, remedy) in [("privileges", "setcap"), ("locked memory", "ulimit -l")] {
        let check = check(&pair.near, &confined, name);
        assert!(check["remedy"].as_str().unwrap().contains(remedy), "{check}");
    }
}

#[test]
fn its_commands_fix_what_it_finds() {
    let Pair { near, far: _far } = Pair::with_queues(2);
    for (fault, name) in
        [("ethtool -L eth0 rx 1 tx 1", "queues"), ("ip link set eth0 down", "link")]
    {
        near.ok(fault);
        let found = check(&near, "", name);
        near.ok(found["remedy"].as_str().unwrap().split_once("run: ").unwrap().1);
        let is_fixed = || check(&near, "", name)["status"] == "ok";
        assert!(eventually(|| is_fixed().then_some(())).is_some(), "{found}");
    }
}
