//! Makes the rows of `positions`: a rank's standing, often while it finishes no collective and now
//! and then otherwise. The host of a rank at fault sees no stall, so this cannot wait for one.

use std::time::Duration;

use super::standing::IDLE_AFTER;
use crate::ids::BootTime;
use crate::join::Join;
use crate::ranks::Standing;
use crate::rows::{Collective, PositionRow, Rows, Stall};

/// The time between the rows of a rank that is making progress.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// The time between those of a quiet one grows with its silence, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

/// What has been written of a process's standing.
#[derive(Debug, Default)]
pub(super) struct Log {
    last_row: Option<BootTime>,
    /// The start of the silence that the last row was in, and whether the process was stalled.
    last_silence: Option<(BootTime, bool)>,
    /// The latest standing of that silence, if it has no row. It gets one when the silence ends.
    unwritten: Option<(BootTime, Box<Standing>)>,
}

impl Join {
    fn write_standing(&self, time: BootTime, standing: Standing, is_last: bool, rows: &mut Rows) {
        let new = PositionRow::all_of(time, self.process, standing, is_last);
        rows.positions.extend(new);
    }

    fn write_unwritten(&mut self, rows: &mut Rows) {
        if let Some((time, standing)) = self.collectives.log.unwritten.take() {
            self.write_standing(time, *standing, false, rows);
        }
    }

    /// The stall that has had a row and has not ended.
    fn logged_stall(&self) -> Option<Stall> {
        self.open_stall.as_ref()?.latest().cloned()
    }

    /// Adds the process's standing to `rows` if that is due. It follows [`Self::log_stall`].
    pub fn log_standing(&mut self, now: BootTime, limit: Duration, rows: &mut Rows) {
        if !self.traced {
            return;
        }
        let stall = self.logged_stall();
        let quiet_since = self.quiet_since();
        let quiet = now.since(quiet_since);
        let silence = (quiet >= limit).then_some((quiet_since, stall.is_some()));
        let has_changed = silence != self.collectives.log.last_silence;
        if has_changed {
            self.write_unwritten(rows);
        }
        let log = &mut self.collectives.log;
        log.last_silence = silence;
        let since_last_row = now.since(log.last_row.unwrap_or(self.began));
        let is_due = match silence {
            Some(_) => {
                has_changed || since_last_row >= (quiet / 3).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            }
            None => since_last_row >= HEARTBEAT,
        };
        if is_due {
            log.last_row = Some(now);
            log.unwritten = None;
            let standing = self.standing(stall.as_ref(), now);
            self.write_standing(now, standing, false, rows);
        } else if silence.is_some() && self.progress.has_silent_device(now, IDLE_AFTER) {
            // The search of all launches is slow, so it is skipped while devices are finishing work.
            let standing = self.standing(stall.as_ref(), now);
            self.collectives.log.unwritten = Some((now, Box::new(standing)));
        }
    }

    /// Adds the last standing of a rank to `rows`, and returns it. It comes before
    /// [`Self::end_stall`] and [`Self::end_collectives`].
    pub fn end_standing(&mut self, now: BootTime, rows: &mut Rows) -> Option<Standing> {
        if !self.traced {
            return None;
        }
        let standing = self.standing(self.logged_stall().as_ref(), now);
        // A process that exits in a hang gives its stuck work away without times, so only the
        // standing before this one shows what it waited in.
        self.write_unwritten(rows);
        self.write_standing(now, standing.clone(), true, rows);
        Some(standing)
    }

    /// Adds a row for each operation that never finished. Nothing more will be heard of them.
    pub fn end_collectives(&mut self, rows: &mut Rows) {
        let mut unnamed = self.unfinished().operations;
        unnamed.retain(|row| row.communicator.is_none());
        self.collectives.release_open(Some(false));
        self.collectives.release(None, rows);
        let is_numbered = !self.collectives.channels.has_gaps;
        rows.collectives
            .extend(unnamed.into_iter().map(|row| Collective {
                sequence: row.sequence.filter(|_| is_numbered),
                is_finished: Some(false),
                ..row
            }));
    }
}
