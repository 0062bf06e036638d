//! Formats that other programs read.

pub mod checks;
pub mod csv;
pub mod folded;
pub mod mail;
pub mod trends;
