//! The selected rows in other forms. Each is written as it is read, in bounded memory.

mod events;
mod perfetto;
mod rocpd;
mod store;

pub use self::events::Exported;
pub use self::perfetto::to_perfetto;
pub use self::rocpd::to_rocpd;
pub use self::store::to_parquet;
