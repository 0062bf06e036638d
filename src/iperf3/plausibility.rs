//! Whether the other end's figures can be true. The bounds are wide, since the two ends start and
//! stop at different moments. Pure.

use super::test::{Figures, TestSettings};

/// More than any one stream carries.
const MAX_BITS_PER_SECOND: f64 = 1e12;
const MAX_PACKETS_PER_SECOND: f64 = 1e9;
/// iperf3's clock counts microseconds.
const MIN_SECONDS: f64 = 1e-6;
/// A shorter test may move its data in less time than the other end's clock shows.
const MIN_COUNTING_SECONDS: f64 = 1e-3;
/// How much longer the other end's test can be: each step of the protocol may take 30 s.
const MAX_EXTRA_SECONDS: f64 = 60.0;
/// A stock receiver counts duplicates, so it may report more than was sent.
const MAX_COPIES: u64 = 16;

/// Whether `remote`'s time can be that of a stream which took `own_seconds` here.
pub fn is_time_plausible(remote: &Figures, own_seconds: f64, settings: &TestSettings) -> bool {
    // A client ends a timed test neither long before its time nor long before the server does.
    let asked = settings.time_limit().map_or(0.0, |_| f64::from(settings.seconds));
    let shortest = MIN_SECONDS.max(own_seconds.min(asked) / 4.0);
    let longest = own_seconds + f64::from(settings.omit_seconds) + MAX_EXTRA_SECONDS;
    (shortest..=longest).contains(&remote.seconds()) && are_within_rates(remote, remote.seconds())
}

/// `sent_bytes` is all that this end sent on the stream, if it was the sender.
pub fn are_counts_plausible(
    remote: &Figures,
    sent_bytes: Option<u64>,
    settings: &TestSettings,
) -> bool {
    let most_bytes = sent_bytes.map_or(u64::MAX, |bytes| {
        bytes.saturating_add(settings.length.into()).saturating_mul(MAX_COPIES)
    });
    let seconds = remote.seconds().max(MIN_COUNTING_SECONDS) + f64::from(settings.omit_seconds);
    remote.bytes <= most_bytes && are_within_rates(remote, seconds)
}

fn are_within_rates(figures: &Figures, seconds: f64) -> bool {
    let packets = [figures.packets, figures.lost.unsigned_abs(), figures.retransmits.unwrap_or(0)];
    8.0 * figures.bytes as f64 <= MAX_BITS_PER_SECOND * seconds
        && packets.iter().all(|&count| count as f64 <= MAX_PACKETS_PER_SECOND * seconds)
}
