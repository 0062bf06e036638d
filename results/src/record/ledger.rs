//! Where each packet of a run ended up. Each entry comes from a separate counter.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Ledger {
    pub offered: u64,
    pub received: u64,
    /// Refused by the sender's firewall, qdisc or driver.
    pub sender_queue: u64,
    /// Accepted by the sender's driver, then dropped by it.
    pub sender_nic: u64,
    /// Arrived with a wrong checksum. Absent if checksums were not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrupt: Option<u64>,
    pub receiver_nic: u64,
    /// Left to the stack by the XDP program: on a queue without a socket, or too long. Not those
    /// that a UDP socket of the receiver then got.
    pub receiver_program: u64,
    pub receiver_ring: u64,
    pub receiver_socket: u64,
    /// Lost on the path, or dropped without a counter. Negative if the counters include other
    /// traffic.
    pub unaccounted: i64,
    /// The receiver's drops include those of other tests that ran at the same time.
    pub shared: bool,
}

impl Ledger {
    /// Lost or damaged between the two ends.
    pub fn on_path(&self) -> u64 {
        (self.unaccounted.max(0) as u64).saturating_add(self.corrupt.unwrap_or(0))
    }

    /// Reached the receiving host, whose workers did not get to read them.
    pub fn unread(&self) -> u64 {
        self.receiver_ring
            .saturating_add(self.receiver_socket)
            .saturating_add(self.receiver_program)
    }

    pub fn drops(&self) -> [(&'static str, u64); 7] {
        [
            ("sender's queue", self.sender_queue),
            ("sender's NIC", self.sender_nic),
            ("corrupt", self.corrupt.unwrap_or(0)),
            ("receiver's NIC", self.receiver_nic),
            ("receiver's program", self.receiver_program),
            ("receiver's ring", self.receiver_ring),
            ("receiver's socket", self.receiver_socket),
        ]
    }
}
