//! Writes the selected rows in other formats. Each is written as it is read, in bounded memory.
//!
//! The formats that draw a timeline implement `events::Sink`, and `walk` feeds them.

mod events;
mod perfetto;
mod rocpd;
mod store;
mod walk;

pub use self::perfetto::to_perfetto;
pub use self::rocpd::to_rocpd;
pub use self::store::to_parquet;
pub use self::walk::Exported;
