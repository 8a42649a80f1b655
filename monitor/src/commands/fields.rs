//! `monitor fields`: lists the CUPTI record kinds and fields that `--kinds` and `--fields` take.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use monitor_store::{cupti_column_name, cupti_table_name};
use monitor_wire::cupti::{Field, Kind, Selection, Type, version_name};
use serde_json::{Value, json};

use crate::format::table::{self, Table};

#[derive(clap::Args)]
pub struct Arguments {
    /// List only this kind's fields
    #[arg(value_parser = Kind::parse)]
    kind: Option<Kind>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let kinds = Kind::ALL
        .into_iter()
        .filter(|kind| arguments.kind.is_none_or(|only| only == *kind));
    let mut out = String::new();
    if arguments.json {
        let described: Vec<_> = kinds.map(kind_as_json).collect();
        out = serde_json::to_string_pretty(&described)? + "\n";
    } else {
        for kind in kinds {
            write_kind(kind, &mut out);
        }
    }
    table::print(&out)?;
    Ok(ExitCode::SUCCESS)
}

fn selectable(kind: Kind) -> impl Iterator<Item = &'static Field> {
    kind.fields().iter().filter(|field| field.is_selectable())
}

fn kind_as_json(kind: Kind) -> Value {
    let mut fields = Vec::new();
    for field in selectable(kind) {
        fields.push(json!({
            "name": field.name,
            "type": type_name(field),
            "default": Selection::is_default(kind, field),
            "column": added_column(kind, field),
            "since": since(field),
        }));
    }
    json!({
        "kind": kind.name(),
        "default": kind.is_device_work(),
        "table": cupti_table_name(kind),
        "fields": fields,
    })
}

fn write_kind(kind: Kind, out: &mut String) {
    let name = kind.name();
    let how = if kind.is_device_work() {
        "always on".to_owned()
    } else {
        format!("on with --kinds {name}")
    };
    let _ = writeln!(out, "{name}: {how}, stored in {}", cupti_table_name(kind));
    let mut table = Table::new(&["  field", "type", "from CUPTI", "selected"]);
    for field in selectable(kind) {
        let selected = if Selection::is_default(kind, field) {
            "by default".to_owned()
        } else {
            format!("--fields {name}={}", field.name)
        };
        table.row([
            format!("  {}", field.name),
            type_name(field).to_owned(),
            since(field),
            selected,
        ]);
    }
    table.write(out);
}

/// The column that the field adds. Standard fields and environment samples add none.
fn added_column(kind: Kind, field: &Field) -> Option<String> {
    let is_standard =
        kind == Kind::Environment || kind.is_device_work() && Selection::is_default(kind, field);
    (!is_standard).then(|| cupti_column_name(field))
}

fn type_name(field: &Field) -> &'static str {
    match field.ty {
        _ if field.is_time() => "time",
        Type::Signed => "signed",
        Type::Unsigned => "unsigned",
        Type::Float => "float",
        Type::String => "string",
        Type::Union => "samples",
        Type::Pointer => "pointer",
    }
}

/// The first version of CUPTI that has the field.
fn since(field: &Field) -> String {
    let version = field
        .classic
        .as_ref()
        .map_or(field.since, |classic| classic.since.min(field.since));
    version_name(version).chars().take(4).collect()
}
