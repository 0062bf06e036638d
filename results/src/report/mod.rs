//! Results as people and other programs read them. `page` builds the sections of a report once,
//! and `render` has a file for each format.

pub mod chart;
pub mod export;
pub mod layout;
pub mod page;
pub mod render;
pub mod sections;
pub mod summary;
pub mod table;
