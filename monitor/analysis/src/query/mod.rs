//! Runs SQL over the selected rows of a store, with Polars's streaming engine.

mod literals;
mod tables;
mod value;
mod views;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, sync_channel};

use monitor_store::parquet::guarded;
use monitor_store::read::{DataFile, ReadError, Reader};
use polars::prelude::*;
use polars::sql::{SQLContext, extract_table_identifiers};

pub use self::value::Value;

/// The first rows of a result are held back. If a file turns out to be damaged before there are
/// more than this many, the query can start again without it.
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
    /// The files of each table that the plan reads. They must stay open until the query has run.
    files: BTreeMap<String, Vec<DataFile>>,
    /// The same for the views.
    view_files: Vec<File>,
}

/// The columns of every table and view.
pub fn schemas(reader: &Reader<'_>) -> Result<BTreeMap<String, Columns>, ReadError> {
    let mut frames = Vec::from(views::empty()?);
    for name in reader.tables() {
        frames.push((name, tables::empty(reader, name)?));
    }
    let mut schemas = BTreeMap::new();
    for (name, mut frame) in frames {
        let schema = frame.collect_schema()?;
        let columns = schema
            .iter()
            .map(|(column, kind)| (column.to_string(), kind.to_string()));
        schemas.insert(name.to_owned(), columns.collect());
    }
    Ok(schemas)
}

/// Whether the query may need this table. `SHOW TABLES` needs them all.
fn mentions(sql: &str, table: &str) -> bool {
    let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
    sql.trim_start().to_lowercase().starts_with("show") || words.any(|word| word == table)
}

impl<'a> Query<'a> {
    /// Plans a query. Only the tables that it mentions are looked at.
    pub fn new(reader: &'a Reader<'a>, sql: &'a str) -> Result<Self, ReadError> {
        let mut context = SQLContext::new();
        let mut files = BTreeMap::new();
        for name in reader.tables() {
            if mentions(sql, name) {
                let (frame, its_files) = tables::scan(reader, name)?;
                context.register(name, frame);
                files.insert(name.to_owned(), its_files);
            }
        }
        // The views take long to work out. Planning with empty ones reports a mistake at once.
        for (name, frame) in views::empty()? {
            context.register(name, frame);
        }
        let text = literals::with_points(sql);
        let mut plan = guarded(|| context.execute(&text))?;
        let schema = guarded(|| plan.collect_schema())?;
        let columns = schema.iter_names().map(ToString::to_string).collect();

        let mut view_files = Vec::new();
        let named = extract_table_identifiers(sql, false, true)?;
        if named
            .iter()
            .any(|name| views::NAMES.contains(&name.as_str()))
        {
            for (name, file) in views::NAMES.into_iter().zip(views::write(reader)?) {
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                let frame = tables::scan_files(vec![PlRefPath::new(path.as_str())], None)?;
                context.register(name, frame);
                view_files.push(file);
            }
            plan = guarded(|| context.execute(&text))?;
        }
        Ok(Self {
            reader,
            sql,
            plan,
            columns,
            files,
            view_files,
        })
    }

    /// Whether it reads `busy` or `gaps`, which take missing rows for idle time.
    pub fn uses_views(&self) -> bool {
        !self.view_files.is_empty()
    }

    /// Whether no process is selected, or none of the tables that it reads has a file in the
    /// window.
    pub fn has_no_input(&self) -> bool {
        let reads_only_tables = !self.files.is_empty() && !self.uses_views();
        self.reader.selects_no_process()
            || reads_only_tables && self.files.values().all(Vec::is_empty)
    }

    /// Hands over the rows of the result as they come, until `each` returns false.
    pub fn run(self, each: &mut dyn FnMut(Vec<Value>) -> bool) -> Result<(), ReadError> {
        let mut held = Vec::new();
        let mut has_begun = false;
        let outcome = self.stream(&mut |row| {
            held.push(row);
            has_begun |= held.len() > HELD_ROWS;
            !has_begun || held.drain(..).all(&mut *each)
        });
        let Err(error) = outcome else {
            for row in held {
                if !each(row) {
                    break;
                }
            }
            return Ok(());
        };
        let has_skipped = self.skip_damaged_files()?;
        if has_begun || !has_skipped {
            return Err(error.into());
        }
        Self::new(self.reader, self.sql)?.run(each)
    }

    /// Decodes every file, since Polars does not say which one it failed on. Returns whether the
    /// reader has skipped any that it had not before.
    fn skip_damaged_files(&self) -> Result<bool, ReadError> {
        let known = self.reader.skipped().len();
        for (table, files) in &self.files {
            let source = (table.as_str(), &files[..], &self.reader.selection);
            self.reader
                .decode(source, None, |_, _| Ok(()), |_, ()| Ok(()))?;
        }
        Ok(self.reader.skipped().len() > known)
    }

    fn stream(&self, each: &mut dyn FnMut(Vec<Value>) -> bool) -> PolarsResult<()> {
        let (sender, frames) = sync_channel::<DataFrame>(1);
        // The engine stops when the callback returns true.
        let callback = PlanCallback::new(move |frame| Ok(sender.send(frame).is_err()));
        let sink = self.plan.clone().sink_batches(callback, true, None)?;
        std::thread::scope(|scope| {
            let engine =
                scope.spawn(|| guarded(|| sink.collect_with_engine(Engine::Streaming).map(drop)));
            hand_over(frames, each);
            engine
                .join()
                .unwrap_or_else(|_| Err(polars_err!(ComputeError: "Polars panicked")))
        })
    }
}

/// Gives rows to `each` until it returns false. Dropping `frames` then stops the engine.
fn hand_over(frames: Receiver<DataFrame>, each: &mut dyn FnMut(Vec<Value>) -> bool) {
    for frame in frames {
        for row in 0..frame.height() {
            let values = frame
                .columns()
                .iter()
                .map(|column| column.get(row).map_or(Value::Null, Value::from));
            if !each(values.collect()) {
                return;
            }
        }
    }
}
