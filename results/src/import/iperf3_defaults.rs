//! What iperf3 does where its command line says nothing.

pub const DEFAULT_SECONDS: u32 = 10;
pub const DEFAULT_TCP_LENGTH: u32 = 128 << 10;
pub const DEFAULT_UDP_BITRATE: u32 = 1 << 20;
