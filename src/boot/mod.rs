//! Boots a kernel in QEMU and runs a shell script in it.
//!
//! A guest has no disk and no way to the host's network. Its four serial ports carry the kernel's
//! console, the script's output, the script's errors, and the requests of `init.sh`.

mod guest;
mod image;
mod initramfs;
mod kernel;
mod modules;
mod monitor;
mod qemu;
mod tools;

pub use guest::{Acceleration, Boot, Guest, Nic, Outcome};
pub use kernel::Kernel;
