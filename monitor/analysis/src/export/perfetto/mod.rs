//! Perfetto's own trace format: a track for each thread, stream and counter, and flows from calls to their work.

mod proto;
mod stream;

use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use self::proto::{Event, Track};
use self::stream::{Kind, Stream};
use super::events::{
    self, Call, Device, Exported, Place, Range, Series, Sink, TileSpan, Work, link_id, or_unnamed,
};
use crate::read::{ReadError, Reader};

/// Above Linux's highest pid. Perfetto takes equal pids or tids for one, though their hosts or times differ.
const FIRST_SPARE_ID: i64 = 1 << 23;

/// Writes the selected rows as a trace.
pub fn to_perfetto(reader: &Reader<'_>, out: impl Write) -> Result<Exported, ReadError> {
    let mut trace = Trace {
        reader,
        stream: Stream::new(io::BufWriter::with_capacity(1 << 20, out))?,
        ids: Ids::default(),
        host: Host::default(),
    };
    let counts = events::walk(reader, &mut trace)?;
    trace.stream.flush()?;
    Ok(counts)
}

/// The pids and tids that have been given out.
#[derive(Default)]
struct Ids(FxHashSet<i64>);

impl Ids {
    /// The id itself, or a spare one if that is taken or unknown.
    fn claim(&mut self, id: Option<i64>) -> i64 {
        id.filter(|id| self.0.insert(*id)).unwrap_or_else(|| {
            let spare = FIRST_SPARE_ID + self.0.len() as i64;
            self.0.insert(spare);
            spare
        })
    }
}

/// Tracks side by side, each with the ends of the slices that are open on it, the outermost first.
type Lanes = Vec<(u64, Vec<i64>)>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Row {
    Stream(Device, Option<i64>),
    Ranges(Option<i64>),
}

/// The tracks of the host that is being written.
#[derive(Default)]
struct Host {
    name: String,
    device_names: FxHashMap<Device, String>,
    /// The track, the true pid, and the pid in the trace.
    processes: FxHashMap<i64, (u64, Option<i64>, i64)>,
    threads: FxHashMap<(i64, Option<i64>), u64>,
    lanes: FxHashMap<(i64, Row), Lanes>,
    devices: FxHashMap<Device, u64>,
    counters: FxHashMap<Series, u64>,
    /// The NPU trace that is being written and its track, and the tracks below that.
    npu_trace: ((String, i64), u64),
    slots: FxHashMap<(String, [i64; 3]), u64>,
}

struct Trace<'a, W> {
    reader: &'a Reader<'a>,
    stream: Stream<W>,
    ids: Ids,
    host: Host,
}

fn label(number: Option<i64>) -> String {
    number.map_or_else(|| "?".to_owned(), |number| number.to_string())
}

impl<W: Write> Trace<'_, W> {
    fn process(&mut self, key: i64) -> io::Result<(u64, Option<i64>, i64)> {
        if let Some(known) = self.host.processes.get(&key) {
            return Ok(*known);
        }
        let process = events::describe(self.reader, key);
        let (pid, rank) = (
            self.ids.claim(process.pid),
            process
                .rank
                .map(|rank| format!("rank {rank}, "))
                .unwrap_or_default(),
        );
        let command: String = process
            .command
            .unwrap_or_default()
            .chars()
            .take(80)
            .collect();
        let name = format!(
            "{command} ({rank}pid {} on {})",
            label(process.pid),
            self.host.name
        );
        let track = self.stream.track(Track {
            process: Some(proto::Process {
                pid: pid as i32,
                name,
            }),
            ..Track::default()
        })?;
        Ok(*self
            .host
            .processes
            .entry(key)
            .or_insert((track, process.pid, pid)))
    }

    fn thread(&mut self, Place { process, tid, .. }: Place) -> io::Result<u64> {
        if let Some(track) = self.host.threads.get(&(process, tid)) {
            return Ok(*track);
        }
        let (_, true_pid, pid) = self.process(process)?;
        let thread = proto::Thread {
            pid: pid as i32,
            tid: if tid == true_pid {
                pid
            } else {
                self.ids.claim(tid)
            },
            name: format!("Calls of thread {}", label(tid)),
        };
        let track = self.stream.track(Track {
            thread: Some(thread),
            ..Track::default()
        })?;
        Ok(*self.host.threads.entry((process, tid)).or_insert(track))
    }

    /// The first of a row's tracks on which a slice is not drawn inside one that it merely overlaps.
    fn lane(&mut self, process: i64, row: &Row, (start, end): (i64, i64)) -> io::Result<u64> {
        let (parent, may_nest) = (self.process(process)?.0, matches!(row, Row::Ranges(_)));
        let lanes = self.host.lanes.entry((process, row.clone())).or_default();
        for (track, open) in lanes.iter_mut() {
            open.retain(|open| *open > start);
            if open.last().is_none_or(|outer| may_nest && end <= *outer) {
                open.push(end);
                return Ok(*track);
            }
        }
        let name = match *row {
            Row::Stream((_, device), stream) => {
                format!("GPU {} stream {}", label(device), label(stream))
            }
            Row::Ranges(tid) => format!("Ranges of thread {}", label(tid)),
        };
        // Tracks of one name would be merged into one.
        let name = if lanes.is_empty() {
            name
        } else {
            format!("{name} (overlap {})", lanes.len())
        };
        let track = self.stream.track(Track {
            name: Some(name),
            parent: Some(parent),
            ..Track::default()
        })?;
        lanes.push((track, vec![end]));
        Ok(track)
    }

    fn counter(&mut self, series: &Series) -> io::Result<u64> {
        if let Some(track) = self.host.counters.get(series) {
            return Ok(*track);
        }
        let index = label(series.device.1);
        let parent = match (series.process, self.host.devices.get(&series.device)) {
            (Some(process), _) => self.process(process)?.0,
            (_, Some(track)) => *track,
            _ => {
                let model = self
                    .host
                    .device_names
                    .get(&series.device)
                    .map_or_else(|| or_unnamed(series.device.0.as_ref()), String::as_str);
                let name = Some(format!("{} GPU {index} ({model})", self.host.name));
                let track = self.stream.track(Track {
                    name,
                    child_order: Some(proto::ORDER_BY_NAME),
                    ..Track::default()
                })?;
                *self
                    .host
                    .devices
                    .entry(series.device.clone())
                    .or_insert(track)
            }
        };
        let title = series
            .measure()
            .map_or(&*series.metric, |measure| measure.about().title);
        let name = format!(
            "GPU [{index}] {title}{}",
            series
                .link
                .map(|link| format!(" [{link:02}]"))
                .unwrap_or_default()
        );
        let counter = match series.unit.as_deref() {
            Some("bytes") => proto::Counter {
                unit: Some(proto::UNIT_BYTES),
                unit_name: None,
            },
            other => proto::Counter {
                unit: None,
                unit_name: other.map(str::to_owned),
            },
        };
        let track = self.stream.track(Track {
            name: Some(name),
            parent: Some(parent),
            counter: Some(counter),
            ..Track::default()
        })?;
        Ok(*self.host.counters.entry(series.clone()).or_insert(track))
    }

    fn named(&mut self, track: u64, category: &str, name: &str) -> Event {
        Event {
            track,
            category: Some(self.stream.text(Kind::Category, category)),
            name: Some(self.stream.text(Kind::Name, name)),
            ..Event::default()
        }
    }
}

impl<W: Write> Sink for Trace<'_, W> {
    fn host(&mut self, name: &str, devices: Vec<(Device, String)>) -> Result<(), ReadError> {
        self.host = Host {
            name: name.to_owned(),
            device_names: devices.into_iter().collect(),
            ..Host::default()
        };
        Ok(())
    }

    fn call(&mut self, call: &Call<'_>) -> Result<(), ReadError> {
        let track = self.thread(call.place)?;
        let numbers = [
            ("correlation_id", call.id),
            ("bytes", call.bytes),
            ("result", call.result.filter(|result| *result != 0)),
        ];
        let annotations = self.stream.annotations(
            &[("error", call.error)],
            &numbers,
            &[("stream", call.stream), ("address", call.address)],
        );
        let flow = call
            .id
            .filter(|_| ["launch", "copy", "memset"].contains(&call.category))
            .map(|id| link_id(call.place.process, id));
        let event = Event {
            annotations,
            flow,
            ..self.named(track, "call", call.api)
        };
        Ok(self.stream.slice(call.place.start, call.end, event)?)
    }

    fn work(&mut self, work: &Work) -> Result<(), ReadError> {
        let track = self.lane(
            work.place.process,
            &Row::Stream(work.device.clone(), work.stream),
            (work.place.start, work.end),
        )?;
        let [grid, block] =
            [work.grid, work.block].map(|size| size.map(|[x, y, z]| format!("{x}, {y}, {z}")));
        let label = monitor_core::name::without_memory(or_unnamed(work.label.as_ref()));
        let full = work.name.as_deref().filter(|name| *name != label);
        let texts = [
            ("name", full),
            ("range", work.range.as_deref()),
            ("grid", grid.as_deref()),
            ("block", block.as_deref()),
        ];
        let annotations = self.stream.annotations(
            &texts,
            &[
                ("correlation_id", work.id),
                ("bytes", work.bytes),
                ("peer_device", work.peer),
            ],
            &[],
        );
        // A flow has one head, so that of a call with several pieces of work runs on from one to the next.
        let flow = work.id.map(|id| link_id(work.place.process, id));
        let event = Event {
            annotations,
            flow,
            ..self.named(track, or_unnamed(work.category.as_ref()), label)
        };
        Ok(self.stream.slice(work.place.start, Some(work.end), event)?)
    }

    fn range(&mut self, range: &Range) -> Result<(), ReadError> {
        let Place {
            process,
            tid,
            start,
        } = range.place;
        let track = self.lane(
            process,
            &Row::Ranges(tid),
            (start, range.end.unwrap_or(i64::MAX)),
        )?;
        // One that never ends is drawn as such.
        let event = Event {
            kind: proto::SLICE_BEGIN,
            ..self.named(track, "range", or_unnamed(range.name.as_ref()))
        };
        Ok(if range.end.is_some() {
            self.stream.slice(start, range.end, event)
        } else {
            self.stream.event(start, event)
        }?)
    }

    fn tile_span(&mut self, span: &TileSpan<'_>) -> Result<bool, ReadError> {
        let ((name, time), _) = &self.host.npu_trace;
        if (name.as_str(), *time) != span.trace {
            let name = Some(format!(
                "{} NPU trace {} (1 ns is 1 cycle)",
                self.host.name, span.trace.0
            ));
            let track = self.stream.track(Track {
                name,
                child_order: Some(proto::ORDER_BY_NAME),
                ..Track::default()
            })?;
            (self.host.npu_trace, self.host.slots) = (
                ((span.trace.0.to_owned(), span.trace.1), track),
                FxHashMap::default(),
            );
        }
        let (key, [column, row, slot]) = ((span.module.to_owned(), span.place), span.place);
        let track = if let Some(track) = self.host.slots.get(&key) {
            *track
        } else {
            let name = Some(format!(
                "Column {column}, row {row}, {} {slot}: {}",
                span.module, span.event
            ));
            let track = self.stream.track(Track {
                name,
                parent: Some(self.host.npu_trace.1),
                ..Track::default()
            })?;
            *self.host.slots.entry(key).or_insert(track)
        };
        let event = self.named(track, "aie", span.event);
        self.stream.slice(span.times.0, Some(span.times.1), event)?;
        Ok(true)
    }

    fn sample(&mut self, series: &Series, time: i64, value: f64) -> Result<(), ReadError> {
        let track = self.counter(series)?;
        Ok(self.stream.event(
            time,
            Event {
                kind: proto::COUNTER,
                track,
                value: Some(value),
                ..Event::default()
            },
        )?)
    }
}
