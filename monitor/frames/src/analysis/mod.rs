//! What is worked out from a store: the report, the comparison of two, and device time by stack.

pub mod diff;
pub mod flame;
mod groups;
pub mod report;
pub(crate) mod sweep;
