//! An engine that has been opened: its senders and receivers, and what it obtained.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use socket2::Socket;

use super::kind::Engine;
use super::reader::{KernelCount, RxDrops};
use super::receiver::Receiver;
use super::socket::drops::SocketDrops;
use super::socket::fallback::FallbackReceiver;
use super::transmit::Transmit;
use crate::host::nic::device::Device;
use crate::sys::bpf::delays::DelayRecorder;
use crate::sys::bpf::redirect::VerdictCounters;
use crate::sys::{CallResult, xsk};
use results::record::{AttachMode, Note, NoteCode, Setup};

pub struct OpenEngine {
    pub info: EngineInfo,
    /// One per sending worker.
    pub senders: Vec<Box<dyn Transmit>>,
    pub receivers: Vec<Receiver>,
    /// With AF_XDP, receives the packets that reach the stack.
    pub fallback: Option<Receiver>,
    /// Declared after the sockets, which must be closed first.
    pub resources: Resources,
}

pub struct EngineInfo {
    pub engine: Engine,
    /// The most packets in one call.
    pub batch: u32,
    /// That of its XDP program, if it has one.
    pub attach_mode: Option<AttachMode>,
    /// For the record alone.
    pub setup: Setup,
    pub notes: Vec<Note>,
    /// The device that takes the packets. With XDP it is the one beneath any VLAN or bond.
    pub tx_device: Option<Device>,
    /// The devices that the packets arrive on.
    pub rx_devices: Vec<Device>,
    /// The longest payload that fits a receive buffer. `None` is any.
    pub max_payload: Option<usize>,
}

/// What has to outlive the senders and receivers, such as an attached program.
#[derive(Default)]
pub struct Resources {
    /// The receiving sockets, for their counts of drops.
    pub(super) udp_sockets: SocketDrops,
    pub(super) xdp_sockets: Vec<xsk::Socket>,
    /// After the sockets, as a program's last user waits for their release.
    pub(super) guards: Vec<Box<dyn Send + Sync>>,
    pub(super) verdicts: Vec<VerdictCounters>,
    /// The packets that the fallback sockets have received.
    pub(super) via_stack: Arc<AtomicU64>,
    /// With this, the receivers get only the packets that the kernel did not count.
    pub kernel_count: Option<Arc<dyn KernelCount>>,
    /// Those of the receiving XDP programs.
    pub delays: Vec<DelayRecorder>,
}

impl OpenEngine {
    pub(super) fn new(engine: Engine) -> Self {
        let info = EngineInfo {
            engine,
            batch: 1,
            attach_mode: None,
            setup: Setup::default(),
            notes: Vec::new(),
            tx_device: None,
            rx_devices: Vec::new(),
            max_payload: None,
        };
        let resources = Resources::default();
        Self { info, senders: Vec::new(), receivers: Vec::new(), fallback: None, resources }
    }
}

impl EngineInfo {
    pub(super) fn note(&mut self, code: NoteCode, message: impl ToString) {
        self.notes.push(Note::new(code, message));
    }

    /// Records and returns the batch that was asked for, within what the engine can do.
    pub(super) fn choose_batch(&mut self, asked: Option<u32>, default: u32, most: u32) -> u32 {
        if asked.is_some_and(|asked| asked > most) {
            let message = format!("{} takes batches of {most} at most", self.engine);
            self.note(NoteCode::BatchLimited, message);
        }
        self.batch = asked.unwrap_or(default).min(most);
        *self.setup.batch.insert(self.batch)
    }

    pub(super) fn is_generic(&self) -> bool {
        self.attach_mode == Some(AttachMode::Generic)
    }

    /// Records what the counts come from. An engine that sends and receives has two sources.
    pub(super) fn counted_by(&mut self, source: &str) {
        self.setup.counted_by = Some(match &self.setup.counted_by {
            Some(first) => format!("{first}; {source}"),
            None => source.into(),
        });
    }
}

impl Resources {
    /// Those that hold a receiver's ports, whatever its engine.
    pub fn udp_sockets(&self) -> Vec<Arc<Socket>> {
        self.udp_sockets.sockets()
    }

    /// The totals since the engine was opened. Any thread can read them while the workers run.
    pub fn rx_drops(&self) -> CallResult<RxDrops> {
        let via_stack = self.via_stack.load(Ordering::Relaxed);
        let mut drops = RxDrops { via_stack, ..self.udp_sockets.read()? };
        for socket in &self.xdp_sockets {
            drops.overrun += socket.statistics()?.rx_dropped;
        }
        for program in &self.verdicts {
            for verdicts in program.of_each_cpu()? {
                drops.foreign += verdicts.foreign;
                drops.unserved += verdicts.unserved;
                // `xdp-count` has no buffers for a packet to be too long for.
                drops.oversize += if self.kernel_count.is_none() { verdicts.oversize } else { 0 };
                drops.bad_checksums += verdicts.bad_checksums;
            }
        }
        Ok(drops)
    }

    /// A receiver of the test packets that get past an XDP program, to `sockets`.
    pub(super) fn fallback(
        &mut self,
        sockets: &[Arc<Socket>],
        takes_unmarked: bool,
    ) -> CallResult<Receiver> {
        self.udp_sockets = SocketDrops::new(sockets);
        FallbackReceiver::new(sockets, takes_unmarked, self.via_stack.clone())
            .map(Receiver::Fallback)
    }
}
