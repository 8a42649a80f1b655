//! Sums device time, and the host's waiting, by the user's own Python line.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use monitor_store::read::{ReadError, Reader};
use rustc_hash::FxHashMap;

use super::{LineTotals, Report};
use crate::kinds::CallKind;
use crate::python::{Line, PythonStacks};

/// A copy to pageable memory waits for the device. A call that is shorter than this has only queued one.
const LEAST_BLOCKING_COPY_NS: i64 = 100_000;

#[derive(Default)]
pub(super) struct Lines(FxHashMap<Line, LineTotals>);

impl Lines {
    pub(super) fn read(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        let selection = &reader.selection;
        let stacks = PythonStacks::read(reader, host, selection)?;
        if stacks.is_empty() {
            return Ok(());
        }
        // By stack first, since a line is slow to hash.
        let mut by_stack = FxHashMap::<_, LineTotals>::default();
        let ints = ["process", "python_stack_id", "duration_ns"];
        reader.scan(("activity", host, selection), ints, [], |chunk| {
            for row in 0..chunk.rows {
                let [process, stack, duration_ns] = chunk.ints.each_ref().map(|it| it.get(row));
                let sums = by_stack.entry((process, stack)).or_default();
                sums.work += 1;
                sums.device_ns = sums.device_ns.saturating_add(duration_ns.unwrap_or(0));
            }
            Ok(())
        })?;
        reader.scan(("calls", host, selection), ints, ["category"], |chunk| {
            let kind = chunk.texts[0].map(CallKind::of);
            for row in 0..chunk.rows {
                let Some(kind @ (CallKind::Sync | CallKind::Copy)) = kind.get(row) else {
                    continue;
                };
                let [process, stack, duration_ns] = chunk.ints.each_ref().map(|it| it.get(row));
                if kind == CallKind::Copy && duration_ns < Some(LEAST_BLOCKING_COPY_NS) {
                    continue;
                }
                let sums = by_stack.entry((process, stack)).or_default();
                sums.syncs += u64::from(kind == CallKind::Sync);
                sums.waiting_ns = sums.waiting_ns.saturating_add(duration_ns.unwrap_or(0));
            }
            Ok(())
        })?;
        for ((process, stack), new) in by_stack {
            if let Some(line) = stacks.own_line(process, stack) {
                let sums = self.0.entry(line.clone()).or_default();
                sums.work += new.work;
                sums.syncs += new.syncs;
                sums.device_ns = sums.device_ns.saturating_add(new.device_ns);
                sums.waiting_ns = sums.waiting_ns.saturating_add(new.waiting_ns);
            }
        }
        Ok(())
    }

    /// Keeps the `top` lines by device time, by waiting and by syncs.
    pub(super) fn finish(self, top: usize, report: &mut Report) {
        let mut lines: Vec<_> = self.0.into_iter().collect();
        lines.sort_by(|a, b| (b.1.device_ns, &a.0).cmp(&(a.1.device_ns, &b.0)));
        let times = lines.iter().map(|(_, sums)| sums.device_ns);
        report.line_device_ns = times.fold(0, i64::saturating_add);
        let measures: [fn(&LineTotals) -> i64; 3] =
            [|it| it.device_ns, |it| it.waiting_ns, |it| it.syncs as i64];
        let mut kept = BTreeSet::new();
        for measure in measures {
            let mut order: Vec<_> = (0..lines.len()).collect();
            order.sort_by_key(|index| Reverse(measure(&lines[*index].1)));
            kept.extend(
                order
                    .into_iter()
                    .take(top)
                    .filter(|index| measure(&lines[*index].1) > 0),
            );
        }
        for index in kept {
            let (line, sums) = &mut lines[index];
            report.lines.push(LineTotals {
                line: (&**line).into(),
                ..std::mem::take(sums)
            });
        }
    }
}
