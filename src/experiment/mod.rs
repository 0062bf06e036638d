//! Many runs into one document: repeats, variants, the search, the suite, and kernels in guests.

mod diagnosis;
mod fastest;
mod flows;
pub mod kernels;
mod loopback;
mod peer;
pub mod repeats;
mod search;
pub mod state;
pub mod suite;
mod sweep;
pub mod variants;
