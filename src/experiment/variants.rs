//! The user's commands that switch the system between the sides of a comparison.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

use crate::cancel::Cancel;
use crate::host::net::namespace_watch::NamespaceWatch;
use crate::setup::Testbed;
use crate::setup::command::SetupCommand;
use results::error::{Context, Error, Result};

/// How long an interrupted command gets to end by itself.
const GRACE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct Variant {
    pub name: String,
    pub command: String,
}

/// The default has none, and runs nothing.
#[derive(Debug, Clone, Default)]
pub struct Variants {
    all: Vec<Variant>,
    restore: Option<String>,
    /// Each command runs in its side's private namespaces, and not on the host.
    pub are_setups: bool,
    /// Some tests are in private namespaces, which a change to the caller's does not reach.
    pub(super) has_private_path: bool,
    commands_run: usize,
    pub(super) longest_command: Duration,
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
    /// The variants would seem to make no difference.
    fn out_of_reach(&self, what: &str) -> Error {
        Error::new(format!(
            "the command of --variant {} changed {what} in this network namespace, which does not \
             reach the private namespaces of the veth paths",
            self.name
        ))
        .remedy("measure it with --setup, with --path lo, or with tx --peer")
    }

    /// A signal ends the command, and that is no error.
    fn run(&self, cancel: &Cancel) -> Result<()> {
        let what = format!("the command of --variant {}", self.name);
        let mut child = spawn(&self.command).context(&what)?;
        match cancel.wait_for(Duration::MAX, || child.try_wait()).context(&what)? {
            Some(_) if cancel.is_requested() => Ok(()),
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
    pub fn on_host(all: Vec<Variant>, restore: Option<String>) -> Result<Self> {
        Self { all, restore, ..Self::default() }.checked("--variant")
    }

    pub fn setups(all: Vec<Variant>, may_be_single: bool) -> Result<Self> {
        let setups = Self { all, are_setups: true, ..Self::default() };
        if may_be_single && setups.all.len() == 1 { Ok(setups) } else { setups.checked("--setup") }
    }

    fn checked(self, flag: &str) -> Result<Self> {
        if self.all.len() == 1 {
            return Err(Error::usage(format!("one {flag} has nothing to be compared with"))
                .remedy(format!("give two or more; {flag} base= runs no command")));
        }
        if let Some(name) = self.all.iter().map(|variant| &variant.name).duplicates().next() {
            return Err(Error::usage(format!("two variants are called {name}"))
                .remedy("give each its own name"));
        }
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The sides of each test: every variant, or else the system as it is.
    pub fn sides(&self) -> usize {
        self.all.len().max(1)
    }

    pub(super) fn name(&self, side: usize) -> Option<String> {
        Some(self.all.get(side)?.name.clone())
    }

    /// Whether the sides can come round again. A first command that does nothing undoes nothing.
    pub fn can_alternate(&self) -> bool {
        let is_idle = |variant: &Variant| matches!(variant.command.trim(), "" | ":" | "true");
        !self.is_empty() && (!is_idle(&self.all[0]) || self.all.iter().all(is_idle))
    }

    /// Whether a switch of sides runs a command.
    pub fn change_host(&self) -> bool {
        !self.is_empty() && !self.are_setups
    }

    /// A command may rely on the one before it. So the commands always run in the order given, and
    /// those of the sides between are run on the way.
    pub(super) fn switch_to(&mut self, side: usize, testbed: &mut Testbed<'_>) -> Result<()> {
        let Some(Variant { name, command }) = self.all.get(side) else { return Ok(()) };
        if self.are_setups {
            testbed.setup = Some(SetupCommand::new(name, command));
            return Ok(());
        }
        let (network, sides) = (&testbed.host.network, self.all.len());
        while self.commands_run.checked_sub(1).is_none_or(|last| last % sides != side)
            && !network.cancel.is_requested()
        {
            // The command may change what an attached program forbids changing, such as the MTU.
            testbed.kept_programs = None;
            let next = &self.all[self.commands_run % sides];
            // Once for each command is enough. Another program may change something later.
            let is_watched = self.has_private_path && self.commands_run < sides;
            let watch = is_watched.then(|| NamespaceWatch::start(network)).transpose()?;
            let started = Instant::now();
            next.run(&network.cancel)?;
            self.longest_command = self.longest_command.max(started.elapsed());
            if let Some(what) = watch.map(NamespaceWatch::change).transpose()?.flatten() {
                return Err(next.out_of_reach(&what));
            }
            self.commands_run += 1;
        }
        Ok(())
    }

    pub(super) fn restore(&self) -> Result<()> {
        let Some(command) = &self.restore else { return Ok(()) };
        let what = "the command of --restore";
        check(what, spawn(command).and_then(|mut child| child.wait()).context(what)?)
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
