//! The views `busy` and `gaps`. Written in SQL they would sort all work in memory, so they are
//! worked out in one pass and written to unnamed Parquet files.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use monitor_core::ids::UnixOffset;
use monitor_core::stats::timeline::Lane;
use monitor_store::columns::Columns;
use monitor_store::parquet::Writer;
use monitor_store::read::{Chunk, ReadError, Reader};
use polars::prelude::{DataFrame, IntoLazy, LazyFrame, PolarsResult};

use crate::groups::{Groups, UNNAMED};
use crate::sweep::{Origin, Sweep, Track, unsubmitted_ns};

pub(super) const NAMES: [&str; 2] = ["busy", "gaps"];
const INTS: [&str; 6] = [
    "process",
    "device",
    "start_ns",
    "end_ns",
    "tid",
    "call_start_ns",
];
/// The rows in a row group.
const GROUP_ROWS: usize = 1 << 16;

/// What the rows of one device share.
struct Device {
    host: String,
    vendor: Option<String>,
    index: Option<i64>,
}

/// A row of either view.
struct Interval {
    device: Arc<Device>,
    start: i64,
    end: i64,
    /// Only a gap has these.
    neighbours: Option<Neighbours>,
}

/// The work before and after a gap.
struct Neighbours {
    previous_name: Arc<str>,
    next_name: Arc<str>,
    next_process: i64,
    unsubmitted_ns: Option<i64>,
}

fn busy_columns() -> Columns<Interval> {
    Columns::<Interval>::new()
        .text("host", |row| Some(&row.device.host))
        .text("vendor", |row| row.device.vendor.as_deref())
        .int("device", |row| row.device.index)
        .rising("start_ns", |row| Some(row.start))
        .rising("end_ns", |row| Some(row.end))
        .int("duration_ns", |row| Some(row.end - row.start))
}

fn gap_columns() -> Columns<Interval> {
    busy_columns()
        .int("process", |row| Some(row.neighbours.as_ref()?.next_process))
        .text("previous_name", |row| {
            Some(&row.neighbours.as_ref()?.previous_name)
        })
        .text("next_name", |row| Some(&row.neighbours.as_ref()?.next_name))
        .int("unsubmitted_ns", |row| {
            row.neighbours.as_ref()?.unsubmitted_ns
        })
}

/// The times are Unix times already, so they need no offset.
fn frame(columns: &Columns<Interval>, rows: &[Interval]) -> PolarsResult<DataFrame> {
    let rows: Vec<_> = rows.iter().collect();
    columns.frame(&rows, UnixOffset(0))
}

/// The views without rows.
pub(super) fn empty() -> PolarsResult<[(&'static str, LazyFrame); 2]> {
    let [busy, gaps] = NAMES;
    Ok([
        (busy, frame(&busy_columns(), &[])?.lazy()),
        (gaps, frame(&gap_columns(), &[])?.lazy()),
    ])
}

/// A view that is being written.
struct ViewFile {
    columns: Columns<Interval>,
    rows: Vec<Interval>,
    writer: Writer<BufWriter<File>>,
    file: File,
}

impl ViewFile {
    fn new(columns: Columns<Interval>) -> PolarsResult<Self> {
        let file = tempfile::tempfile()?;
        let out = BufWriter::new(file.try_clone()?);
        let writer = Writer::new(out, frame(&columns, &[])?.schema(), &columns.delta)?;
        Ok(Self {
            columns,
            rows: Vec::new(),
            writer,
            file,
        })
    }

    fn flush_if_full(&mut self) -> PolarsResult<()> {
        if self.rows.len() >= GROUP_ROWS {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> PolarsResult<()> {
        self.writer.add(&frame(&self.columns, &self.rows)?)?;
        self.rows.clear();
        Ok(())
    }

    fn finish(mut self) -> PolarsResult<File> {
        self.flush()?;
        self.writer.finish()?;
        Ok(self.file)
    }
}

/// Writes the views, and returns their files in the order of [`NAMES`].
pub(super) fn write(reader: &Reader<'_>) -> Result<[File; 2], ReadError> {
    let mut busy = ViewFile::new(busy_columns())?;
    let mut gaps = ViewFile::new(gap_columns())?;
    for host in reader.hosts() {
        let mut pass = HostPass {
            host,
            sweep: Sweep::default(),
            names: Groups::default(),
        };
        let source = ("activity", host, &reader.selection);
        reader.scan(source, INTS, ["vendor", "short_name"], |chunk| {
            pass.push(chunk);
            pass.advance(chunk.horizon, &mut busy.rows, &mut gaps.rows);
            busy.flush_if_full()?;
            gaps.flush_if_full()?;
            Ok(())
        })?;
        pass.advance(i64::MAX, &mut busy.rows, &mut gaps.rows);
        pass.finish(&mut busy.rows);
    }
    Ok([busy.finish()?, gaps.finish()?])
}

/// The state of the pass over one host's work.
struct HostPass<'a> {
    host: &'a str,
    sweep: Sweep<Option<Arc<Device>>>,
    names: Groups<()>,
}

impl HostPass<'_> {
    fn push(&mut self, chunk: &Chunk<6, 2>) {
        let [process, device, start, end, tid, call_start] = &chunk.ints;
        let [vendor, name] = &chunk.texts;
        let unnamed = self.names.of(UNNAMED);
        let name = name.map(|name| self.names.of(name));
        for row in 0..chunk.rows {
            let Some(times) = start.get(row).zip(end.get(row)) else {
                continue;
            };
            let origin = Origin {
                name: name.get(row).unwrap_or(unnamed),
                process: process.get(row).unwrap_or(0),
                call: tid.get(row).zip(call_start.get(row)),
            };
            let device = (vendor.get(row), device.get(row));
            self.sweep.push(device, times, Lane::Compute, origin);
        }
    }

    /// Adds each gap up to `horizon`, and the busy time before it.
    fn advance(&mut self, horizon: i64, busy: &mut Vec<Interval>, gaps: &mut Vec<Interval>) {
        self.sweep.advance(
            horizon,
            |_, _, _, _| {},
            |track, _, gap| {
                let Some(gap) = gap else { return };
                busy.push(interval(self.host, track, gap.busy_since, gap.start));
                let neighbours = Some(Neighbours {
                    previous_name: self.names.name(gap.previous.name).clone(),
                    next_name: self.names.name(gap.next.name).clone(),
                    next_process: gap.next.process,
                    unsubmitted_ns: unsubmitted_ns(&gap),
                });
                gaps.push(Interval {
                    neighbours,
                    ..interval(self.host, track, gap.start, gap.end)
                });
            },
        );
    }

    /// Adds each device's last busy time, which no gap follows.
    fn finish(mut self, busy: &mut Vec<Interval>) {
        for track in &mut self.sweep.tracks {
            if let Some(timeline) = &track.timeline {
                let start = timeline.busy_since;
                let end = timeline.end();
                busy.push(interval(self.host, track, start, end));
            }
        }
    }
}

fn interval(host: &str, track: &mut Track<Option<Arc<Device>>>, start: i64, end: i64) -> Interval {
    let device = track.state.get_or_insert_with(|| {
        Arc::new(Device {
            host: host.to_owned(),
            vendor: track.vendor.clone(),
            index: track.device,
        })
    });
    Interval {
        device: device.clone(),
        start,
        end,
        neighbours: None,
    }
}
