//! What the command line alone decides. These tests need no privilege, and name no real interface.
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

use std::os::unix::process::CommandExt;
use std::process::Command;

const TX: &str = "tx --iface no-such-nic";
const RX: &str = "rx --iface no-such-nic";

/// The exit status, standard output and standard error.
fn xdpbench(line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
    let output = command.env("COLUMNS", "100").args(line.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn fails(line: &str, status: i32, hint: &str) {
    let (code, stdout, stderr) = xdpbench(line);
    assert_eq!((code, stdout.as_str()), (status, ""), "`{line}`: {stderr}");
    assert!(stderr.contains(hint), "no {hint:?} from `{line}`: {stderr}");
}

#[test]
fn the_version_is_the_crates() {
    assert_eq!(xdpbench("--version").1, format!("xdpbench {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn by_the_name_iperf3_it_is_that_command() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xdpbench"));
    let output = command.arg0("/usr/local/bin/iperf3").arg("--version").output().unwrap();
    let version = String::from_utf8(output.stdout).unwrap();
    assert!(version.starts_with("iperf 3 ") && version == xdpbench("iperf3 --version").1);
}

#[test]
fn help_lists_each_command_and_each_has_examples() {
    let overview = xdpbench("--help").1;
    insta::assert_snapshot!("xdpbench", overview);
    let listed = overview.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for command in names.filter(|name| !["", "help"].contains(name)) {
        let (code, help, _) = xdpbench(&format!("{command} --help"));
        insta::assert_snapshot!(command, help);
        assert_eq!(code, 0);
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("xdpbench {command}")));
    }
}

#[test]
fn a_sender_must_be_told_how_fast_and_where() {
    fails(TX, 2, "--pps");
    fails("tx --pps 1", 2, "--to");
}

#[test]
fn a_bad_value_is_bad_usage_and_names_its_flag() {
    for flag_and_value in [
        "--pps=0",
        "--pps=-1",
        "--pps=fast",
        "--pps=nan",
        "--pps=inf",
        "--bitrate=1X",
        "--length=15",
        "--length=70000",
        "--time=0",
        "--time=1e99",
        "--count=0",
        "--count=1.5",
        "--interval=0",
        "--port=0",
        "--port=65536",
        "--cpus=3-1",
        "--workers=0",
        "--streams=0",
        "--streams=16385",
        "--batch=0",
        "--repeat=0",
        "--engine=dpdk",
        "--vlan=4095",
        "--dscp=64",
        "--ttl=0",
        "--burst=0",
        "--dst-mac=02:00",
        "--src=host",
        "--min-pps=max",
        "--max-loss=101%",
    ] {
        let (flag, _) = flag_and_value.split_once('=').unwrap();
        fails(&format!("{TX} {flag_and_value}"), 2, &format!("for '{flag} <"));
    }
}

#[test]
fn every_spelling_of_a_rate_or_a_time_gets_as_far_as_the_interface() {
    for rate in ["5M", "5m", "2.5M", "5Mpps", "5_000_000", "max", "1k,2k"] {
        fails(&format!("{TX} --pps {rate}"), 1, "no interface");
    }
    for time in ["10", "0.5", "200ms", "2m"] {
        fails(&format!("{RX} -t {time}"), 1, "no interface");
    }
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    for flags in ["--bitrate 1M", "--imix -l 64", "--cpus 0 --workers 1", "--json --json-stream"] {
        fails(&format!("{TX} --pps 1 {flags}"), 2, "cannot be used with");
    }
    for flags in ["--bidir", "--rx-engine mmsg", "--drain 1"] {
        fails(
            &format!("{TX} --to 127.0.0.1 --pps 1 {flags}"),
            2,
            "--peer <HOST[:PORT]>|--rx-iface",
        );
    }
    for flags in ["-R", "--peer-cpus 0"] {
        fails(&format!("{TX} --to 127.0.0.1 --pps 1 {flags}"), 2, "cannot be used with");
    }
    for flags in ["-R --vlan 5", "--bidir --vlan 5", "-R --dst-mac 02:00:00:00:00:01"] {
        fails(&format!("{TX} --peer 127.0.0.1 {flags}"), 2, "what the peer sends");
    }
    fails(&format!("{TX} --pps max --burst 8"), 2, "set a rate");
    fails(&format!("{TX} --pps 1 --max-loss 1%"), 2, "far end's count");
}

#[test]
fn a_command_has_only_the_flags_that_it_honours() {
    for flags in ["--pps 1", "-l 16", "--streams 2", "--repeat 2"] {
        fails(&format!("{RX} {flags}"), 2, "unexpected argument");
    }
    fails(&format!("{RX} --engine xdp-live"), 2, "possible values");
}

#[test]
fn a_command_that_measured_nothing_leaves_an_earlier_result_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result.json");
    std::fs::write(&path, "earlier").unwrap();
    fails(&format!("{TX} --pps 1 -o {}", path.display()), 1, "no interface");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "earlier");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    fails(&format!("{TX} --pps 1 -o {}", folder.path().display()), 1, "cannot write");
}

#[test]
fn mitigations_alone_lists_and_its_other_flags_need_their_mode() {
    let (code, listing, _) = xdpbench("mitigations --json --repeat 5");
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    let found = listing["mitigations"].as_array().unwrap().len();
    assert_eq!(code, 0);
    assert_eq!(listing["boots"], if found == 0 { 0 } else { 5 * (found + 2) + 1 });
    assert!(xdpbench("mitigations").1.lines().all(|line| line.chars().count() <= 100));

    fails("mitigations --emulate", 2, "--guest");
    fails("mitigations --guest no-such-kernel --repeat 1", 2, "--repeat");
    fails("mitigations --guest no-such-kernel --status", 2, "cannot be used with");
    fails("mitigations --guest no-such-kernel --emulate", 1, "no-such-kernel");
    fails("kernels --status --fail-on-regression", 2, "xdpbench compare");
}
