//! The Ansible playbook, over real SSH to four hosts of which one is broken.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::bed::{Host, cached, lock_cpus, switched};
use crate::process::{Json, Process};

/// An sshd with its own users and /run, so that it needs and changes nothing of the machine's.
fn sshd(host: &Host, folder: &Path) -> Process {
    let program = cached("sshd").join("usr/sbin/sshd");
    let folder = folder.display();
    let script = format!(
        "mount -t tmpfs none /run; mkdir /run/sshd; mount --bind {folder}/passwd /etc/passwd
        exec {} -D -e -f /dev/null -h {folder}/key -o AuthorizedKeysFile={folder}/key.pub -o StrictModes=no \
        -o PidFile=none -o UseDNS=no -o PasswordAuthentication=no",
        program.display()
    );
    host.spawn(&format!("unshare --mount sh -ec '{script}'")).wait_for_stderr("listening")
}

#[test]
fn pairs_and_many_to_one_start_together_and_go_on_without_the_host_that_fails() {
    let _lock = lock_cpus();
    let [controller, hosts @ ..] = &switched::<5>();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let here = folder.path().display();
    controller.ok(&format!("ssh-keygen -q -t ed25519 -N '' -f {here}/key"));
    fs::write(
        path.join("passwd"),
        format!("root:*:0:0::{here}:/bin/sh\nsshd:*:999:999::/run/sshd:/bin/false\n"),
    )
    .unwrap();
    fs::create_dir(path.join("remote")).unwrap();
    let inventory = format!(
        "[senders]\none ansible_host=10.0.0.2\ntwo ansible_host=10.0.0.3\nbroken ansible_host=10.0.0.5
         sink peer=one
[senders:vars]\npeer=sink\n[receivers]\nsink ansible_host=10.0.0.4\none
[all:vars]\nansible_python_interpreter=/usr/bin/python3\nansible_ssh_private_key_file={here}/key
ansible_ssh_args=-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
ansible_ssh_transfer_method=piped\nansible_pipelining=true
xdpbench_remote_tmp={here}/remote\nxdpbench_results={here}/results\nxdpbench_timeout=100
xdpbench_binary={}\nxdpbench_test=tx --pps 1000 --count 2000 --engine mmsg\n",
        env!("CARGO_BIN_EXE_xdpbench")
    );
    fs::write(path.join("inventory.ini"), inventory).unwrap();
    let _servers: Vec<_> = hosts[..3].iter().map(|host| sshd(host, path)).collect();

    let playbook = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/ansible/fleet.yml");
    let line = format!(
        "env LC_ALL=C.UTF-8 HOME={here} ansible-playbook -i {here}/inventory.ini {playbook}"
    );
    let mut playing = controller.spawn(&line);
    for play in ["PLAY [Measure]", "PLAY [Tidy up]"] {
        playing.wait_until(play, |process| process.stdout().contains(play));
        if play == "PLAY [Measure]" {
            let stranger = controller.run("xdpbench tx --peer 10.0.0.4 --pps 1k --count 1");
            stranger.exits(1).says("asks for a shared secret");
        }
    }
    let played = playing.finish();
    assert!(
        played.code == Some(4) && played.stdout.contains("[broken]: UNREACHABLE"),
        "{}",
        played.stdout
    );

    let read =
        |name: &str| fs::read_to_string(path.join("results").join(name)).expect(&played.stdout);
    let started = [("one", "sink"), ("two", "sink"), ("sink", "one")].map(|(name, peer)| {
        let result: Value = serde_json::from_str(&read(&format!("{name}.json"))).unwrap();
        assert_eq!(
            (&result["systems"][0]["label"], &result["systems"][1]["label"]),
            (&name.into(), &peer.into())
        );
        assert_eq!(result.count("/runs/0/receiver/packets"), 2000);
        let asked = result["command"]
            .as_array()
            .unwrap()
            .iter()
            .skip_while(|&word| word != "--start-at")
            .nth(1);
        let started =
            humantime::parse_rfc3339(result["runs"][0]["started"].as_str().unwrap()).unwrap();
        let asked: u64 = asked.unwrap().as_str().unwrap().parse().unwrap();
        assert!(started.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() >= asked);
        asked
    });
    assert_eq!(started, [started[0]; 3]);
    let page = read("report.html");
    assert!(page.contains(">one<") && page.contains(">two<") && !page.contains("broken"));
    assert_eq!(
        fs::read_dir(path.join("remote")).unwrap().count(),
        0,
        "something was left on a host"
    );
    assert!(hosts[2].link()["xdp"].is_null());
}
