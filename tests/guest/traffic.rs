//! Reads what the functions of `traffic.sh` record.

use serde_json::Value;

use crate::bed::Outputs;

/// Around the kernel's batch of 32 frames.
pub const SMALL_COUNTS: [u64; 3] = [1, 31, 33];
/// More than 16 bits hold, and many times any ring.
pub const LARGE_COUNT: u64 = 70_003;

/// A script that sends each of `counts`, and records it as `txCOUNT`.
pub fn send_each(counts: &[u64], flags: &str) -> String {
    Vec::from_iter(counts.iter().map(|count| format!("send tx{count} --count {count} {flags}")))
        .join("\n")
}

/// How far the kernel's own counters rose.
#[derive(Debug, Clone, Copy)]
pub struct KernelCounts {
    /// The near end's `tx_packets`.
    pub left: u64,
    /// The far end's `rx_packets`.
    pub arrived: u64,
    /// Datagrams whose headers and checksums the far end's stack accepted.
    pub valid: u64,
}

/// One run of a result.
pub struct Run(pub Value);

impl Run {
    #[track_caller]
    pub fn number(&self, end: &str, key: &str) -> u64 {
        self.0[end][key].as_u64().unwrap_or_else(|| panic!("no {end}.{key} in {}", self.0))
    }

    #[track_caller]
    pub fn sent(&self) -> u64 {
        self.number("sender", "packets")
    }

    #[track_caller]
    pub fn received(&self) -> u64 {
        self.number("receiver", "packets")
    }

    #[track_caller]
    pub fn note(&self, code: &str) -> &str {
        let mut notes = self.0["notes"].as_array().into_iter().flatten();
        let message = notes.find(|note| note["code"] == code).map(|note| &note["message"]);
        message.and_then(Value::as_str).unwrap_or_else(|| panic!("no {code} in {}", self.0))
    }
}

impl Outputs {
    /// The only run of a command that has to have ended as `status` says.
    #[track_caller]
    pub fn run(&self, name: &str, status: &str) -> Run {
        let run = self[name].json()["runs"][0].take();
        assert_eq!(run["status"], status, "{name}");
        let exit_status = match status {
            "complete" => 0,
            "interrupted" => 128 + 15,
            _ => 1,
        };
        assert_eq!(self[name].status, exit_status, "{name}");
        Run(run)
    }

    /// The runs of a command that has to have succeeded.
    #[track_caller]
    pub fn runs(&self, name: &str) -> Vec<Run> {
        assert_eq!(self[name].status, 0, "{name}");
        self[name].json()["runs"].as_array().unwrap().iter().cloned().map(Run).collect()
    }

    #[track_caller]
    pub fn kernel_counts(&self, name: &str) -> KernelCounts {
        let text = self[&format!("{name}.kernel")].text();
        let readings: Vec<u64> = text.split(' ').map(|number| number.parse().unwrap()).collect();
        // Some drivers zero their counters when they rebuild a queue.
        let rise = |index: usize| readings[index + 3].saturating_sub(readings[index]);
        KernelCounts { left: rise(0), arrived: rise(1), valid: rise(2) }
    }

    /// `engine` sent exactly `count` packets, and exactly that many frames reached the far end.
    #[track_caller]
    pub fn assert_sent(&self, name: &str, engine: &str, count: u64) -> Run {
        let run = self.run(name, "complete");
        assert_eq!(run.0["sender"]["engine"], engine, "{name}");
        assert_eq!((run.sent(), run.number("sender", "dropped")), (count, 0), "{name}");
        assert_eq!(self.kernel_counts(name).arrived, count, "{name}");
        run
    }

    /// As [`Self::assert_sent`], and the far end's stack found every datagram valid.
    #[track_caller]
    pub fn assert_delivered(&self, name: &str, engine: &str, count: u64) -> Run {
        let run = self.assert_sent(name, engine, count);
        assert_eq!(self.kernel_counts(name).valid, count, "{name}");
        run
    }

    /// `engine` received exactly `count` packets, with no loss, duplicate or reordering.
    #[track_caller]
    pub fn assert_received(&self, name: &str, engine: &str, count: u64) -> Run {
        let run = self.run(name, "complete");
        assert_eq!(run.0["receiver"]["engine"], engine, "{name}");
        assert_eq!(run.received(), count, "{name}");
        for key in ["lost", "duplicates", "reordered", "dropped", "foreign"] {
            assert_eq!(run.number("receiver", key), 0, "{key} of {name}");
        }
        run
    }
}
