//! A process's last rows, and what Polars sums them to.

use std::collections::VecDeque;
use std::sync::Arc;

use monitor_core::ids::{BootTime, UnixOffset};
use monitor_core::name::{Category, Name};
use monitor_core::rows::{Activity, Call, Work};
use monitor_wire::api::ApiId;
use polars::prelude::*;

use crate::StoreError;
use crate::columns::Columns;
use crate::snapshot::{self, Detail};

const MAX_ROWS: usize = 1 << 15;
/// Counted back from the newest row, so that a stalled process still shows what it did last.
const WINDOW_NS: i64 = 10_000_000_000;
/// Of each list.
const MAX_GROUPS: u32 = 200;

#[derive(Clone)]
struct RecentWork {
    time: BootTime,
    name: Option<Arc<Name>>,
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
#[derive(Clone, Default)]
pub struct Recent {
    work: VecDeque<RecentWork>,
    calls: VecDeque<RecentCall>,
}

fn append<R, T>(
    kept: &mut VecDeque<T>,
    rows: &[R],
    convert: impl Fn(&R) -> T,
    time: impl Fn(&T) -> BootTime,
) {
    let rows = &rows[rows.len().saturating_sub(MAX_ROWS)..];
    kept.drain(..(kept.len() + rows.len()).saturating_sub(MAX_ROWS));
    kept.extend(rows.iter().map(convert));
    let oldest = kept
        .back()
        .map_or(0, |newest| time(newest).ns() - WINDOW_NS);
    while kept.front().is_some_and(|row| time(row).ns() < oldest) {
        kept.pop_front();
    }
}

impl Recent {
    pub(super) fn add_work(&mut self, rows: &[Activity]) {
        let convert = |row: &Activity| {
            let is_kernel = matches!(row.work, Work::Kernel { .. });
            let amount = if is_kernel {
                row.launch_delay_ns()
            } else {
                row.work.bytes().map(|bytes| bytes as i64)
            };
            RecentWork {
                time: row.seen,
                name: row.name.clone(),
                is_kernel,
                duration_ns: row.duration_ns(),
                amount,
            }
        };
        append(&mut self.work, rows, convert, |row| row.time);
    }

    pub(super) fn add_calls(&mut self, calls: &[Call]) {
        let convert = |call: &Call| RecentCall {
            time: call.returned.map_or(call.caller.start, |(end, _)| end),
            api: call.caller.api,
            failed: call.returned.is_some_and(|(_, result)| result != 0),
            duration_ns: call.duration_ns(),
        };
        append(&mut self.calls, calls, convert, |call| call.time);
    }

    /// Sums the rows by name. It takes some milliseconds.
    pub fn summarise(&self) -> Result<Detail, StoreError> {
        let (kernels, transfers): (Vec<_>, Vec<_>) =
            self.work.iter().partition(|row| row.is_kernel);
        let work = || {
            Columns::<RecentWork>::new()
                .text("name", |row| Some(&row.name.as_ref()?.label))
                .text("class", |row| Some(row.name.as_ref()?.class.as_str()))
                .text("category", |row| {
                    Some(
                        row.name
                            .as_ref()
                            .map_or(Category::Compute, |name| name.category)
                            .as_str(),
                    )
                })
                .int("duration", |row| row.duration_ns)
                .int("amount", |row| row.amount)
        };
        let calls = Columns::<RecentCall>::new()
            .text("name", |call| Some(&call.api.api().name))
            .int("duration", |call| call.duration_ns)
            .int("amount", |call| Some(i64::from(call.failed)));
        let times = self.work.iter().map(|row| row.time.ns());
        Ok(Detail {
            window_ns: times
                .clone()
                .max()
                .zip(times.min())
                .map_or(0, |(newest, oldest)| newest - oldest),
            kernels: groups(
                &work(),
                &kernels,
                &[
                    col("category").first(),
                    col("class").first(),
                    quantile("amount", 0.5),
                ],
                |group| snapshot::Kernel {
                    name: group.text("name"),
                    category: group.text("category").unwrap_or_default(),
                    class: group.text("class"),
                    count: group.int("count").unwrap_or(0),
                    total_ns: group.int("total").unwrap_or(0),
                    p50_ns: group.int("p50"),
                    p99_ns: group.int("p99"),
                    launch_delay_ns: group.int("amount"),
                },
            )?,
            copies: groups(&work(), &transfers, &[col("amount").sum()], |group| {
                let (bytes, total_ns) = (
                    group.int("amount").unwrap_or(0),
                    group.int("total").unwrap_or(0),
                );
                let bytes_per_second = (total_ns > 0).then(|| bytes as f64 * 1e9 / total_ns as f64);
                snapshot::Transfer {
                    name: group.text("name").unwrap_or_default(),
                    count: group.int("count").unwrap_or(0),
                    bytes,
                    total_ns,
                    bytes_per_second,
                }
            })?,
            calls: groups(
                &calls,
                &self.calls.iter().collect::<Vec<_>>(),
                &[col("amount").sum()],
                |group| snapshot::Call {
                    api: group.text("name").unwrap_or_default(),
                    count: group.int("count").unwrap_or(0),
                    failed: group.int("amount").unwrap_or(0),
                    total_ns: group.int("p50").and(group.int("total")),
                    p50_ns: group.int("p50"),
                    p99_ns: group.int("p99"),
                },
            )?,
        })
    }
}

/// A row of a summed frame.
struct Group<'a>(&'a DataFrame, usize);

impl Group<'_> {
    fn int(&self, name: &str) -> Option<i64> {
        self.0.column(name).ok()?.get(self.1).ok()?.extract()
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0
            .column(name)
            .ok()?
            .str()
            .ok()?
            .get(self.1)
            .map(str::to_owned)
    }
}

fn quantile(name: &str, fraction: f64) -> Expr {
    col(name).quantile(lit(fraction), QuantileMethod::Nearest)
}

/// The rows by name, the longest in total first, with the count and times of each name and whatever `more` adds.
fn groups<R: 'static, T>(
    columns: &Columns<R>,
    rows: &[&R],
    more: &[Expr],
    read: impl Fn(&Group<'_>) -> T,
) -> PolarsResult<Vec<T>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let times = [
        len().alias("count"),
        col("duration").sum().alias("total"),
        quantile("duration", 0.5).alias("p50"),
        quantile("duration", 0.99).alias("p99"),
    ];
    let frame = columns
        .frame(rows, UnixOffset::default())?
        .lazy()
        .group_by(["name"])
        .agg([&times[..], more].concat())
        .sort(
            ["total", "count", "name"],
            SortMultipleOptions::default().with_order_descending_multi([true, true, false]),
        )
        .limit(MAX_GROUPS)
        .collect()?;
    Ok((0..frame.height())
        .map(|row| read(&Group(&frame, row)))
        .collect())
}
