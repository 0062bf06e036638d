//! Turns a page into one format. Nothing here knows what a section is about.

pub mod html;
pub mod markdown;
pub mod terminal;
