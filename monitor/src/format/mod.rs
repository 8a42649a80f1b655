//! How values are written for people and for programs, and how typed ones are read.

pub mod json;
pub mod output;
pub mod summary;
pub mod table;
pub mod time_format;
pub mod units;
