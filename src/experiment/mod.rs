//! Many runs into one document: repeats, variants, the search, the suite, kernels and mitigations.

pub mod boots;
pub mod campaign;
mod diagnosis;
mod fastest;
mod flows;
pub mod kernels;
pub mod limits;
mod loopback;
pub mod mitigations;
mod peer;
pub mod repeats;
mod rfc2544;
mod search;
pub mod state;
pub mod suite;
mod sweep;
mod two_ports;
pub mod variants;
