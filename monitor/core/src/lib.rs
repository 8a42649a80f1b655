//! Records, decoders and the join. All of it is pure: time is passed in, and nothing here does any I/O.

pub mod aie;
pub mod busy;
pub mod decode;
#[rustfmt::skip]
mod error_names;
pub mod governor;
pub mod history;
pub mod identity;
pub mod ids;
pub mod join;
pub mod name;
pub mod rows;
pub mod spread;
pub mod stats;
pub mod telemetry;
pub mod text;
pub mod timeline;
