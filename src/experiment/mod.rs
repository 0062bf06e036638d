//! Many tests into one document: repeats, variants, the suite, kernels and mitigations.

pub mod boots;
pub mod campaign;
pub mod kernels;
mod live;
pub mod mitigations;
pub mod repeats;
pub mod sliced;
pub mod suite;
pub mod variants;
