//! How values are written for people and for programs, and how typed ones are read.

pub mod aie;
pub mod json;
pub mod output;
pub mod snapshot;
pub mod stall;
pub mod summary;
pub mod table;
pub mod time_format;

pub use monitor_analysis::units;
