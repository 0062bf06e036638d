//! What others build on: capabilities in place of root, the Phoronix profile and the JSON Schema.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

use crate::bed::{FAR, Host, Pair, lock_cpus};
use crate::process::Json;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_documented_capabilities_let_another_user_use_af_xdp() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let Pair { near, far } = Pair::new();
    let binary = folder.path().join("xdpbench");
    near.ok(&format!("install {} {}", env!("CARGO_BIN_EXE_xdpbench"), binary.display()));
    let as_nobody =
        format!("setpriv --reuid=65534 --regid=65534 --clear-groups {}", binary.display());
    let send =
        || near.ok(&format!("{as_nobody} tx --to {FAR} --pps 10k --count 33 --json")).only_run();
    far.count_and_drop_udp();
    assert_eq!(send()["sender"]["engine"], "mmsg");

    let manual = fs::read_to_string(format!("{ROOT}/docs/install.md")).unwrap();
    let capabilities = manual.split("sudo setcap ").nth(1).unwrap().split(' ').next().unwrap();
    near.ok(&format!("setcap {capabilities} {}", binary.display()));
    let receiver = far
        .spawn(&format!("{as_nobody} rx --iface eth0 --count 33 -t 60 --json"))
        .wait_for_stderr("listening");
    let sent = send();
    let received = receiver.finish().exits(0).only_run();
    assert_eq!([&sent["sender"]["engine"], &received["receiver"]["engine"]], ["xdp-copy"; 2]);
    assert_eq!(received.count("/receiver/packets"), 33);
}

#[test]
fn the_service_starts_only_with_a_list_of_clients_or_a_secret() {
    let host = Host::new();
    let unit = fs::read_to_string(format!("{ROOT}/scripts/debian/xdpbench.service")).unwrap();
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/")).unwrap();
    let start = |environment: &str, options: &str| {
        host.run(&format!("env {environment} {} -t 0.05", command.replace("$OPTIONS", options)))
    };
    for options in ["", "--max-pps 1M"] {
        start("", options).exits(2).says("neither --allow nor a secret").says("/etc/default");
    }
    start("", "--allow 10.0.0.0/8").exits(0).says("listening");
    start("XDPBENCH_SECRET=sesame", "").exits(0).says("with the secret");
    start("XDPBENCH_SECRET=", "").exits(1).says("is empty");
}

#[test]
fn no_secret_of_either_host_reaches_the_result() {
    let Pair { near, far } = Pair::new();
    let cmdline = tempfile::NamedTempFile::new().unwrap();
    fs::write(&cmdline, "pti=on rd.iscsi.password=hunter2 -- hunter2\n").unwrap();
    let booted = |command: &str| {
        let mount = format!("mount --bind {} /proc/cmdline", cmdline.path().display());
        format!("env XDPBENCH_SECRET=hunter2 unshare --mount sh -ec '{mount}; exec {command}'")
    };
    let _server =
        far.spawn(&booted("xdpbench serve -t 120 --label far")).wait_for_stderr("listening");
    let variants = "--variant a=key=hunter2 --variant b= --restore key=hunter2 --repeat 1";
    for command in [
        format!("tx --peer {FAR} --pps 1k --count 5 {variants} --json"),
        format!("tx --peer {FAR} --pps 1k --count 5 --json-stream"),
        "doctor --json".into(),
    ] {
        let output = near.ok(&booted(&format!("xdpbench {command}")));
        assert!(output.stdout.contains("pti=on rd.iscsi.password=<hidden> -- <hidden>"));
        assert!(!(output.stdout + &output.stderr).contains("hunter2"), "{command}");
    }
}

#[test]
fn the_phoronix_template_finds_the_metric_for_every_option() {
    let host = Host::new();
    let home = tempfile::tempdir().unwrap();
    let profile = format!("{ROOT}/scripts/phoronix/xdpbench-1.0.0");
    let here = home.path().display();
    let elements = |file: &str, tag: &str| -> Vec<String> {
        let xml = fs::read_to_string(format!("{profile}/{file}")).unwrap();
        xml.split(&format!("<{tag}>"))
            .skip(1)
            .map(|rest| rest.split('<').next().unwrap().to_owned())
            .collect()
    };
    let run = |line: &str| host.ok(&format!("env -C {here} HOME={here} LOG_FILE=log {line}"));
    let read = |name: &str| fs::read_to_string(home.path().join(name)).unwrap();
    run(&format!("{profile}/install.sh"));
    assert_eq!(read("install-exit-status"), "0\n");

    let template = elements("results-definition.xml", "OutputTemplate").remove(0);
    let usual = elements("test-definition.xml", "Arguments").remove(0);
    let (paths, lengths): (Vec<_>, Vec<_>) = elements("test-definition.xml", "Value")
        .into_iter()
        .partition(|value| value.starts_with("--"));
    for (path, length) in paths.iter().zip(lengths.iter().cycle()) {
        run(&format!("./xdpbench {usual} {path} -l {length} --count 1000"));
        let result: Value = read("result.json").parse().unwrap();
        let metric = result.number("/runs/0/metric/value");
        assert_eq!(
            read("log").lines().last().unwrap(),
            template.replace("#_RESULT_#", &metric.floor().to_string())
        );
        assert_eq!(read("test-exit-status"), "0\n");
    }
    run("./xdpbench loopback -l 1");
    assert_eq!(read("test-exit-status"), "2\n");
}

#[test]
fn real_results_match_the_schema() {
    let _lock = lock_cpus();
    let Pair { near, far } = Pair::new();
    let _server = far.spawn("xdpbench serve -t 120").wait_for_stderr("listening");
    for command in [
        "tx --iface eth0 --pps 1k -t 0.1".to_owned(),
        "rx -t 0.05".to_owned(),
        "loopback --engine all -t 0.05 --profile".to_owned(),
        format!("tx --peer {FAR} --bidir --bitrate 1.5k -t 0.1"),
        format!("rtt --peer {FAR} -t 0.1"),
        format!("search --peer {FAR} --pps 1k -t 0.05 --trials 1"),
        format!("tcp --peer {FAR} -t 0.1"),
        format!("report {ROOT}/tests/reading/logs/iperf-3.9-client.txt"),
    ] {
        let mut result = near.ok(&format!("xdpbench {command} --json")).json();
        assert_valid(&result);
        result["runs"][0]["group"] = "first".into();
        assert!(validate(&result).is_err());
    }
}

fn validate(result: &Value) -> Result<(), String> {
    static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
        let mut schemas = Schemas::new();
        let index =
            Compiler::new().compile(&format!("{ROOT}/docs/result.schema.json"), &mut schemas);
        (schemas, index.unwrap())
    });
    SCHEMA.0.validate(result, SCHEMA.1).map_err(|error| format!("{error:#}"))
}

pub fn assert_valid(result: &Value) {
    validate(result).unwrap_or_else(|error| panic!("{}: {error}", result["command"]));
}
