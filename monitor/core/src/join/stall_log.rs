//! Follows a stall from its start to its end, and makes the rows of `stalls`.

use std::time::Duration;

use super::Join;
use super::progress::Ordinal;
use super::stall::DELIVERY_DELAY;
use crate::ids::BootTime;
use crate::rows::{Activity, Call, Outcome, Rows, Stall, Stuck};

/// How many rows of finished work a stall keeps. The one that ends it is among the first.
const MAX_FINISHED: usize = 1024;
/// How often a stall that goes on gets another row, so that any window of time has one.
const REPEAT: Duration = Duration::from_secs(10);

/// A stall that has had its first row.
#[derive(Debug)]
pub(super) struct OpenStall {
    /// Its latest row.
    row: Stall,
    device: Option<Ordinal>,
    limit: Duration,
    /// What its device has finished since.
    finished: Vec<Activity>,
    /// When its call returned.
    returned: Option<BootTime>,
}

impl OpenStall {
    /// Its latest row, unless its device has finished work since.
    pub(super) fn latest(&self) -> Option<&Stall> {
        self.finished.is_empty().then_some(&self.row)
    }

    pub(super) fn add_work(&mut self, row: &Activity) {
        let is_its_device = self
            .device
            .is_none_or(|(vendor, ordinal)| (vendor, Some(ordinal)) == (row.vendor, row.device));
        if is_its_device && row.end > Some(self.row.start) && self.finished.len() < MAX_FINISHED {
            self.finished.push(row.clone());
        }
    }

    pub(super) fn add_call(&mut self, call: &Call) {
        if self.row.call.is_some_and(|open| open.id == call.id) {
            self.returned = call.returned.map(|(end, _)| end);
        }
    }

    /// Whether it has ended. If the stuck work holds back other records, it stays open until those
    /// come, since only they can tell whether it was a stall at all.
    fn is_over(&self, is_stalled: bool) -> bool {
        let awaits_records = self
            .row
            .stuck
            .as_ref()
            .is_some_and(|stuck| stuck.hides_others);
        !self.finished.is_empty() || !is_stalled && (!awaits_records || self.returned.is_some())
    }

    /// Its last row. The records that have come tell when it really ended, and which kernel it was.
    fn close(mut self, now: BootTime, otherwise: Outcome) -> Stall {
        self.finished.sort_by_key(|row| row.end);
        let mut reached = self.row.start;
        let mut longest = None;
        for (row, end) in self.finished.iter().filter_map(|row| Some((row, row.end?))) {
            let silence = end.since(reached);
            if longest.is_none_or(|(longest, _, _)| silence > longest) {
                longest = Some((silence, end, row));
            }
            reached = end;
        }
        let ending = match (longest, self.returned) {
            (Some((silence, end, _)), _) if silence < self.limit + DELIVERY_DELAY => {
                (Outcome::Refuted, end)
            }
            (Some((_, end, _)), _) | (None, Some(end)) => (Outcome::Recovered, end),
            (None, None) => (otherwise, now),
        };
        if let Some(((silence, _, row), stuck)) = longest.zip(self.row.stuck.as_mut())
            && row
                .duration_ns()
                .is_some_and(|duration| Duration::from_nanos(duration as u64) >= silence / 2)
        {
            let is_other = row.name != stuck.name;
            *stuck = Stuck {
                name: row.name.clone(),
                candidates: 1,
                stream: row.stream.or(stuck.stream),
                launch: stuck.launch.filter(|_| !is_other),
                range: stuck.range.take().filter(|_| !is_other),
                ..*stuck
            };
        }
        Stall {
            time: now,
            ending: Some(ending),
            ..self.row
        }
    }
}

impl Join {
    /// Adds a row to `rows` when a stall begins, every ten seconds while it lasts, and when it
    /// ends.
    pub fn log_stall(
        &mut self,
        open_calls: &[Call],
        now: BootTime,
        limit: Duration,
        rows: &mut Rows,
    ) {
        let verdict = self.verdict(open_calls, now, limit);
        if let Some(open) = self
            .open_stall
            .take_if(|open| open.is_over(verdict.is_some()))
        {
            rows.stalls.push(open.close(now, Outcome::Recovered));
        }
        let Some((stall, device)) = verdict else {
            return;
        };
        match &mut self.open_stall {
            Some(open)
                if now.since(open.row.time) < REPEAT
                    && open.row.call.is_some() >= stall.call.is_some() => {}
            Some(open) => {
                open.row = Stall {
                    start: open.row.start,
                    ..stall
                };
                rows.stalls.push(open.row.clone());
            }
            None => {
                rows.stalls.push(stall.clone());
                self.open_stall = Some(Box::new(OpenStall {
                    row: stall,
                    device,
                    limit,
                    finished: Vec::new(),
                    returned: None,
                }));
            }
        }
    }

    /// Ends the stall that the process is in, if any, since nothing more will be heard of it.
    pub fn end_stall(&mut self, now: BootTime, rows: &mut Rows) {
        if let Some(open) = self.open_stall.take() {
            rows.stalls.push(open.close(now, Outcome::Unresolved));
        }
    }
}
