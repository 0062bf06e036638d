//! Where a bulk writer's bytes come from.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::sys::{Call, CallResult};

#[derive(Debug, Clone, Default)]
pub enum Source {
    /// The worker's own buffer of random bytes.
    #[default]
    Random,
    /// The same bytes for each block.
    Block(Arc<[u8]>),
    /// One block, which `sendfile` passes to the socket without copying it. That call has no
    /// MSG_DONTWAIT, so the socket must be non-blocking.
    File(Arc<File>),
}

impl Source {
    /// A file in memory that holds `block`.
    pub fn file(block: &[u8]) -> CallResult<Self> {
        let mut file = File::from(memfd_create("block", MemfdFlags::CLOEXEC).call("memfd_create")?);
        file.write_all(block).call("write")?;
        Ok(Self::File(Arc::new(file)))
    }
}
