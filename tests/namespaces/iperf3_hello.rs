//! UDP streams open although a hello or its reply is lost.

use std::thread;

use crate::bed::Routed;
use crate::iperf3::{OURS, serve, with_each_release};
use crate::process::Json;

/// The router drops the first datagram that `direction` matches.
fn survives(server: &str, direction: &str, flags: &str) {
    let Routed { near, router, far } = Routed::new();
    let rule = format!("udp {direction} 5201 numgen inc mod 1000000 == 0 counter drop");
    router.filter("forward", &rule);
    let server_process = serve(&far, &format!("{server} -1"));
    let client = near.ok(&format!("{OURS} -c {} -u -l 100 -b 80K -t 1 -J {flags}", Routed::FAR));
    server_process.finish().exits(0);
    assert_eq!(router.filtered(), 1);

    let result = client.json();
    let shown = format!("{server}, {direction} {flags}: {result}");
    let received = result.count("/end/sum_received/bytes");
    // A hello that was counted as data would leave a remainder, or upset the sequence numbers.
    assert!(received > 0 && received.is_multiple_of(100), "{shown}");
    assert!(received <= result.count("/end/sum_sent/bytes"), "{shown}");
    for stream in result["end"]["streams"].as_array().unwrap() {
        assert_eq!(stream.count("/udp/lost_packets"), 0, "{shown}");
    }
}

fn survives_each_loss(server: &str) {
    thread::scope(|scope| {
        for direction in ["dport", "sport"] {
            scope.spawn(move || {
                for flags in ["", "-R", "-P 2 --bidir"] {
                    survives(server, direction, flags);
                }
            });
        }
    });
}

#[test]
fn a_lost_hello_or_reply_does_not_fail_a_test_with_our_server() {
    survives_each_loss(OURS);
}

#[test]
fn a_lost_hello_or_reply_does_not_fail_a_test_with_a_stock_server() {
    with_each_release(survives_each_loss);
}
