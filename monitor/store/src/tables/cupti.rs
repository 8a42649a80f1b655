//! The tables `cupti_<kind>`, one for each further kind of CUPTI record that a job is told to
//! collect, and the columns that further CUPTI fields add to `activity`.

use std::sync::LazyLock;

use monitor_core::rows::{Activity, CuptiRow, Value};
use monitor_wire::cupti::{Field, Kind, Type};
use monitor_wire::loss::Reason;

use super::table::{Retention, Table, convert};
use crate::columns::Columns;

const PREFIX: &str = "cupti_";

static TABLES: LazyLock<Vec<(Kind, Table)>> = LazyLock::new(|| {
    let kinds = Kind::ALL.into_iter();
    let own = kinds.filter(|kind| !kind.is_device_work() && *kind != Kind::Environment);
    own.map(|kind| (kind, declare(kind))).collect()
});

/// Stands for all of them when a store is read or kept, since a later release may know more kinds.
static ANY: LazyLock<Table> = LazyLock::new(|| {
    Table::new(
        "cupti_*",
        "time_ns",
        Retention::Raw,
        &Columns::<CuptiRow>::new(),
    )
});

/// The kinds that have a table of their own, each with that table.
pub(crate) fn all() -> &'static [(Kind, Table)] {
    &TABLES
}

pub(super) fn find(name: &str) -> Option<&'static Table> {
    let kind = name.strip_prefix(PREFIX)?;
    let is_plain = kind
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_plain.then_some(&*ANY)
}

/// The table that takes the records of a kind.
pub fn cupti_table_name(kind: Kind) -> String {
    match kind {
        _ if kind.is_device_work() => "activity".to_owned(),
        Kind::Environment => "metrics".to_owned(),
        _ => format!("{PREFIX}{}", kind.name()),
    }
}

/// The column that takes a field which has no standard one.
pub fn cupti_column_name(field: &Field) -> String {
    match field.name {
        name if field.is_time() => format!("{name}_ns"),
        "correlation_id" => "vendor_correlation_id".to_owned(),
        "device_id" => "device".to_owned(),
        "stream_id" => "stream".to_owned(),
        name => name.to_owned(),
    }
}

fn declare(kind: Kind) -> Table {
    let name = cupti_table_name(kind).leak();
    Table {
        shedding: Some(Reason::WriterBehindCupti),
        convert: Some(convert(columns(kind), move |rows| {
            rows.cupti.iter().filter(|row| row.kind == kind).collect()
        })),
        ..Table::new(name, "time_ns", Retention::Raw, &columns(kind))
    }
}

/// Every field has its column whatever is selected, so that all files of the table are alike.
fn columns(kind: Kind) -> Columns<CuptiRow> {
    let mut columns = Columns::<CuptiRow>::new()
        .time("time_ns", |row| Some(row.time))
        .process(|row| Some(row.process));
    for field in kind.fields().iter().filter(|field| field.is_selectable()) {
        columns = match field.name {
            "device_id" => columns.int("device", |row| row.device),
            "cbid" => with_field(
                columns.text("api", |row| row.api.as_deref()),
                field,
                |row| &row.values,
            ),
            _ => with_field(columns, field, |row| &row.values),
        };
    }
    columns
}

/// The columns that these fields add to `activity`.
pub(crate) fn added_columns(activity: &Table, fields: &[&'static Field]) -> Columns<Activity> {
    let mut columns = Columns::<Activity>::new();
    for field in fields {
        if !activity.schema.contains(&cupti_column_name(field)) {
            columns = with_field(columns, field, |row| &row.extra);
        }
    }
    columns
}

type Values = [(&'static Field, Value)];

fn with_field<R: 'static>(
    columns: Columns<R>,
    field: &'static Field,
    values: fn(&R) -> &Values,
) -> Columns<R> {
    let name = &cupti_column_name(field);
    match field.ty {
        // Kinds share the column of a field that they both have.
        _ if columns.has(name) => columns,
        _ if field.is_time() => {
            columns.time(name, move |row| match value_of(field, values(row))? {
                Value::Time(time) => Some(*time),
                _ => None,
            })
        }
        Type::Signed | Type::Unsigned => {
            columns.int(name, move |row| match value_of(field, values(row))? {
                Value::Integer(value) => Some(*value),
                _ => None,
            })
        }
        Type::Float => columns.float(name, move |row| match value_of(field, values(row))? {
            Value::Float(value) => Some(*value),
            _ => None,
        }),
        Type::String => columns.name(
            name,
            move |row| match value_of(field, values(row))? {
                Value::Text(text) => Some(text),
                _ => None,
            },
            |text| &text.full,
        ),
        Type::Union | Type::Pointer => columns,
    }
}

fn value_of<'a>(wanted: &Field, values: &'a Values) -> Option<&'a Value> {
    let (_, value) = values.iter().find(|(field, _)| field.name == wanted.name)?;
    Some(value)
}
