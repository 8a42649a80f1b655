//! The longest idle gaps, and what the thread that ended each was doing meanwhile.

use std::cmp::Reverse;

use monitor_core::timeline;

use super::work::Named;
use super::{Cause, DeviceId, Gap};
use crate::analysis::sweep::{Groups, Side, unsubmitted_ns};

/// The causes that are a kind of call, by the `category` of `calls`.
const CALLS: [(&str, Cause); 4] = [
    ("sync", Cause::BlockedInSync),
    ("copy", Cause::Copy),
    ("memory", Cause::Allocation),
    ("module", Cause::ModuleLoad),
];

pub(super) struct Longest {
    wanted: usize,
    /// A gap must be longer than this to have a chance.
    floor: i64,
    gaps: Vec<Inquiry>,
}

/// A gap whose cause is being looked for.
pub(super) struct Inquiry {
    device: DeviceId,
    gap: timeline::Gap<Side>,
    /// For each of [`CALLS`]: the time in such calls, and the longest of them.
    spent: [(i64, Option<(i64, String)>); 4],
    /// The part of all that which was before the next work's call.
    before_submission: i64,
}

impl Longest {
    pub(super) fn new(wanted: usize) -> Self {
        Self {
            wanted,
            floor: 0,
            gaps: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn offer(&mut self, gap: &timeline::Gap<Side>, device: impl FnOnce() -> DeviceId) {
        if gap.end - gap.start > self.floor {
            self.gaps.push(Inquiry {
                device: device(),
                gap: *gap,
                spent: Default::default(),
                before_submission: 0,
            });
            if self.gaps.len() / 2 > self.wanted {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        self.gaps
            .sort_by_key(|inquiry| Reverse(inquiry.gap.end - inquiry.gap.start));
        self.gaps.truncate(self.wanted);
        self.floor = self
            .gaps
            .last()
            .map_or(i64::MAX, |inquiry| inquiry.gap.end - inquiry.gap.start);
    }

    pub(super) fn finish(mut self) -> Vec<Inquiry> {
        self.trim();
        self.gaps
    }
}

/// Which of the causes a category of call is, if any.
pub(super) fn cause_index(category: &str) -> Option<usize> {
    CALLS.iter().position(|(name, _)| *name == category)
}

impl Inquiry {
    /// Takes a call of one of the kinds that can be a cause.
    #[inline]
    pub(super) fn consider(
        &mut self,
        (process, tid): (i64, Option<i64>),
        (start, end): (i64, i64),
        cause: usize,
        api: Option<&str>,
    ) {
        let gap = &self.gap;
        // Another thread may sit in a sync all day, and hold nothing up.
        let Some((_, submitted)) = gap
            .next
            .call
            .filter(|(thread, _)| (gap.next.process, Some(*thread)) == (process, tid))
        else {
            return;
        };
        let overlap = |until: i64| (end.min(until) - start.max(gap.start)).max(0);
        // What the thread did after that call cannot have delayed the work.
        let within = if start <= submitted {
            overlap(gap.end)
        } else {
            0
        };
        if within > 0 {
            self.before_submission += overlap(submitted.min(gap.end));
            let (total, longest) = &mut self.spent[cause];
            *total += within;
            if longest.as_ref().is_none_or(|(known, _)| within > *known) {
                *longest = api.map(|api| (within, api.to_owned()));
            }
        }
    }

    /// Gives the gap the cause that accounts for most of it.
    pub(super) fn finish(self, names: &Groups<Named>) -> Gap {
        let (gap, duration_ns) = (self.gap, self.gap.end - self.gap.start);
        let idle =
            unsubmitted_ns(&gap).map_or(0, |unsubmitted| unsubmitted - self.before_submission);
        let unknown = duration_ns - idle - self.spent.iter().map(|(total, _)| total).sum::<i64>();
        let calls = self
            .spent
            .into_iter()
            .zip(CALLS)
            .map(|((total, longest), (_, cause))| (total, cause, longest.map(|(_, api)| api)));
        let (cause_ns, cause, api) = calls
            .chain([(idle, Cause::NothingSubmitted, None)])
            .fold((unknown, Cause::Unknown, None), |most, other| {
                if other.0 > most.0 { other } else { most }
            });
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
