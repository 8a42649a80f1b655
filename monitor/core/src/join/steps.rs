//! Hands a process's work and ranges to the search for its steps.

use monitor_wire::api::Class;

use super::Join;
use crate::name::Category;
use crate::rows::{Activity, Range, Rows};
use crate::stats::timeline::Lane;
use crate::steps::{Phase, Piece, StepTimes};

impl Join {
    /// Takes a range that has ended, since it may have marked a step.
    #[inline]
    pub fn end_range(&mut self, range: &Range) {
        if let Some(end) = range.end {
            self.steps.end_range(range.start, end);
        }
    }

    /// Takes work that has been joined.
    #[inline]
    pub(super) fn add_to_step(&mut self, row: &Activity, phase: Phase) {
        let Some((start, end)) = row.start.zip(row.end) else {
            return;
        };
        let is_replay = row
            .caller
            .is_some_and(|it| it.api.api().class == Class::GraphLaunch);
        self.steps.add(&Piece {
            start: start.ns(),
            end: end.ns(),
            lane: match row.category() {
                Category::Compute => Lane::Compute,
                Category::Collective => Lane::Collective,
                Category::Copy | Category::Memset => Lane::Copy,
            },
            name: row.name.as_ref().map_or(0, |name| name.key()),
            launched: row.caller.map(|caller| caller.start.ns()),
            // HIP does not say which graph it is.
            graph: is_replay.then(|| row.graph_id.map_or(0, Into::into)),
            phase,
        });
    }

    /// Adds the last step to `rows`. What follows, if anything does, comes after a gap in the watch.
    pub fn end_steps(&mut self, rows: &mut Rows) {
        self.steps.finish();
        self.steps.release(&mut rows.steps);
    }

    /// What its steps have taken, if it has had any.
    pub fn step_times(&self) -> Option<StepTimes> {
        self.steps.times()
    }
}
