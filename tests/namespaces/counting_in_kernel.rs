//! `xdp-count`, against the engines that count in user space.

use std::net::UdpSocket;

use abi::stamp::{Key, Kind, Stamp};
use serde_json::Value;

use crate::bed::{self, FAR, Host, PORT, Pair};
use crate::process::Json;

const FIGURES: [&str; 8] =
    ["packets", "bytes", "lost", "reordered", "duplicates", "outside_window", "streams", "foreign"];

/// Three streams whose numbers jump about across the wrap, and some foreign datagrams.
fn receive_disorder(near: &Host, far: &Host, to: &str, engine: &str) -> Value {
    let socket = near.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let rx = far.listen(&format!("--engine {engine} --workers 1"));
    let mut random = fastrand::Rng::with_seed(13);
    let mut next = [0, 0, 0_u32];
    for index in 0..3000 {
        let stream = index % 3;
        let step = match random.u8(..40) {
            _ if index < 3 => 0,
            0 => random.i32(0..5000),
            1 => random.i32(0..1 << 28),
            2..=9 => random.i32(-70..70),
            _ => 1,
        };
        next[stream] = next[stream].wrapping_add_signed(step);
        let sequence = if index % 97 == 96 {
            next[stream].wrapping_sub(random.u32(4000..4200))
        } else {
            next[stream]
        };
        let stamp = Stamp { key: Key::new(Kind::Data, stream as u16, 7), sequence, sent_ns: 0 };
        let payload = [&stamp.to_bytes()[..], &[0; 200][..random.usize(..200)]].concat();
        socket.send_to(if index % 500 == 499 { b"other" } else { &payload }, (to, PORT)).unwrap();
    }
    rx.drain().exits(0).only_run()["receiver"].take()
}

#[test]
fn its_figures_are_those_of_the_other_engines_in_native_and_generic_mode() {
    let pair = Pair::new();
    let [bridge, port] = bed::switched();
    // On one CPU, a stream is not split in generic mode either.
    core_affinity::set_for_current(core_affinity::CoreId { id: bed::cpus()[0] });
    for (near, far, to, mode) in
        [(&pair.near, &pair.far, FAR, "native"), (&port, &bridge, "10.0.0.1", "generic")]
    {
        let expected = receive_disorder(near, far, to, "mmsg");
        let counted = receive_disorder(near, far, to, "xdp-count");
        assert!(FIGURES.iter().all(|&key| expected[key].as_u64() > Some(0)), "{expected}");
        assert_eq!(FIGURES.map(|key| &counted[key]), FIGURES.map(|key| &expected[key]), "{mode}");
        assert_eq!(counted["setup"]["attach_mode"], mode);
        assert!(counted["jitter_ns"].is_null() && counted["via_stack"].is_null(), "{counted}");
    }
}

#[test]
fn it_tracks_thousands_of_streams_on_every_queue_and_passes_none_to_the_stack() {
    let Pair { near, far } = Pair::with_queues(2);
    let _server = far.serve("--engine xdp-count");
    let run = near.tx(&format!("--peer {FAR} --workers 2 -P 16000 --count 64000 --warmup 50ms"));
    let receiver = &run["receiver"];
    assert_eq!(receiver["engine"], "xdp-count");
    assert_eq!([receiver.count("/streams"), receiver.count("/lost")], [16_000, 0], "{run}");
    assert_eq!(receiver.sum("/workers", "packets"), run.count("/sender/packets"));
    assert!(
        receiver.number("/workers/1/pps") > 0.0
            && receiver.number("/cost/total_ns_per_packet") > 0.0
    );
    assert_eq!(
        [far.counter("Udp", "InDatagrams"), run.count("/sender/answered_flows")],
        [16_000; 2]
    );

    // The server's default is for its receivers alone.
    assert_eq!(near.tx(&format!("--peer {FAR} -R --count 10"))["sender"]["engine"], "xdp-copy");
    near.ok(&format!("xdpbench rtt --peer {FAR} --count 10"));
}

#[test]
fn it_counts_jumbo_frames_and_batches_that_were_never_cut() {
    let Pair { near, far } = Pair::with_mtu(9001);
    let _server = far.serve("");
    let run = near.tx(&format!("--peer {FAR} -l 8000 --pps 5k --count 100 --rx-engine xdp-count"));
    assert_eq!(run.count("/receiver/bytes"), 800_000, "{run}");
    assert!(run["receiver"]["via_stack"].is_null());

    let [server, client] = bed::switched();
    let _server = server.serve("--engine xdp-count");
    for size in ["-l 16", "-l 101 --batch 2", "--imix"] {
        let run = client
            .tx(&format!("--peer 10.0.0.1 --engine gso --pps 20k --burst 48 --count 1200 {size}"));
        assert_eq!(run.count("/receiver/packets"), 1200, "{run}");
    }
}

#[test]
fn it_keeps_clients_apart_and_serves_search_and_loopback() {
    let [server, first, second] = bed::switched();
    let _server = server.serve("--engine xdp-count");
    let running = first.start_client("tx --peer 10.0.0.1 --pps 1k --count 1500");
    assert_eq!(second.tx("--peer 10.0.0.1 --pps 5k --count 700").count("/receiver/packets"), 700);
    assert_eq!(running.finish().exits(0).only_run().count("/receiver/packets"), 1500);

    for command in [
        "search --peer 10.0.0.1 --pps 1k -t 0.2 --trials 1",
        "loopback --path veth --engine xdp-copy --count 5000",
    ] {
        let run = first.ok(&format!("xdpbench {command} --rx-engine xdp-count --json")).only_run();
        assert_eq!(run["receiver"]["engine"], "xdp-count");
        assert_eq!(run["receiver"]["packets"], run["sender"]["packets"], "{run}");
    }
}

#[test]
fn timed_alone_it_stops_at_a_count_and_gives_the_senders_rate_for_a_few_bursts() {
    let Pair { near, far } = Pair::new();
    let rx = far.listen("--engine xdp-count --count 600").punctual();
    near.timed(&format!("tx --to {FAR} --pps 400 --burst 200 --count 800"));
    let run = rx.finish().exits(0).only_run();
    assert_eq!(run.count("/receiver/packets"), 600);
    run.assert_within("/receiver/pps", 388.0..=412.0);
}

#[test]
fn what_it_cannot_do_is_refused() {
    let Pair { near, far: _far } = Pair::new();
    near.run("xdpbench tx --iface eth0 --pps 1 --engine xdp-count").exits(2);
    near.run("xdpbench rx --engine xdp-count -t 1").exits(1).says("--iface");
    near.run("xdpbench rx --iface eth0 --engine xdp-count --busy-poll -t 1")
        .exits(2)
        .says("--busy-poll");
}
