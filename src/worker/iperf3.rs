//! iperf3's payload in the send step and the receive step, with counts for each stream.

use std::sync::Arc;

use super::inlets::Inlets;
use super::receive::{FINAL_READ_NS, ReceiveStep};
use super::{Published, Stop};
use crate::engine::receiving::PortReader;
use crate::engine::sending::{Burst, Sent, Transmit};
use crate::measure::sequence::ORIGIN;
use crate::packet::frame::Ports;
use crate::packet::iperf3::Counter;
use crate::packet::stamp::{Key, Kind, Stamp, Stamped};
use crate::sys::{CallResult, clock};

/// Stands between the send step and an engine, and turns each burst's stamp into iperf3's.
pub struct Restamper {
    pub engine: Box<dyn Transmit>,
    pub counter: Counter,
    /// A socket refuses packets at once, so their numbers can be used again and none is skipped.
    pub retries_drops: bool,
    /// Each stream's highest number.
    pub highest: Arc<[Published<1>]>,
}

impl Transmit for Restamper {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        let [highest] = self.highest[burst.stream].load();
        let before_wrap = (u32::MAX - (highest + 1) as u32).saturating_add(1);
        let first = self.counter.disguise(highest + 1, clock::now_ns());
        let burst = Burst { first, count: burst.count.min(before_wrap), ..*burst };
        let dropped = self.retries_drops.then(|| self.engine.sent().dropped);
        let taken = match self.counter {
            Counter::Narrow => self.engine.send(&burst),
            Counter::Wide => self.engine.send_wide(&burst),
        }?;
        if dropped.is_some_and(|before| self.engine.sent().dropped > before) {
            return Ok(0);
        }
        self.highest[burst.stream].store([highest + u64::from(taken)]);
        Ok(taken)
    }

    fn flush(&mut self) -> CallResult<()> {
        self.engine.flush()
    }

    fn in_flight(&self) -> CallResult<u64> {
        self.engine.in_flight()
    }

    fn sent(&self) -> Sent {
        let sent = self.engine.sent();
        Sent { dropped: if self.retries_drops { 0 } else { sent.dropped }, ..sent }
    }

    fn batch(&self) -> u32 {
        self.engine.batch()
    }
}

/// Stands between an engine and the receive step, and knows a stream by its ports.
pub struct Interpreter {
    pub step: ReceiveStep,
    pub counter: Counter,
    /// Datagrams of any other length are foreign.
    pub length: usize,
    pub streams: Vec<Ports>,
    /// For each stream: distinct packets, numbers missing below the highest, late packets, and
    /// jitter in nanoseconds.
    pub counts: Arc<[Published<4>]>,
}

impl Stamped for (Option<Stamp>, usize) {
    fn stamp(self) -> Option<Stamp> {
        self.0
    }

    fn payload_len(self) -> usize {
        self.1
    }
}

impl PortReader for Interpreter {
    #[inline]
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = (Ports, &'a [u8])>) {
        let stamp = |ports, payload: &[u8]| {
            let stream = self.streams.iter().position(|known| *known == ports)?;
            let key = Key::new(Kind::Data, stream as u16, 0);
            self.counter.read(payload, key).filter(|_| payload.len() == self.length)
        };
        self.step.book(datagrams.map(|(ports, payload)| (stamp(ports, payload), payload.len())));
    }
}

impl Interpreter {
    /// Receives until `stop`, and then what is still waiting.
    pub fn run(&mut self, inlets: &mut Inlets, stop: &Stop) -> CallResult<()> {
        while !stop.is_asked() {
            self.receive(inlets, true)?;
        }
        let deadline = clock::now_ns() + FINAL_READ_NS;
        while self.receive(inlets, false)? && self.step.now_ns < deadline {}
        Ok(())
    }

    fn receive(&mut self, inlets: &mut Inlets, wait: bool) -> CallResult<bool> {
        let published_ns = self.step.now_ns;
        let any = inlets.serve(wait, |receiver| {
            self.step.now_ns = clock::now_ns();
            receiver.deliver_with_ports(self);
        })?;
        let streams = self.step.loans.iter().flat_map(|loan| &loan.tally.streams);
        for stream in streams.filter(|stream| stream.last_ns >= published_ns) {
            let (highest, packets) =
                (stream.sequence.next.saturating_sub(ORIGIN + 1), stream.packets());
            let jitter_ns = stream.jitter.nanoseconds() as u64;
            self.counts[usize::from(stream.key.stream())].store([
                packets,
                highest.saturating_sub(packets),
                stream.reordered,
                jitter_ns,
            ]);
        }
        Ok(any)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Drops every second burst, and tells the first number and the count of the others.
    struct Choking(Sent, mpsc::Sender<(u32, u32)>);

    impl Transmit for Choking {
        fn send(&mut self, burst: &Burst) -> CallResult<u32> {
            self.0.syscalls += 1;
            match self.0.syscalls % 2 {
                0 => self.0.dropped += u64::from(burst.count),
                _ => self.1.send((burst.first.sequence, burst.count)).unwrap(),
            }
            Ok(burst.count)
        }

        fn sent(&self) -> Sent {
            self.0
        }

        fn batch(&self) -> u32 {
            4
        }
    }

    fn bursts_after(highest: u64) -> Vec<(u32, u32)> {
        let (teller, told) = mpsc::channel();
        let engine = Box::new(Choking(Sent::default(), teller));
        let mut restamper = Restamper {
            engine,
            counter: Counter::Narrow,
            retries_drops: true,
            highest: [Published::default()].into(),
        };
        restamper.highest[0].store([highest]);
        let first = Stamp { key: Key(0), sequence: 0, sent_ns: 0 };
        for _ in 0..3 {
            restamper.send(&Burst { stream: 0, size: 0, first, count: 4 }).unwrap();
        }
        told.try_iter().collect()
    }

    #[test]
    fn numbers_start_at_one_and_a_drop_skips_none() {
        assert_eq!(bursts_after(0), [(1, 4), (5, 4)]);
    }

    #[test]
    fn a_burst_ends_where_the_counter_wraps() {
        assert_eq!(bursts_after(u64::from(u32::MAX) - 2), [(u32::MAX - 1, 2), (0, 4)]);
    }
}
