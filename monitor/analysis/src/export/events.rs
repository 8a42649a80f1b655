//! The selected rows as the events of a timeline, for the formats that draw one.

use std::hash::BuildHasher;
use std::sync::Arc;

use monitor_core::telemetry::Measure;

use crate::analysis::sweep::UNNAMED;
use crate::read::{InOrder, Process, ReadError, Reader};

type Text = Option<Arc<str>>;

/// A vendor, and the host's index.
pub(super) type Device = (Text, Option<i64>);

/// What every event of a process has. A thread that is not known is none.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) process: i64,
    pub(super) tid: Option<i64>,
    pub(super) start: i64,
}

pub(super) struct Call<'a> {
    pub(super) place: Place,
    pub(super) end: Option<i64>,
    pub(super) id: Option<i64>,
    pub(super) api: &'a str,
    pub(super) category: &'a str,
    pub(super) error: Option<&'a str>,
    pub(super) stream: Option<i64>,
    pub(super) bytes: Option<i64>,
    pub(super) address: Option<i64>,
    pub(super) result: Option<i64>,
}

pub(super) struct Work {
    pub(super) place: Place,
    pub(super) end: i64,
    pub(super) id: Option<i64>,
    pub(super) device: Device,
    pub(super) stream: Option<i64>,
    pub(super) peer: Option<i64>,
    pub(super) bytes: Option<i64>,
    pub(super) grid: Option<[i64; 3]>,
    pub(super) block: Option<[i64; 3]>,
    pub(super) kind: Text,
    pub(super) category: Text,
    pub(super) name: Text,
    pub(super) label: Text,
    pub(super) range: Text,
    pub(super) direction: Text,
}

pub(super) struct Range {
    pub(super) place: Place,
    pub(super) end: Option<i64>,
    pub(super) name: Text,
}

/// Its times are those of its trace, plus a nanosecond for each cycle.
pub(super) struct TileSpan<'a> {
    pub(super) trace: (&'a str, i64),
    pub(super) module: &'a str,
    /// A column, a row and a slot.
    pub(super) place: [i64; 3],
    pub(super) event: &'a str,
    pub(super) times: (i64, i64),
}

/// What tells one series of samples from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Series {
    pub(super) device: Device,
    pub(super) process: Option<i64>,
    pub(super) metric: Arc<str>,
    pub(super) link: Option<i64>,
    pub(super) unit: Text,
}

impl Series {
    pub(super) fn measure(&self) -> Option<Measure> {
        Measure::named(&self.metric)
    }
}

/// A format. It gets one host after another, and of each the work and the ranges in order of start.
pub(super) trait Sink {
    /// Begins a host, whose devices have these names.
    fn host(&mut self, name: &str, devices: Vec<(Device, String)>) -> Result<(), ReadError>;
    fn call(&mut self, call: &Call<'_>) -> Result<(), ReadError>;
    fn work(&mut self, work: &Work) -> Result<(), ReadError>;
    fn range(&mut self, range: &Range) -> Result<(), ReadError>;
    fn sample(&mut self, series: &Series, time: i64, value: f64) -> Result<(), ReadError>;
    /// Returns false if the format has no place for it.
    fn tile_span(&mut self, _: &TileSpan<'_>) -> Result<bool, ReadError> {
        Ok(false)
    }
}

/// How many rows an export has had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exported {
    /// Of `calls`.
    pub calls: u64,
    /// Those of them that have no end, and so are instants.
    pub calls_without_end: u64,
    /// Of `activity`.
    pub work: u64,
    /// Further rows of `activity`, which have no times and so no place on a timeline.
    pub untimed_work: u64,
    /// Of `ranges`.
    pub ranges: u64,
    /// Of `metrics`.
    pub samples: u64,
    /// Of `aie_events`.
    pub tile_spans: u64,
}

pub(super) fn or_unnamed(text: Option<&Arc<str>>) -> &str {
    text.map_or(UNNAMED, |text| text)
}

/// A number for a call that, unlike its correlation id, no other process has. It fits an `i64`.
pub(super) fn link_id(process: i64, id: i64) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one((process, id)) >> 1
}

pub(super) fn describe(reader: &Reader<'_>, key: i64) -> Process {
    reader.processes.get(&key).cloned().unwrap_or_default()
}

pub(super) fn walk(reader: &Reader<'_>, sink: &mut impl Sink) -> Result<Exported, ReadError> {
    let mut counts = Exported::default();
    for host in reader.hosts() {
        let devices = reader
            .device_names(host)?
            .into_iter()
            .map(|((vendor, index), name)| ((vendor.map(Arc::from), index), name));
        sink.host(host, devices.collect())?;
        calls(reader, host, sink, &mut counts)?;
        work(reader, host, sink, &mut counts)?;
        ranges(reader, host, sink, &mut counts)?;
        samples(reader, host, sink, &mut counts)?;
        tile_spans(reader, host, sink, &mut counts)?;
    }
    Ok(counts)
}

fn calls(
    reader: &Reader<'_>,
    host: &str,
    sink: &mut impl Sink,
    counts: &mut Exported,
) -> Result<(), ReadError> {
    let ints = [
        "process",
        "tid",
        "start_ns",
        "end_ns",
        "correlation_id",
        "stream_handle",
        "bytes",
        "address",
        "result",
    ];
    reader.scan(
        ("calls", host, &reader.selection),
        ints,
        ["api", "category", "error"],
        |chunk| {
            for row in 0..chunk.rows {
                let [
                    Some(process),
                    tid,
                    Some(start),
                    end,
                    id,
                    stream,
                    bytes,
                    address,
                    result,
                ] = chunk.ints.each_ref().map(|column| column.get(row))
                else {
                    continue;
                };
                let [api, category, error] = chunk.texts.each_ref().map(|column| column.get(row));
                let (place, api, category) = (
                    Place {
                        process,
                        tid,
                        start,
                    },
                    api.unwrap_or(UNNAMED),
                    category.unwrap_or(UNNAMED),
                );
                sink.call(&Call {
                    place,
                    end,
                    id,
                    api,
                    category,
                    error,
                    stream,
                    bytes,
                    address,
                    result,
                })?;
                (counts.calls, counts.calls_without_end) = (
                    counts.calls + 1,
                    counts.calls_without_end + u64::from(end.is_none()),
                );
            }
            Ok(())
        },
    )
}

fn work(
    reader: &Reader<'_>,
    host: &str,
    sink: &mut impl Sink,
    counts: &mut Exported,
) -> Result<(), ReadError> {
    let ints = [
        "process",
        "tid",
        "start_ns",
        "end_ns",
        "correlation_id",
        "device",
        "stream",
        "peer_device",
        "bytes",
        "grid_x",
        "grid_y",
        "grid_z",
        "block_x",
        "block_y",
        "block_z",
    ];
    let texts = [
        "vendor",
        "kind",
        "category",
        "name",
        "label",
        "range",
        "copy_kind",
    ];
    let mut pending = InOrder::default();
    reader.scan(
        ("activity", host, &reader.selection),
        ints,
        texts,
        |chunk| {
            let texts = chunk
                .texts
                .each_ref()
                .map(|column| column.map(|text| Arc::<str>::from(text)));
            for row in 0..chunk.rows {
                let [
                    Some(process),
                    tid,
                    Some(start),
                    Some(end),
                    id,
                    device,
                    stream,
                    peer,
                    bytes,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                ] = chunk.ints.each_ref().map(|column| column.get(row))
                else {
                    counts.untimed_work += 1;
                    continue;
                };
                let [vendor, kind, category, name, label, range, direction] =
                    texts.each_ref().map(|column| column.get(row));
                let [grid, block] =
                    [(gx, gy, gz), (bx, by, bz)].map(|(x, y, z)| Some([x?, y?, z?]));
                let (place, device) = (
                    Place {
                        process,
                        tid,
                        start,
                    },
                    (vendor, device),
                );
                // Boxed, since what is pending gets sorted and moved.
                pending.push(
                    start,
                    Box::new(Work {
                        place,
                        end,
                        id,
                        device,
                        stream,
                        peer,
                        bytes,
                        grid,
                        block,
                        kind,
                        category,
                        name,
                        label,
                        range,
                        direction,
                    }),
                );
                counts.work += 1;
            }
            pending
                .take_until(chunk.horizon)
                .try_for_each(|(_, work)| sink.work(&work))
        },
    )?;
    pending
        .take_until(i64::MAX)
        .try_for_each(|(_, work)| sink.work(&work))
}

fn ranges(
    reader: &Reader<'_>,
    host: &str,
    sink: &mut impl Sink,
    counts: &mut Exported,
) -> Result<(), ReadError> {
    let mut pending = InOrder::default();
    reader.scan(
        ("ranges", host, &reader.selection),
        ["process", "tid", "start_ns", "end_ns"],
        ["name"],
        |chunk| {
            let name = chunk.texts[0].map(|text| Arc::<str>::from(text));
            for row in 0..chunk.rows {
                let [Some(process), tid, Some(start), end] =
                    chunk.ints.each_ref().map(|column| column.get(row))
                else {
                    continue;
                };
                pending.push(
                    start,
                    Range {
                        place: Place {
                            process,
                            tid,
                            start,
                        },
                        end,
                        name: name.get(row),
                    },
                );
                counts.ranges += 1;
            }
            pending
                .take_until(chunk.horizon)
                .try_for_each(|(_, range)| sink.range(&range))
        },
    )?;
    pending
        .take_until(i64::MAX)
        .try_for_each(|(_, range)| sink.range(&range))
}

fn samples(
    reader: &Reader<'_>,
    host: &str,
    sink: &mut impl Sink,
    counts: &mut Exported,
) -> Result<(), ReadError> {
    reader.scan(
        ("metrics", host, &reader.selection),
        ["time_ns", "device", "process", "link", "value"],
        ["vendor", "metric", "unit"],
        |chunk| {
            let ([time, device, process, link, value], texts) = (
                &chunk.ints,
                chunk
                    .texts
                    .each_ref()
                    .map(|column| column.map(|text| Arc::<str>::from(text))),
            );
            for row in 0..chunk.rows {
                // Those without a device are the monitor's own cost.
                let (Some(time), device @ Some(_), Some(value), [vendor, Some(metric), unit]) = (
                    time.get(row),
                    device.get(row),
                    value.float(row),
                    texts.each_ref().map(|column| column.get(row)),
                ) else {
                    continue;
                };
                sink.sample(
                    &Series {
                        device: (vendor, device),
                        process: process.get(row),
                        metric,
                        link: link.get(row),
                        unit,
                    },
                    time,
                    value,
                )?;
                counts.samples += 1;
            }
            Ok(())
        },
    )
}

fn tile_spans(
    reader: &Reader<'_>,
    host: &str,
    sink: &mut impl Sink,
    counts: &mut Exported,
) -> Result<(), ReadError> {
    let ints = [
        "time_ns",
        "tile_column",
        "tile_row",
        "slot",
        "start_cycle",
        "end_cycle",
    ];
    reader.scan(
        ("aie_events", host, &reader.selection),
        ints,
        ["trace", "module", "event"],
        |chunk| {
            for at in 0..chunk.rows {
                let [
                    Some(time),
                    Some(column),
                    Some(row),
                    Some(slot),
                    Some(start),
                    Some(end),
                ] = chunk.ints.each_ref().map(|column| column.get(at))
                else {
                    continue;
                };
                let [trace, module, event] = chunk
                    .texts
                    .each_ref()
                    .map(|column| column.get(at).unwrap_or(UNNAMED));
                let times = (time.saturating_add(start), time.saturating_add(end));
                counts.tile_spans += u64::from(sink.tile_span(&TileSpan {
                    trace: (trace, time),
                    module,
                    place: [column, row, slot],
                    event,
                    times,
                })?);
            }
            Ok(())
        },
    )
}
