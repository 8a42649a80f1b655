//! What a stream comes to. The fields are the keys of `monitor aie --format json`.
#![expect(missing_docs, reason = "`docs/npu.md` explains them")]

use serde::Serialize;

use super::{SLOTS, Stream};

#[derive(Debug, Serialize)]
pub struct Tile {
    pub module: &'static str,
    pub tile_column: u8,
    pub tile_row: u8,
    pub cycles: u64,
    pub complete: bool,
    pub invocations: Option<Invocations>,
    pub events: Vec<Event>,
}

#[derive(Debug, Serialize)]
pub struct Invocations {
    pub count: usize,
    pub first_cycles: u64,
    pub min_cycles: u64,
    pub mean_cycles: f64,
    pub max_cycles: u64,
}

#[derive(Debug, Serialize)]
pub struct Event {
    pub slot: usize,
    pub event: String,
    pub port: Option<String>,
    pub count: u64,
    pub cycles: Option<u64>,
    pub share: Option<f64>,
}

/// A kernel runs from `event0()` to the next `event1()`. Surplus markers are passed over.
fn invocations(stream: &Stream) -> Option<Invocations> {
    let kinds = stream.names.each_ref().map(|(name, _)| {
        ["INSTR_EVENT_0", "INSTR_EVENT_1"]
            .iter()
            .position(|marker| marker == name)
    });
    let mut markers: Vec<_> = stream
        .spans
        .iter()
        .filter_map(|span| Some((span.start, span.slot, kinds[usize::from(span.slot)]?)))
        .collect();
    markers.sort_unstable();
    let (mut began, mut all) = (None, Vec::new());
    for (cycle, _, kind) in markers {
        if kind == 0 {
            began.get_or_insert(cycle);
        } else {
            all.extend(began.take().map(|began| cycle - began));
        }
    }
    Some(Invocations {
        count: all.len(),
        first_cycles: *all.first()?,
        min_cycles: *all.iter().min()?,
        mean_cycles: all.iter().sum::<u64>() as f64 / all.len() as f64,
        max_cycles: *all.iter().max()?,
    })
}

impl Tile {
    pub fn of(stream: &Stream) -> Self {
        let mut sums = [(0, 0); SLOTS];
        let spans = stream
            .spans
            .iter()
            .map(|span| (span.slot, 1, span.end - span.start));
        for (slot, count, cycles) in spans.chain(
            stream
                .counts
                .iter()
                .map(|((slot, _), count)| (*slot, *count, 0)),
        ) {
            let sum = &mut sums[usize::from(slot)];
            *sum = (sum.0 + count, sum.1 + cycles);
        }
        let event =
            |(slot, ((event, port), (count, cycles))): (usize, ((String, _), (u64, u64)))| {
                let cycles = (stream.cycles > 0).then_some(cycles);
                Event {
                    slot,
                    event,
                    port,
                    count,
                    cycles,
                    share: cycles.map(|cycles| cycles as f64 / stream.cycles as f64),
                }
            };
        Self {
            module: stream.source.module.as_str(),
            tile_column: stream.source.column,
            tile_row: stream.source.row,
            cycles: stream.cycles,
            complete: stream.has_stop,
            invocations: invocations(stream),
            events: stream
                .names
                .clone()
                .into_iter()
                .zip(sums)
                .enumerate()
                .map(event)
                .filter(|event| event.event != "NONE")
                .collect(),
        }
    }
}
