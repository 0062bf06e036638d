//! An engine's use of our XDP program on one device.

use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::engine::opened::EngineInfo;
use crate::host::net::network::Network;
use crate::host::nic::attachments::Attached;
use crate::host::nic::device::Device;
use crate::host::nic::drivers::Xdp;
use crate::host::nic::offloads::Offloads;
use crate::host::nic::{refusal, tuning, xdp_limits};
use crate::sys::CallResult;
use crate::sys::bpf::redirect::Redirector;
use crate::sys::bpf::{self, Buffers, XdpProgram};
use crate::sys::xsk::{self, TxQueue};
use abi::Filter;
use results::error::Result;
use results::record::{AttachMode, NoteCode};

/// Dropping it undoes what this user changed. Its AF_XDP sockets have to be closed by then.
pub struct Program {
    network: Arc<Network>,
    /// `None` only while it is dropped.
    attached: Option<Arc<Attached>>,
    has_filter: bool,
    is_replaced: bool,
}

impl Program {
    /// Natively if the driver will, else generically if `allows_generic`.
    pub fn attach(
        network: &Arc<Network>,
        device: &Device,
        allows_generic: bool,
        info: &mut EngineInfo,
    ) -> Result<Self> {
        let attach = || attach(network, device, allows_generic);
        let attached = network.attachments.get_or_attach(device.link.index, attach)?;
        let program = Self {
            network: network.clone(),
            attached: Some(attached),
            has_filter: false,
            is_replaced: false,
        };
        let Attached { native_refusal, offloads, .. } = program.attached();
        if let Some(why) = native_refusal {
            if !allows_generic {
                return Err(why.clone());
            }
            let message = format!("the program runs in generic mode, which is slower: {why}");
            info.note(NoteCode::GenericXdp, message);
        }
        if let Some(commands) = offloads.commands() {
            let message = format!(
                "attaching a program has switched receive offloads off until the test ends; if xdpbench is killed with SIGKILL, restore them with: {commands}"
            );
            info.note(NoteCode::OffloadsOff, message);
        }
        let mode = if native_refusal.is_none() { AttachMode::Native } else { AttachMode::Generic };
        info.attach_mode = Some(mode);
        Ok(program)
    }

    /// For a sender, which needs only that the driver runs some program. `None` if it runs
    /// another's, which is left alone.
    pub fn ensure_native(
        network: &Arc<Network>,
        device: &Device,
        info: &mut EngineInfo,
    ) -> Result<Option<Self>> {
        let is_native = device.link.xdp.is_some_and(|program| program.is_native);
        if is_native && !network.attachments.has(device.link.index) {
            info.attach_mode = Some(AttachMode::Native);
            return Ok(None);
        }
        Self::attach(network, device, false, info).map(Some)
    }

    fn attached(&self) -> &Attached {
        self.attached.as_ref().unwrap_or_else(|| unreachable!("only drop takes it"))
    }

    pub fn redirector(&self) -> MutexGuard<'_, Redirector> {
        self.attached().redirector.lock()
    }

    /// Has the program redirect the frames that `filter` selects.
    pub fn set_filter(&mut self, filter: &Filter) -> CallResult<()> {
        self.has_filter = true;
        self.redirector().set_filter(filter)
    }

    /// Puts `other` in the program's place, unless a receiver of ours needs that. Returns whether
    /// it did.
    pub fn replace(&mut self, other: &XdpProgram) -> CallResult<bool> {
        if self.attached.as_ref().is_some_and(Attached::has_one_user) {
            self.attached().link.replace(other)?;
            self.is_replaced = true;
        }
        Ok(self.is_replaced)
    }

    /// Keeps the sending half of a receiver's queue, for a sender that opens later.
    pub fn add_spare_tx(&self, queue: u32, tx: TxQueue) {
        self.attached().spare_tx.lock().insert(queue, tx);
    }

    /// Records a zero-copy bind, so that the last user can wait for the kernel to release it.
    pub fn add_zero_copy_queue(&self, queue: u32) {
        self.attached().zero_copy_queues.lock().push(queue);
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // These calls fail only if the device is gone.
        if self.has_filter {
            self.attached().spare_tx.lock().clear();
            let _ = self.redirector().set_filter(&Filter::new(0));
        }
        if self.is_replaced {
            let _ = self.attached().link.replace(&self.redirector().program);
        }
        let Some(attached) = self.attached.take() else { return };
        // An unbind restarts the queue, and on some drivers the link. It must not hit the next
        // test.
        self.network.attachments.release(attached, |attached| {
            let mut queues = attached.zero_copy_queues.lock();
            for queue in queues.drain(..).filter(|_| !self.network.cancel.is_requested()) {
                xsk::await_release(attached.device, queue);
            }
        });
    }
}

fn attach(network: &Network, device: &Device, allows_generic: bool) -> Result<Attached> {
    refusal::of_other_program(&device.link).map_or(Ok(()), Err)?;
    let index = device.link.index;
    let single = Redirector::load(Buffers::Single).map_err(refusal::of_programs)?;
    let mut offloads = Offloads::save(&network.ethtool, &device.link, &network.netlink.links()?);

    // The single-buffer program goes first: it is the faster, and loads on every kernel. But where
    // the NIC splits headers, it would not see the payload (`idpf_rx_splitq_clean`).
    let multi = tuning::header_split(device).and_then(|_| Redirector::load(Buffers::Multi).ok());
    let first = multi.unwrap_or(single);
    let native = if device.driver().xdp.value == Xdp::NoRedirect {
        Err(refusal::no_native_xdp(device))
    } else {
        let link = first.program.attach(index, bpf::AttachMode::Native);
        link.map_err(|error| refusal::of_native_attach(device, error))
    };
    let (link, redirector, native_refusal) = match native {
        Ok(link) => (link, first, None),
        Err(_)
            if xdp_limits::has_native_xdp(device) != Some(false)
                && let Ok(multi) = Redirector::load(Buffers::Multi)
                && let Ok(link) = multi.program.attach(index, bpf::AttachMode::Native) =>
        {
            (link, multi, None)
        }
        Err(why)
            if allows_generic
                && let Ok(link) = first.program.attach(index, bpf::AttachMode::Generic) =>
        {
            (link, first, Some(why))
        }
        Err(why) => return Err(why),
    };
    offloads.keep_switched_off();
    Ok(Attached {
        device: index,
        link,
        redirector: redirector.into(),
        offloads,
        native_refusal,
        zero_copy_queues: Default::default(),
        spare_tx: Default::default(),
    })
}
