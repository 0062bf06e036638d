//! `--variant` and `--restore`.

use crate::support::{SEND_ON_LO, each, isolated, json, text};

fn commands_run(stderr: &[u8]) -> Vec<String> {
    text(stderr).lines().filter_map(|line| Some(line.strip_prefix("ran ")?.to_owned())).collect()
}

#[test]
fn variants_alternate_and_their_output_stays_out_of_the_result() {
    // Paced, as sides that noise has put a factor of two apart are judged without pairing.
    let output = isolated(&format!(
        "{SEND_ON_LO} --count 100 --pps 400 --repeat 2 --json \
           --variant a='echo ran a' --variant b='echo ran b' --restore 'echo ran restore'"
    ));
    assert!(output.status.success());
    assert_eq!(commands_run(&output.stderr), ["a", "b", "a", "b", "restore"]);
    let runs = &json(&output)["runs"];
    assert_eq!(each(runs, "/parameters/variant"), ["a", "b", "a", "b"]);
    assert_eq!(each(runs, "/repeat"), [0, 0, 1, 1]);
    assert!(text(&output.stderr).contains("2:2 paired"), "{}", text(&output.stderr));
}

#[test]
fn a_failing_command_ends_the_experiment_and_is_restored_after() {
    for (variants, runs) in [("a= --variant b='exit 7'", 1), ("b='exit 7' --variant a=", 0)] {
        let output = isolated(&format!(
            "{SEND_ON_LO} --count 100 --repeat 2 --json --variant {variants} \
               --restore 'echo ran restore; false'"
        ));
        let stderr = text(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(stderr.contains("--variant b failed (exit status: 7)"), "{stderr}");
        assert!(stderr.contains("--restore failed"), "{stderr}");
        assert_eq!(commands_run(&output.stderr), ["restore"]);
        assert_eq!(json(&output)["runs"].as_array().unwrap().len(), runs);
    }
}

#[test]
fn an_interrupt_is_restored_after_whether_in_a_command_or_in_a_run() {
    for command in ["kill -INT $PPID; exec sleep 200", "(sleep 1; kill -INT $PPID) &"] {
        let output = isolated(&format!(
            "{SEND_ON_LO} --pps 100 -t 60 --variant a='{command}' --variant b='echo ran b' \
               --restore 'echo ran restore'"
        ));
        assert_eq!(output.status.code(), Some(130), "{}", text(&output.stderr));
        assert_eq!(commands_run(&output.stderr), ["restore"]);
    }
}

#[test]
fn variants_that_compare_nothing_are_bad_usage() {
    for flags in ["--variant a=", "--variant a= --variant a=", "--variant a", "--restore true"] {
        assert_eq!(isolated(&format!("{SEND_ON_LO} {flags}")).status.code(), Some(2), "{flags}");
    }
}
