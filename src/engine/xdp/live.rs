//! Sending by BPF_PROG_RUN with live frames: the kernel copies a template, and our program stamps
//! it.

use super::program::Program;
use super::setup;
use super::yielding::QdiscWatch;
use crate::engine::opened::OpenEngine;
use crate::engine::socket::connect;
use crate::engine::spec::{OpenSpec, TxAssignment};
use crate::engine::transmit::{Burst, Sent, Transmit};
use crate::host::nic::device::Device;
use crate::host::nic::drivers::XdpTransmit;
use crate::host::nic::refusal;
use crate::packet::frame::{Ports, Template};
use crate::sys::bpf::Buffers;
use crate::sys::bpf::live::{LiveFrames, Runner};
use crate::sys::{CallError, CallResult, Errno, stopwatch};
use abi::Live;
use results::error::{Error, Result};
use results::record::NoteCode;

/// Each call sets up a page pool, so it pays to make few.
const DEFAULT_BATCH: u32 = 16_384;
const MAX_BATCH: u32 = 1 << 20;
/// A page, less the kernel's headroom and bookkeeping.
const MAX_FRAME: usize = 3400;

pub fn open(spec: &OpenSpec<'_>, opened: &mut OpenEngine) -> Result<()> {
    let Some(send) = &spec.send else { return Ok(()) };
    let info = &mut opened.info;
    let (device, templates) = setup::frames_to_send(spec.network, send)?;
    for template in &templates {
        setup::check_fits(template.bytes.len(), MAX_FRAME)?;
    }
    if send.has_fixed_queues {
        return Err(
            Error::new("the driver chooses a live frame's queue").remedy("leave out --queues")
        );
    }
    check_driver(&device, send.workers)?;
    // Loaded before anything is attached, so that a kernel that refuses costs no reset.
    let mut live = LiveFrames::load(Buffers::Single).map_err(refusal::of_live_frames)?;
    let mut program = Program::ensure_native(spec.network, &device, info)?;
    let mut is_attached = false;
    if let Some(program) = &mut program {
        if program.redirector().buffers == Buffers::Multi {
            live = LiveFrames::load(Buffers::Multi).map_err(refusal::of_live_frames)?;
        }
        is_attached = program.replace(&live.program)?;
    }
    if !is_attached {
        let message = format!(
            "{} runs another XDP program, so each call waits for the kernel and pacing is coarse",
            device.name()
        );
        info.note(NoteCode::CoarsePacing, message);
    }
    let batch = info.choose_batch(spec.options.batch, DEFAULT_BATCH, MAX_BATCH);
    let watch = QdiscWatch::start(spec.network, &device)?;
    let mut senders = Vec::new();
    for worker in send.workers {
        senders.push(watch.guard(LiveSender {
            runner: live.runner(worker.cpu as usize, spec.network.namespace.as_ref())?,
            device: device.link.index,
            templates: templates.clone(),
            streams: worker.streams.clone(),
            batch,
            sent: Sent::default(),
        }));
    }
    info.counted_by("frames that the driver accepted, by the xdp_devmap_xmit tracepoint");
    info.tx_device = Some(spec.network.await_carrier(&device.link)?);
    opened.senders = senders;
    opened.resources.guards.push(Box::new((
        watch,
        program,
        live,
        connect::hold_source_ports(send),
    )));
    Ok(())
}

fn check_driver(device: &Device, workers: &[TxAssignment]) -> Result<()> {
    let name = device.name();
    let driver = device.driver_name();
    let refuse =
        |fault| Err(refusal::of_driver(device, fault).remedy("xdp-copy works with any driver"));
    let limit = match device.driver().xdp_transmit.value {
        XdpTransmit::None => return refuse("cannot transmit XDP frames"),
        XdpTransmit::Harmful(why) => return refuse(why),
        XdpTransmit::AnyCpu => return Ok(()),
        XdpTransmit::CpuIsQueue => device.tx_queues(),
    };
    let Some(TxAssignment { cpu, .. }) = workers.iter().find(|worker| worker.cpu >= limit) else {
        return Ok(());
    };
    let command = device.set_queues_command(cpu + 1);
    Err(Error::new(format!(
        "{driver} sends live frames on the queue with their CPU's number, and {name} has no queue {cpu}"
    ))
    .remedy(format!("choose --cpus below {limit}, or add queues: {command}")))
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
            sequence: (burst.first.tail >> 32) as u32,
            checksum: stamper.checksum().into(),
            ..Live::default()
        };
        if let Some(head) = template.bytes[template.udp_offset..].first_chunk_mut() {
            stamper.stamp(head);
        }
        let after = stopwatch::paused(|| self.runner.run(&template.bytes, before, burst.count))?;
        let taken = after.sequence.wrapping_sub(before.sequence);
        self.sent.packets += u64::from(after.accepted);
        self.sent.bytes += u64::from(after.accepted) * template.payload_len as u64;
        self.sent.dropped += u64::from(taken.saturating_sub(after.accepted));
        self.sent.syscalls += self.runner.syscalls_per_run();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::described;
    use crate::host::nic::xdp_limits::can_send_live_frames;
    use crate::sys::netlink::netdev::XdpFeatures;

    #[test]
    fn a_driver_that_would_fail_the_frames_is_refused_beforehand() {
        let check = |driver, cpu| {
            check_driver(
                &described::device(driver),
                &[TxAssignment { cpu, queue: 0, streams: Vec::new() }],
            )
        };
        assert_eq!([check("mlx5_core", 7), check("ena", 8)], [Ok(()), Ok(())]);
        assert!(check("i40e", 8).unwrap_err().to_string().contains("--cpus below 8"));
        assert!(check("mlx4_en", 0).unwrap_err().cause.contains("cannot transmit XDP frames"));
    }

    #[test]
    fn a_driver_that_live_frames_would_harm_is_refused_and_gets_no_such_advice() {
        let mana = Device { xdp: Some(XdpFeatures::from_bits(0b111)), ..described::device("mana") };
        let ena = |version| {
            let ena = described::after(described::ena(version), "ip link set eth0 mtu 1500");
            described::after(ena, "ethtool -L eth0 combined 4")
        };
        for (device, why) in [(mana, "drops as sent"), (ena("2.17.0g"), "host's own packets")] {
            assert!(check_driver(&device, &[]).unwrap_err().cause.contains(why));
            assert!(!can_send_live_frames(&device));
        }
        for device in [ena("2.16.0g"), ena("6.12.0")] {
            assert_eq!((check_driver(&device, &[]), can_send_live_frames(&device)), (Ok(()), true));
        }
    }
}
