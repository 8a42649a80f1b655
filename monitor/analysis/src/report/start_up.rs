//! Finds where each process's start-up ends.
//!
//! A framework loads, compiles or tunes each kernel when it first needs it. So start-up lasts until the last
//! kernel that the process goes on to repeat has had its first run, if that is early in its work.

use monitor_core::timeline::Lane;
use rustc_hash::FxHashMap;

use super::{StartUp, Totals};
use crate::analysis::sweep::{Group, Piece};
use crate::read::Reader;

/// Start-up is at most this much work, and at most a quarter of all.
const MAX_PIECES: u64 = 50_000;
/// Work that comes this long after a process's start is no longer its first, as far as a window can tell.
const MAX_WAIT_NS: i64 = 3_600_000_000_000;

/// What a process had done at some point.
#[derive(Clone, Default)]
struct Mark {
    end_ns: i64,
    totals: Totals,
    /// The idle time before its work, for each track that it has used.
    idle_ns: Vec<(usize, i64)>,
}

struct Beginning {
    first_work_ns: i64,
    now: Mark,
    /// The state after each name's first run, and whether it has run again.
    first_runs: FxHashMap<Group, (Mark, bool)>,
}

/// The first work of each of a host's processes.
#[derive(Default)]
pub(super) struct Beginnings(FxHashMap<i64, Beginning>);

impl Beginnings {
    /// Takes the next piece of work, and the time for which its device had waited for its process.
    #[inline]
    pub(super) fn add(&mut self, piece: &Piece, idle_ns: i64) {
        let new = || Beginning {
            first_work_ns: piece.start,
            now: Mark::default(),
            first_runs: FxHashMap::default(),
        };
        let Beginning {
            now, first_runs, ..
        } = self.0.entry(piece.side.process).or_insert_with(new);
        now.totals.activity += 1;
        if now.totals.activity > MAX_PIECES {
            return;
        }
        now.end_ns = now.end_ns.max(piece.end);
        now.totals.collectives += u64::from(piece.lane == Lane::Collective);
        now.totals
            .add_time(piece.lane, piece.end.saturating_sub(piece.start));
        match now
            .idle_ns
            .iter_mut()
            .find(|(track, _)| *track == piece.track)
        {
            Some((_, sum)) => *sum += idle_ns,
            None => now.idle_ns.push((piece.track, idle_ns)),
        }
        let first_run = first_runs.entry(piece.side.name);
        first_run
            .and_modify(|(_, is_repeated)| *is_repeated = true)
            .or_insert_with(|| (now.clone(), false));
    }

    /// The start-ups that are in the window. `count_idle` is told of the idle time of each track in them.
    pub(super) fn finish(
        self,
        reader: &Reader<'_>,
        mut count_idle: impl FnMut(usize, i64),
    ) -> Vec<StartUp> {
        let mut start_ups = Vec::new();
        for (
            process,
            Beginning {
                first_work_ns,
                now,
                first_runs,
            },
        ) in self.0
        {
            let Some(start_ns) = reader
                .processes
                .get(&process)
                .and_then(|process| process.start_ns)
            else {
                continue;
            };
            if !reader.selection.overlaps((start_ns, start_ns))
                || first_work_ns.saturating_sub(start_ns) > MAX_WAIT_NS
            {
                continue;
            }
            let repeated = first_runs
                .into_values()
                .filter_map(|(mark, is_repeated)| is_repeated.then_some(mark));
            let end = repeated
                .filter(|mark| mark.totals.activity <= now.totals.activity / 4)
                .max_by_key(|mark| mark.totals.activity)
                .unwrap_or(Mark {
                    end_ns: first_work_ns,
                    ..Mark::default()
                });
            for (track, idle_ns) in &end.idle_ns {
                count_idle(*track, *idle_ns);
            }
            start_ups.push(StartUp {
                process,
                start_ns,
                first_work_ns,
                end_ns: end.end_ns,
                activity: end.totals.activity,
                idle_ns: end.idle_ns.iter().map(|(_, idle_ns)| idle_ns).sum(),
                module_load_ns: 0,
                allocation_ns: 0,
                totals: end.totals,
            });
        }
        start_ups
    }
}
