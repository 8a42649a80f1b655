//! The calls that were seen open for long, and whether they ever returned.

use rustc_hash::FxHashMap;

use super::Wait;
use crate::read::{ReadError, Reader, Selection};

/// Every flush lists what happens to be open, most of it for a moment.
const SHORTEST_NS: i64 = 1_000_000_000;

/// By process and correlation id.
pub(super) struct Waits(FxHashMap<(i64, Option<i64>), Wait>);

impl Waits {
    pub(super) fn read(reader: &Reader<'_>, host: &str) -> Result<Self, ReadError> {
        let mut waits = FxHashMap::default();
        let files = reader.files("calls", host, &Selection::default())?;
        let first_call = files.iter().filter_map(|file| Some(file.times?.0)).min();
        reader.scan(
            ("waits", host, &reader.selection),
            ["process", "correlation_id", "tid", "start_ns", "time_ns"],
            ["api"],
            |chunk| {
                for row in 0..chunk.rows {
                    if let [Some(process), id, tid, Some(start_ns), Some(seen)] =
                        chunk.ints.each_ref().map(|column| column.get(row))
                        && seen.saturating_sub(start_ns) >= SHORTEST_NS
                    {
                        let new = || Wait {
                            process,
                            tid,
                            api: chunk.texts[0].owned(row),
                            start_ns,
                            open_ns: 0,
                            returned: first_call
                                .is_some_and(|first| first <= start_ns)
                                .then_some(false),
                            last_work: None,
                            work_ended_ns: None,
                        };
                        let wait = waits.entry((process, id)).or_insert_with(new);
                        wait.open_ns = wait.open_ns.max(seen.saturating_sub(start_ns));
                    }
                }
                Ok(())
            },
        )?;
        Ok(Self(waits))
    }

    pub(super) fn earliest(&self) -> Option<i64> {
        self.0.values().map(|wait| wait.start_ns).min()
    }

    #[inline]
    pub(super) fn note_return(&mut self, call: (i64, Option<i64>), end: i64) {
        if let Some(wait) = self.0.get_mut(&call) {
            (wait.returned, wait.open_ns) = (Some(true), end.saturating_sub(wait.start_ns));
        }
    }

    pub(super) fn finish(
        self,
        last_work: impl Fn(i64) -> Option<(String, i64)>,
    ) -> impl Iterator<Item = Wait> {
        self.0.into_values().map(move |wait| {
            let (last_work, work_ended_ns) = last_work(wait.process)
                .filter(|_| wait.returned != Some(true))
                .unzip();
            Wait {
                last_work,
                work_ended_ns,
                ..wait
            }
        })
    }
}
