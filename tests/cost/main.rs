//! Cost per packet, variants, profiles and the explanation of `loopback`. They need root,
//! and `cc`.
#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod explaining;
mod metering;
mod profiling;
mod setups;
mod support;
mod variants;
