//! The released methods that are generic or belong to a trait. They have no path of their own, so
//! they are called.
#![allow(dead_code, reason = "these functions only have to compile")]

use monitor_core::telemetry::{Measure, Reading};
use monitor_core::timeline::{Gap, Lane, Timeline, Totals};
use monitor_ebpf::{CallEvent, Recipe};
use monitor_frames::Recorder;
use monitor_wire::record::{Binding, Record};
use monitor_wire::ring::{Reader, RingError, Writer};

fn read_arguments(recipe: &Recipe, event: &mut CallEvent) {
    recipe.apply(event, |_operand| None);
}

fn push(binding: &Binding, writer: &Writer) -> bool {
    let _: u16 = <Binding as Record>::TAG;
    Record::push(binding, writer, &[])
}

fn drain(reader: &mut Reader) -> Result<u64, RingError> {
    reader.drain(|_tag: u16, _bytes: &[u8]| {})?;
    reader.drain_last(|_tag: u16, _bytes: &[u8]| {})
}

fn reading(measure: Measure) -> Reading {
    Reading::new(measure, 1_u64)
}

fn sweep(mut timeline: Timeline<u64>, lane: Lane) -> Totals {
    let _: Option<Gap<u64>> = timeline.add(0, 1, lane, 7, |_lane, _start, _end| {});
    timeline.finish(|_lane, _start, _end| {})
}

fn listen(recorder: &mut Recorder) {
    recorder.on_settled(|_process, _count: u64| {});
}
