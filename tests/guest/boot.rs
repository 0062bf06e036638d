//! Booting itself: kernels, the machine, the monitor and the serial ports.

use std::fs;
use std::path::Path;
use std::process::Command;

use xdpbench::boot::{Guest, Kernel, Outcome};

use crate::bed::{Case, Linux, guest};

pub fn as_asked_for() -> Case {
    let script = "record cpus grep -c ^processor /proc/cpuinfo
        record cmdline cat /proc/cmdline
        record file cat /etc/a/greeting
        record refused monitor set_link nic9 off";
    Case::new(script, |outputs| {
        assert_eq!(outputs["cpus"].number(), 2);
        assert!(outputs["cmdline"].text().ends_with("numa=fake=2"));
        assert_eq!(outputs["file"].text(), "hello");
        assert_eq!(outputs["refused"].status, 1);
        assert!(outputs["refused"].stderr.contains("nic9"));
    })
}

#[test]
fn output_errors_console_and_status_arrive_complete_and_separate() {
    let script = r"sleep 600 &
        seq 20000; printf '\0\377\r\n'
        seq 5000 >&2
        echo '<0>for the console' >/dev/kmsg
        exit 42";
    let boot = Guest { programs: Vec::new(), ..guest(Linux::V6_12, &[]) }.run(script).unwrap();
    let seq = |last| (1..=last).flat_map(|n| format!("{n}\n").into_bytes()).collect::<Vec<_>>();
    assert_eq!(boot.outcome, Outcome::Exited(42));
    assert!(boot.stdout == [&seq(20000)[..], b"\0\xff\r\n"].concat());
    assert!(boot.stderr == seq(5000));
    assert!(boot.console.contains("for the console"));
}

#[test]
fn a_guest_that_cannot_start_is_an_error_that_names_the_cause() {
    let error = |change: fn(&mut Guest)| {
        let mut guest = guest(Linux::V6_12, &[]);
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

    // Laid out as Fedora's kernel-core is.
    let veth = "kernel/drivers/net/veth.ko.xz";
    let modules = Linux::V6_12.folder().join(format!("lib/modules/{release}"));
    place(&format!("root/lib/modules/{release}/vmlinuz"), &bzimage);
    place(&format!("root/lib/modules/{release}/{veth}"), &fs::read(modules.join(veth)).unwrap());
    let spec =
        "Name: linux\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -\n%description\n%files\n/lib\n";
    place("linux.spec", spec.as_bytes());
    let mut build = Command::new("rpmbuild");
    build.args(["-bb", "linux.spec", "--buildroot"]).arg(scratch.path().join("root"));
    for name in ["_topdir", "_rpmdir", "_dbpath"] {
        build.arg(format!("--define={name} {}", scratch.path().display()));
    }
    build.args(["--define=_binary_payload w1.zstdio", "--define=_rpmfilename linux.rpm"]);
    let built = build.current_dir(&scratch).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    let from_rpm = Kernel::open(&[scratch.path().join("linux.rpm")]).unwrap();
    assert!(from_rpm.release() == release && from_rpm.has_module("veth"));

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
