//! What a table declares about itself.

use monitor_core::ids::UnixOffset;
use monitor_core::rows::Rows;
use monitor_wire::loss::Reason;
use polars_core::prelude::{DataFrame, PlSmallStr, PolarsResult, SchemaRef};

use crate::columns::{Columns, IntColumn};

/// An unstored column: how many pieces of device work are accounted for once the row is on disk.
/// The hook is told, so that it can count what a monitor takes with it when it is killed.
pub(crate) const WORK_COUNT: &str = "work_count";

/// How long a table is kept. When the disk is full, the earlier classes are deleted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    /// A row for each call, kernel or sample. Kept for `--retain`.
    Raw,
    /// Sums and incidents. Kept for `--retain-stats`.
    Small,
    /// What other rows refer to. Kept while any of them is, and never filtered by time.
    Context,
}

/// What the writer keeps of a table, to write it again after a full disk or a deletion. Each table
/// of [`Retention::Context`] needs one of the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Nothing. Rows that cannot be written are counted as lost.
    Never,
    /// The latest row of each key, which is also repeated under every date that has rows of its
    /// process. The columns must be texts, integers and times.
    LatestRows {
        /// The columns that say what a row describes.
        key: &'static [&'static str],
        /// The time at which that has ended. The row is forgotten soon after.
        end_column: Option<&'static str>,
    },
    /// The files that have rows of a running process. It suits many rows that never change. Their
    /// producer repeats them under each date.
    WholeFiles,
}

/// Makes a table's frame from the collector's rows, unless they have none for it.
pub(crate) type Convert =
    Box<dyn Fn(&Rows, UnixOffset) -> Option<PolarsResult<DataFrame>> + Send + Sync>;

/// The declaration of one table.
pub struct Table {
    /// The folder in the store, and the name in SQL.
    pub name: &'static str,
    /// The column by which rows are dated, sorted and filtered.
    pub time_column: &'static str,
    /// The columns that give a row's time if `time_column` is null. The first with a value counts.
    pub stand_in_times: &'static [&'static str],
    /// How long the table is kept.
    pub retention: Retention,
    /// What is written again, because later rows depend on it.
    pub rewrite: Rewrite,
    /// The reason under which rows are dropped while the writer is behind. None if they never are.
    pub shedding: Option<Reason>,
    /// The reason under which rows are counted if their file cannot be written.
    pub unwritten: Reason,
    /// The reason under which rows are counted if they are deleted before they were shipped.
    pub unshipped: Reason,
    /// Whether the table is written as soon as a job stalls, since its host may be killed next.
    pub is_urgent: bool,
    /// Whether a filter on process or device rejects the rows in which that is unknown.
    pub filters_unowned_rows: bool,
    /// The columns that the files of an earlier release may lack.
    pub later_columns: &'static [&'static str],
    /// None for a table whose rows do not come from the collector.
    pub(crate) convert: Option<Convert>,
    pub(crate) schema: SchemaRef,
    /// The columns that are stored as differences.
    pub(crate) delta: Vec<PlSmallStr>,
    /// The columns that frames have and files do not.
    pub(crate) unstored: Vec<PlSmallStr>,
}

impl Table {
    /// A table that is never shed, and needs no special treatment.
    pub(super) fn new<R: 'static>(
        name: &'static str,
        time_column: &'static str,
        retention: Retention,
        columns: &Columns<R>,
    ) -> Self {
        Self {
            name,
            time_column,
            stand_in_times: &[],
            retention,
            rewrite: Rewrite::Never,
            shedding: None,
            unwritten: Reason::WriteFailedOther,
            unshipped: Reason::UnshippedOther,
            is_urgent: false,
            filters_unowned_rows: false,
            later_columns: &[],
            convert: None,
            schema: columns.stored_schema().into(),
            delta: columns.delta.clone(),
            unstored: columns.unstored.clone(),
        }
    }

    /// The columns that each file of this release has, at least.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Those columns, without rows.
    pub fn empty_frame(&self) -> DataFrame {
        DataFrame::empty_with_schema(&self.schema)
    }
}

/// Tables are told apart by name.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Converts the rows that `pick` chooses.
pub(super) fn convert<R: 'static>(
    columns: Columns<R>,
    pick: impl for<'a> Fn(&'a Rows) -> Vec<&'a R> + Send + Sync + 'static,
) -> Convert {
    Box::new(move |rows, offset| {
        let picked = pick(rows);
        (!picked.is_empty()).then(|| columns.frame(&picked, offset))
    })
}

/// The Unix time under which each row of a frame is filed.
pub(crate) struct RowTimes<'a> {
    own: IntColumn<'a>,
    stand_ins: Vec<IntColumn<'a>>,
}

impl<'a> RowTimes<'a> {
    pub(crate) fn of(table: &Table, frame: &'a DataFrame) -> Self {
        let stand_ins = table.stand_in_times.iter();
        Self {
            own: IntColumn::of(frame, table.time_column),
            stand_ins: stand_ins.map(|name| IntColumn::of(frame, name)).collect(),
        }
    }

    /// A row without any time is filed under the epoch.
    #[inline]
    pub(crate) fn get(&self, row: usize) -> i64 {
        self.own
            .get(row)
            .or_else(|| self.stand_ins.iter().find_map(|column| column.get(row)))
            .unwrap_or(0)
    }
}
