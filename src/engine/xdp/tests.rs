//! The AF_XDP sender and receiver on a simulated NIC, which does what only real ones do.

use std::time::Duration;

use etherparse::{Ipv4Header, UdpHeader};

use super::receive::XdpReceiver;
use super::send::XdpSender;
use super::setup;
use crate::engine::reader::Reader;
use crate::engine::transmit::{Burst, Transmit};
use crate::host::described;
use crate::host::net::counters;
use crate::packet::frame::{Headers, Ports, Template};
use crate::packet::mac::Mac;
use crate::packet::parse::Datagram;
use crate::sys::xsk::Mode;
use crate::sys::xsk::simulated::{Behaviour, Nic};
use abi::stamp::{Key, Kind, Stamp};

const BATCH: u32 = 64;
/// Ethernet, IPv4 and UDP.
const HEADERS: u64 = 42;
const MICROSECOND: Duration = Duration::from_micros(1);

struct Bench {
    nic: Nic,
    sender: XdpSender,
    receiver: XdpReceiver,
    run: u32,
    offered: u32,
    received: Sequences,
}

#[derive(Default)]
struct Sequences(Vec<u32>);

impl Reader for Sequences {
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        self.0.extend(datagrams.map(|datagram| Stamp::read(datagram.payload()).unwrap().sequence));
    }
}

impl Bench {
    /// With as many frames as a NIC's queue gets, whether or not a receiver shares it.
    fn new(behaviour: Behaviour, lengths: &[usize]) -> Self {
        let headers = Headers {
            source_mac: Mac([2; 6]),
            destination_mac: Mac([4; 6]),
            vlan: None,
            source: [10, 0, 0, 1].into(),
            destination: [10, 0, 0, 2].into(),
            dscp: 0,
            ttl: 64,
        };
        let templates: Vec<_> =
            lengths.iter().map(|&length| Template::new(&headers, length).unwrap()).collect();
        let (nic, mut tx, rx) = Nic::new(behaviour).unwrap();
        let frames = setup::frames_in_flight(&described::device("ice"), BATCH);
        tx.build_pools(
            &Vec::from_iter(templates.iter().map(|frame| &frame.bytes[..])),
            frames as usize,
        );
        let streams = vec![Ports { source: 9, destination: 5301 }];
        let sender = XdpSender::new(tx, &templates, streams, BATCH, false);
        let receiver = XdpReceiver::new(rx, 0, BATCH, false);
        Self { nic, sender, receiver, run: 1, offered: 0, received: Sequences::default() }
    }

    /// Offers a batch of one length, and lets a microsecond pass.
    fn send(&mut self, size: usize) {
        let first =
            Stamp { key: Key::new(Kind::Data, 0, self.run), sequence: self.offered, sent_ns: 0 }
                .into();
        self.offered += self.sender.send(&Burst { stream: 0, size, first, count: BATCH }).unwrap();
        self.nic.advance(MICROSECOND);
    }

    /// Never sleeps, as a worker does not while another of its queues is busy.
    fn receive(&mut self) {
        while self.receiver.fetch(false).unwrap() {
            self.receiver.deliver(&mut self.received);
        }
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.sender.flush().unwrap();
            self.nic.advance(MICROSECOND);
            self.receive();
        }
        assert_eq!(self.sender.in_flight(), Ok(0));
    }
}

#[test]
fn a_frame_is_sent_only_once_it_completes_and_is_not_reused_before() {
    let completion_delay = 100 * MICROSECOND;
    let mut bench = Bench::new(Behaviour { completion_delay, ..Behaviour::default() }, &[18]);
    for _ in 0..99 {
        bench.send(0);
        bench.receive();
    }
    assert_eq!((bench.offered, bench.sender.sent().packets), (2048, 0));
    for _ in 0..900 {
        bench.send(0);
        bench.receive();
    }
    bench.settle();
    // More than 10 GbE carries, at a completion interrupt every 100 µs.
    assert!(bench.offered > 14_880, "{} frames in a millisecond", bench.offered);
    assert_eq!(bench.sender.sent().packets, u64::from(bench.offered));
    assert!(bench.received.0.iter().copied().eq(0..bench.offered));
}

#[test]
fn a_nic_that_halts_is_woken_in_both_directions() {
    let behaviour = Behaviour { halts_until_woken: true, ring_size: 128, ..Behaviour::default() };
    let mut bench = Bench::new(behaviour, &[18]);
    while bench.nic.counters().rx_missed == 0 {
        bench.send(0);
    }
    bench.settle();
    let (missed, resumed_at) = (bench.nic.counters().rx_missed, bench.offered);
    for _ in 0..10 {
        bench.send(0);
        bench.receive();
    }
    bench.settle();
    assert!(bench.offered > resumed_at);
    assert_eq!(bench.nic.counters().rx_missed, missed, "it stayed halted");
    assert_eq!(bench.received.0.len() as u64 + missed, u64::from(bench.offered));
}

#[test]
fn a_frame_that_a_kick_dropped_is_completed_and_yet_not_sent() {
    for completion_delay in [Duration::ZERO, 20 * MICROSECOND] {
        let copy = Behaviour { mode: Mode::Copy, drops_every: Some(7), ..Behaviour::default() };
        let mut bench = Bench::new(Behaviour { completion_delay, ..copy }, &[18, 500, 1400]);
        for turn in 0..200 {
            bench.send(turn % 3);
            bench.receive();
        }
        bench.settle();
        let (sent, nic) = (bench.sender.sent(), bench.nic.counters());
        assert_eq!(sent.dropped, u64::from(bench.offered / 7));
        assert_eq!(sent.packets, nic.tx_packets);
        assert_eq!(sent.bytes, nic.tx_bytes - HEADERS * nic.tx_packets);
        assert!(
            bench
                .received
                .0
                .iter()
                .copied()
                .eq((0..bench.offered).filter(|number| number % 7 != 6))
        );
    }
}

#[test]
fn drops_that_a_driver_reports_late_are_this_trials_and_not_the_next() {
    for (driver, period) in [("mana", 2), ("gve", 20)] {
        let counter_period = Duration::from_secs(period);
        let behaviour = Behaviour { counter_period, ring_size: 128, ..Behaviour::default() };
        let lag = described::device(driver).driver().drops_lag.value;
        let mut bench = Bench::new(behaviour, &[18]);
        // The second trial loses 50 packets on the path, and none in the NIC.
        for (batches, lost_on_path) in [(10, 0), (1, 50)] {
            let (before, true_before) = (bench.nic.reported_counters(), bench.nic.counters());
            (0..batches).for_each(|_| bench.send(0));
            bench.settle();
            let missed = bench.nic.counters().rx_missed - true_before.rx_missed;
            assert_eq!(missed > 0, lost_on_path == 0);

            let rise = || bench.nic.reported_counters().rx_missed - before.rx_missed;
            assert_eq!(rise(), 0);
            let sleep = |time| {
                bench.nic.advance(time);
                true
            };
            let settled = counters::await_refresh(lag, missed + lost_on_path, rise, sleep);
            assert_eq!(settled, Some(missed), "{driver}");
        }
    }
}

#[test]
fn a_late_tx_packets_does_not_make_sent_packets_dropped() {
    let counter_period = Duration::from_secs(10);
    let mut bench = Bench::new(Behaviour { counter_period, ..Behaviour::default() }, &[18]);
    bench.send(0);
    let lag = described::device("idpf").driver().tx_packets_lag.value;
    let read = || bench.nic.reported_counters().tx_packets;
    assert_eq!(counters::await_refresh(lag, 64, read, |_| false), None, "it is not known");
    let sleep = |time| {
        bench.nic.advance(time);
        true
    };
    assert_eq!(counters::await_refresh(lag, 64, read, sleep), Some(64));
}

#[test]
fn frames_that_are_only_restamped_stay_valid_through_every_checksum_and_a_new_run() {
    let mut bench = Bench::new(Behaviour::default(), &[16]);
    let mut sequences = Vec::new();
    for run in [1, 2] {
        bench.run = run;
        while bench.offered < 70_000 * run {
            bench.send(0);
            bench.receiver.queue.receive(usize::MAX, |frames| {
                for frame in frames {
                    let (ip, rest) = Ipv4Header::from_slice(&frame[14..]).unwrap();
                    let (udp, rest) = UdpHeader::from_slice(rest).unwrap();
                    assert_eq!(udp.calc_checksum_ipv4(&ip, &rest[..16]), Ok(udp.checksum));
                    sequences.push(Stamp::read(rest).unwrap().sequence);
                }
            });
        }
    }
    assert!(sequences.into_iter().eq(0..bench.offered));
}

/// A shorter call would be taken for back-pressure.
#[test]
fn a_batch_across_the_rings_end_is_taken_whole() {
    let mut bench = Bench::new(Behaviour::default(), &[18]);
    let first = Stamp { key: Key::new(Kind::Data, 0, 1), sequence: 0, sent_ns: 0 }.into();
    bench.offered = bench.sender.send(&Burst { stream: 0, size: 0, first, count: 1 }).unwrap();
    for _ in 0..200 {
        bench.settle();
        bench.send(0);
    }
    bench.settle();
    assert!(bench.received.0.iter().copied().eq(0..1 + 200 * BATCH));
}
