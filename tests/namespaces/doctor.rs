//! `doctor` finds what would stop a test, and its commands fix it.

use serde_json::{Value, json};

use crate::bed::{FAR, Host, Pair};
use crate::process::Json;
use crate::process::eventually;

/// Root with Docker's default capabilities.
const DOCKER: &str = "setpriv --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,\
    +setgid,+setuid,+setpcap,+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap";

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
    // As an ordinary user: no capability is held, and every one can be gained.
    let confined = "prlimit --memlock=65536 setpriv --securebits=+noroot";
    for (name, remedy) in [("privileges", "setcap"), ("locked memory", "ulimit -l")] {
        let check = check(&pair.near, confined, name);
        assert!(check["remedy"].as_str().unwrap().contains(remedy), "{check}");
    }
}

#[test]
fn in_a_container_it_says_what_runs_and_which_capabilities_to_add() {
    let Pair { near, far } = Pair::new();
    far.count_and_drop_udp();
    let engines = |prefix: &str| {
        let sent = near.ok(&format!("{prefix} xdpbench tx --to {FAR} --pps 1k --count 5 --json"));
        let received = near.run(&format!("{prefix} xdpbench rx --iface eth0 -t 0.05 --json"));
        json!([sent.only_run()["sender"]["engine"], received.only_run()["receiver"]["engine"]])
    };
    let without_raw = DOCKER.replace(",+net_raw", "");
    for (prefix, finding, expected) in [
        (DOCKER, "xdp-copy sends, but only the socket engines receive", ["xdp-copy", "mmsg"]),
        (&without_raw, "only the socket engines run", ["mmsg"; 2]),
    ] {
        let report = near.ok(&format!("{prefix} xdpbench doctor")).stdout;
        assert!(report.contains(finding) && !report.contains("setcap"), "{report}");
        assert_eq!(check(&near, prefix, "container")["status"], "ok");
        assert_eq!(engines(prefix), json!(expected));

        let advice = check(&near, prefix, "privileges")["remedy"].as_str().unwrap().to_lowercase();
        let flags = advice.split(';').next().unwrap().split_once(" --cap-add ").unwrap().1;
        let advised = format!("{prefix},+{}", flags.replace(" --cap-add ", ",+"));
        assert_eq!(check(&near, &advised, "privileges")["status"], "ok");
        assert_eq!(engines(&advised), json!(["xdp-copy", "xdp-copy"]));
    }
    assert_eq!(check(&near, "env container=podman", "container")["finding"], "podman");
    let rootless = check(&near, "unshare --user --map-root-user", "privileges");
    assert!(rootless["remedy"].as_str().unwrap().contains("rootless container"), "{rootless}");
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

#[test]
fn a_long_deferral_is_recorded_and_the_advised_commands_shorten_it() {
    let crate::bed::Pair { near, far: _far } = crate::bed::Pair::new();
    let with_sysfs =
        |script: &str| near.ok(&format!("unshare -m sh -ec 'mount -t sysfs none /sys; {script}'"));
    with_sysfs(
        "cd /sys/class/net/eth0; echo 2 >napi_defer_hard_irqs; echo 200000 >gro_flush_timeout",
    );
    let rx = "xdpbench rx --iface eth0 -t 0.05 --json || true";
    let before = with_sysfs(rx);
    assert_eq!(before.json()["systems"][0]["settings"]["gro_flush_timeout"], "200000");
    let run = before.only_run();
    let (_, commands) = run.note("nic-setting").split_once("run: ").unwrap();
    assert!(with_sysfs("xdpbench doctor --iface eth0").stdout.contains("200.0 µs"));
    assert!(!with_sysfs(&format!("{commands}; {rx}")).only_run().has_note("nic-setting"));
}
