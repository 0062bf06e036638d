//! Receiving workers on a port, for any number of trials to count with.

use std::net::IpAddr;
use std::sync::{Arc, mpsc};

use socket2::Socket;

use super::ends::Outcome;
use super::plan::{IoConfig, Workers};
use crate::engine::receiving::{self, Meter, ReceiveSpec, Receiver, Receivers};
use crate::engine::xdp::SpareQueues;
use crate::engine::{Engine, EngineInfo};
use crate::error::{Error, Result};
use crate::host::device::Device;
use crate::host::network::Network;
use crate::host::topology::{CpuPreference, Topology};
use crate::record::{End, Note, NoteCode, Worker};
use crate::sys::socket;
use crate::worker::Pinned;
use crate::worker::inlets::Inlets;
use crate::worker::receive::{self, Loan, MAX_LOANS, ReceiveStep, Status};

#[derive(Debug, Clone, Default)]
pub struct ListenPlan {
    pub means: IoConfig,
    pub ports: Vec<u16>,
    /// For sockets. `None` is every address.
    pub address: Option<IpAddr>,
    /// Sockets, too, take only what arrives on the device.
    pub only_on_device: bool,
    /// The longest payload, where it is known.
    pub longest: Option<usize>,
    pub shared_with_sender: bool,
    /// Multicast groups to join.
    pub groups: Vec<IpAddr>,
}

pub struct Listener {
    pub network: Arc<Network>,
    pub engine: Engine,
    /// The devices that the packets arrive on.
    pub devices: Vec<Device>,
    /// The NICs beneath them, whose counters show their drops.
    pub(super) nics: Vec<Device>,
    pub spare: SpareQueues,
    _memberships: Vec<Socket>,
    pub(super) opened: Outcome,
    pub(super) meter: Box<dyn Meter>,
    pub(super) workers: Vec<Handle>,
}

/// The way to a running worker.
pub(super) struct Handle {
    pub loans: mpsc::SyncSender<Box<Loan>>,
    pub status: Arc<Status>,
    thread: Pinned<()>,
}

impl Listener {
    pub fn open(
        network: &Arc<Network>,
        device: Option<&Device>,
        plan: &ListenPlan,
    ) -> Result<Self> {
        let (means, topology) = (&plan.means, Topology::read()?);
        let lower = device
            .map(|device| network.lower_devices(device))
            .transpose()?
            .map_or_else(Vec::new, |found| found.devices);
        let node = lower.first().and_then(|device| device.numa_node);
        let queues = means
            .queues
            .as_ref()
            .map_or_else(|| lower.iter().map(Device::rx_queues).sum::<u32>() as usize, Vec::len);
        let usual = queues.clamp(1, topology.ideal_count(node));
        let cpus =
            means.workers.cpus(&topology, node, CpuPreference::Receiving, usual, usize::MAX)?;
        let join = |&group: &IpAddr| {
            socket::join_group(group, device.map(|device| device.link.index)).map_err(|error| {
                Error::new(format!("cannot receive {group} ({error})"))
                    .remedy("name an interface that has multicast with --iface")
            })
        };
        let memberships = plan.groups.iter().map(join).collect::<Result<_>>()?;
        let spec = ReceiveSpec {
            network,
            device,
            address: plan.address,
            only_on_device: plan.only_on_device,
            takes_multicast: !plan.groups.is_empty(),
            ports: &plan.ports,
            queues: means.queues.as_deref(),
            workers: cpus.len(),
            longest: plan.longest,
            batch: means.batch,
            busy_poll: means.busy_poll,
            shared_with_sender: plan.shared_with_sender,
        };
        let (
            Receivers { all, mut fallback, meter, devices, spare },
            EngineInfo { engine, setup, mut notes },
        ) = receiving::open(means.engine, &spec)?;
        let has_idle =
            all.len() < cpus.len() && !matches!(means.workers, Workers::Default | Workers::All);
        if has_idle && engine.is_socket() {
            notes.push(Note::new(
                NoteCode::IdleWorkers,
                "only one worker can read a multicast socket",
            ));
        } else if has_idle {
            let remedy = devices
                .first()
                .map(|device| device.set_queues_command(cpus.len() as u32))
                .unwrap_or_default();
            notes.push(Note::new(
                NoteCode::IdleWorkers,
                format!(
                    "only {} of {} workers have a queue to serve; for more: {remedy}",
                    all.len(),
                    cpus.len()
                ),
            ));
        }
        let cpus = &cpus[..cpus.len().min(all.len())];
        notes.extend(
            topology
                .placement_warning(cpus, node)
                .map(|why| Note::new(NoteCode::PoorPlacement, why)),
        );

        let end = End { engine: Some(engine.to_string()), setup: Some(setup), ..End::default() };
        let opened = Outcome { end, notes, ..Outcome::default() };
        let mut listener = Self {
            network: network.clone(),
            engine,
            devices,
            nics: lower,
            spare,
            _memberships: memberships,
            opened,
            meter,
            workers: Vec::new(),
        };
        let mut shares: Vec<Vec<Receiver>> = cpus.iter().map(|_| Vec::new()).collect();
        all.into_iter()
            .enumerate()
            .for_each(|(index, receiver)| shares[index % cpus.len()].push(receiver));
        for (&cpu, receivers) in cpus.iter().zip(shares) {
            listener.spawn(cpu, Inlets::new(receivers, fallback.take(), means.busy_poll)?)?;
        }
        Ok(listener)
    }

    fn spawn(&mut self, cpu: u32, inlets: Inlets) -> Result<()> {
        let mut queues: Vec<u32> = inlets.receivers.iter().filter_map(Receiver::queue).collect();
        let queue = if queues.len() == 1 { queues.pop() } else { None };
        self.opened.end.workers.push(Worker {
            cpu: cpu as usize,
            queue,
            queues,
            ..Worker::default()
        });
        let (loans, lent) = mpsc::sync_channel(MAX_LOANS);
        let (status, step) = (Arc::new(Status::default()), ReceiveStep::default());
        let shown = status.clone();
        let thread = Pinned::spawn("rx", cpu, move |meter, stop| {
            receive::run(inlets, step, meter, &lent, &shown, stop);
        })?;
        self.workers.push(Handle { loans, status, thread });
        Ok(())
    }

    /// For what the caller has arranged around the workers.
    pub fn opened_mut(&mut self) -> &mut Outcome {
        &mut self.opened
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // They must be gone before their rings' program is, and each may be asleep for a while.
        self.workers.iter().for_each(|worker| worker.thread.stop());
        self.workers.clear();
    }
}
