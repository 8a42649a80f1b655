//! One device's recent past.

use std::ops::Range;

use monitor_core::name::Category;
use monitor_core::rows;

use super::seconds::{BusySeconds, first_whole};
use crate::columns::WorkColumns;

pub(super) struct LiveDevice {
    pub(super) row: rows::Device,
    /// Of all its work.
    pub(super) busy: BusySeconds,
    pub(super) compute: BusySeconds,
    pub(super) collective: BusySeconds,
    /// Of copies and memsets.
    pub(super) copy: BusySeconds,
    pub(super) first_second: i64,
    pub(super) has_worked: bool,
}

impl LiveDevice {
    pub(super) fn new(row: rows::Device, second: i64) -> Self {
        Self {
            row,
            busy: BusySeconds::new(second),
            compute: BusySeconds::new(second),
            collective: BusySeconds::new(second),
            copy: BusySeconds::new(second),
            first_second: first_whole(second),
            has_worked: false,
        }
    }

    pub(super) fn add_work(&mut self, work: &WorkColumns<'_>, rows: Range<usize>) {
        for row in rows {
            let Some((start, end)) = work.span(row) else {
                continue;
            };
            self.has_worked = true;
            self.busy.add(start.ns(), end.ns());
            let of_category = match work.category(row) {
                Category::Compute => &mut self.compute,
                Category::Collective => &mut self.collective,
                Category::Copy | Category::Memset => &mut self.copy,
            };
            of_category.add(start.ns(), end.ns());
        }
    }

    pub(super) fn advance(&mut self, second: i64) {
        self.busy.advance(second);
        self.compute.advance(second);
        self.collective.advance(second);
        self.copy.advance(second);
    }
}
