//! Sums of device work, each in bounded memory.
//!
//! | To get | Use |
//! |---|---|
//! | The rows of `kernel_stats` | [`Stats`] |
//! | A device's busy time, from work in any order | [`busy`] |
//! | The same for each of the last few seconds | [`busy_per_second`] |
//! | Busy time, overlaps and gaps, from work in order of start | [`timeline`] |
//! | Percentiles | [`histogram`] |

pub mod busy;
pub mod busy_per_second;
pub mod histogram;
mod kernels;
pub mod timeline;

pub use self::kernels::{BUCKETS, KernelStats, Key, Stats, Sums, bucket, minute_of};
