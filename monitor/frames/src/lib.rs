//! The released paths of what is in `monitor-store`, `monitor-live` and `monitor-analysis`.
//!
//! This crate holds only re-exports. New code depends on those three directly.

pub use monitor_analysis::{export, query};
pub use monitor_live::{Recorder, snapshot, summary};
pub use monitor_store::{
    Bucket, BucketError, FORMAT_VERSION, FORMAT_VERSION_KEY, Limits, Outbox, Store, StoreError,
    aie, cupti_column_name, cupti_table_name, read,
};

/// The same as [`monitor_store::Housekeeper`].
#[deprecated(note = "use `monitor_store::Housekeeper`")]
pub type Keeper = monitor_store::Housekeeper;

/// What is worked out from a store.
pub mod analysis {
    pub use monitor_analysis::{diff, flame, report};
}

/// The recent past, from which a snapshot is taken.
pub mod live {
    pub use monitor_live::{Live, Recent};
}
