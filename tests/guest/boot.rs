//! Booting itself: kernels, the machine, the monitor, and each way that a guest can end.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use xdpbench::boot::{Acceleration, Guest, Kernel, Outcome};

use crate::bed::{Bed, Linux};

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
         record refused monitor set_link nic9 off
         start sleeper sleep 600
         finish sleeper KILL",
    );
    assert_eq!(outputs["cpus"].number(), 2);
    assert!(outputs["cmdline"].text().ends_with("mitigations=off"));
    assert_eq!(outputs["file"].text(), "hello");
    assert_eq!(outputs["links"].text(), "bond0\nbonding_masters\nbr0\nlo\nvlan7");
    assert_eq!(outputs["refused"].status, 1);
    assert!(outputs["refused"].stderr.contains("nic9"));
    assert_eq!(outputs["sleeper"].status, 128 + 9);
}

#[test]
fn output_errors_console_and_status_arrive_complete_and_separate() {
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
    bed.guest.deadline = Duration::from_secs(120);
    let outputs = bed.run("sleep 121; record uptime cut -d. -f1 /proc/uptime");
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
