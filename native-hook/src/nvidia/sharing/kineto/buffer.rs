//! One of Kineto's buffers, which the hook fills as CUPTI would: with times on Kineto's clock.

use std::ptr::{self, NonNull};

use monitor_vendor::cupti as ffi;
use monitor_wire::cupti::{Field, Kind};

use crate::nvidia::{activity, clock};

/// What Kineto has registered.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub(super) request: ffi::Request,
    pub(super) complete: ffi::Complete,
    /// Without one, it expects the wall clock.
    pub(super) clock: Option<ffi::Clock>,
}

pub(super) struct Buffer {
    client: Client,
    memory: NonNull<u8>,
    size: usize,
    /// The external correlation records. They go first: Kineto reads in one pass, and ties a kernel
    /// to its operator only if it has met that record. The hook's small buffers come in any order.
    correlations: Vec<u8>,
    records: Vec<u8>,
    /// Where the times lie in `records`.
    times: Vec<usize>,
    requested: Reading,
}

// SAFETY: it is plain memory, which is the hook's alone until it is handed back.
unsafe impl Send for Buffer {}

impl Buffer {
    /// There is none if Kineto has reached its limit.
    pub(super) fn request(client: Client) -> Option<Self> {
        let mut memory = ptr::null_mut();
        let mut size = 0;
        let mut max_records = 0;
        // SAFETY: the pointers are to locals.
        unsafe { (client.request)(&raw mut memory, &raw mut size, &raw mut max_records) };
        Some(Self {
            client,
            memory: NonNull::new(memory)?,
            size,
            correlations: Vec::new(),
            records: Vec::new(),
            times: Vec::new(),
            requested: Reading::take(client.clock),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length() == 0
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.length() + bytes <= self.size
    }

    fn length(&self) -> usize {
        self.correlations.len() + self.records.len()
    }

    pub(super) fn add(&mut self, kind: Option<Kind>, version: u32, record: &[u8]) {
        if !self.has_room(record.len()) {
            return;
        }
        if kind == Some(Kind::ExternalCorrelation) {
            self.correlations.extend(record);
            return;
        }
        let start = self.records.len();
        self.records.extend(record);
        let Some(kind) = kind else { return };
        let fits = |offset: &usize| offset + 8 <= record.len();
        for field in kind.fields().iter().filter(|field| field.is_time()) {
            self.times.extend(
                place(field, version)
                    .filter(fits)
                    .map(|offset| start + offset),
            );
        }
        // The hook frees these details if it collects the kind.
        if activity::is_collected(kind)
            && let Some(offset) = offset_of(kind, "overhead_data", version).filter(fits)
        {
            self.records[start + offset..][..8].fill(0);
        }
    }

    pub(super) fn hand_back(mut self) {
        let now = Reading::take(self.client.clock);
        for &offset in &self.times {
            if let Some(time) = self.records[offset..].first_chunk_mut() {
                *time = convert(u64::from_ne_bytes(*time), self.requested, now).to_ne_bytes();
            }
        }
        let memory = self.memory.as_ptr();
        // SAFETY: `add` has kept the length within the size that Kineto gave with this memory.
        unsafe {
            let middle = memory.add(self.correlations.len());
            ptr::copy_nonoverlapping(self.correlations.as_ptr(), memory, self.correlations.len());
            ptr::copy_nonoverlapping(self.records.as_ptr(), middle, self.records.len());
            (self.client.complete)(ptr::null_mut(), 0, memory, self.size, self.length());
        }
    }
}

/// Where a field lies in the classic record of this version.
pub(super) fn offset_of(kind: Kind, name: &str, version: u32) -> Option<usize> {
    place(
        kind.fields().iter().find(|field| field.name == name)?,
        version,
    )
}

fn place(field: &Field, version: u32) -> Option<usize> {
    let classic = field.classic.as_ref()?;
    (classic.since <= version).then_some(classic.offset.into())
}

/// CUPTI's clock and Kineto's at one moment. Kineto's counts the processor's cycles.
#[derive(Clone, Copy)]
struct Reading {
    cupti: u64,
    kineto: u64,
}

impl Reading {
    fn take(kineto_clock: Option<ffi::Clock>) -> Self {
        let attempt = || {
            let before = activity::cupti_now();
            let kineto = kineto_clock.map_or_else(clock::wall_ns, |clock| clock());
            let took = activity::cupti_now().saturating_sub(before);
            (took, before + took / 2, kineto)
        };
        // The thread may be preempted between two readings, so the tightest of a few is kept.
        let (_, cupti, kineto) = attempt().min(attempt()).min(attempt()).min(attempt());
        Self { cupti, kineto }
    }
}

/// A time on Kineto's clock, by the line through two readings. 0 means unknown, and stays.
fn convert(time: u64, earlier: Reading, later: Reading) -> u64 {
    if time == 0 {
        return 0;
    }
    let since = |time: u64, start: u64| i128::from(time) - i128::from(start);
    let ticks = since(time, earlier.cupti) * since(later.kineto, earlier.kineto)
        / since(later.cupti, earlier.cupti).max(1);
    (i128::from(earlier.kineto) + ticks) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_the_line_through_two_readings_and_zero_stays() {
        let reading = |cupti, kineto| Reading { cupti, kineto };
        let start = 1_800_000_000_000_000_000;
        let earlier = reading(start, 5000);
        let later = reading(start + 1000, 7500);
        let times = [start - 100, start + 2, start + 2000, 0];
        assert_eq!(
            times.map(|time| convert(time, earlier, later)),
            [4750, 5005, 10_000, 0]
        );
    }
}
