//! The flags that describe a QEMU guest.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use clap::value_parser;

use crate::boot::{Acceleration, Kernel};
use crate::cli::output::print;
use crate::experiment::kernels::Machine;
use crate::sys::signal::CANCEL;
use results::error::{Context, Error, Result};

const ON_THE_HOST: &str = "measure an arm64 host's own kernels with --reboot";

#[derive(clap::Args)]
#[group(id = "guest_flags", conflicts_with = "reboot")]
#[command(next_help_heading = "Guest")]
pub struct GuestFlags {
    /// Emulate the CPU even where there is KVM
    #[arg(long)]
    emulate: bool,
    /// One of QEMU's CPU models, such as Broadwell [default: host, or max if emulated]
    #[arg(long, value_name = "MODEL")]
    guest_cpu: Option<String>,
    /// The guest's CPUs [default: 2, or 1 if this machine has no more]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=255))]
    pub guest_cpus: Option<u32>,
    /// The xdpbench to run in the guest [default: this one]
    #[arg(long, value_name = "FILE")]
    guest_binary: Option<PathBuf>,
}

impl GuestFlags {
    pub fn machine(&self, counts_instructions: bool, deadline: Duration) -> Result<Machine> {
        // A guest runs this host's busybox.
        if !cfg!(target_arch = "x86_64") {
            let cause = format!("guests need an x86-64 host, and this is {}", env::consts::ARCH);
            return Err(Error::new(cause).remedy(ON_THE_HOST));
        }
        let has_two = thread::available_parallelism().map_or(1, NonZero::get) > 1;
        Ok(Machine {
            cancel: CANCEL.clone(),
            binary: self.binary()?,
            acceleration: self.acceleration(counts_instructions),
            cpus: self.guest_cpus.unwrap_or(if has_two && !counts_instructions { 2 } else { 1 }),
            cpu_model: self.guest_cpu.clone(),
            deadline,
        })
    }

    /// Chooses the mode, and says which.
    fn acceleration(&self, counts_instructions: bool) -> Acceleration {
        let (mode, why) = if counts_instructions {
            (Acceleration::CountInstructions, String::new())
        } else if self.emulate {
            (Acceleration::Emulated, String::new())
        } else if let Err(error) = Acceleration::check_kvm() {
            (Acceleration::Emulated, format!(", as KVM is not available ({})", error.cause))
        } else {
            (Acceleration::Kvm, String::new())
        };
        print::message("note", &format!("the guests' mode is {mode}{why}"));
        mode
    }

    fn binary(&self) -> Result<PathBuf> {
        let Some(path) = &self.guest_binary else {
            return env::current_exe().context("finding this program");
        };
        fs::canonicalize(path).ok().filter(|path| path.is_file()).ok_or_else(|| {
            Error::new(format!("--guest-binary {} is no file", path.display()))
                .remedy("give the path of an xdpbench built for x86-64")
        })
    }
}

/// Opens a kernel from its parts, which commas join.
pub fn open_kernel(parts: &str) -> Result<Kernel> {
    // A name may have a comma of its own.
    let parts = if Path::new(parts).exists() { vec![parts] } else { parts.split(',').collect() };
    if let Some(missing) = parts.iter().find(|part| !Path::new(part).exists()) {
        return Err(Error::new(format!("there is no file or folder {missing:?}")).remedy(
            "give a .deb, an .rpm, an image or a folder, with commas between a kernel's parts",
        ));
    }
    let kernel = Kernel::open(&parts)?;
    if kernel.is_arm64() {
        let cause = format!("{} is for arm64, and guests are x86-64", kernel.release());
        return Err(Error::new(cause).remedy(ON_THE_HOST));
    }
    Ok(kernel)
}
