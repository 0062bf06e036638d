//! Our XDP program on each device, shared by the tests that need one.
//!
//! Attaching and detaching reset the link on most NICs. So while a [`KeepAttached`] lives, a native
//! program outlasts its users, and passes every frame until the next one comes.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use parking_lot::Mutex;

use super::device::Device;
use super::offloads::Offloads;
use crate::sys::bpf::Attachment;
use crate::sys::bpf::redirect::Redirector;
use crate::sys::xsk::{Mode, TxQueue};
use results::error::{Error, Result};

pub struct Attached {
    pub device: u32,
    pub link: Attachment,
    pub redirector: Mutex<Redirector>,
    /// After `link`, as the offloads can come back only once the program is gone.
    pub offloads: Offloads,
    /// Why the program is in generic mode.
    pub native_refusal: Option<Error>,
    /// The queues that its present users have bound for zero-copy.
    pub zero_copy_queues: Mutex<Vec<u32>>,
    /// The sending halves of the queues that a receiver holds, by queue number. A queue takes one
    /// UMEM, so a sender on the same queue has to use these.
    pub spare_tx: Mutex<BTreeMap<u32, TxQueue>>,
}

impl Attached {
    pub fn has_one_user(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 2
    }
}

#[derive(Default)]
pub struct Attachments(Mutex<Programs>);

#[derive(Default)]
struct Programs {
    /// By device. A program is idle while this map holds the only reference to it.
    programs: BTreeMap<u32, Arc<Attached>>,
    keepers: usize,
}

pub struct KeepAttached(Arc<Attachments>);

impl Attachments {
    pub fn has(&self, device: u32) -> bool {
        self.0.lock().programs.contains_key(&device)
    }

    /// The program on `device`, from `attach` if we have none there.
    pub fn get_or_attach(
        &self,
        device: u32,
        attach: impl FnOnce() -> Result<Attached>,
    ) -> Result<Arc<Attached>> {
        Ok(match self.0.lock().programs.entry(device) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Arc::new(attach()?)).clone(),
        })
    }

    /// The sending half of `queue`, if a receiver of ours holds that queue. If it is bound in
    /// another mode, it stays here for the next attempt.
    pub fn take_spare_tx(
        &self,
        device: &Device,
        queue: u32,
        mode: Mode,
    ) -> Result<Option<TxQueue>> {
        let state = self.0.lock();
        let Some(program) = state.programs.get(&device.link.index) else { return Ok(None) };
        let mut spares = program.spare_tx.lock();
        if spares.get(&queue).is_some_and(|spare| spare.info.mode != mode) {
            let cause = format!("the receiver holds {}'s queues in the other mode", device.name());
            return Err(Error::new(cause).remedy("name the same AF_XDP engine for both directions"));
        }
        Ok(spares.remove(&queue))
    }

    /// Ends one use of a program. After the last, `clean_up` runs before the program is detached.
    pub fn release(&self, program: Arc<Attached>, clean_up: impl FnOnce(&Attached)) {
        let mut state = self.0.lock();
        if program.has_one_user() {
            clean_up(&program);
        }
        drop(program);
        let is_kept = state.keepers > 0;
        // A generic program resets nothing, and slows every packet.
        let is_native = |program: &Attached| program.native_refusal.is_none();
        state.programs.retain(|_, program| is_used(program) || (is_kept && is_native(program)));
    }

    pub fn detach_idle(&self) {
        self.0.lock().programs.retain(|_, program| is_used(program));
    }

    pub fn keep(self: &Arc<Self>) -> KeepAttached {
        self.0.lock().keepers += 1;
        KeepAttached(self.clone())
    }
}

fn is_used(program: &Arc<Attached>) -> bool {
    Arc::strong_count(program) > 1
}

impl Drop for KeepAttached {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.keepers -= 1;
        if state.keepers == 0 {
            state.programs.retain(|_, program| is_used(program));
        }
    }
}
