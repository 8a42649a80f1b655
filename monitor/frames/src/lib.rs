//! The tables: their schemas, the Parquet store, and what is worked out from it. Only this crate imports Polars.

pub mod aie;
pub mod analysis;
mod bucket;
mod columns;
pub mod export;
mod keeper;
pub mod live;
mod parquet;
pub mod query;
pub mod read;
mod recorder;
pub mod snapshot;
mod store;
pub mod summary;
mod tables;

pub use bucket::{Bucket, BucketError};
pub use keeper::{Keeper, Limits, Outbox};
pub use recorder::Recorder;
pub use store::{Store, StoreError};
pub use tables::{cupti_column_name, cupti_table_name};

/// The version of the store's format, kept in each file's footer.
pub const FORMAT_VERSION: u32 = 1;
/// The footer's key for it.
pub const FORMAT_VERSION_KEY: &str = "monitor.format_version";
