//! Zero-copy and live frames on an emulated igb, where one guest nanosecond is one instruction.
//!
//! The sender fills the guest's only CPU, so the time between two readings of the NIC's counter is
//! the instructions of those packets, the kernel's and the driver's included.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use xdpbench::boot::{Acceleration, Guest, Kernel, Nic, Outcome};

use crate::bed::{FAR, FAR_MAC, NEAR, built, cache};
use crate::rounds::missed;

/// The far NIC's cable is out, so that nothing is spent on receiving.
const PRELUDE: &str = r#"
ip link set nic0 up
monitor set_link nic1 off
now() { awk '/^now at/ { print $3; exit }' /proc/timer_list; }
sent() { cat /sys/class/net/nic0/statistics/tx_packets; }
measure() {
  until grep -qx up /sys/class/net/nic0/operstate; do sleep 0.2; done
  before=$(sent)
  "$@" >&2 &
  until [ "$(sent)" -gt $((before + 5000)) ]; do kill -0 $!; sleep 0.02; done
  from="$(now) $(sent)"
  sleep 0.1
  echo "$from $(now) $(sent)"
  kill -INT $!
  wait $! || true
}
"#;

pub fn compare() -> Result<()> {
    let ours = format!(
        "xdpbench tx --iface nic0 --to {FAR} --src {NEAR} --dst-mac {FAR_MAC} --pps max -t 600 --engine"
    );
    let pairs = [
        (
            "xdp-zerocopy ÷ xsk-udp",
            format!("{ours} xdp-zerocopy"),
            format!("xdp-trafficgen xsk-udp nic0 -Q -C zero-copy -m {FAR_MAC}"),
        ),
        (
            "xdp-live ÷ xdp-trafficgen udp",
            format!("{ours} xdp-live"),
            format!("xdp-trafficgen udp nic0 -m {FAR_MAC} -A fd00::16 -a fd00::32"),
        ),
    ];
    let kernel = Kernel::open(&[cache().join("kernels/7")])?;
    let guest = Guest {
        acceleration: Acceleration::CountInstructions,
        nic_pairs: vec![Nic::Igb],
        programs: vec![built()?.join("xdpbench"), "ip".into()],
        files: xdp_trafficgen()?,
        deadline: Duration::from_secs(600),
        qemu: Some(cache().join("qemu/qemu-system-x86_64")),
        ..Guest::new(&kernel)
    };
    let instructions = |command: &str| -> Result<f64> {
        let boot = guest.run(&format!("set -e{PRELUDE}measure {command}"))?;
        ensure!(
            boot.outcome == Outcome::Exited(0),
            "`{command}`: {:?}\n{}",
            boot.outcome,
            String::from_utf8_lossy(&boot.stderr)
        );
        let readings: Vec<f64> = String::from_utf8(boot.stdout)?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        let [from, before, to, after] = readings[..] else {
            anyhow::bail!("`{command}` gave {readings:?}")
        };
        Ok((to - from) / (after - before))
    };
    println!(
        "| Instructions per packet, Linux {} | Ours | Theirs | Ratio | Target |\n|---|---|---|---|---|",
        kernel.release()
    );
    for (name, ours, theirs) in pairs {
        let (ours, theirs) = (instructions(&ours)?, instructions(&theirs)?);
        println!(
            "| {name} | {ours:.1} | {theirs:.1} | {:.3} | 1{} |",
            ours / theirs,
            missed(ours < theirs)
        );
    }
    Ok(())
}

/// The program, with its wrapper and all that it loads, at their paths on this host.
fn xdp_trafficgen() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let peers = cache().join("peers");
    let (libraries, program) =
        (peers.join("usr/lib/x86_64-linux-gnu"), peers.join("usr/sbin/xdp-trafficgen"));
    let loader = libraries.join("ld-linux-x86-64.so.2");
    let listing = Command::new(&loader)
        .arg("--library-path")
        .arg(&libraries)
        .arg("--list")
        .arg(&program)
        .output()?
        .stdout;
    let mut paths: Vec<PathBuf> = String::from_utf8(listing)?
        .split_whitespace()
        .map(PathBuf::from)
        .filter(|path| path.starts_with(&peers))
        .collect();
    for object in fs::read_dir(libraries.join("bpf"))? {
        paths.push(object?.path());
    }
    paths.push(program);
    let mut files =
        vec![("/usr/local/bin/xdp-trafficgen".into(), fs::read(peers.join("run/xdp-trafficgen"))?)];
    for path in paths {
        files.push((path.clone(), fs::read(path)?));
    }
    Ok(files)
}
