//! Where results and messages go. Figures go to standard output, and all else to standard error.

pub mod bar;
pub mod console;
pub mod print;
pub mod result_file;
