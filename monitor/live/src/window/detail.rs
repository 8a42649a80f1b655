//! A process's last rows, and what Polars sums them to.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use monitor_core::ids::{BootTime, UnixOffset};
use monitor_core::name::Category;
use monitor_store::StoreError;
use monitor_store::columns::Columns;
use monitor_wire::api::ApiId;
use polars_core::prelude::{DataFrame, PolarsResult, SortMultipleOptions};
use rustc_hash::FxHashMap;

use crate::columns::{CallColumns, WorkColumns};
use crate::groups::{Aggregate, Row, group};
use crate::snapshot::{self, Detail};

const MAX_ROWS: usize = 1 << 15;
/// Counted back from the newest row, so that a stalled process still shows what it did last.
const WINDOW_NS: i64 = 10_000_000_000;
/// The most rows in each list of a [`Detail`].
const MAX_GROUPS: usize = 200;

/// What the rows of one label share.
struct WorkName {
    label: Option<Box<str>>,
    class: Option<Box<str>>,
    category: Category,
}

#[derive(Clone)]
struct RecentWork {
    time: BootTime,
    name: Arc<WorkName>,
    is_kernel: bool,
    duration_ns: Option<i64>,
    /// The launch delay of a kernel, or the size of a transfer.
    amount: Option<i64>,
}

#[derive(Clone)]
struct RecentCall {
    time: BootTime,
    api: ApiId,
    failed: bool,
    duration_ns: Option<i64>,
}

/// The last rows of one process.
///
/// They are copied out of their frames, which would keep other processes' rows alive too.
#[derive(Clone, Default)]
pub struct Recent {
    work: VecDeque<RecentWork>,
    calls: VecDeque<RecentCall>,
}

impl Recent {
    pub(super) fn add_work(&mut self, work: &WorkColumns<'_>, rows: Range<usize>) {
        let mut names = FxHashMap::default();
        for row in make_room(&mut self.work, rows) {
            let Some(time) = work.seen.get(row) else {
                continue;
            };
            let name = names.entry(work.label.tag(row)).or_insert_with(|| {
                Arc::new(WorkName {
                    label: work.label.get(row).map(Box::from),
                    class: work.class.get(row).map(Box::from),
                    category: work.category(row),
                })
            });
            let is_kernel = work.is_kernel(row);
            let amounts = if is_kernel {
                work.launch_delay_ns
            } else {
                work.bytes
            };
            self.work.push_back(RecentWork {
                time,
                name: Arc::clone(name),
                is_kernel,
                duration_ns: work.duration_ns.get(row),
                amount: amounts.get(row),
            });
        }
        forget_old(&mut self.work, |row| row.time);
    }

    pub(super) fn add_calls(&mut self, calls: &CallColumns<'_>, rows: Range<usize>) {
        for row in make_room(&mut self.calls, rows) {
            let time = calls.end.get(row).or_else(|| calls.start.get(row));
            let Some((api, time)) = calls.api(row).zip(time) else {
                continue;
            };
            self.calls.push_back(RecentCall {
                time,
                api: api.id,
                failed: calls.has_failed(row),
                duration_ns: calls.duration_ns.get(row),
            });
        }
        forget_old(&mut self.calls, |call| call.time);
    }

    /// Sums the rows by name. It takes some milliseconds.
    pub fn summarise(&self) -> Result<Detail, StoreError> {
        let (kernels, transfers): (Vec<_>, Vec<_>) =
            self.work.iter().partition(|row| row.is_kernel);
        let calls: Vec<_> = self.calls.iter().collect();
        let of_kernels = [
            ("category", "category", Aggregate::First),
            ("class", "class", Aggregate::First),
            ("amount", "amount", Aggregate::Quantile(0.5)),
        ];
        let summed_amount = [("amount", "amount", Aggregate::Sum)];
        let kernels = sum_by_name(work_columns(), &kernels, &of_kernels)?;
        let transfers = sum_by_name(work_columns(), &transfers, &summed_amount)?;
        let calls = sum_by_name(call_columns(), &calls, &summed_amount)?;

        let times = self.work.iter().map(|row| row.time.ns());
        let span = times.clone().min().zip(times.max());
        Ok(Detail {
            window_ns: span.map_or(0, |(oldest, newest)| newest - oldest),
            kernels: Row::all_of(&kernels).map(kernel).collect(),
            copies: Row::all_of(&transfers).map(transfer).collect(),
            calls: Row::all_of(&calls).map(call).collect(),
        })
    }
}

/// Drops the oldest rows that `new` ones would crowd out. Returns those of `new` that fit.
fn make_room<T>(kept: &mut VecDeque<T>, new: Range<usize>) -> Range<usize> {
    let fitting = new.len().min(MAX_ROWS);
    kept.drain(..(kept.len() + fitting).saturating_sub(MAX_ROWS));
    new.end - fitting..new.end
}

fn forget_old<T>(kept: &mut VecDeque<T>, time: impl Fn(&T) -> BootTime) {
    let oldest = kept
        .back()
        .map_or(0, |newest| time(newest).ns() - WINDOW_NS);
    while kept.front().is_some_and(|row| time(row).ns() < oldest) {
        kept.pop_front();
    }
}

fn work_columns() -> Columns<RecentWork> {
    Columns::<RecentWork>::new()
        .text("name", |row| row.name.label.as_deref())
        .text("class", |row| row.name.class.as_deref())
        .text("category", |row| Some(row.name.category.as_str()))
        .int("duration", |row| row.duration_ns)
        .int("amount", |row| row.amount)
}

fn call_columns() -> Columns<RecentCall> {
    Columns::<RecentCall>::new()
        .text("name", |call| Some(&call.api.api().name))
        .int("duration", |call| call.duration_ns)
        .int("amount", |call| Some(i64::from(call.failed)))
}

/// The count and times of each name, and whatever `more` adds. The longest in total come first.
fn sum_by_name<R: 'static>(
    columns: Columns<R>,
    rows: &[&R],
    more: &[(&str, &str, Aggregate)],
) -> PolarsResult<DataFrame> {
    if rows.is_empty() {
        return Ok(DataFrame::empty());
    }
    let frame = columns
        .int("one", |_| Some(1))
        .frame(rows, UnixOffset::default())?;
    let times = [
        ("count", "one", Aggregate::Sum),
        ("total", "duration", Aggregate::Sum),
        ("p50", "duration", Aggregate::Quantile(0.5)),
        ("p99", "duration", Aggregate::Quantile(0.99)),
    ];
    let sums = group(&frame, &["name"], &[&times[..], more].concat())?;
    let order = SortMultipleOptions::default().with_order_descending_multi([true, true, false]);
    Ok(sums
        .sort(["total", "count", "name"], order)?
        .head(Some(MAX_GROUPS)))
}

fn kernel(row: Row<'_>) -> snapshot::Kernel {
    snapshot::Kernel {
        name: row.text("name"),
        category: row.text("category").unwrap_or_default(),
        class: row.text("class"),
        count: row.int("count").unwrap_or(0),
        total_ns: row.int("total").unwrap_or(0),
        p50_ns: row.int("p50"),
        p99_ns: row.int("p99"),
        launch_delay_ns: row.int("amount"),
    }
}

fn transfer(row: Row<'_>) -> snapshot::Transfer {
    let bytes = row.int("amount").unwrap_or(0);
    let total_ns = row.int("total").unwrap_or(0);
    snapshot::Transfer {
        name: row.text("name").unwrap_or_default(),
        count: row.int("count").unwrap_or(0),
        bytes,
        total_ns,
        bytes_per_second: (total_ns > 0).then(|| bytes as f64 * 1e9 / total_ns as f64),
    }
}

fn call(row: Row<'_>) -> snapshot::Call {
    snapshot::Call {
        api: row.text("name").unwrap_or_default(),
        count: row.int("count").unwrap_or(0),
        failed: row.int("amount").unwrap_or(0),
        // Without a median no call was timed, and the sum of 0 means nothing.
        total_ns: row.int("p50").and(row.int("total")),
        p50_ns: row.int("p50"),
        p99_ns: row.int("p99"),
    }
}
