//! Receiving workers on a port. Any number of [`super::receiver::UdpReceiver`]s count on them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use socket2::Socket;

use super::receive_loop::{
    MAX_SUBSCRIPTIONS, ReceiveStep, ReceiveTask, StreamsByPort, Subscription,
};
use crate::engine;
use crate::engine::opened::{EngineInfo, OpenEngine, Resources};
use crate::engine::receiver::Receiver;
use crate::engine::spec::{AdoptedSockets, Listen, OpenSpec, ReceiveSpec};
use crate::host::machine::placement::{Occupied, Wanted};
use crate::host::machine::topology::{CpuPreference, Topology};
use crate::host::net::network::Network;
use crate::host::nic::device::Device;
use crate::host::nic::interrupts;
use crate::plan::IoConfig;
use crate::sys::{CallError, socket};
use crate::worker::poller::RxPoller;
use crate::worker::pool::{WorkerPool, deal};
use results::error::{Error, Result};
use results::record::{Note, NoteCode, Worker};

pub struct RxPoolSpec {
    pub io: IoConfig,
    pub listen: Listen,
    /// Another protocol's streams. Their sockets are not read before the first subscription,
    /// because that protocol's handshake may still be using them.
    pub adopted: Option<(AdoptedSockets, StreamsByPort)>,
}

pub struct RxPool {
    /// Declared first, so that the workers close their sockets before any program is detached.
    pub(super) workers: Mutex<WorkerPool<ReceiveTask>>,
    inboxes: Vec<mpsc::SyncSender<Box<Subscription>>>,
    pub resources: Resources,
    pub info: EngineInfo,
    /// What was asked for.
    pub io: IoConfig,
    /// Each worker's CPU and queues.
    pub(super) placement: Vec<Worker>,
    /// The CPUs on which the driver serves those queues, where they are known.
    interrupts: Vec<u32>,
    /// The NICs beneath the interface, whose counters show their drops.
    pub(super) nics: Vec<Device>,
    pub(super) fault: Arc<OnceLock<CallError>>,
    pub(super) has_adopted_sockets: bool,
    /// How many counts have begun and ended, which tells whether two overlapped.
    pub(super) counts_begun: AtomicU64,
    pub(super) counts_ended: AtomicU64,
    _memberships: Vec<Socket>,
}

impl RxPool {
    pub fn open(spec: &RxPoolSpec, network: &Arc<Network>) -> Result<Self> {
        let RxPoolSpec { io, listen, adopted } = spec;
        let (sockets, by_port) = adopted.clone().unzip();
        let topology = Topology::read()?;
        let nics = match &listen.device {
            Some(device) => network.lower_devices(device)?.devices,
            None => Vec::new(),
        };
        let node = nics.first().and_then(|nic| nic.numa_node);
        // By default, one worker per queue, as far as the cores go.
        let cores = topology.ideal_count(node);
        let (preference, most) = match listen.shared_with_sender {
            true => (CpuPreference::ReceivingBesideSender, (cores / 2).max(1)),
            false => (CpuPreference::Receiving, cores),
        };
        let all_queues = nics.iter().map(Device::rx_queues).sum::<u32>() as usize;
        let queues = io.queues.as_ref().map_or(all_queues, Vec::len);
        let mut cpus = io.workers.cpus(&topology, node, preference, queues.clamp(1, most), most)?;
        let memberships = join_groups(listen)?;

        let receive = ReceiveSpec { listen, queues: io.queues.as_deref(), workers: cpus.len() };
        let open = OpenSpec {
            network,
            options: io.options,
            send: None,
            receive: Some(receive),
            adopted: sockets.as_ref(),
        };
        // Bound in this order, so that after an error the sockets are dropped before the resources.
        let OpenEngine { resources, mut info, receivers, mut fallback, .. } =
            engine::open(io.engine, &open)?;
        if receivers.len() < cpus.len() && io.workers.count().is_some() {
            info.notes.push(idle_workers(&info, receivers.len(), cpus.len()));
        }
        cpus.truncate(receivers.len());
        let shares = deal(receivers, cpus.len());
        let interrupt_of = |receiver: &Receiver| match &nics[..] {
            [nic] => interrupts::receiving_cpu(nic, receiver.queue()?),
            _ => None,
        };
        let of_worker = |share: &Vec<_>| share.iter().filter_map(interrupt_of).collect();
        let interrupts: &Vec<Vec<u32>> = &shares.iter().map(of_worker).collect();
        if !io.workers.are_listed() {
            let (occupied, placement) = (&listen.occupied, io.placement);
            let wanted = Wanted { interrupts, occupied, node, preference, placement };
            cpus = wanted.polling(io.options.busy_poll).place(&topology);
        }
        let interrupts = interrupts.concat();
        let is_preempted = !io.options.busy_poll && cpus.iter().any(|cpu| interrupts.contains(cpu));
        let preempted = nics.first().filter(|_| is_preempted).map(|nic| {
            let remedy = match io.workers.are_listed() || cores < 2 {
                true => "use other CPUs, or --busy-poll".into(),
                false => format!("use --busy-poll, or run: {}", nic.set_queues_command(cores as u32 / 2)),
            };
            format!("a flood can keep a worker from running, as it shares a CPU with a queue's interrupt; {remedy}")
        });
        let warnings = topology.placement_warning(&cpus, node).into_iter().chain(preempted);
        info.notes.extend(warnings.map(|why| Note::new(NoteCode::PoorPlacement, why)));

        let fault = Arc::<OnceLock<_>>::default();
        let mut tasks = Vec::new();
        let mut inboxes = Vec::new();
        let mut placement = Vec::new();
        for (cpu, receivers) in cpus.into_iter().zip(shares) {
            let mut queues: Vec<u32> = receivers.iter().filter_map(Receiver::queue).collect();
            let queue = if queues.len() == 1 { queues.pop() } else { None };
            placement.push(Worker { cpu: cpu as usize, queue, queues, ..Worker::default() });
            let (sender, inbox) = mpsc::sync_channel(MAX_SUBSCRIPTIONS);
            inboxes.push(sender);
            let mut poller = RxPoller::new(receivers, fallback.take(), io.options.busy_poll)?;
            poller.read_delay = listen.read_delay;
            let task = ReceiveTask {
                poller,
                step: ReceiveStep::default(),
                by_port: by_port.clone(),
                inbox,
                fault: fault.clone(),
            };
            tasks.push((cpu, task));
        }
        let streams = by_port.map_or(0, |streams| streams.ports.len());
        let pool = Self {
            workers: Mutex::new(WorkerPool::spawn("rx", tasks, streams)?),
            inboxes,
            resources,
            info,
            io: io.clone(),
            placement,
            interrupts,
            nics,
            fault,
            has_adopted_sockets: sockets.is_some(),
            counts_begun: 0.into(),
            counts_ended: 0.into(),
            _memberships: memberships,
        };
        if !pool.has_adopted_sockets {
            pool.ensure_started()?;
        }
        Ok(pool)
    }

    pub fn cpus(&self) -> Vec<u32> {
        self.placement.iter().map(|worker| worker.cpu as u32).collect()
    }

    /// What other ends on this host should leave free. A count in the kernel has no workers.
    pub fn occupied(&self) -> Occupied {
        let workers = if self.resources.kernel_count.is_some() { Vec::new() } else { self.cpus() };
        Occupied { workers, interrupts: self.interrupts.clone() }
    }

    /// Gives each worker one subscription.
    pub(super) fn subscribe(&self, all: impl IntoIterator<Item = Box<Subscription>>) -> Result<()> {
        for (inbox, subscription) in self.inboxes.iter().zip(all) {
            inbox.send(subscription).map_err(|_| Error::new("a receiving worker has ended"))?;
        }
        self.ensure_started()
    }

    /// Registers a count. Returns its number, if no other count is under way.
    pub(super) fn begin_count(&self) -> Option<u64> {
        let earlier = self.counts_begun.fetch_add(1, Ordering::SeqCst);
        (earlier == self.counts_ended.load(Ordering::SeqCst)).then_some(earlier + 1)
    }

    fn ensure_started(&self) -> Result<()> {
        let mut workers = self.workers.lock();
        if workers.is_over() {
            workers.start(vec![(); self.inboxes.len()])?;
        }
        Ok(())
    }
}

fn join_groups(listen: &Listen) -> Result<Vec<Socket>> {
    let device = listen.device.as_ref().map(|device| device.link.index);
    let join = |&group| {
        socket::join_group(group, device).map_err(|error| {
            Error::new(format!("cannot receive {group} ({error})"))
                .remedy("name an interface that has multicast with --iface")
        })
    };
    listen.groups.iter().map(join).collect()
}

fn idle_workers(info: &EngineInfo, busy: usize, all: usize) -> Note {
    let message = match info.rx_devices.first() {
        Some(device) if info.engine.capabilities().binds_queues => {
            let remedy = device.set_queues_command(all as u32);
            format!("only {busy} of {all} workers have a queue to serve; for more: {remedy}")
        }
        _ if !info.engine.uses_stack() => {
            format!("{} runs where the interrupts do, and takes no workers", info.engine)
        }
        _ => "only one worker can read a multicast socket".into(),
    };
    Note::new(NoteCode::IdleWorkers, message)
}
