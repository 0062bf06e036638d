//! Zero-copy AF_XDP on the two emulated NICs whose drivers have it.

use xdpbench::boot::Nic;

use crate::bed::{Bed, Linux, Outputs};
use crate::traffic::{LARGE_COUNT, SMALL_COUNTS};

const ENGINE: &str = "xdp-zerocopy";

/// Paced, because emulated igb loses frames when it is flooded. There are more pings, and more
/// packets of `laps`, than a sender has buffers, so each buffer has to come back.
const ON_EVERY_DRIVER: &str = r#"
    add_neighbours eth0
    record changes_before cat /sys/class/net/eth0/carrier_changes
    for count in 1 31 33; do send tx$count --engine xdp-zerocopy --count $count --pps 2k; done
    record changes_after cat /sys/class/net/eth0/carrier_changes

    listen rx --iface eth0
    for count in 1 31 33; do send into_rx$count --engine xdp-copy --count $count --pps 2k; done
    send laps -l 1200 --count 5000 --pps 5k
    finish rx TERM

    start_sending pinged --pps 1k
    record ping far ping -q -A -s 1400 -c 600 -w 60 10.10.10.16
    finish pinged TERM
    record link ip -json link show eth0
"#;

fn assert_what_holds_on_every_driver(outputs: &Outputs) {
    for count in SMALL_COUNTS {
        let run = outputs.assert_delivered(&format!("tx{count}"), ENGINE, count);
        assert_eq!(run.0["sender"]["setup"]["bind_mode"], "zerocopy");
        outputs.assert_sent(&format!("into_rx{count}"), "xdp-copy", count);
    }
    outputs.assert_sent("laps", ENGINE, 5000);
    let run = outputs.assert_received("rx", ENGINE, SMALL_COUNTS.iter().sum::<u64>() + 5000);
    assert_eq!(run.0["receiver"]["setup"]["bind_mode"], "zerocopy");
    assert_eq!(run.0["receiver"]["setup"]["attach_mode"], "native");

    assert_eq!(outputs.run("pinged", "interrupted").0["sender"]["engine"], ENGINE);
    assert!(outputs["ping"].text().contains("600 packets received"));
    assert!(outputs["link"].json()[0]["xdp"].is_null(), "a program was left attached");
}

#[test]
fn igb_counts_exactly_though_attaching_resets_its_link() {
    let outputs = Bed::nics(Linux::V7, Nic::Igb).run(ON_EVERY_DRIVER);
    assert_what_holds_on_every_driver(&outputs);
    assert!(outputs["changes_after"].number() > outputs["changes_before"].number());
}

#[test]
fn two_workers_split_a_count_exactly() {
    let mut bed = Bed::nics(Linux::V7, Nic::Igb);
    bed.guest.cpus = 2;
    let outputs = bed.run(
        "add_neighbours eth0
         listen rx --iface eth0
         for engine in xdp-zerocopy xdp-live; do
             send $engine --engine $engine --workers 2 --streams 32 --count 1001 --pps 1k
         done
         finish rx TERM",
    );
    for engine in [ENGINE, "xdp-live"] {
        let workers = &outputs.assert_sent(engine, engine, 1001).0["sender"]["workers"];
        assert_eq!([&workers[0]["packets"], &workers[1]["packets"]], [501, 500], "{engine}");
    }
    let run = outputs.assert_received("rx", ENGINE, 2002);
    assert_eq!(run.number("receiver", "streams"), 64);
}

#[test]
fn virtio_net_counts_exactly_at_full_speed() {
    let outputs = Bed::nics(Linux::V7, Nic::Virtio).run(&format!(
        "{ON_EVERY_DRIVER}
         listen flooded --iface eth0
         send flood --count {LARGE_COUNT} --pps max
         finish flooded TERM"
    ));
    assert_what_holds_on_every_driver(&outputs);
    outputs.assert_sent("flood", ENGINE, LARGE_COUNT);
    // Order is left out: it does not survive QEMU's hub once frames have to wait there.
    let flooded = outputs.run("flooded", "complete");
    assert_eq!(flooded.0["receiver"]["engine"], ENGINE);
    let counts = ["packets", "lost", "duplicates"].map(|key| flooded.number("receiver", key));
    assert_eq!(counts, [LARGE_COUNT, 0, 0]);
}

#[test]
fn the_readmes_command_gets_zero_copy_and_reaches_no_host() {
    let outputs = Bed::nics(Linux::V7, Nic::Virtio).run(
        "counting readme record readme xdpbench tx --iface eth0 -l 16 --pps 5M
         record driver ethtool -S eth0",
    );
    let summary = outputs["readme"].text();
    let stderr = &outputs["readme"].stderr;
    assert!(stderr.contains(&format!("with {ENGINE}")));
    let first_note = stderr.lines().find(|line| line.starts_with("note: ")).unwrap();
    assert!(first_note.contains("own MAC address") && first_note.contains("a cloud may route"));
    assert_eq!(outputs.kernel_counts("readme").valid, 0);

    // virtio_net leaves zero-copy frames out of tx_packets.
    let mut statistics = outputs["driver"].text().lines();
    let left = statistics.find_map(|line| line.trim().strip_prefix("tx_xdp_tx: ")).unwrap();
    assert!(summary.replace(',', "").split_whitespace().any(|word| word == left), "{left}");
}
