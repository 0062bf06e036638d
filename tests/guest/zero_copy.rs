//! Zero-copy AF_XDP on the two emulated NICs whose drivers have it.

use crate::bed::Case;
use crate::traffic::{LARGE_COUNT, send_each};

const ENGINE: &str = "xdp-zerocopy";

/// Paced, because emulated igb loses frames when it is flooded. There are more pings, and more
/// packets of `laps`, than a sender has buffers, so each buffer has to come back.
pub fn exact_counts(counts: &'static [u64]) -> Case {
    let script = format!(
        "{}
         listen rx --iface eth0 --engine xdp-zerocopy
         send into_rx --engine xdp-copy --count 33 --pps 2k
         send laps -l 1200 --count 5000 --pps 5k
         finish rx TERM

         start_sending pinged --pps 1k
         record ping far ping -q -A -s 1400 -c 600 -w 60 10.10.10.16
         finish pinged TERM
         record link ip -json link show eth0",
        send_each(counts, "--engine xdp-zerocopy --pps 2k")
    );
    Case::new(script, move |outputs| {
        for &count in counts {
            let run = outputs.assert_delivered(&format!("tx{count}"), ENGINE, count);
            assert_eq!(run.0["sender"]["setup"]["bind_mode"], "zerocopy");
        }
        outputs.assert_sent("into_rx", "xdp-copy", 33);
        outputs.assert_sent("laps", ENGINE, 5000);
        let run = outputs.assert_received("rx", ENGINE, 5033);
        assert_eq!(run.0["receiver"]["setup"]["bind_mode"], "zerocopy");
        assert_eq!(run.0["receiver"]["setup"]["attach_mode"], "native");

        assert_eq!(outputs.run("pinged", "interrupted").0["sender"]["engine"], ENGINE);
        assert!(outputs["ping"].text().contains("600 packets received"));
        assert!(outputs["link"].json()[0]["xdp"].is_null(), "a program was left attached");
    })
}

/// They split a count exactly.
pub fn two_workers() -> Case {
    let script = "listen rx --iface eth0 --engine xdp-zerocopy
        for engine in xdp-zerocopy xdp-live; do
            send $engine --engine $engine --cpus 0,1 --streams 32 --count 501 --pps 1k
        done
        finish rx TERM";
    Case::new(script, |outputs| {
        for engine in [ENGINE, "xdp-live"] {
            let workers = &outputs.assert_sent(engine, engine, 501).0["sender"]["workers"];
            assert_eq!([&workers[0]["packets"], &workers[1]["packets"]], [251, 250], "{engine}");
        }
        let run = outputs.assert_received("rx", ENGINE, 1002);
        assert_eq!(run.number("receiver", "streams"), 64);
    })
}

pub fn full_speed() -> Case {
    let script = format!(
        "listen flooded --iface eth0
         send flood --count {LARGE_COUNT} --pps max
         finish flooded TERM"
    );
    Case::new(script, |outputs| {
        outputs.assert_sent("flood", ENGINE, LARGE_COUNT);
        // Order is left out: it does not survive QEMU's hub once frames have to wait there.
        let flooded = outputs.run("flooded", "complete");
        assert_eq!(flooded.0["receiver"]["engine"], ENGINE);
        let counts = ["packets", "lost", "duplicates"].map(|key| flooded.number("receiver", key));
        assert_eq!(counts, [LARGE_COUNT, 0, 0]);
    })
}

/// The README's command, cut short, gets zero-copy and reaches no host. The NIC has to be unused.
pub fn readme() -> Case {
    let script = "counting readme record readme xdpbench tx --iface eth0 -l 16 --pps 5M -t 0.3
        record driver ethtool -S eth0";
    Case::new(script, |outputs| {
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
    })
}
