//! The `kernel_stats` table: device work summed by minute, process, device and name.

use std::sync::Arc;

use monitor_wire::api::Vendor;
use rustc_hash::FxHashMap;

use crate::ids::ProcessId;
use crate::name::{Category, Name};

const MINUTE_NS: i64 = 60_000_000_000;
/// How long a minute stays open for late records. One that is later still starts a second row.
const GRACE_NS: i64 = 15_000_000_000;
/// Open rows are given out early past this many.
const MAX_OPEN: usize = 20_000;

const FIRST_OCTAVE: u32 = 9;
const LAST_OCTAVE: u32 = 36;
/// Buckets of a histogram: one below 512 ns, four for each doubling up to 2^36 ns, and one above.
pub const BUCKETS: usize = 2 + 4 * (LAST_OCTAVE - FIRST_OCTAVE) as usize;

/// The start of the minute that a Unix time is in.
#[inline]
pub fn minute_of(unix_ns: i64) -> i64 {
    unix_ns.div_euclid(MINUTE_NS) * MINUTE_NS
}

/// The bucket that counts this duration.
pub fn bucket(duration_ns: i64) -> usize {
    match duration_ns.max(1).ilog2() {
        ..FIRST_OCTAVE => 0,
        LAST_OCTAVE.. => BUCKETS - 1,
        octave => {
            1 + 4 * (octave - FIRST_OCTAVE) as usize + (duration_ns >> (octave - 2) & 3) as usize
        }
    }
}

/// What a row is summed by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Key {
    /// The start of the minute, in Unix time.
    pub time_ns: i64,
    pub process: ProcessId,
    pub vendor: Vendor,
    pub device: Option<u32>,
    pub kind: &'static str,
    pub category: Category,
    pub name: Option<Arc<Name>>,
}

/// The sums. Work without a duration is in `count` and `bytes` only.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Sums {
    pub count: i64,
    pub bytes: Option<i64>,
    pub total_ns: Option<i64>,
    pub min_ns: Option<i64>,
    pub max_ns: Option<i64>,
    pub histogram: Box<[i64; BUCKETS]>,
}

impl Sums {
    fn empty() -> Self {
        Self {
            count: 0,
            bytes: None,
            total_ns: None,
            min_ns: None,
            max_ns: None,
            histogram: Box::new([0; BUCKETS]),
        }
    }

    /// Counts one piece of work.
    #[inline]
    pub fn add(&mut self, bytes: Option<u64>, duration_ns: Option<i64>) {
        self.count += 1;
        if let Some(bytes) = bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add_unsigned(bytes));
        }
        if let Some(duration) = duration_ns {
            self.total_ns = Some(self.total_ns.unwrap_or(0).saturating_add(duration));
            self.min_ns = Some(self.min_ns.map_or(duration, |min| min.min(duration)));
            self.max_ns = self.max_ns.max(Some(duration));
            self.histogram[bucket(duration)] += 1;
        }
    }
}

/// A row of the table.
pub type KernelStats = (Key, Sums);

/// The minutes that are still open.
#[derive(Debug, Default)]
pub struct Stats(FxHashMap<Key, Sums>);

impl Stats {
    /// The open row of this key, which is made if need be.
    pub fn sums_of(&mut self, key: Key) -> &mut Sums {
        self.0.entry(key).or_insert_with(Sums::empty)
    }

    /// Takes the rows of the minutes that are over at Unix time `now_ns`.
    pub fn take_closed(&mut self, now_ns: i64) -> Vec<KernelStats> {
        let overfull = self.0.len() > MAX_OPEN;
        self.0
            .extract_if(|key, _| {
                overfull || key.time_ns.saturating_add(MINUTE_NS + GRACE_NS) <= now_ns
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_start_at_their_published_bounds() {
        assert_eq!((bucket(0), bucket(i64::MAX)), (0, BUCKETS - 1));
        for index in 1..BUCKETS {
            let bound = (4 + (index as i64 - 1) % 4) << (7 + (index - 1) / 4);
            assert_eq!((bucket(bound - 1), bucket(bound)), (index - 1, index));
        }
    }
}
