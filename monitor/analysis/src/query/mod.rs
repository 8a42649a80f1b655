//! SQL over the selected rows of a store.

mod literals;
mod value;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::sync_channel;

use polars::prelude::*;
use polars::sql::SQLContext;

pub use self::value::Value;
use crate::parquet::guarded;
use crate::read::{DataFile, ReadError, Reader, download, labels};

/// A result that has not grown past this can be started again without a damaged file.
const HELD_ROWS: usize = 10_000;

/// A table's or a view's columns, each with its type.
pub type Columns = Vec<(String, String)>;

/// A query that is ready to run.
pub struct Query<'a> {
    reader: &'a Reader<'a>,
    sql: &'a str,
    plan: LazyFrame,
    /// The names of the result's columns.
    pub columns: Vec<String>,
    /// What the plan reads. It must stay open until the query has run.
    files: BTreeMap<String, Vec<DataFile>>,
    spooled: Vec<std::fs::File>,
}

/// The tables and views.
pub fn schemas(reader: &Reader<'_>) -> Result<BTreeMap<String, Columns>, ReadError> {
    let mut frames = Vec::from(views::empty()?);
    for name in reader.tables() {
        frames.push((
            name,
            with_partition(
                DataFrame::empty_with_schema(&files(reader, name)?.0).lazy(),
                0,
                "",
            ),
        ));
    }
    let describe = |(name, mut frame): (&str, LazyFrame)| {
        let columns = frame
            .collect_schema()?
            .iter()
            .map(|(column, kind)| (column.to_string(), kind.to_string()))
            .collect();
        Ok((name.to_owned(), columns))
    };
    frames.into_iter().map(describe).collect()
}

/// A table's columns, and the files of each host.
type Files<'a> = (Schema, Vec<(&'a str, Vec<DataFile>)>);

fn files<'a>(reader: &'a Reader<'_>, name: &str) -> Result<Files<'a>, ReadError> {
    let (skipped, mut hosts) = (reader.skipped(), Vec::new());
    let mut schema = Schema::clone(crate::tables::empty(name).unwrap_or_default().schema());
    for host in reader.hosts() {
        let mut files = reader.files(name, host, &reader.selection)?;
        files.retain(|file| !skipped.contains_key(&file.path));
        files
            .iter()
            .for_each(|file| schema.merge_from_ref(&file.schema));
        hosts.push((host, files));
    }
    Ok((schema, hosts))
}

fn with_partition(rows: LazyFrame, date: i64, host: &str) -> LazyFrame {
    rows.with_columns([
        lit(date as i32).cast(DataType::Date).alias("date"),
        lit(host).alias("host"),
    ])
}

/// A lazy scan of a table's selected rows, with `date` and `host` from their paths.
fn table(reader: &Reader<'_>, name: &str) -> Result<(LazyFrame, Vec<DataFile>), ReadError> {
    let (schema, hosts) = files(reader, name)?;
    let (mut partitions, mut all) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let mut without_labels = BTreeSet::new();
    for (host, mut files) in hosts {
        download(&mut files)?;
        for file in files {
            if labels::are_missing(name, &file.schema) {
                without_labels.insert((file.date.0, host));
            }
            partitions
                .entry((file.date.0, host))
                .or_default()
                .push(PlRefPath::try_from_pathbuf(
                    std::path::absolute(file.location()).map_err(PolarsError::from)?,
                )?);
            all.push(file);
        }
    }
    let (condition, schema) = (reader.selection.condition(name, &schema), Arc::new(schema));
    let selected = |rows: LazyFrame| condition.iter().cloned().fold(rows, LazyFrame::filter);
    let mut parts = Vec::new();
    for ((date, host), paths) in partitions {
        let mut rows = selected(scan(paths, Some(schema.clone()))?);
        if without_labels.contains(&(date, host)) {
            rows = reader.labeller.fill(rows);
        }
        parts.push(with_partition(rows, date, host));
    }
    let none = || {
        with_partition(
            selected(DataFrame::empty_with_schema(&schema).lazy()),
            0,
            "",
        )
    };
    Ok((
        if parts.is_empty() {
            none()
        } else {
            concat(parts, UnionArgs::default())?
        },
        all,
    ))
}

fn scan(paths: Vec<PlRefPath>, schema: Option<SchemaRef>) -> PolarsResult<LazyFrame> {
    let hive_options = polars::io::HiveOptions::new_disabled();
    LazyFrame::scan_parquet_files(
        paths.into(),
        ScanArgsParquet {
            schema,
            hive_options,
            glob: false,
            allow_missing_columns: true,
            ..Default::default()
        },
    )
}

impl<'a> Query<'a> {
    /// Plans a query. Only the tables that it mentions are looked at.
    pub fn new(reader: &'a Reader<'a>, sql: &'a str) -> Result<Self, ReadError> {
        let words: Vec<_> = sql
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .collect();
        let is_mentioned = |name: &str| {
            sql.trim_start().to_lowercase().starts_with("show") || words.contains(&name)
        };
        let (mut context, mut files, mut spooled) =
            (SQLContext::new(), BTreeMap::new(), Vec::new());
        for name in reader
            .tables()
            .into_iter()
            .filter(|name| is_mentioned(name))
        {
            let (frame, its_files) = table(reader, name)?;
            context.register(name, frame);
            files.insert(name.to_owned(), its_files);
        }
        // First without the views' rows, so that a mistake is told at once.
        views::empty()?
            .into_iter()
            .for_each(|(name, frame)| context.register(name, frame));
        let text = literals::with_points(sql);
        let mut plan = guarded(|| context.execute(&text))?;
        let columns = guarded(|| plan.collect_schema())?
            .iter_names()
            .map(ToString::to_string)
            .collect();
        let named = polars::sql::extract_table_identifiers(sql, false, true)?;
        if views::NAMES
            .iter()
            .any(|view| named.iter().any(|name| name == view))
        {
            for (name, file) in views::NAMES.into_iter().zip(views::spool(reader)?) {
                let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
                context.register(name, scan(vec![PlRefPath::new(path.as_str())], None)?);
                spooled.push(file);
            }
            plan = guarded(|| context.execute(&text))?;
        }
        Ok(Self {
            reader,
            sql,
            plan,
            columns,
            files,
            spooled,
        })
    }

    /// Whether no process is selected, or none of the tables that it reads has a file in the window.
    pub fn has_no_input(&self) -> bool {
        self.reader.selects_no_process()
            || !self.files.is_empty()
                && self.spooled.is_empty()
                && self.files.values().all(Vec::is_empty)
    }

    /// Hands over the rows of the result as they come, until `each` returns false.
    pub fn run(self, each: &mut dyn FnMut(Vec<Value>) -> bool) -> Result<(), ReadError> {
        let (mut held, mut has_begun) = (Vec::new(), false);
        let outcome = self.stream(&mut |row| {
            held.push(row);
            has_begun |= held.len() > HELD_ROWS;
            !has_begun || held.drain(..).all(&mut *each)
        });
        let Err(error) = outcome else {
            _ = held.into_iter().all(each);
            return Ok(());
        };
        // Polars does not say which file it choked on.
        let known = self.reader.skipped().len();
        for (table, files) in &self.files {
            self.reader.decode(
                (table, files, &self.reader.selection),
                None,
                |_, _| Ok(()),
                |_, ()| Ok(()),
            )?;
        }
        if has_begun || self.reader.skipped().len() == known {
            return Err(error.into());
        }
        Self::new(self.reader, self.sql)?.run(each)
    }

    fn stream(&self, each: &mut dyn FnMut(Vec<Value>) -> bool) -> PolarsResult<()> {
        let (sender, frames) = sync_channel::<DataFrame>(1);
        let sink = self.plan.clone().sink_batches(
            PlanCallback::new(move |frame| Ok(sender.send(frame).is_err())),
            true,
            None,
        )?;
        std::thread::scope(|scope| {
            let engine =
                scope.spawn(|| guarded(|| sink.collect_with_engine(Engine::Streaming).map(drop)));
            frames.into_iter().all(|frame| {
                (0..frame.height()).all(|row| {
                    each(
                        frame
                            .columns()
                            .iter()
                            .map(|column| column.get(row).map_or(Value::Null, Value::from))
                            .collect(),
                    )
                })
            });
            engine
                .join()
                .unwrap_or_else(|_| Err(polars_err!(ComputeError: "Polars panicked")))
        })
    }
}
