//! Gathers the work, calls, ranges and samples of some steps, to say what each spent its time on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use monitor_core::name::{Category, without_memory};
use monitor_core::steps::is_step_name;
use monitor_store::read::{ReadError, Reader, Selection};

use super::growth::Usage;
use super::idle::{Call, Range, Rows, Work};
use super::times::Window;
use crate::groups::UNNAMED;
use crate::kinds::CallKind;
use crate::python::{PythonStacks, frame_of};
use crate::report::StepCause;

/// Steps are left unexplained once those before them have this much work together.
const MOST_WORK: i64 = 1 << 20;
/// A call or a range that overlaps a step may have begun this long before.
const LOOK_BACK_NS: i64 = 60_000_000_000;
/// Shorter calls, other than syncs, and shorter ranges explain no slow step.
const LEAST_NS: i64 = 200_000;

/// The steps' rows, by process and start.
struct Gathered(BTreeMap<(i64, i64), (Window, Rows)>);

impl Gathered {
    /// The rows of each step of a process that some times touch.
    fn touched(
        &mut self,
        process: i64,
        (start, end): (i64, i64),
    ) -> impl Iterator<Item = &mut Rows> {
        let earlier = self
            .0
            .range_mut((process, i64::MIN)..=(process, end.max(start)))
            .rev();
        earlier
            .take_while(move |(_, (window, _))| window.end_ns >= start)
            .map(|(_, (_, rows))| rows)
    }
}

/// The usage of each step. It is unknown if `activity` no longer has the step's work.
pub(super) fn read(
    reader: &Reader<'_>,
    host: &str,
    windows: &[Window],
) -> Result<Vec<Option<Usage>>, ReadError> {
    let mut room = MOST_WORK;
    let mut gathered = Gathered(BTreeMap::new());
    for window in windows {
        if window.activity <= room {
            room -= window.activity.max(0);
            gathered.0.insert(
                (window.process, window.start_ns),
                (*window, Rows::default()),
            );
        }
    }
    if !gathered.0.is_empty() {
        let processes: BTreeSet<_> = windows.iter().map(|it| it.process).collect();
        let selection = Selection {
            since: windows.iter().map(|it| it.start_ns - LOOK_BACK_NS).min(),
            until: windows.iter().map(|it| it.end_ns.saturating_add(1)).max(),
            processes: Some(processes.into_iter().collect()),
            devices: Vec::new(),
        };
        let source = Source {
            reader,
            host,
            stacks: PythonStacks::read(reader, host, &selection)?,
            selection,
        };
        source.work(&mut gathered)?;
        source.calls(&mut gathered)?;
        source.ranges(&mut gathered)?;
        source.samples(&mut gathered)?;
    }
    let usage = |window: &Window| {
        let (_, rows) = gathered.0.get_mut(&(window.process, window.start_ns))?;
        rows.usage(window)
    };
    Ok(windows.iter().map(usage).collect())
}

struct Source<'a> {
    reader: &'a Reader<'a>,
    host: &'a str,
    selection: Selection,
    stacks: PythonStacks,
}

impl Source<'_> {
    fn table<'a>(&'a self, name: &'a str) -> (&'a str, &'a str, &'a Selection) {
        (name, self.host, &self.selection)
    }

    fn work(&self, gathered: &mut Gathered) -> Result<(), ReadError> {
        let ints = [
            "process",
            "start_ns",
            "end_ns",
            "call_start_ns",
            "python_stack_id",
        ];
        let unnamed = Arc::<str>::from(UNNAMED);
        self.reader.scan(
            self.table("activity"),
            ints,
            ["label", "category"],
            |chunk| {
                let label = chunk.texts[0].map(|text| Arc::<str>::from(without_memory(text)));
                let category = chunk.texts[1].map(Category::parse);
                for row in 0..chunk.rows {
                    let [Some(process), Some(start), Some(end), launched, stack] =
                        chunk.ints.each_ref().map(|it| it.get(row))
                    else {
                        continue;
                    };
                    for rows in gathered.touched(process, (start, end)) {
                        rows.work.push(Work {
                            start,
                            end,
                            launched,
                            cause: match category.get(row).flatten() {
                                Some(Category::Collective) => StepCause::OtherRank,
                                Some(Category::Copy | Category::Memset) => StepCause::Copy,
                                Some(Category::Compute) | None => StepCause::Kernel,
                            },
                            label: label.get(row).unwrap_or_else(|| unnamed.clone()),
                            line: self.stacks.own_line(Some(process), stack).cloned(),
                        });
                    }
                }
                Ok(())
            },
        )
    }

    fn calls(&self, gathered: &mut Gathered) -> Result<(), ReadError> {
        let ints = ["process", "start_ns", "end_ns", "python_stack_id"];
        self.reader
            .scan(self.table("calls"), ints, ["api", "category"], |chunk| {
                let api = chunk.texts[0].map(|text| Arc::<str>::from(text));
                let kind = chunk.texts[1].map(CallKind::of);
                for row in 0..chunk.rows {
                    let [Some(process), Some(start), Some(end), stack] =
                        chunk.ints.each_ref().map(|it| it.get(row))
                    else {
                        continue;
                    };
                    let Some((kind, api)) = kind.get(row).zip(api.get(row)) else {
                        continue;
                    };
                    if kind != CallKind::Sync && end.saturating_sub(start) < LEAST_NS {
                        continue;
                    }
                    for rows in gathered.touched(process, (start, end)) {
                        let line = self.stacks.own_line(Some(process), stack).cloned();
                        rows.calls.push(Call {
                            start,
                            end,
                            kind,
                            api: api.clone(),
                            line,
                        });
                    }
                }
                Ok(())
            })
    }

    fn ranges(&self, gathered: &mut Gathered) -> Result<(), ReadError> {
        let ints = ["process", "start_ns", "end_ns"];
        self.reader
            .scan(self.table("ranges"), ints, ["name"], |chunk| {
                for row in 0..chunk.rows {
                    if let [Some(process), Some(start), Some(end)] =
                        chunk.ints.each_ref().map(|it| it.get(row))
                        && end.saturating_sub(start) >= LEAST_NS
                        && let Some(name) = chunk.texts[0].get(row)
                        && !is_step_name(name.as_bytes())
                    {
                        for rows in gathered.touched(process, (start, end)) {
                            rows.ranges.push(Range {
                                start,
                                end,
                                name: name.into(),
                            });
                        }
                    }
                }
                Ok(())
            })
    }

    fn samples(&self, gathered: &mut Gathered) -> Result<(), ReadError> {
        let ints = ["process", "time_ns", "line"];
        self.reader.scan(
            self.table("python_samples"),
            ints,
            ["function", "module"],
            |chunk| {
                let [function, module] = &chunk.texts;
                for row in 0..chunk.rows {
                    let [Some(process), Some(time), line] =
                        chunk.ints.each_ref().map(|it| it.get(row))
                    else {
                        continue;
                    };
                    for rows in gathered.touched(process, (time, time)) {
                        let frame = frame_of(function.get(row), module.get(row), line);
                        rows.samples.extend(frame.map(|frame| (time, frame.into())));
                    }
                }
                Ok(())
            },
        )
    }
}
