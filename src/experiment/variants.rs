//! The user's commands that switch the system between the sides of a comparison.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::cancel::Cancel;
use crate::host::net::namespace_watch::NamespaceWatch;
use crate::host::net::network::Network;
use results::error::{Context, Error, Result};

/// How long an interrupted command gets to end by itself.
const GRACE: Duration = Duration::from_millis(200);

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
        self.switch_to(&network.cancel)?;
        let Some(what) = watch.change()? else { return Ok(()) };
        Err(Error::new(format!(
            "the command of --variant {} changed {what} in this network namespace, which does not \
             reach the private namespaces of the veth paths",
            self.name
        ))
        .remedy("measure it with loopback --path lo, or with --peer"))
    }

    /// A signal ends the command, and that is no error.
    pub(super) fn switch_to(&self, cancel: &Cancel) -> Result<()> {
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
