//! The summary of a stream. The fields are the keys of `monitor aie --format json`.
#![expect(missing_docs, reason = "`docs/hardware.md` explains them")]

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
    let mut began = None;
    let mut all = Vec::new();
    for (cycle, _, kind) in markers {
        if kind == 0 {
            began.get_or_insert(cycle);
        } else if let Some(began) = began.take() {
            all.push(cycle - began);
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
        let mut counts = [0_u64; SLOTS];
        let mut active_cycles = [0_u64; SLOTS];
        for span in &stream.spans {
            counts[usize::from(span.slot)] += 1;
            active_cycles[usize::from(span.slot)] += span.end - span.start;
        }
        for ((slot, _), count) in &stream.counts {
            counts[usize::from(*slot)] += count;
        }
        let mut events = Vec::new();
        for (slot, (event, port)) in stream.names.iter().enumerate() {
            if event == "NONE" {
                continue;
            }
            let cycles = (stream.cycles > 0).then_some(active_cycles[slot]);
            events.push(Event {
                slot,
                event: event.clone(),
                port: port.clone(),
                count: counts[slot],
                cycles,
                share: cycles.map(|cycles| cycles as f64 / stream.cycles as f64),
            });
        }
        Self {
            module: stream.source.module.as_str(),
            tile_column: stream.source.column,
            tile_row: stream.source.row,
            cycles: stream.cycles,
            complete: stream.has_stop,
            invocations: invocations(stream),
            events,
        }
    }
}
