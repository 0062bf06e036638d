//! What a scenario's result must say, given what the routers saw.

use serde_json::Value;

use super::draw::{Command, Fault, Scenario};
use super::path::Truth;
use crate::process::Json;

/// The routers' times are in timer ticks, and a busy machine delays both a packet and its reading.
const TIME_TOLERANCE_SECONDS: f64 = 0.2;

pub struct Checker<'a> {
    pub scenario: &'a Scenario,
    /// From before the sender started until after the receiver ended.
    pub wall_seconds: f64,
    pub out: Truth,
    pub back: Truth,
}

impl Checker<'_> {
    pub fn check(&self, run: &Value) {
        let truth = if run["role"] == "reverse" { &self.back } else { &self.out };
        let holds = |is_true: bool, what: &str| assert!(is_true, "{what}\n{truth:?}\n{run}");
        holds(run["status"] == "complete", "it is complete");
        if run["sender"].is_object() {
            self.check_sender(run, truth, holds);
        }
        if self.scenario.command == Command::Rtt {
            self.check_transactions(run, holds);
        } else if run["receiver"].is_object() {
            self.check_receiver(run, truth, holds);
        }
        for end in
            [&run["sender"], &run["receiver"]].into_iter().filter(|end| end["pps"].is_number())
        {
            let seconds = end.number("/seconds");
            holds(
                seconds <= self.wall_seconds || run["sender"].is_null(),
                "the time really passed",
            );
            holds(
                (end.number("/pps") * seconds - end.number("/packets")).abs() < 1e-6,
                "the rate is the count over the time",
            );
        }
        check_intervals(run, holds);
    }

    fn check_sender(&self, run: &Value, truth: &Truth, holds: impl Fn(bool, &str)) {
        let sender = &run["sender"];
        let packets = sender.count("/packets");
        // The device's counter includes other traffic, and only a receiver can take that off.
        let is_estimate = run.has_note("loss-estimated")
            || run.has_note("counted-by-device")
            || (self.scenario.engine == "gso" && sender.count("/dropped") > 0);
        if is_estimate && run["receiver"].is_null() {
            holds(packets.abs_diff(truth.sent.packets) <= 5, "the sender's estimate is close");
            let is_close = |bytes: u64| {
                bytes.abs_diff(truth.sent.payload_bytes)
                    <= 5 * u64::from(self.scenario.length.unwrap_or(1472))
            };
            holds(sender["bytes"].as_u64().is_none_or(is_close), "its bytes are close");
        } else {
            holds(packets == truth.sent.packets, "the sender's count is the wire's");
            let bytes = sender["bytes"].as_u64();
            holds(
                bytes.is_none_or(|bytes| bytes == truth.sent.payload_bytes),
                "the bytes are the wire's",
            );
        }
        let offered = packets + sender.count("/dropped");
        if self.scenario.is_counted {
            holds(offered == self.scenario.count, "the count was offered");
        }
        let seconds = sender.number("/seconds");
        holds(
            seconds >= truth.sent.seconds - TIME_TOLERANCE_SECONDS,
            "the sender's time holds its packets",
        );
        let last_bursts = if self.scenario.is_counted {
            0
        } else {
            self.scenario.burst * u64::from(self.scenario.workers)
        };
        holds(
            offered as f64 <= self.scenario.pps as f64 * seconds + last_bursts as f64 + 0.001,
            "the rate asked is not exceeded",
        );
    }

    fn check_receiver(&self, run: &Value, truth: &Truth, holds: impl Fn(bool, &str)) {
        let receiver = &run["receiver"];
        let packets = receiver.count("/packets");
        let dropped = receiver.count("/dropped");
        let seen = packets + receiver.count("/duplicates") + dropped;
        let arrived = truth.arrived.packets;
        holds(
            seen <= arrived && seen + truth.last_link_drops >= arrived,
            "the receiver saw what arrived",
        );
        holds(receiver.count("/foreign") == 0, "nothing is foreign");
        if seen == arrived && dropped == 0 {
            holds(packets == arrived - truth.copies, "copies count once");
            if truth.copies == 0 {
                holds(receiver.count("/bytes") == truth.arrived.payload_bytes, "the bytes arrived");
            }
        }

        let missing = truth.sent.packets - packets;
        let lost = receiver.count("/lost");
        if run["sender"].is_null() {
            // Alone, it cannot see the last losses, or tell the sender's own drops from the path's.
            holds(
                lost <= self.offered_at_most(truth) - packets,
                "lost means that it did not arrive",
            );
        } else {
            holds(lost == missing, "lost means that it did not arrive");
            let ledger = &run["ledger"];
            let entries = ledger.as_object().unwrap().iter().filter(|(key, _)| *key != "offered");
            let sum: i64 = entries.filter_map(|(_, count)| count.as_i64()).sum();
            holds(ledger["offered"] == sum && ledger["received"] == packets, "the ledger balances");
            holds(ledger["unaccounted"] == missing - dropped, "the path's loss is unaccounted");
        }
        if let Some(seconds) = receiver["seconds"].as_f64() {
            holds(
                seconds >= truth.arrived.seconds - TIME_TOLERANCE_SECONDS,
                "the receiver's time holds its packets",
            );
        }
    }

    fn offered_at_most(&self, truth: &Truth) -> u64 {
        let Scenario { count, burst, workers, fault, .. } = *self.scenario;
        match fault {
            Fault::OwnFirewall | Fault::OwnShaper => count + burst * u64::from(workers),
            _ => truth.sent.packets,
        }
    }

    fn check_transactions(&self, run: &Value, holds: impl Fn(bool, &str)) {
        let distinct = |truth: &Truth| truth.arrived.packets - truth.copies;
        let replies = run.count("/sender/transactions");
        let requests = run.count("/receiver/packets");
        let is_near = |count: u64, truth: &Truth| {
            count <= distinct(truth)
                && (count + truth.last_link_drops >= distinct(truth)
                    || run.has_note("receiver-overrun"))
        };
        holds(is_near(requests, &self.out), "the server counted the requests that arrived");
        holds(is_near(replies, &self.back), "the transactions are the replies that arrived");
        holds(
            run.count("/sender/lost")
                == self.out.sent.packets + run.count("/sender/dropped") - replies,
            "the rest are lost",
        );
    }
}

fn check_intervals(run: &Value, holds: impl Fn(bool, &str)) {
    let intervals = run["intervals"].as_array().unwrap();
    for (key, total) in [
        ("sent", "/sender/packets"),
        ("sent_bytes", "/sender/bytes"),
        ("dropped", "/sender/dropped"),
        ("received", "/receiver/packets"),
        ("received_bytes", "/receiver/bytes"),
        ("lost", "/receiver/lost"),
    ] {
        let values: Vec<i64> =
            intervals.iter().filter_map(|interval| interval[key].as_i64()).collect();
        let total = run.pointer(total).and_then(Value::as_i64);
        let may_be_absent = !key.starts_with("received") || total.is_none();
        let adds_up = values.len() == intervals.len() && total == Some(values.iter().sum());
        holds(adds_up || (values.is_empty() && may_be_absent), &format!("{key} adds up"));
    }
    for pair in intervals.windows(2) {
        let gap = pair[1].number("/start_seconds")
            - pair[0].number("/start_seconds")
            - pair[0].number("/seconds");
        holds(gap.abs() < 1e-6, "the intervals follow each other");
    }
}
