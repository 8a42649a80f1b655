//! Presents the selected rows of a stored table as a lazy frame.

use std::collections::BTreeMap;

use monitor_store::read::labels::{self, Labeller};
use monitor_store::read::{Condition, DataFile, ReadError, Reader, download};
use monitor_store::tables;
use polars::io::HiveOptions;
use polars::prelude::*;

/// The selected files of a table.
struct Listing<'a> {
    /// The table's own columns, and any others that a file has.
    schema: Schema,
    hosts: Vec<(&'a str, Vec<DataFile>)>,
}

/// The files of one date and host.
#[derive(Default)]
struct Partition {
    paths: Vec<PlRefPath>,
    lacks_labels: bool,
}

fn list<'a>(reader: &'a Reader<'_>, name: &str) -> Result<Listing<'a>, ReadError> {
    let mut schema = match tables::find(name) {
        Some(table) => Schema::clone(table.empty_frame().schema()),
        None => Schema::default(),
    };
    let skipped = reader.skipped();
    let mut hosts = Vec::new();
    for host in reader.hosts() {
        let mut files = reader.files(name, host, &reader.selection)?;
        files.retain(|file| !skipped.contains_key(&file.path));
        for file in &files {
            schema.merge_from_ref(&file.schema);
        }
        hosts.push((host, files));
    }
    Ok(Listing { schema, hosts })
}

/// A table's columns, without rows.
pub(super) fn empty(reader: &Reader<'_>, name: &str) -> Result<LazyFrame, ReadError> {
    Ok(without_rows(&list(reader, name)?.schema))
}

fn without_rows(schema: &Schema) -> LazyFrame {
    with_partition(DataFrame::empty_with_schema(schema).lazy(), 0, "")
}

/// A table's selected rows, with `date` and `host` from their paths. The files must be kept until
/// the frame has been read.
pub(super) fn scan(
    reader: &Reader<'_>,
    name: &str,
) -> Result<(LazyFrame, Vec<DataFile>), ReadError> {
    let Listing { schema, hosts } = list(reader, name)?;
    let mut partitions = BTreeMap::<_, Partition>::new();
    let mut all_files = Vec::new();
    for (host, mut files) in hosts {
        download(&mut files)?;
        for file in files {
            let path = std::path::absolute(file.location()).map_err(PolarsError::from)?;
            let partition = partitions.entry((file.date.0, host)).or_default();
            partition.paths.push(PlRefPath::try_from_pathbuf(path)?);
            partition.lacks_labels |= labels::are_missing(name, &file.schema);
            all_files.push(file);
        }
    }
    if partitions.is_empty() {
        return Ok((without_rows(&schema), all_files));
    }
    let conditions = reader.selection.conditions(name, &schema);
    let filter = conditions.iter().flat_map(tests).reduce(Expr::and);
    let schema = Arc::new(schema);
    let mut parts = Vec::new();
    for ((date, host), partition) in partitions {
        let mut rows = scan_files(partition.paths, Some(schema.clone()))?;
        if let Some(filter) = &filter {
            rows = rows.filter(filter.clone());
        }
        if partition.lacks_labels {
            rows = with_labels(rows, &reader.labeller);
        }
        parts.push(with_partition(rows, date, host));
    }
    Ok((concat(parts, UnionArgs::default())?, all_files))
}

pub(super) fn scan_files(
    paths: Vec<PlRefPath>,
    schema: Option<SchemaRef>,
) -> PolarsResult<LazyFrame> {
    let arguments = ScanArgsParquet {
        schema,
        hive_options: HiveOptions::new_disabled(),
        glob: false,
        allow_missing_columns: true,
        ..Default::default()
    };
    LazyFrame::scan_parquet_files(paths.into(), arguments)
}

/// The tests that a row must pass to meet a condition.
fn tests(condition: &Condition) -> Vec<Expr> {
    let mut tests = Vec::new();
    match condition {
        Condition::Window {
            columns,
            since,
            until,
        } => {
            // A row's time is the first of the columns that is not null.
            let Some(time) = columns.iter().copied().map(col).reduce(Expr::fill_null) else {
                return tests;
            };
            if let Some(since) = since {
                tests.push(time.clone().gt_eq(lit(*since)));
            }
            if let Some(until) = until {
                tests.push(time.lt(lit(*until)));
            }
        }
        Condition::OneOf {
            column,
            values,
            admits_null,
        } => {
            let values = lit(Series::new(PlSmallStr::EMPTY, values)).implode(true);
            let is_wanted = col(*column).is_in(values, false);
            if *admits_null {
                tests.push(col(*column).is_null().or(is_wanted));
            } else {
                tests.push(is_wanted);
            }
        }
    }
    tests
}

/// Works out `label` and `class` from `name`, for the rows of files that lack them.
fn with_labels(rows: LazyFrame, labeller: &Labeller) -> LazyFrame {
    let mut columns = Vec::new();
    for (index, column) in labels::COLUMNS.into_iter().enumerate() {
        let labeller = labeller.clone();
        let derived = col("name").map(
            move |names| Ok(labeller.columns(&names)?[index].clone()),
            |_, field| Ok(field.clone()),
        );
        columns.push(col(column).fill_null(derived));
    }
    rows.with_columns(columns)
}

fn with_partition(rows: LazyFrame, date: i64, host: &str) -> LazyFrame {
    rows.with_columns([
        lit(date as i32).cast(DataType::Date).alias("date"),
        lit(host).alias("host"),
    ])
}
