use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::*;

/// The columns that the manual lists under each heading of the form "## `name`".
fn documented(page: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut tables = BTreeMap::new();
    for section in page.split("\n## `").skip(1) {
        let (name, text) = section.split_once('`').unwrap();
        let text = text.split("\n#").next().unwrap();
        let mut columns = BTreeSet::new();
        for row in text
            .lines()
            .skip_while(|line| !line.starts_with('|'))
            .take_while(|line| line.starts_with('|'))
        {
            let first_cell = row.split('|').nth(1).unwrap();
            columns.extend(first_cell.split('`').skip(1).step_by(2));
        }
        tables.insert(name, columns);
    }
    tables
}

fn crate_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_manual_lists_exactly_the_registry_s_tables_and_columns() {
    let page = std::fs::read_to_string(crate_folder().join("../../docs/tables.md")).unwrap();
    let declared: BTreeMap<_, BTreeSet<_>> = all()
        .map(|table| {
            (
                table.name,
                table
                    .schema()
                    .iter_names()
                    .map(polars_core::prelude::PlSmallStr::as_str)
                    .collect(),
            )
        })
        .collect();
    assert_eq!(documented(&page), declared);
}

#[test]
fn each_table_s_file_is_in_the_registry() {
    for entry in std::fs::read_dir(crate_folder().join("src/tables")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if !["mod", "table", "tests", "cupti"].contains(&name) {
            assert!(
                find(name).is_some(),
                "add `{name}` to the registry in tables/mod.rs"
            );
        }
    }
}

#[test]
fn a_declaration_names_only_columns_that_its_table_has() {
    let cupti_tables = cupti::all().iter().map(|(_, table)| table);
    for table in all().chain(cupti_tables) {
        let (key, end_column) = match table.rewrite {
            Rewrite::LatestRows { key, end_column } => (key, end_column),
            Rewrite::Never | Rewrite::WholeFiles => (&[][..], None),
        };
        let named = [
            key,
            end_column.as_slice(),
            &[table.time_column],
            table.stand_in_times,
            table.later_columns,
        ]
        .concat();
        for column in named {
            let is_unstored = table.unstored.iter().any(|name| name == column);
            assert!(
                table.schema().contains(column) || is_unstored,
                "{} has no {column}",
                table.name
            );
        }
    }
}

#[test]
fn exactly_the_tables_that_others_refer_to_are_written_again() {
    for table in all() {
        assert_eq!(
            table.rewrite != Rewrite::Never,
            table.retention == Retention::Context,
            "{}",
            table.name
        );
    }
}

#[test]
fn only_the_store_s_own_names_are_tables() {
    assert_eq!(find("stalls").unwrap().retention, Retention::Small);
    assert_eq!(
        find("cupti_of_a_later_release").unwrap().retention,
        Retention::Raw
    );
    for name in ["", "notes", "Activity", "cupti_a b", "cupti_.."] {
        assert!(find(name).is_none(), "{name}");
    }
}
