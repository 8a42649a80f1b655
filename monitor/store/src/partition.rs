//! A partition holds the files of one table and one date. This module names and parses its folders.

use crate::store::Date;
use crate::tables::{self, Retention};

/// One date of one table. Each host has a folder in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition {
    // The order of the fields matters: within a date, context tables sort last and are deleted
    // last.
    pub(crate) date: Date,
    pub(crate) retention: Retention,
    pub(crate) table: String,
}

impl Partition {
    /// Returns `None` if the registry has no such table.
    pub(crate) fn new(table: &str, date: Date) -> Option<Self> {
        Some(Self {
            date,
            retention: tables::find(table)?.retention,
            table: table.to_owned(),
        })
    }

    /// Accepts only a folder name that [`Self::date_folder`] would write.
    pub(crate) fn parse(table: &str, date_folder: &str) -> Option<Self> {
        let date: jiff::civil::Date = date_folder.strip_prefix("date=")?.parse().ok()?;
        let days = date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() / 86_400;
        Self::new(table, Date(days)).filter(|partition| partition.date_folder() == date_folder)
    }

    pub(crate) fn date_folder(&self) -> String {
        format!("date={}", self.date)
    }

    /// The path of a host's folder, relative to the store.
    pub(crate) fn path(&self, host: &str) -> String {
        format!("{}/{}/host={host}", self.table, self.date_folder())
    }
}
