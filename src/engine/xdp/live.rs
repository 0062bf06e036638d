//! Sending by BPF_PROG_RUN with live frames: the kernel copies a template, and our program stamps it.

use crate::engine::sending::{Burst, SendSpec, Senders, Sent, Transmit};
use crate::engine::{self, Obtained};
use crate::error::{Error, Result};
use crate::host::refusal;
use crate::packet::abi::Live;
use crate::packet::frame::{Ports, Template};
use crate::record::Note;
use crate::sys::bpf::live::{LiveFrames, Runner};
use crate::sys::{CallError, CallResult, Errno};

/// Each call sets up a page pool, so it pays to make few.
const DEFAULT_BATCH: u32 = 16_384;
const MAX_BATCH: u32 = 1 << 20;
/// A page, less the kernel's headroom and bookkeeping.
const MAX_FRAME: usize = 3400;
/// How late the pacer lets it be: a call can take this long.
pub const SLACK_NS: u64 = 50_000_000;

pub fn open_live(spec: &SendSpec<'_>, obtained: &mut Obtained) -> Result<Senders> {
    let (device, templates) = super::frames_to_send(spec)?;
    templates.iter().try_for_each(|template| super::check_fits(template.bytes.len(), MAX_FRAME))?;
    if spec.queues_matter {
        return Err(
            Error::new("the driver chooses a live frame's queue").remedy("leave out --queues")
        );
    }
    let live = LiveFrames::load().map_err(refusal::of_live_frames)?;
    let attachment = super::ensure_native_program(&device, || Ok(live.program.try_clone()?))?;
    if attachment.is_none() {
        let message = format!(
            "{} runs another XDP program, so each call waits for the kernel and pacing is coarse",
            device.name()
        );
        obtained.notes.push(Note::new("coarse-pacing", message));
    }
    let batch = engine::batch(spec.batch, DEFAULT_BATCH, MAX_BATCH, obtained);
    let mut lanes = Vec::<Box<dyn Transmit>>::new();
    for lane in spec.lanes {
        lanes.push(Box::new(LiveSender {
            runner: live.runner(lane.cpu as usize, spec.network.namespace.as_ref())?,
            device: device.link.index,
            templates: templates.clone(),
            streams: lane.streams.clone(),
            batch,
            sent: Sent::default(),
        }));
    }
    obtained.setup.attach_mode = Some("native".into());
    obtained.setup.counted_by =
        Some("frames that the driver accepted, by the xdp_devmap_xmit tracepoint".into());
    let device = spec.network.await_carrier(&device.link)?;
    Ok(Senders { lanes, device, sockets: Vec::new(), _program: Some(Box::new((attachment, live))) })
}

struct LiveSender {
    runner: Runner,
    device: u32,
    templates: Vec<Template>,
    streams: Vec<Ports>,
    batch: u32,
    sent: Sent,
}

impl Transmit for LiveSender {
    fn send(&mut self, burst: &Burst) -> CallResult<u32> {
        let template = &mut self.templates[burst.size];
        let mut stamper = template.stamper(self.streams[burst.stream], burst.first);
        let before = Live {
            ifindex: self.device,
            udp_offset: template.udp_offset as u32,
            sequence: burst.first.sequence,
            checksum: stamper.checksum().into(),
            ..Live::default()
        };
        if let Some(head) = template.bytes[template.udp_offset..].first_chunk_mut() {
            stamper.stamp(head);
        }
        let after = self.runner.run(&template.bytes, before, burst.count)?;
        let taken = after.sequence.wrapping_sub(before.sequence);
        self.sent.packets += u64::from(after.accepted);
        self.sent.bytes += u64::from(after.accepted) * template.payload_len as u64;
        self.sent.dropped += u64::from(taken.saturating_sub(after.accepted));
        self.sent.syscalls += self.runner.syscalls_a_run();
        if after.pending != 0 {
            return Err(CallError { call: "counting live frames", errno: Errno::NODATA });
        }
        match after.errno as i32 {
            // The driver cannot send XDP frames at all: for veth, its peer has no XDP program.
            libc::EOPNOTSUPP | libc::ENXIO if after.accepted == 0 => Err(CallError {
                call: "redirecting live frames",
                errno: Errno::from_raw_os_error(after.errno as i32),
            }),
            _ => Ok(taken),
        }
    }

    fn sent(&self) -> Sent {
        self.sent
    }

    fn batch(&self) -> u32 {
        self.batch
    }
}
