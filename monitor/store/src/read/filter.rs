//! Which rows are wanted.

use polars::prelude::*;

use super::Process;

/// What the reading commands share. An empty list lets everything through.
#[derive(Clone, Debug, Default)]
#[expect(
    missing_docs,
    reason = "each list is of values of the column of its name"
)]
pub struct Filter {
    /// The first Unix time, in nanoseconds.
    pub since: Option<i64>,
    /// The time after the last.
    pub until: Option<i64>,
    pub hosts: Vec<String>,
    pub jobs: Vec<String>,
    pub ranks: Vec<i64>,
    pub pids: Vec<i64>,
    pub devices: Vec<i64>,
}

impl Filter {
    pub(super) fn names_processes(&self) -> bool {
        !(self.jobs.is_empty() && self.ranks.is_empty() && self.pids.is_empty())
    }

    pub(super) fn admits(&self, process: &Process) -> bool {
        fn has<T: PartialEq>(wanted: &[T], value: Option<&T>) -> bool {
            wanted.is_empty() || value.is_some_and(|value| wanted.contains(value))
        }
        has(&self.jobs, process.job.as_ref())
            && has(&self.ranks, process.rank.as_ref())
            && has(&self.pids, process.pid.as_ref())
    }
}

/// A filter in terms of the columns that rows have.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) since: Option<i64>,
    pub(crate) until: Option<i64>,
    pub(crate) processes: Option<Vec<i64>>,
    pub(crate) devices: Vec<i64>,
}

/// The column by which a table's rows are in a window or not. What other rows refer to has none.
pub(super) fn time_column(table: &str) -> Option<&'static str> {
    match table {
        "activity" | "calls" | "ranges" => Some("start_ns"),
        "processes" | "devices" | "stacks" => None,
        _ => Some("time_ns"),
    }
}

impl Selection {
    pub(crate) fn overlaps(&self, (first, last): (i64, i64)) -> bool {
        self.since.is_none_or(|since| since <= last) && self.until.is_none_or(|until| first < until)
    }

    /// The condition on a table's rows, if there is any.
    pub(crate) fn condition(&self, table: &str, schema: &Schema) -> Option<Expr> {
        let mut conditions = Vec::new();
        if let Some(name) = time_column(table).filter(|name| schema.contains(name)) {
            // Work that could not be timed counts from its call.
            let time = if table == "activity" {
                col(name).fill_null(col("call_start_ns"))
            } else {
                col(name)
            };
            conditions.extend(self.since.map(|since| time.clone().gt_eq(lit(since))));
            conditions.extend(self.until.map(|until| time.lt(lit(until))));
        }
        let devices = Some(&self.devices).filter(|devices| !devices.is_empty());
        for (name, values) in [("process", self.processes.as_ref()), ("device", devices)] {
            if let Some(values) = values.filter(|_| schema.contains(name)) {
                let is_wanted = col(name).is_in(
                    lit(Series::new(PlSmallStr::EMPTY, values)).implode(true),
                    false,
                );
                // A loss may be no one process's, and an allocation is on no known device.
                conditions.push(if table == "activity" {
                    is_wanted
                } else {
                    col(name).is_null().or(is_wanted)
                });
            }
        }
        conditions.into_iter().reduce(Expr::and)
    }
}
