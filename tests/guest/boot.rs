//! Booting itself: kernels, NICs, the monitor, and each way that a guest can end.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use xdpbench::guest::{Acceleration, Guest, Kernel, Nic, Outcome};

use crate::bed::{Bed, Linux};

#[test]
fn every_kernel_boots_and_pings_over_veth() {
    for linux in [Linux::V5_10, Linux::V6_1, Linux::V6_12, Linux::V7] {
        let outputs = Bed::veth(linux, 2).run(
            "record release uname -r
             record chatter far cat /sys/class/net/eth0/statistics/rx_packets
             record ping ping -c 1 10.10.10.32
             record link ip -json -details link show eth0",
        );
        let release = outputs["release"].text();
        assert_eq!(release, linux.kernel().release());
        assert!(release.starts_with(&format!("{}.", linux.series())), "{release}");
        assert_eq!(outputs["chatter"].number(), 0, "{release}");
        assert!(outputs["ping"].text().contains("1 packets received"), "{release}");
        assert_eq!(outputs["link"].json()[0]["num_rx_queues"], 2, "{release}");
    }
}

#[test]
fn every_nic_pings_loses_carrier_and_is_unplugged() {
    for (nic, driver) in [(Nic::Igb, "igb"), (Nic::Virtio, "virtio_net"), (Nic::E1000e, "e1000e")] {
        let outputs = Bed::nics(Linux::V7, nic).run(
            "record driver ethtool -i eth0
             record ping ping -c 1 10.10.10.32
             record refused monitor set_link nic9 off
             monitor set_link nic0 off
             await grep -qx 0 /sys/class/net/eth0/carrier
             record cut ip -json link show eth0
             monitor device_del nic0
             await test ! -e /sys/class/net/eth0
             record left ls /sys/class/net",
        );
        assert!(outputs["driver"].text().starts_with(&format!("driver: {driver}\n")));
        assert!(outputs["ping"].text().contains("1 packets received"), "{driver}");
        assert_eq!(outputs["refused"].status, 1);
        assert!(outputs["refused"].stderr.contains("nic9"));
        assert!(outputs["cut"].text().contains("NO-CARRIER"), "{driver}");
        assert_eq!(outputs["left"].text(), "lo");
    }
}

#[test]
fn the_guest_is_the_machine_that_was_asked_for() {
    let mut bed = Bed::new(Linux::V7);
    bed.guest.cpus = 2;
    bed.guest.cmdline = "mitigations=off".into();
    bed.guest.modules = ["8021q", "bonding", "bridge"].map(String::from).into();
    bed.guest.files.push(("/etc/a/greeting".into(), "hello".into()));
    let outputs = bed.run(
        "record cpus nproc
         record cmdline cat /proc/cmdline
         record file cat /etc/a/greeting
         ip link add br0 type bridge
         ip link add link br0 name vlan7 type vlan id 7
         record links ls /sys/class/net
         start sleeper sleep 600
         finish sleeper KILL",
    );
    assert_eq!(outputs["cpus"].number(), 2);
    assert!(outputs["cmdline"].text().ends_with("mitigations=off"));
    assert_eq!(outputs["file"].text(), "hello");
    assert_eq!(outputs["links"].text(), "bond0\nbonding_masters\nbr0\nlo\nvlan7");
    assert_eq!(outputs["sleeper"].status, 128 + 9);
}

#[test]
fn output_errors_console_and_status_arrive_whole_and_apart() {
    let boot = Bed::new(Linux::V6_12).boot(
        r"sleep 600 &
          seq 20000; printf '\0\377\r\n'
          seq 5000 >&2
          echo '<0>for the console' >/dev/kmsg
          exit 42",
    );
    let seq = |last| (1..=last).flat_map(|n| format!("{n}\n").into_bytes()).collect::<Vec<_>>();
    assert_eq!(boot.outcome, Outcome::Exited(42));
    assert!(boot.stdout == [&seq(20000)[..], b"\0\xff\r\n"].concat());
    assert!(boot.stderr == seq(5000));
    assert!(boot.console.contains("for the console"));
}

#[test]
fn counting_instructions_detaches_the_guests_clock_from_the_hosts() {
    let mut bed = Bed::new(Linux::V6_12);
    bed.guest.acceleration = Acceleration::CountInstructions;
    let outputs = bed.run("sleep 300; record uptime cut -d. -f1 /proc/uptime");
    assert!(outputs["uptime"].number() > bed.guest.deadline.as_secs());
}

#[test]
fn a_panic_is_reported_with_the_console() {
    let boot = Bed::new(Linux::V6_12).boot("echo c >/proc/sysrq-trigger");
    assert_eq!(boot.outcome, Outcome::Panicked);
    assert!(boot.console_tail().contains("Kernel panic - not syncing: sysrq triggered crash"));
}

#[test]
fn a_hang_is_reported_at_the_deadline() {
    let mut bed = Bed::new(Linux::V6_12);
    bed.guest.deadline = Duration::from_secs(2);
    assert_eq!(bed.boot("sleep 600").outcome, Outcome::Hung);
}

#[test]
fn a_guest_that_cannot_start_is_an_error_that_names_the_cause() {
    let error = |change: fn(&mut Guest)| {
        let mut guest = Bed::new(Linux::V6_12).guest;
        change(&mut guest);
        guest.run("true").unwrap_err().to_string()
    };
    assert!(error(|guest| guest.modules.push("absent".into())).contains("has no module absent"));
    assert!(error(|guest| guest.programs.push("absent".into())).contains("install absent"));
    assert!(error(|guest| guest.qemu = Some("absent".into())).contains("XDPBENCH_QEMU"));
    assert!(error(|guest| guest.cpus = 100_000).contains("QEMU stopped"));
}

#[test]
fn a_kernel_opens_from_an_image_a_source_tree_or_a_package() {
    let release = Linux::V6_12.kernel().release();
    let image = Linux::V6_12.folder().join(format!("boot/vmlinuz-{release}"));
    let scratch = tempfile::tempdir().unwrap();
    let place = |path: &str, contents: &[u8]| {
        let path = scratch.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    };
    let bzimage = fs::read(&image).unwrap();
    place("tree/arch/x86/boot/bzImage", &bzimage);
    place("package/boot/vmlinuz", &bzimage);
    place("package/DEBIAN/control", b"Package: linux\nVersion: 1\nArchitecture: amd64\n");
    let mut build = Command::new("dpkg-deb");
    build.args(["-Znone", "--nocheck", "--build", "package", "linux.deb"]).current_dir(&scratch);
    assert!(build.output().unwrap().status.success());

    for part in [image, scratch.path().join("tree"), scratch.path().join("linux.deb")] {
        assert_eq!(Kernel::open(&[part]).unwrap().release(), release);
    }
}

#[test]
fn what_is_not_one_kernel_is_refused() {
    let error = |parts: &[&Path]| Kernel::open(parts).err().unwrap().cause;
    let empty = tempfile::tempdir().unwrap();
    assert!(error(&[empty.path()]).contains("no kernel image"));
    assert!(error(&[Path::new("Cargo.toml")]).contains("not an x86 kernel image"));
    assert!(error(&[Path::new("absent.deb")]).contains("unpacking absent.deb"));
    assert!(error(&[&Linux::V6_1.folder(), &Linux::V7.folder()]).contains("both kernel images"));
}
