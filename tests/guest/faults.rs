//! A cable pulled and a NIC unplugged in mid-run. No run is stopped by the script, and each is asked
//! to outlast the guest's deadline.

use crate::bed::Case;

const ENGINES: [&str; 4] = ["mmsg", "xdp-copy", "xdp-live", "xdp-zerocopy"];

pub fn pulled_cable() -> Case {
    let script = format!(
        "cut() {{ start_sending $1 --engine $1 --pps 1k; monitor set_link nic0 off; finish $1; }}
         for engine in {}; do
             counting $engine cut $engine
             monitor set_link nic0 on
         done",
        ENGINES.join(" ")
    );
    Case::new(script, |outputs| {
        for engine in ENGINES {
            let run = outputs.run(engine, "failed");
            assert!(run.note("link-lost").contains("lost its carrier"), "{engine}");
            // A NIC takes frames until its driver learns of the loss, so only a bound is known. A
            // socket's count is the device's, and igb stops updating that without a link.
            let least = if engine == "mmsg" { 1 } else { outputs.kernel_counts(engine).arrived };
            assert!(run.sent() >= least, "{engine}");
        }
    })
}

pub fn unplugged() -> Case {
    let script = "listen rx --iface eth0
        start_sending tx --pps 1k
        monitor device_del nic0
        finish tx
        monitor device_del nic1
        finish rx
        await test ! -e /sys/class/net/eth0
        await far test ! -e /sys/class/net/eth0";
    Case::new(script, |outputs| {
        let [tx, rx] = ["tx", "rx"].map(|name| outputs.run(name, "failed"));
        for cause in [tx.note("link-lost"), rx.note("link-lost")] {
            assert!(cause.contains("is gone") || cause.contains("taken down"), "{cause}");
        }
        assert!(tx.sent() >= 100 && rx.received() >= 100);
    })
}
