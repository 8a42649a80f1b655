//! `busy` and `gaps`. In SQL they would sort all work in memory, so they are swept into unnamed files instead.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use monitor_core::ids::UnixOffset;
use monitor_core::timeline::Lane;
use polars::prelude::{IntoLazy, LazyFrame, PolarsResult};

use crate::analysis::sweep::{Groups, Side, Sweep, Track, UNNAMED, unsubmitted_ns};
use crate::columns::Columns;
use crate::parquet::Writer;
use crate::read::{ReadError, Reader};

pub(super) const NAMES: [&str; 2] = ["busy", "gaps"];
const GROUP_ROWS: usize = 1 << 16;

/// A host and a vendor.
type Place = Arc<(String, Option<String>)>;

struct Stretch {
    place: Place,
    device: Option<i64>,
    start: i64,
    end: i64,
    /// For a gap: the next work's process, the names on both sides, and the time before the next was submitted.
    sides: Option<(i64, [Arc<str>; 2], Option<i64>)>,
}

fn columns() -> [Columns<Stretch>; 2] {
    let busy = || {
        Columns::<Stretch>::new()
            .text("host", |row| Some(&row.place.0))
            .text("vendor", |row| row.place.1.as_deref())
            .int("device", |row| row.device)
            .rising("start_ns", |row| Some(row.start))
            .rising("end_ns", |row| Some(row.end))
            .int("duration_ns", |row| Some(row.end - row.start))
    };
    let gaps = busy()
        .int("process", |row| Some(row.sides.as_ref()?.0))
        .text("previous_name", |row| Some(&row.sides.as_ref()?.1[0]))
        .text("next_name", |row| Some(&row.sides.as_ref()?.1[1]))
        .int("unsubmitted_ns", |row| row.sides.as_ref()?.2);
    [busy(), gaps]
}

/// The views without rows.
pub(super) fn empty() -> PolarsResult<[(&'static str, LazyFrame); 2]> {
    let [busy, gaps] = columns().map(|columns| columns.frame(&[], UnixOffset(0)));
    Ok([(NAMES[0], busy?.lazy()), (NAMES[1], gaps?.lazy())])
}

struct Spool {
    columns: Columns<Stretch>,
    rows: Vec<Stretch>,
    writer: Writer<BufWriter<File>>,
    file: File,
}

impl Spool {
    fn new(columns: Columns<Stretch>) -> PolarsResult<Self> {
        let file = tempfile::tempfile()?;
        let writer = Writer::new(
            BufWriter::new(file.try_clone()?),
            columns.frame(&[], UnixOffset(0))?.schema(),
            &columns.delta,
        )?;
        Ok(Self {
            columns,
            rows: Vec::new(),
            writer,
            file,
        })
    }

    fn flush(&mut self) -> PolarsResult<()> {
        self.writer.add(
            &self
                .columns
                .frame(&self.rows.iter().collect::<Vec<_>>(), UnixOffset(0))?,
        )?;
        self.rows.clear();
        Ok(())
    }

    fn finish(mut self) -> PolarsResult<File> {
        self.flush()?;
        self.writer.finish()?;
        Ok(self.file)
    }
}

/// The files of [`NAMES`].
pub(super) fn spool(reader: &Reader<'_>) -> Result<[File; 2], ReadError> {
    let [busy, gaps] = columns().map(Spool::new);
    let mut spools = [busy?, gaps?];
    for host in reader.hosts() {
        let (mut sweep, mut names) = (Sweep::<Option<Place>>::default(), Groups::<()>::default());
        let stretch = |track: &mut Track<Option<Place>>, start, end, sides| {
            let place = track
                .sums
                .get_or_insert_with(|| Arc::new((host.to_owned(), track.vendor.clone())))
                .clone();
            Stretch {
                place,
                device: track.device,
                start,
                end,
                sides,
            }
        };
        let advance =
            |sweep: &mut Sweep<_>, names: &Groups<()>, [busy, gaps]: &mut [Spool; 2], horizon| {
                sweep.advance(
                    horizon,
                    |_, _, _, _| {},
                    |track, _, gap| {
                        let Some(gap) = gap else { return };
                        let sides = (
                            gap.next.process,
                            [gap.previous, gap.next].map(|side| names.name(side.name).clone()),
                            unsubmitted_ns(&gap),
                        );
                        busy.rows
                            .push(stretch(track, gap.busy_since, gap.start, None));
                        gaps.rows
                            .push(stretch(track, gap.start, gap.end, Some(sides)));
                    },
                )
            };
        let ints = [
            "process",
            "device",
            "start_ns",
            "end_ns",
            "tid",
            "call_start_ns",
        ];
        reader.scan(
            ("activity", host, &reader.selection),
            ints,
            ["vendor", "short_name"],
            |chunk| {
                let ([process, device, start, end, tid, call_start], [vendor, name]) =
                    (&chunk.ints, &chunk.texts);
                let (unnamed, name) = (names.of(UNNAMED), name.map(|name| names.of(name)));
                for (row, times) in
                    (0..chunk.rows).filter_map(|row| Some((row, start.get(row).zip(end.get(row))?)))
                {
                    let work = Side {
                        name: name.get(row).unwrap_or(unnamed),
                        process: process.get(row).unwrap_or(0),
                        call: tid.get(row).zip(call_start.get(row)),
                    };
                    sweep.push(
                        (vendor.get(row), device.get(row)),
                        times,
                        Lane::Compute,
                        work,
                    );
                }
                advance(&mut sweep, &names, &mut spools, chunk.horizon);
                Ok(spools
                    .iter_mut()
                    .filter(|spool| spool.rows.len() >= GROUP_ROWS)
                    .try_for_each(Spool::flush)?)
            },
        )?;
        advance(&mut sweep, &names, &mut spools, i64::MAX);
        for track in &mut sweep.tracks {
            let last = track
                .timeline
                .as_ref()
                .map(|timeline| (timeline.busy_since, timeline.end()));
            spools[0]
                .rows
                .extend(last.map(|(start, end)| stretch(track, start, end, None)));
        }
    }
    let [busy, gaps] = spools.map(Spool::finish);
    Ok([busy?, gaps?])
}
