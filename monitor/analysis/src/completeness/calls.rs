//! Finds device work whose call is in no file of `calls`, which shows that such a file is missing.

use monitor_store::read::{DataFile, hull};

use super::holes::Span;

/// A device's clock and the host's may differ by this much.
const SKEW_NS: i64 = 10_000_000;

/// Checks the calls of one host's work against the times that the files of `calls` cover.
pub(crate) struct CallSearch {
    /// In order, and without overlaps.
    covered: Vec<Span>,
    /// The one of them that had the last call.
    recent: Span,
    /// The work whose call is before every file.
    early: Missing,
    first_early_start_ns: i64,
    others: Missing,
}

/// The number of pieces of work without their call, and when the calls were made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Missing {
    pub(super) count: u64,
    pub(crate) span: Option<Span>,
}

impl Missing {
    fn add(&mut self, count: u64, span: Span) {
        self.count += count;
        self.span = Some(self.span.map_or(span, |known| hull(known, span)));
    }
}

impl CallSearch {
    /// `files` are in order of their first time. If `is_live`, the latest calls are yet to come.
    pub(super) fn new(files: &[DataFile], is_live: bool) -> Self {
        let mut covered = Vec::<Span>::new();
        for file in files {
            let times = file.times.unwrap_or((i64::MIN, i64::MAX));
            match covered.last_mut() {
                Some(last) if times.0 <= last.1 => *last = hull(*last, times),
                _ => covered.push(times),
            }
        }
        if is_live {
            let last = covered.pop();
            covered.push((last.map_or(i64::MIN, |last| last.0), i64::MAX));
        }
        Self {
            covered,
            recent: (0, -1),
            early: Missing::default(),
            first_early_start_ns: i64::MAX,
            others: Missing::default(),
        }
    }

    /// Takes the start of a piece of work, and that of its call.
    #[inline]
    pub(crate) fn add(&mut self, start_ns: i64, call_ns: i64) {
        if self.recent.0 <= call_ns && call_ns <= self.recent.1 {
            return;
        }
        let index = self.covered.partition_point(|span| span.1 < call_ns);
        match self.covered.get(index) {
            Some(span) if span.0 <= call_ns => self.recent = *span,
            Some(_) if index == 0 => {
                self.early.add(1, (call_ns, call_ns));
                self.first_early_start_ns = self.first_early_start_ns.min(start_ns);
            }
            _ => self.others.add(1, (call_ns, call_ns)),
        }
    }

    pub(super) fn finish(mut self) -> Missing {
        // Where a window was cut out of a store, the work that was queued at its start has no call.
        // All those calls come before all that work.
        if let Some(span) = self.early.span
            && span.1 > self.first_early_start_ns.saturating_add(SKEW_NS)
        {
            self.others.add(self.early.count, span);
        }
        self.others
    }
}
