//! Our XDP program on each device, shared by the tests that need one.
//!
//! Attaching and detaching reset the link on most NICs. So while a [`KeepAttached`] lives, a native
//! program outlasts its users, and passes every frame until the next one comes.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::offloads::Offloads;
use crate::error::{Error, Result};
use crate::sys::bpf::redirect::Redirector;
use crate::sys::bpf::{AttachMode, Attachment};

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
        let (redirector, zero_copy_queues) = (Mutex::new(redirector), Mutex::default());
        Self { device, link, redirector, offloads, native_refusal, zero_copy_queues }
    }

    pub fn has_one_user(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 2
    }
}

#[derive(Default)]
pub struct Attachments(Mutex<State>);

#[derive(Default)]
struct State {
    /// One is idle while this holds the only reference to it.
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

    /// Ends one use of a program. If it was the last, `tidy` runs before the program may go.
    pub fn release(&self, program: Arc<Attached>, tidy: impl FnOnce(&Attached)) {
        let mut state = self.state();
        if program.has_one_user() {
            tidy(&program);
        }
        drop(program);
        let is_kept = state.keepers > 0;
        // A generic program resets nothing, and slows every packet.
        state.programs.retain(|it| is_used(it) || (is_kept && it.link.mode == AttachMode::Native));
    }

    pub fn detach_idle(&self) {
        self.state().programs.retain(is_used);
    }

    pub fn keep(self: &Arc<Self>) -> KeepAttached {
        self.state().keepers += 1;
        KeepAttached(self.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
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
        f.debug_list().entries(self.state().programs.iter().map(|it| it.device)).finish()
    }
}
