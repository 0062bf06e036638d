//! A cable pulled and a NIC unplugged in mid-run.

use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux};

const ENGINES: [&str; 4] = ["xdp-zerocopy", "xdp-copy", "xdp-live", "mmsg"];

/// No run is stopped by the script, and each is asked to outlast the guest's deadline.
#[test]
fn a_run_ends_by_itself_names_the_cause_and_keeps_its_count() {
    for nic in [Nic::Virtio, Nic::Igb] {
        let outputs = Bed::nics(Linux::V7, nic).run(&format!(
            "add_neighbours eth0
             cut() {{ start_sending $1 --engine $1 --pps 1k; monitor set_link nic0 off; finish $1; }}
             for engine in {}; do
                 counting $engine cut $engine
                 monitor set_link nic0 on
             done

             listen rx --iface eth0
             start_sending tx --pps 1k
             monitor device_del nic0
             finish tx
             monitor device_del nic1
             finish rx",
            ENGINES.join(" ")
        ));
        for engine in ENGINES {
            let run = outputs.run(engine, "failed");
            assert!(run.note("link-lost").contains("lost its carrier"), "{engine} on {nic:?}");
            // A NIC takes frames until its driver learns of the loss, so only a bound is known. A
            // socket's count is the device's, and igb stops updating that without a link.
            let least = if engine == "mmsg" { 1 } else { outputs.kernel_counts(engine).arrived };
            assert!(run.sent() >= least, "{engine} on {nic:?}");
        }
        let tx = outputs.run("tx", "failed");
        let rx = outputs.run("rx", "failed");
        for run in [&tx, &rx] {
            let cause = run.note("link-lost");
            assert!(cause.contains("is gone") || cause.contains("taken down"), "{cause}");
        }
        assert!(tx.sent() >= 100 && rx.received() >= 100, "{nic:?}");
    }
}
