//! Our XDP program on each device, shared by the tests that need one.
//!
//! Attaching and detaching reset the link on most NICs. So while a [`KeepAttached`] lives, a native
//! program outlasts its users, and passes every frame until the next one comes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::offloads::Offloads;
use crate::sys::bpf::redirect::Redirector;
use crate::sys::bpf::{AttachMode, Attachment};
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
    /// `offloads` were saved before attaching.
    pub fn new(
        device: u32,
        link: Attachment,
        redirector: Redirector,
        mut offloads: Offloads,
        native_refusal: Option<Error>,
    ) -> Self {
        offloads.keep_switched_off();
        Self {
            device,
            link,
            redirector: Mutex::new(redirector),
            offloads,
            native_refusal,
            zero_copy_queues: Mutex::default(),
            spare_tx: Mutex::default(),
        }
    }

    pub fn has_one_user(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 2
    }
}

#[derive(Default)]
pub struct Attachments(Mutex<Programs>);

#[derive(Default)]
struct Programs {
    /// A program is idle while this list holds the only reference to it.
    programs: Vec<Arc<Attached>>,
    keepers: usize,
}

pub struct KeepAttached(Arc<Attachments>);

impl Attachments {
    pub fn has(&self, device: u32) -> bool {
        self.state().programs.iter().any(|program| program.device == device)
    }

    /// The program on `device`, from `attach` if we have none there.
    pub fn get_or_attach(
        &self,
        device: u32,
        attach: impl FnOnce() -> Result<Attached>,
    ) -> Result<Arc<Attached>> {
        let mut state = self.state();
        if let Some(program) = state.programs.iter().find(|program| program.device == device) {
            return Ok(program.clone());
        }
        let program = Arc::new(attach()?);
        state.programs.push(program.clone());
        Ok(program)
    }

    /// The sending half of `queue`, if a receiver of ours holds that queue. If it is bound in
    /// another mode, it stays here for the next attempt, and that mode is the error.
    pub fn take_spare_tx(
        &self,
        device: u32,
        queue: u32,
        mode: Mode,
    ) -> Option<Result<TxQueue, Mode>> {
        let state = self.state();
        let program = state.programs.iter().find(|program| program.device == device)?;
        let mut spares = program.spare_tx.lock().unwrap_or_else(PoisonError::into_inner);
        match spares.get(&queue)?.info.mode {
            bound if bound == mode => spares.remove(&queue).map(Ok),
            bound => Some(Err(bound)),
        }
    }

    /// Ends one use of a program. After the last, `clean_up` runs before the program is detached.
    pub fn release(&self, program: Arc<Attached>, clean_up: impl FnOnce(&Attached)) {
        let mut state = self.state();
        if program.has_one_user() {
            clean_up(&program);
        }
        drop(program);
        let is_kept = state.keepers > 0;
        // A generic program resets nothing, and slows every packet.
        let is_native = |program: &Attached| program.link.mode == AttachMode::Native;
        state.programs.retain(|program| is_used(program) || (is_kept && is_native(program)));
    }

    pub fn detach_idle(&self) {
        self.state().programs.retain(is_used);
    }

    pub fn keep(self: &Arc<Self>) -> KeepAttached {
        self.state().keepers += 1;
        KeepAttached(self.clone())
    }

    fn state(&self) -> MutexGuard<'_, Programs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_used(program: &Arc<Attached>) -> bool {
    Arc::strong_count(program) > 1
}

impl Drop for KeepAttached {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.keepers -= 1;
        if state.keepers == 0 {
            state.programs.retain(is_used);
        }
    }
}

impl fmt::Debug for Attachments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.state().programs.iter().map(|program| program.device)).finish()
    }
}
