//! The receive step, and the loop that repeats it.
//!
//! A receiving worker outlives the stages that it counts. Each stage subscribes with a tally of its
//! own and gets it back at the end, so several senders are counted separately on the same sockets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use crate::engine::reader::{IO_TIMEOUT, Reader};
use crate::measure::lateness::Lateness;
use crate::measure::tally::Tally;
use crate::packet::frame::Ports;
use crate::packet::parse::Datagram;
use crate::packet::payload::{Decoded, Format};
use crate::sys::{CallError, clock};
use crate::worker::counters::{Counts, SharedCounts};
use crate::worker::meter::{Effort, Reading, Usage};
use crate::worker::poller::RxPoller;
use crate::worker::pool::{Task, WorkerContext};
use abi::sequence::ORIGIN;
use abi::stamp::{Key, Kind, Stamped};

/// The most subscriptions that a worker has at once.
pub const MAX_SUBSCRIPTIONS: usize = 64;
/// Before it returns a subscription, a worker reads what is queued, for this long at most.
const FINAL_READ_NS: u64 = 50_000_000;
/// The same while it finds packets of a known sender. That has ended, so they are a backlog, which
/// would otherwise count as lost on the path.
const BACKLOG_READ_NS: u64 = 5_000_000_000;

/// A worker polls at least every [`IO_TIMEOUT`], so after this long it has been stalled.
const STALL_NS: u64 = 200_000_000;

/// One stage's tally on one worker.
pub struct Subscription {
    pub tally: Tally,
    pub(super) state: Arc<SubscriptionState>,
    /// What the subscription cost the worker. `None` if the worker served another meanwhile.
    pub(super) usage: Option<Usage>,
    /// The longest time for which packets may have waited unread.
    pub(super) longest_stall_ns: u64,
    /// The same for the first packet, which may have arrived that much earlier than it was read.
    pub(super) first_stall_ns: u64,
    pub(super) lateness: Lateness,
    reply_to: mpsc::SyncSender<Box<Subscription>>,
    /// The worker's totals when the subscription began.
    foreign_before: u64,
    cpu_before: Option<Reading>,
    was_shared: bool,
}

#[derive(Default)]
pub(super) struct SubscriptionState {
    pub counts: SharedCounts,
    pub is_cancelled: AtomicBool,
}

impl Subscription {
    /// Boxed, so that the worker takes it and sends it back without allocating.
    pub fn new(tally: Tally, reply_to: mpsc::SyncSender<Box<Self>>) -> Box<Self> {
        Box::new(Self {
            tally,
            state: Arc::default(),
            usage: None,
            longest_stall_ns: 0,
            first_stall_ns: 0,
            lateness: Lateness::default(),
            reply_to,
            foreign_before: 0,
            cpu_before: None,
            was_shared: false,
        })
    }

    /// When the reads end that began at `start_ns`, once it was cancelled.
    fn final_deadline_ns(&self, start_ns: u64) -> u64 {
        let backlog_ns = self.tally.run.map_or(0, |_| self.lateness.last_read_ns);
        backlog_ns.clamp(start_ns, start_ns + BACKLOG_READ_NS) + FINAL_READ_NS
    }
}

/// Counts each packet in the tally of its run.
pub struct ReceiveStep {
    #[allow(clippy::vec_box, reason = "subscriptions arrive and leave boxed")]
    pub subscriptions: Vec<Box<Subscription>>,
    pub foreign: u64,
    /// When the batch arrived, or when the last wait found none.
    pub now_ns: u64,
}

impl Default for ReceiveStep {
    fn default() -> Self {
        Self { subscriptions: Vec::with_capacity(MAX_SUBSCRIPTIONS), foreign: 0, now_ns: 0 }
    }
}

impl Reader for ReceiveStep {
    #[inline]
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        self.count(datagrams.map(Datagram::payload));
    }
}

impl ReceiveStep {
    #[inline(always)]
    fn count(&mut self, mut packets: impl Iterator<Item = impl Stamped>) {
        let mut next = packets.next();
        while let Some(packet) = next {
            let stamp = packet.stamp();
            let subscription = stamp.and_then(|stamp| {
                self.subscriptions.iter_mut().find(|known| known.tally.wants(stamp.key))
            });
            let kind = || stamp.and_then(|stamp| stamp.key.kind());
            self.foreign += u64::from(
                subscription.is_none() && !matches!(kind(), Some(Kind::Warmup | Kind::Hello)),
            );

            // One lookup serves all consecutive packets of a stream.
            let cursor = subscription
                .zip(stamp)
                .and_then(|(found, first)| Some((found.tally.cursor(first, self.now_ns)?, first)));
            next = match cursor {
                None => packets.next(),
                Some((cursor, first)) => {
                    cursor.count_stream(first, packet.payload_len(), &mut packets)
                }
            };
        }
    }

    #[cold]
    fn record_stall(&mut self, ns: u64) {
        for subscription in &mut self.subscriptions {
            subscription.longest_stall_ns = subscription.longest_stall_ns.max(ns);
            if subscription.tally.totals.packets == 0 {
                subscription.first_stall_ns = ns;
            }
        }
    }

    fn accept(&mut self, inbox: &mpsc::Receiver<Box<Subscription>>) {
        for mut subscription in inbox.try_iter() {
            subscription.foreign_before = self.foreign;
            self.subscriptions.push(subscription);
        }
    }
}

/// Streams whose payloads do not name them, and which are told apart by their ports.
#[derive(Debug, Clone)]
pub(crate) struct StreamsByPort {
    pub format: Format,
    /// A datagram of any other length is foreign.
    pub length: usize,
    /// As they are in arriving packets.
    pub ports: Vec<Ports>,
}

impl StreamsByPort {
    #[inline]
    fn decode<'a>(&self, datagram: impl Datagram<'a>) -> Decoded {
        let ports = datagram.ports();
        match self.ports.iter().position(|&known| known == ports) {
            Some(stream) if datagram.payload().len() == self.length => {
                self.format.decode(datagram.payload(), Key::new(Kind::Data, stream as u16, 0))
            }
            _ => Decoded::default(),
        }
    }

    /// Publishes the counts of each stream that has had a packet since `since_ns`.
    fn publish(&self, tally: &Tally, since_ns: u64, cx: &WorkerContext<'_>) {
        for stream in tally.streams.iter().filter(|stream| stream.last_ns >= since_ns) {
            let numbers = stream.sequence.next.saturating_sub(ORIGIN + self.format.first_number());
            let counts = Counts {
                packets: stream.packets(),
                gaps: numbers.saturating_sub(stream.packets()),
                reordered: stream.reordered,
                jitter_ns: stream.jitter.nanoseconds() as u64,
                ..Counts::default()
            };
            cx.publish_stream(stream.key.stream().into(), counts);
        }
    }
}

struct PortReader<'a> {
    streams: &'a StreamsByPort,
    step: &'a mut ReceiveStep,
}

impl Reader for PortReader<'_> {
    #[inline]
    fn read<'a>(&mut self, datagrams: impl Iterator<Item = impl Datagram<'a>>) {
        self.step.count(datagrams.map(|datagram| self.streams.decode(datagram)));
    }
}

/// Its one job lasts until the pool is dropped.
pub(super) struct ReceiveTask {
    pub poller: RxPoller,
    pub step: ReceiveStep,
    pub by_port: Option<StreamsByPort>,
    pub inbox: mpsc::Receiver<Box<Subscription>>,
    /// The first error of any of the pool's workers.
    pub fault: Arc<OnceLock<CallError>>,
}

impl Task for ReceiveTask {
    type Job = ();
    type Output = ();

    fn run(&mut self, (): (), cx: &mut WorkerContext<'_>) {
        self.step.now_ns = clock::now_ns();
        while !cx.should_stop() {
            cx.meter.user_time.begin();
            let has_received = self.receive(true, cx);
            cx.meter.user_time.end(has_received);
            if !has_received {
                self.step.now_ns = clock::now_ns();
                self.step.accept(&self.inbox);
                self.meter_new_subscriptions(cx);
            }
            self.return_cancelled_subscriptions(cx);
        }
    }

    fn effort(&self) -> Effort {
        self.poller.effort()
    }
}

impl ReceiveTask {
    /// Counts one batch from each receiver that has one, and returns whether any had.
    #[inline]
    fn receive(&mut self, wait: bool, cx: &mut WorkerContext<'_>) -> bool {
        let Self { poller, step, by_port, inbox, .. } = self;
        let previous_ns = step.now_ns;
        let outcome = poller.poll(wait, |receiver| {
            // A subscription that was made before a packet arrived must be there when it is read.
            step.accept(inbox);
            let last_poll_ns = std::mem::replace(&mut step.now_ns, clock::now_ns());
            if step.now_ns - last_poll_ns > STALL_NS {
                step.record_stall(step.now_ns - last_poll_ns);
            }
            match by_port {
                None => {
                    let queue = receiver.queue().unwrap_or(0);
                    step.subscriptions.iter_mut().for_each(|each| each.tally.queue = queue);
                    receiver.deliver(step);
                }
                Some(streams) => receiver.deliver(&mut PortReader { streams, step }),
            }
        });
        for subscription in &mut step.subscriptions {
            let Subscription { tally, lateness, .. } = subscription.as_mut();
            lateness.update(tally.totals.packets, tally.sent_after_ns(), step.now_ns);
            let foreign = step.foreign - subscription.foreign_before;
            subscription.state.counts.store(Counts { foreign, ..subscription.tally.totals.into() });
            if let Some(streams) = by_port {
                streams.publish(&subscription.tally, previous_ns, cx);
            }
        }
        self.meter_new_subscriptions(cx);

        // After an error the loop goes on, so that every subscription is still returned.
        outcome.unwrap_or_else(|error| {
            let _ = self.fault.set(error);
            std::thread::sleep(IO_TIMEOUT);
            false
        })
    }

    #[inline]
    fn meter_new_subscriptions(&mut self, cx: &mut WorkerContext<'_>) {
        let subscriptions = &mut self.step.subscriptions;
        if subscriptions.last().is_some_and(|newest| newest.cpu_before.is_none()) {
            let reading = cx.meter.read(self.poller.effort());
            let is_shared = subscriptions.len() > 1;
            for subscription in subscriptions {
                subscription.cpu_before.get_or_insert(reading);
                subscription.was_shared |= is_shared;
            }
        }
    }

    #[inline]
    fn return_cancelled_subscriptions(&mut self, cx: &mut WorkerContext<'_>) {
        let is_cancelled = |each: &Subscription| each.state.is_cancelled.load(Ordering::Relaxed);
        while let Some(index) = self.step.subscriptions.iter().position(|each| is_cancelled(each)) {
            let start_ns = clock::now_ns();
            while self.receive(false, cx)
                && !cx.should_stop()
                && self.step.now_ns < self.step.subscriptions[index].final_deadline_ns(start_ns)
            {
            }

            let mut subscription = self.step.subscriptions.swap_remove(index);
            if let Some(before) = subscription.cpu_before.filter(|_| !subscription.was_shared) {
                subscription.usage = Some(cx.meter.read(self.effort()).since(&before));
            }
            let _ = subscription.reply_to.clone().try_send(subscription);
        }
    }
}
