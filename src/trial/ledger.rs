//! Books each packet offered to where it ended.

use super::ends::Outcome;
use crate::record::Ledger;

pub fn balance(sender: &Outcome, receiver: &Outcome) -> Option<Ledger> {
    let (sender_queue, overrun) = (sender.end.dropped?, receiver.end.dropped?);
    let has_rings = receiver.end.setup.as_ref()?.bind_mode.is_some();
    let at_socket = if has_rings { receiver.socket_drops.min(overrun) } else { overrun };
    let mut ledger = Ledger {
        offered: sender.end.packets?.saturating_add(sender_queue),
        received: receiver.end.packets?,
        sender_queue,
        sender_nic: sender.nic_drops,
        receiver_nic: receiver.nic_drops,
        receiver_program: receiver.unserved,
        receiver_ring: overrun - at_socket,
        receiver_socket: at_socket,
        unaccounted: 0,
        shared: !receiver.end.shared.is_empty(),
    };
    let booked = ledger
        .drops()
        .iter()
        .fold(i128::from(ledger.received), |sum, (_, count)| sum + i128::from(*count));
    ledger.unaccounted = i64::try_from(i128::from(ledger.offered) - booked).ok()?;
    Some(ledger)
}
