//! `--profile`.

use crate::support::{SEND_ON_LO, each, isolated, json, text};

#[test]
fn a_long_firewall_chain_is_slower_and_netfilter_is_named_first() {
    let output = isolated(&format!(
        "{{ echo 'table ip trial {{ chain long {{ type filter hook output priority 0;'
            for port in $(seq 10000 14000); do echo \"udp dport $port counter\"; done
            echo '}}; }}'; }} > long.nft
         {SEND_ON_LO} -t 0.3 --repeat 7 --profile -o result.json >&2 \
           --variant none='nft flush ruleset' --variant long='nft -f long.nft'
         $XDPBENCH compare result.json --json"
    ));
    let found = &json(&output)["comparisons"][0];
    let shown = text(&output.stderr);
    assert_eq!(found["verdict"], "slower", "{shown}");
    assert_eq!(found["profile"]["groups"][0]["name"], "netfilter", "{shown}");
    assert!(shown.contains("slower"), "{shown}");
    let first_row = shown.lines().skip_while(|line| !line.contains("[group]")).nth(1);
    assert!(first_row.is_some_and(|row| row.contains("[netfilter]")), "{shown}");
}

#[test]
fn without_privilege_there_is_a_note_and_a_result() {
    let output = isolated(&format!("unshare --user {SEND_ON_LO} -t 0.1 --profile --json"));
    assert!(output.status.success(), "{}", text(&output.stderr));
    let run = &json(&output)["runs"][0];
    assert!(each(&run["notes"], "/code").iter().any(|code| *code == "no-profile"));
    assert!(run["profile"].is_null() && run["sender"]["cost"].is_object());
}
