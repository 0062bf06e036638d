//! Starting a kernel: in QEMU, where it runs a shell script, or on this host by kexec.
//!
//! A guest has no disk and no way to the host's network. Its four serial ports carry the kernel's
//! console, the script's output, the script's errors, and the requests of `init.sh`.

pub(crate) mod entries;
mod guest;
mod image;
mod initramfs;
mod kernel;
pub(crate) mod kexec;
mod modules;
mod monitor;
mod needs;
mod qemu;
mod silence;
pub(crate) mod systemd;
mod tools;

pub use guest::{Acceleration, Boot, Guest, Nic, Outcome};
pub use kernel::Kernel;
