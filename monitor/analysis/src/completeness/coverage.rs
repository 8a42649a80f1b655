//! Finds the periods in which a process had no device times, going by its rows of `processes`.

use std::collections::BTreeMap;

use monitor_core::rows::Coverage;
use monitor_store::read::{DataFile, ReadError};
use rustc_hash::FxHashSet;

use super::holes::Span;
use super::{HostCheck, Kind};
use crate::kinds::CallKind;

/// A change of coverage gets its row up to this much later.
const ROW_DELAY_NS: i64 = 500_000_000;

struct Row {
    time_ns: i64,
    coverage: Coverage,
    reason: Option<String>,
}

/// A time without device times.
struct Period {
    span: Span,
    reason: Option<String>,
    /// Whether the process had device times at some other time.
    is_partial: bool,
    /// Whether not even its calls were seen, so that it may have done anything.
    is_blind: bool,
    /// The ids of the calls at its edges that do have their work.
    answered: FxHashSet<i64>,
    /// The calls that submitted work which is not there.
    unanswered: u64,
}

/// The periods of each process.
type Periods = BTreeMap<i64, Vec<Period>>;

impl Row {
    fn has_device_times(&self) -> bool {
        matches!(self.coverage, Coverage::Full | Coverage::Hook)
    }

    fn is_blind(&self) -> bool {
        let reason = self.reason.as_deref().unwrap_or_default();
        self.coverage == Coverage::None && !reason.contains(Coverage::NO_LIBRARY)
    }
}

/// `with_unhooked` includes the processes that never had device times, though their calls are seen.
pub(super) fn check(check: &mut HostCheck<'_>, with_unhooked: bool) -> Result<(), ReadError> {
    let mut all = Periods::new();
    for (process, rows) in read_rows(check)? {
        let mut periods = periods_of(&rows, check.life_of(process));
        periods.retain(|period| {
            check.reader.selection.overlaps(period.span)
                && (period.is_partial || period.is_blind || with_unhooked)
        });
        if !periods.is_empty() {
            all.insert(process, periods);
        }
    }
    if all.is_empty() {
        return Ok(());
    }
    count_unanswered_calls(check, &mut all)?;
    for (process, periods) in all {
        for period in periods {
            if period.unanswered == 0 && !period.is_blind {
                continue;
            }
            // A process that never had device times may be on any device, or on none.
            let kind = if period.is_partial {
                check.add_hole(Some(process), period.span);
                Kind::LowerCoverage
            } else {
                Kind::NoDeviceTimes
            };
            let pid = check.reader.processes.get(&process).and_then(|row| row.pid);
            let case = check.note(kind, period.span, period.unanswered);
            case.processes.insert(process);
            case.example.get_or_insert((pid, period.reason));
        }
    }
    Ok(())
}

/// The rows of each selected process, in order of time.
fn read_rows(check: &HostCheck<'_>) -> Result<BTreeMap<i64, Vec<Row>>, ReadError> {
    let mut processes = BTreeMap::<_, Vec<_>>::new();
    let source = ("processes", check.host, &check.reader.selection);
    let texts = ["coverage", "coverage_reason"];
    check
        .reader
        .scan(source, ["process", "time_ns"], texts, |chunk| {
            let [process, time] = &chunk.ints;
            let [coverage, reason] = &chunk.texts;
            for row in 0..chunk.rows {
                if let Some((process, time_ns)) = process.get(row).zip(time.get(row))
                    && let Some(coverage) = coverage.get(row).and_then(Coverage::parse)
                {
                    processes.entry(process).or_default().push(Row {
                        time_ns,
                        coverage,
                        reason: reason.owned(row),
                    });
                }
            }
            Ok(())
        })?;
    for rows in processes.values_mut() {
        rows.sort_by_key(|row| row.time_ns);
    }
    Ok(processes)
}

fn periods_of(rows: &[Row], (born_ns, ended_ns): Span) -> Vec<Period> {
    let is_partial = rows.iter().any(Row::has_device_times);
    let runs: Vec<_> = rows
        .chunk_by(|a, b| a.has_device_times() == b.has_device_times())
        .collect();
    let mut periods = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        if run[0].has_device_times() {
            continue;
        }
        let start_ns = match index {
            0 => born_ns.min(run[0].time_ns),
            _ => run[0].time_ns.saturating_sub(ROW_DELAY_NS),
        };
        let next = runs.get(index + 1).map(|next| &next[0]);
        // Before its hook has loaded, a process that goes on to full coverage has done nothing.
        let is_starting = index == 0 && next.is_some_and(|next| next.coverage == Coverage::Full);
        periods.push(Period {
            span: (start_ns, next.map_or(ended_ns, |next| next.time_ns)),
            reason: run.last().and_then(|row| row.reason.clone()),
            is_partial,
            is_blind: !is_starting && run.iter().any(Row::is_blind),
            answered: FxHashSet::default(),
            unanswered: 0,
        });
    }
    periods
}

/// The period that a process was in at a time.
fn period_at(all: &mut Periods, process: Option<i64>, time_ns: Option<i64>) -> Option<&mut Period> {
    let time_ns = time_ns?;
    let periods = all.get_mut(&process?)?;
    let index = periods.partition_point(|period| period.span.1 < time_ns);
    periods
        .get_mut(index)
        .filter(|period| period.span.0 <= time_ns)
}

/// A process that submits nothing while it has no device times has lost nothing.
fn count_unanswered_calls(check: &HostCheck<'_>, all: &mut Periods) -> Result<(), ReadError> {
    let reader = check.reader;
    let mut selection = reader.selection.clone();
    selection.processes = Some(all.keys().copied().collect());
    selection.devices.clear();

    // Work may start long after its call, and so after the window.
    let mut later_too = selection.clone();
    later_too.until = None;
    let mut files = check.sound_files("activity", &later_too)?;
    files.retain(|file| is_near(all, file, |period| period.is_partial, super::MINUTE_NS));
    let ints = ["process", "call_start_ns", "correlation_id"];
    reader.scan_files(("activity", &files, &later_too), ints, [], |chunk| {
        let [process, call_start, id] = &chunk.ints;
        for row in 0..chunk.rows {
            if let Some(period) = period_at(all, process.get(row), call_start.get(row)) {
                period.answered.extend(id.get(row));
            }
        }
        Ok(())
    })?;

    let mut files = check.sound_files("calls", &selection)?;
    files.retain(|file| is_near(all, file, |_| true, 0));
    let ints = ["process", "start_ns", "correlation_id", "captured"];
    let texts = ["category", "error"];
    reader.scan_files(("calls", &files, &selection), ints, texts, |chunk| {
        let [process, start, id, captured] = &chunk.ints;
        let [category, error] = &chunk.texts;
        let submits_work = category.map(|name| CallKind::of(name).submits_work());
        for row in 0..chunk.rows {
            if submits_work.get(row) == Some(true)
                && captured.get(row) != Some(1)
                && error.get(row).is_none()
                && let Some(period) = period_at(all, process.get(row), start.get(row))
                && id.get(row).is_none_or(|id| !period.answered.contains(&id))
            {
                period.unanswered += 1;
            }
        }
        Ok(())
    })
}

/// Whether a file has rows from one of the wanted periods, or from up to `after_ns` later.
fn is_near(all: &Periods, file: &DataFile, is_wanted: fn(&Period) -> bool, after_ns: i64) -> bool {
    let Some((first, last)) = file.times.filter(|_| !file.has_untimed) else {
        return true;
    };
    all.values().flatten().any(|period| {
        is_wanted(period)
            && period.span.0 <= last
            && first <= period.span.1.saturating_add(after_ns)
    })
}
