//! No secret in an older result or in a log reaches any output.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "hunter2";

fn old_result(rate: f64, pti: &str) -> Value {
    let cmdline = format!("pti={pti} rd.iscsi.password={SECRET} a=\"b {SECRET}\" -- {SECRET}");
    let mut old = with_runs(result(&steady(rate)), |index, run| {
        run["started"] = json!(format!("2020-01-01T00:00:0{index}Z"));
        run["receiver"] = json!({ "system": 1 });
    });
    old["command"] = json!(["xdpbench", "tx", "--variant", format!("a=login {SECRET}")]);
    let tags = json!({ "repo": format!("https://ci:{SECRET}@git.test/{pti}") });
    old["systems"] = json!([
        { "label": "lab", "cmdline": cmdline, "tags": tags },
        { "label": "peer", "cmdline": cmdline },
    ]);
    let message = format!("6.1 booted in its place, with {cmdline}");
    old["runs"][9]["status"] = json!("failed");
    old["runs"][9]["notes"] = json!([{ "code": "boot-failed", "message": message }]);
    old
}

#[test]
fn an_older_result_is_redacted_in_every_format() {
    let desk = Desk::new();
    for night in 0..16 {
        let old = if night < 12 { old_result(1e6, "off") } else { old_result(5e5, "on") };
        desk.save(&format!("nights/{night:02}.json"), &old);
    }
    for (command, formats) in [
        ("compare nights/00.json nights/15.json", "json markdown junit ktap mail"),
        ("history nights", "json markdown junit ktap html=page.html"),
        ("report nights/00.json nights/15.json", "json markdown csv bencher otava html=page.html"),
    ] {
        let text = desk.text(command);
        assert_says(&text, "pti=on");
        assert_says(&text, "rd.iscsi.password=<hidden>");
        let outputs = formats.split(' ').map(|format| desk.text(&format!("{command} --{format}")));
        let mut outputs = Vec::from_iter(outputs.chain([text]));
        outputs.extend(fs::read_to_string(desk.path("page.html")));
        for output in outputs {
            assert!(!output.contains(SECRET), "{command}: {output}");
        }
    }
}

#[test]
fn older_sides_named_after_private_boot_flags_stay_apart() {
    let names = ["6.1 nopti key=one", "6.1 nopti key=two", "6.1 pti=on #2"];
    let mut boots = with_runs(result(&[1e6; 3]), |side, run| {
        run["sender"]["system"] = json!(side);
        run["parameters"]["variant"] = json!(names[side]);
    });
    boots["systems"] = json!(names.map(|name| json!({ "label": name, "kernel": "6.1" })));
    let read = import(boots.to_string());
    let expected = json!(["6.1 nopti key=<hidden>", "6.1 nopti key=<hidden> #2", names[2]]);
    assert_eq!(column(&read["systems"], "/label"), expected);
    assert_eq!(column(&read["runs"], "/parameters/variant"), expected);
    assert_eq!(column(&import(read.to_string())["systems"], "/label"), expected);
}

#[test]
fn a_logs_credentials_are_neither_flags_nor_labels() {
    let text = log("iperf-3.9-client.txt");
    let run = &text[text.find("Connecting").unwrap()..text.find("iperf Done.").unwrap()];
    let command = format!("iperf3 -c 10.0.0.2 -w 2M --username {SECRET} --extra-data 'a {SECRET}'");
    for (line, label) in [
        (format!("export IPERF3_PASSWORD={SECRET}"), "Tuned"),
        (format!("Password: {SECRET}"), "Tuned"),
        (format!("git clone https://me:{SECRET}@git.test/a"), "Tuned"),
        (format!("## root=iscsi:me:{SECRET}@host pti=on"), "root=<hidden> pti=on"),
        ("## rmem_max=2M".into(), "rmem_max=2M"),
    ] {
        let read = import(format!("## Tuned\n{line}\n$ {command}\n{run}"));
        assert_eq!(read["systems"][0]["label"], label);
        let flags = &read["runs"][0]["parameters"]["flags"];
        assert_eq!(flags, "--extra-data <hidden> --username <hidden> -w 2M");
        assert!(!read.to_string().contains(SECRET), "{read}");
    }
    let keyed = format!("$ iperf -c 10.0.0.2 --permit-key={SECRET}\n");
    let text = log("iperf-2.2-tcp-client.txt");
    let read = import(keyed + &text[text.find("-----").unwrap()..]);
    assert_eq!(read["runs"][0]["parameters"]["flags"], "--permit-key <hidden>");

    let logged: Value = log("iperf-3.22-stream.json").lines().next().unwrap().parse().unwrap();
    let cookie = logged["data"]["cookie"].as_str().unwrap();
    assert!(!import(log("iperf-3.22-stream.json")).to_string().contains(cookie));
}
