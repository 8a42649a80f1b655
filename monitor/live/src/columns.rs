//! The columns of `activity` and `calls` that the summaries read.

use std::ops::Range;

use monitor_core::ids::{BootTime, UnixOffset};
use monitor_core::name::Category;
use monitor_core::rows::WorkKind;
use monitor_store::Frames;
use monitor_store::columns::{IntColumn, ProcessColumn, TextColumn, TimeColumn, runs};
use monitor_store::tables::{activity, calls};
use monitor_wire::api::{self, Api, Vendor};
use polars_core::prelude::DataFrame;

/// A frame of `activity`.
pub(crate) struct WorkColumns<'a> {
    pub(crate) rows: usize,
    /// How many of them were joined to their call.
    pub(crate) joined_rows: usize,
    pub(crate) process: ProcessColumn<'a>,
    vendor: TextColumn<'a>,
    pub(crate) device: IntColumn<'a>,
    pub(crate) stream: IntColumn<'a>,
    kind: TextColumn<'a>,
    category: TextColumn<'a>,
    pub(crate) label: TextColumn<'a>,
    pub(crate) class: TextColumn<'a>,
    pub(crate) seen: TimeColumn<'a>,
    start: TimeColumn<'a>,
    pub(crate) end: TimeColumn<'a>,
    pub(crate) duration_ns: IntColumn<'a>,
    pub(crate) launch_delay_ns: IntColumn<'a>,
    pub(crate) bytes: IntColumn<'a>,
}

impl<'a> WorkColumns<'a> {
    pub(crate) fn all_of(frames: &'a Frames) -> impl Iterator<Item = Self> {
        frames
            .of(&activity::TABLE)
            .map(|frame| Self::of(frame, frames.offset()))
    }

    fn of(frame: &'a DataFrame, offset: UnixOffset) -> Self {
        Self {
            rows: frame.height(),
            joined_rows: frame
                .column("api")
                .map_or(0, |api| api.len() - api.null_count()),
            process: ProcessColumn::of(frame),
            vendor: TextColumn::of(frame, "vendor"),
            device: IntColumn::of(frame, "device"),
            stream: IntColumn::of(frame, "stream"),
            kind: TextColumn::of(frame, "kind"),
            category: TextColumn::of(frame, "category"),
            label: TextColumn::of(frame, "label"),
            class: TextColumn::of(frame, "class"),
            seen: TimeColumn::of(frame, "seen_ns", offset),
            start: TimeColumn::of(frame, "start_ns", offset),
            end: TimeColumn::of(frame, "end_ns", offset),
            duration_ns: IntColumn::of(frame, "duration_ns"),
            launch_delay_ns: IntColumn::of(frame, "launch_delay_ns"),
            bytes: IntColumn::of(frame, "bytes"),
        }
    }

    pub(crate) fn vendor(&self, row: usize) -> Option<Vendor> {
        Vendor::parse(self.vendor.get(row)?)
    }

    /// The runs of rows that are on one device.
    pub(crate) fn runs_by_device(&self) -> impl Iterator<Item = Range<usize>> {
        runs(0..self.rows, |row| {
            (self.vendor.tag(row), self.device.get(row))
        })
    }

    #[inline]
    pub(crate) fn is_kernel(&self, row: usize) -> bool {
        self.kind.get(row) == Some(WorkKind::Kernel.as_str())
    }

    #[inline]
    pub(crate) fn is_copy(&self, row: usize) -> bool {
        self.kind.get(row) == Some(WorkKind::Copy.as_str())
    }

    #[inline]
    pub(crate) fn category(&self, row: usize) -> Category {
        self.category
            .get(row)
            .and_then(Category::parse)
            .unwrap_or(Category::Compute)
    }

    /// When the work started and ended, if it was timed.
    #[inline]
    pub(crate) fn span(&self, row: usize) -> Option<(BootTime, BootTime)> {
        self.start.get(row).zip(self.end.get(row))
    }
}

/// A frame of `calls`.
pub(crate) struct CallColumns<'a> {
    pub(crate) rows: usize,
    pub(crate) process: ProcessColumn<'a>,
    api_number: IntColumn<'a>,
    pub(crate) start: TimeColumn<'a>,
    pub(crate) end: TimeColumn<'a>,
    pub(crate) duration_ns: IntColumn<'a>,
    pub(crate) result: IntColumn<'a>,
    pub(crate) address: IntColumn<'a>,
}

impl<'a> CallColumns<'a> {
    pub(crate) fn all_of(frames: &'a Frames) -> impl Iterator<Item = Self> {
        frames
            .of(&calls::TABLE)
            .map(|frame| Self::of(frame, frames.offset()))
    }

    fn of(frame: &'a DataFrame, offset: UnixOffset) -> Self {
        Self {
            rows: frame.height(),
            process: ProcessColumn::of(frame),
            api_number: IntColumn::of(frame, "api_number"),
            start: TimeColumn::of(frame, "start_ns", offset),
            end: TimeColumn::of(frame, "end_ns", offset),
            duration_ns: IntColumn::of(frame, "duration_ns"),
            result: IntColumn::of(frame, "result"),
            address: IntColumn::of(frame, "address"),
        }
    }

    #[inline]
    pub(crate) fn api(&self, row: usize) -> Option<&'static Api> {
        api::by_number(self.api_number.get(row)? as u16)
    }

    #[inline]
    pub(crate) fn has_failed(&self, row: usize) -> bool {
        self.result.get(row).is_some_and(|result| result != 0)
    }
}
