//! Keeps the longest idle gaps, and finds what the thread that ended each was doing meanwhile.

use std::cmp::Reverse;

use monitor_core::stats::timeline;

use super::{Cause, DeviceId, Gap};
use crate::groups::Groups;
use crate::kinds::CallKind;
use crate::sweep::{Origin, unsubmitted_ns};

/// The kinds of call that can be the cause of a gap.
const BLOCKING_CALLS: [(CallKind, Cause); 4] = [
    (CallKind::Sync, Cause::BlockedInSync),
    (CallKind::Copy, Cause::Copy),
    (CallKind::Memory, Cause::Allocation),
    (CallKind::Module, Cause::ModuleLoad),
];

/// The longest gaps so far.
pub(super) struct LongestGaps {
    wanted: usize,
    /// A gap must be longer than this to be kept.
    floor: i64,
    gaps: Vec<GapCauseSearch>,
}

/// A gap whose cause is being looked for.
pub(super) struct GapCauseSearch {
    device: DeviceId,
    gap: timeline::Gap<Origin>,
    /// One for each of [`BLOCKING_CALLS`].
    blocked: [Blocked; 4],
    /// How much of the blocked time came before the call that submitted the next work.
    blocked_before_submission_ns: i64,
}

/// The part of a gap that was spent in one kind of call.
#[derive(Default)]
struct Blocked {
    total_ns: i64,
    /// The time and the function of the longest such call.
    longest: Option<(i64, String)>,
}

impl LongestGaps {
    pub(super) fn new(wanted: usize) -> Self {
        Self {
            wanted,
            floor: 0,
            gaps: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn offer(&mut self, gap: &timeline::Gap<Origin>, device: impl FnOnce() -> DeviceId) {
        if gap.end - gap.start <= self.floor {
            return;
        }
        self.gaps.push(GapCauseSearch {
            device: device(),
            gap: *gap,
            blocked: Default::default(),
            blocked_before_submission_ns: 0,
        });
        if self.gaps.len() / 2 > self.wanted {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.gaps.sort_by_key(|gap| Reverse(gap.duration_ns()));
        self.gaps.truncate(self.wanted);
        self.floor = self
            .gaps
            .last()
            .map_or(i64::MAX, GapCauseSearch::duration_ns);
    }

    pub(super) fn finish(mut self) -> Vec<GapCauseSearch> {
        self.trim();
        self.gaps
    }
}

/// The index of the cause that this kind of call can be.
#[inline]
pub(super) fn cause_index(kind: CallKind) -> Option<usize> {
    BLOCKING_CALLS
        .iter()
        .position(|(blocking, _)| *blocking == kind)
}

impl GapCauseSearch {
    fn duration_ns(&self) -> i64 {
        self.gap.end - self.gap.start
    }

    /// Takes a call that may have caused the gap. `cause` is from [`cause_index`].
    #[inline]
    pub(super) fn consider(
        &mut self,
        (process, tid): (i64, Option<i64>),
        (start, end): (i64, i64),
        cause: usize,
        api: Option<&str>,
    ) {
        let gap = &self.gap;
        let Some((next_tid, submitted)) = gap.next.call else {
            return;
        };
        // Only the thread that submitted the next work can have delayed it, and only until then.
        if process != gap.next.process || tid != Some(next_tid) || start > submitted {
            return;
        }
        let from = start.max(gap.start);
        let until = end.min(gap.end);
        if until <= from {
            return;
        }
        let within_ns = until - from;
        self.blocked_before_submission_ns += (until.min(submitted) - from).max(0);
        let blocked = &mut self.blocked[cause];
        blocked.total_ns += within_ns;
        if blocked
            .longest
            .as_ref()
            .is_none_or(|(known_ns, _)| within_ns > *known_ns)
        {
            blocked.longest = api.map(|api| (within_ns, api.to_owned()));
        }
    }

    /// Gives the gap the cause that accounts for most of it.
    pub(super) fn finish<T: Default>(self, names: &Groups<T>) -> Gap {
        let gap = self.gap;
        let duration_ns = self.duration_ns();
        let nothing_submitted_ns =
            unsubmitted_ns(&gap).map_or(0, |ns| ns - self.blocked_before_submission_ns);
        let blocked_ns: i64 = self.blocked.iter().map(|blocked| blocked.total_ns).sum();

        let mut cause = Cause::Unknown;
        let mut cause_ns = duration_ns - nothing_submitted_ns - blocked_ns;
        let mut api = None;
        for (blocked, (_, candidate)) in self.blocked.into_iter().zip(BLOCKING_CALLS) {
            if blocked.total_ns > cause_ns {
                cause = candidate;
                cause_ns = blocked.total_ns;
                api = blocked.longest.map(|(_, api)| api);
            }
        }
        if nothing_submitted_ns > cause_ns {
            cause = Cause::NothingSubmitted;
            cause_ns = nothing_submitted_ns;
            api = None;
        }
        Gap {
            device: self.device,
            start_ns: gap.start,
            duration_ns,
            previous: names.name(gap.previous.name).to_string(),
            next: names.name(gap.next.name).to_string(),
            process: gap.next.process,
            cause,
            cause_ns,
            api,
            start_up: false,
        }
    }
}
