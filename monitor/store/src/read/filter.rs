//! Says which rows are wanted: a [`Filter`] as the user gives it, and the [`Condition`]s that it
//! puts on the columns of a table.

use polars_core::prelude::*;

use crate::tables::{self, Retention, Table};

/// The options that all reading commands share. An empty list lets everything through.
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
    pub(super) fn splits_jobs(&self) -> bool {
        !(self.hosts.is_empty()
            && self.ranks.is_empty()
            && self.pids.is_empty()
            && self.devices.is_empty())
    }

    pub(super) fn names_processes(&self) -> bool {
        !(self.jobs.is_empty() && self.ranks.is_empty() && self.pids.is_empty())
    }
}

/// A [`Filter`] whose jobs, ranks and pids have been resolved to values of the `process` column.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The first Unix time, in nanoseconds.
    pub since: Option<i64>,
    /// The time after the last.
    pub until: Option<i64>,
    /// The wanted values of `process`. `None` selects all processes, and an empty list none.
    pub processes: Option<Vec<i64>>,
    /// The wanted values of `device`. An empty list selects all devices.
    pub devices: Vec<i64>,
}

/// A test that a row must pass to be selected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The row's time is in a window. A row without a time does not pass.
    Window {
        /// The first of these columns that is not null gives the row's time.
        columns: Vec<&'static str>,
        /// The first time that passes.
        since: Option<i64>,
        /// The time after the last that passes.
        until: Option<i64>,
    },
    /// An integer column has one of some values.
    OneOf {
        /// The column's name.
        column: &'static str,
        /// The values that pass, in any order.
        values: Vec<i64>,
        /// Whether a null passes too.
        admits_null: bool,
    },
}

impl Condition {
    /// Whether the test needs the column of this name.
    pub(super) fn reads(&self, name: &str) -> bool {
        match self {
            Self::Window { columns, .. } => columns.contains(&name),
            Self::OneOf { column, .. } => *column == name,
        }
    }
}

/// The column by which a table is filtered by time. A context table has none, because rows in the
/// window may refer to its earlier rows.
pub(super) fn window_column(table: &Table) -> Option<&'static str> {
    (table.retention != Retention::Context).then_some(table.time_column)
}

impl Selection {
    /// Whether any time from `first` to `last`, both included, is in the window.
    pub fn overlaps(&self, (first, last): (i64, i64)) -> bool {
        self.since.is_none_or(|since| since <= last) && self.until.is_none_or(|until| first < until)
    }

    /// The conditions that a selected row of `table` meets. They use only columns of `schema`.
    pub fn conditions(&self, table: &str, schema: &Schema) -> Vec<Condition> {
        let table = tables::find(table);
        let mut conditions = Vec::new();
        if let Some(window) = table.and_then(|table| self.window(table, schema)) {
            conditions.push(window);
        }
        // In most tables a null may concern any process or device, as a host-wide loss does.
        let admits_null = !table.is_some_and(|table| table.filters_unowned_rows);
        if let Some(processes) = &self.processes
            && schema.contains("process")
        {
            conditions.push(Condition::OneOf {
                column: "process",
                values: processes.clone(),
                admits_null,
            });
        }
        if !self.devices.is_empty() && schema.contains("device") {
            conditions.push(Condition::OneOf {
                column: "device",
                values: self.devices.clone(),
                admits_null,
            });
        }
        conditions
    }

    fn window(&self, table: &Table, schema: &Schema) -> Option<Condition> {
        if self.since.is_none() && self.until.is_none() {
            return None;
        }
        let time_column = window_column(table).filter(|name| schema.contains(name))?;
        let mut columns = vec![time_column];
        for &name in table.stand_in_times {
            if schema.contains(name) {
                columns.push(name);
            }
        }
        Some(Condition::Window {
            columns,
            since: self.since,
            until: self.until,
        })
    }
}
