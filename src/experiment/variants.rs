//! The user's commands that switch the system between the sides of a comparison.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::host::namespace_watch::NamespaceWatch;
use crate::host::network::Network;
use crate::host::path::Path;
use crate::plan::{Direction, LocalPath, Route, TestPlan, Workload};
use crate::record::{Note, NoteCode, Refusal, Run};
use crate::sys::signal;

/// How long an interrupted command gets to end by itself.
const GRACE: Duration = Duration::from_millis(200);
pub(super) const WHY_NOT_XDP: &str =
    "it would bypass what --variant changes in the stack; to do that, name the engine";

#[derive(Debug, Clone)]
pub struct Variant {
    pub name: String,
    command: String,
}

/// The default has none, and runs nothing.
#[derive(Debug, Clone, Default)]
pub struct Variants {
    all: Vec<Variant>,
    restore: Option<String>,
}

impl FromStr for Variant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains(' '));
        let (name, command) = parts.ok_or("write NAME=COMMAND, with no space in the name")?;
        Ok(Self { name: name.into(), command: command.into() })
    }
}

impl Variant {
    /// As [`Self::switch_to`], for tests in private namespaces. A change to the caller's `network`
    /// would not reach them, and the variants would seem to make no difference.
    pub(super) fn switch_host_to(&self, network: &Network) -> Result<()> {
        let watch = NamespaceWatch::start(network)?;
        self.switch_to()?;
        let Some(what) = watch.change()? else { return Ok(()) };
        Err(Error::new(format!(
            "the command of --variant {} changed {what} in this network namespace, which does not \
             reach the private namespaces of the veth paths",
            self.name
        ))
        .remedy("measure it with loopback --path lo, or with --peer"))
    }

    /// A signal ends the command, and that is no error.
    pub(super) fn switch_to(&self) -> Result<()> {
        let what = format!("the command of --variant {}", self.name);
        let mut child = spawn(&self.command).context(&what)?;
        match signal::wait_for(Duration::MAX, || child.try_wait()).context(&what)? {
            Some(_) if signal::received().is_some() => Ok(()),
            Some(status) => check(&what, status),
            None => {
                let _ = kill_process(Pid::from_child(&child), Signal::TERM);
                std::thread::sleep(GRACE);
                child.kill().and_then(|()| child.wait()).map(drop).context(what)
            }
        }
    }
}

impl Variants {
    pub fn new(all: Vec<Variant>, restore: Option<String>) -> Result<Self> {
        if all.len() == 1 {
            return Err(Error::usage("one --variant has nothing to be compared with")
                .remedy("give two or more; --variant base= runs no command"));
        }
        for (index, Variant { name, .. }) in all.iter().enumerate() {
            if all[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(Error::usage(format!("two variants are called {name}"))
                    .remedy("give each its own name"));
            }
        }
        Ok(Self { all, restore })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What each test is run under: every variant, or else the system as it is.
    pub(super) fn turns(&self) -> Vec<Option<&Variant>> {
        if self.is_empty() { vec![None] } else { self.all.iter().map(Some).collect() }
    }

    pub(super) fn restore(&self) -> Result<()> {
        let Some(command) = &self.restore else { return Ok(()) };
        let what = "the command of --restore";
        check(what, spawn(command).and_then(|mut child| child.wait()).context(what)?)
    }
}

/// The ends of a test that go through the stack under a variant, unless the user names an engine.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct StackEnds {
    pub sender: bool,
    pub receiver: bool,
}

impl StackEnds {
    /// Each end that has a choice of engines, with sockets among them. The receiver of `loopback`
    /// is part of its path.
    pub fn of(plan: &TestPlan) -> Self {
        let has_choice = match &plan.route {
            Route::Loopback(loopback) => loopback.path != LocalPath::Lo,
            route => route.path().is_some_and(|path| path.device.link.mac.is_some()),
        };
        let needs_xdp = plan.flows.is_some() || plan.io.queues.is_some();
        if !plan.workload.counts_packets() || !has_choice || needs_xdp {
            return Self::default();
        }
        let binds_queues = plan.io.engine.is_some_and(|engine| engine.capabilities().binds_queues);
        let follows_sender =
            plan.workload == Workload::UdpRr || (plan.direction == Direction::Both && binds_queues);
        Self {
            sender: plan.route.paths().all(Path::suits_sockets),
            receiver: matches!(plan.route, Route::Peer(_)) && !follows_sender,
        }
    }

    /// Puts sockets in the place of `auto`, and returns the ends where it did.
    pub fn replace_auto(self, plan: &mut TestPlan) -> Self {
        let replace = |is_wanted: bool, engine: &mut Option<Engine>| {
            let is_replaced = is_wanted && engine.is_none();
            *engine = engine.or(is_replaced.then_some(Engine::PORTABLE));
            is_replaced
        };
        if let Some(load) = &mut plan.background {
            replace(self.sender, &mut load.engine);
        }
        Self {
            sender: replace(self.sender && !plan.fastest.sender, &mut plan.io.engine),
            receiver: replace(self.receiver && !plan.fastest.receiver, &mut plan.rx_engine),
        }
    }

    /// Records the ends that [`Self::replace_auto`] returned as `auto`'s choice.
    pub fn record(self, run: &mut Run) {
        if !(self.sender || self.receiver) {
            return;
        }
        if self.sender {
            run.parameters.engine = Some("auto".into());
        }
        if self.receiver {
            run.parameters.rx_engine = None;
        }
        let senders = run.sender.iter_mut().filter(|_| self.sender);
        let ends = senders.chain(run.receiver.iter_mut().filter(|_| self.receiver));
        for setup in ends.filter_map(|end| end.setup.as_mut()) {
            let faster = Engine::AUTO.iter().filter(|engine| !engine.uses_stack());
            let refusal = |engine: &Engine| Refusal {
                engine: engine.to_string(),
                reason: WHY_NOT_XDP.into(),
            };
            setup.refused = faster.map(refusal).collect();
        }
        let message = format!("auto chose {}. Not AF_XDP: {WHY_NOT_XDP}.", Engine::PORTABLE);
        run.notes.push(Note::new(NoteCode::EngineFallback, message));
    }
}

/// Standard output is the result's alone.
fn spawn(command: &str) -> std::io::Result<Child> {
    Command::new("sh").args(["-c", command]).stdin(Stdio::null()).stdout(std::io::stderr()).spawn()
}

fn check(what: &str, status: ExitStatus) -> Result<()> {
    if status.success() {
        return Ok(());
    }
    Err(Error::new(format!("{what} failed ({status})"))
        .remedy("try it in a shell, and check what state it left the system in"))
}
