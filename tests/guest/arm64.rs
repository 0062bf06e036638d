//! The arm64 build, in an emulated Neoverse N1 with virtio_net.

use std::fs;
use std::path::Path;
use std::process::Command;

use xdpbench::boot::{Guest, Kernel, Nic};

use crate::bed::{Case, Linux, cached, guest, run, xdpbench};

const HOST: &str = "record doctor xdpbench doctor --iface eth0 --json
    record mitigations xdpbench mitigations --json
    echo 0 >/proc/sys/kernel/unprivileged_bpf_disabled
    record with_bpf xdpbench mitigations --json
    record kernels xdpbench kernels /boot
    record loopback xdpbench loopback --count 300 --json";

const PEER: &str = "serve
    for engine in xdp-zerocopy xdp-copy; do
        ask $engine tx --engine $engine --rx-engine $engine -l 16,1472 --pps 1k --count 120
    done
    ask xdp-count tx --rx-engine xdp-count --flows 7 --seed 1 --pps 1k --count 120
    finish server TERM
    send valid --count 33 --pps 1k";

fn binary() -> Vec<u8> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/build-arm64");
    let output = Command::new(script).arg("dev").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(String::from_utf8(output.stdout).unwrap().trim()).unwrap()
}

fn host() -> Case {
    Case::new(HOST, |outputs| {
        let system = &outputs["doctor"].json()["system"];
        assert_eq!(system["cpu"]["architecture"], "aarch64");
        assert_eq!([&system["cpu"]["model"], &system["hypervisor"]], ["Neoverse N1", "unknown"]);

        let [plain, with_bpf] = ["mitigations", "with_bpf"].map(|name| outputs[name].json());
        let state = with_bpf["system"]["vulnerabilities"]["spectre_v2"].as_str().unwrap();
        assert!(state.starts_with("Vulnerable"), "{state}");
        for listing in [plain, with_bpf] {
            let mut all = listing["mitigations"].as_array().unwrap().iter();
            assert!(all.any(|each| each["switch"] == "nospectre_bhb"), "{listing}");
        }

        assert_eq!(outputs["kernels"].status, 1);
        assert!(outputs["kernels"].stderr.contains("guests need an x86-64 host"));

        let runs = outputs.runs("loopback");
        let complete = Vec::from_iter(runs.iter().filter(|run| run.0["status"] == "complete"));
        assert_eq!(complete.len(), 8, "three engines on lo, and five on veth");
        for run in complete {
            assert!(run.sent() > 0 && run.sent() + run.number("sender", "dropped") == 300);
            assert_eq!(run.received() + run.number("receiver", "dropped"), run.sent(), "{}", run.0);
        }
    })
}

fn peer() -> Case {
    Case::new(PEER, |outputs| {
        for engine in ["xdp-zerocopy", "xdp-copy", "xdp-count"] {
            for run in outputs.runs(engine) {
                assert_eq!(run.0["receiver"]["engine"], engine);
                assert_eq!([run.sent(), run.received()], [120; 2], "{}", run.0);
            }
        }
        outputs.assert_delivered("valid", "xdp-zerocopy", 33);
    })
}

#[test]
fn every_engine_counts_exactly_and_the_host_is_described() {
    let kernel = Kernel::open(&[cached("arm64/kernel")]).unwrap();
    let mut guest = Guest {
        kernel: &kernel,
        qemu: Some(cached("arm64/qemu").join("qemu-system-aarch64")),
        // With KASLR, virtio_net refuses zero-copy on arm64.
        cmdline: "nokaslr init_on_alloc=0 norandmaps".into(),
        programs: Vec::new(),
        modules: vec!["veth".into()],
        ..guest(Linux::V7, &[Nic::Virtio])
    };
    let programs = cached("arm64/programs");
    let read = |path: &str| fs::read(programs.join(path)).unwrap();
    guest.files.push(("/usr/local/bin/xdpbench".into(), binary()));
    guest.files.push(("/usr/local/bin/ip".into(), read("bin/ip")));
    guest.files.push(("/bin/busybox".into(), read("bin/busybox")));
    for library in fs::read_dir(programs.join("lib")).unwrap().map(Result::unwrap) {
        let path = Path::new("/lib").join(library.file_name());
        guest.files.push((path, fs::read(library.path()).unwrap()));
    }
    run(&guest, [host().after("join nic0 nic1"), peer()]);
}

#[test]
fn an_arm64_kernel_is_refused_before_any_boot() {
    let output = xdpbench("kernels --emulate").arg(cached("arm64/kernel")).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains("is for arm64"), "{stderr}");
}
