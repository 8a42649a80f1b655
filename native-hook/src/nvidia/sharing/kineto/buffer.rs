//! One of Kineto's buffers, which the hook fills as CUPTI would: with times on Kineto's clock.

use std::ptr::{self, NonNull};

use monitor_vendor::cupti as ffi;
use monitor_wire::cupti::{Field, Kind};

use crate::nvidia::{activity, clock};

/// A part in so many of a buffer may go to repeated records. Of 4 MiB that is several times the depth
/// of a GPU's queue.
const REPEATED_SHARE: usize = 16;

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
    correlations: Vec<Box<[u8]>>,
    correlation_bytes: usize,
    /// Whether it has nothing but what the buffer before it had too.
    is_empty: bool,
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
            correlation_bytes: 0,
            is_empty: true,
            records: Vec::new(),
            times: Vec::new(),
            requested: Reading::take(client.clock),
        })
    }

    /// Repeats the last correlation records of the buffer before, whose kernels may be yet to come.
    /// Kineto reads its buffers in the order of their addresses.
    pub(super) fn repeat(&mut self, earlier: Vec<Box<[u8]>>) {
        for record in earlier.into_iter().rev() {
            if self.correlation_bytes + record.len() > self.size / REPEATED_SHARE {
                break;
            }
            self.correlation_bytes += record.len();
            self.correlations.push(record);
        }
        self.correlations.reverse();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.length() + bytes <= self.size
    }

    fn length(&self) -> usize {
        self.correlation_bytes + self.records.len()
    }

    pub(super) fn add(&mut self, kind: Option<Kind>, version: u32, record: &[u8]) {
        if !self.has_room(record.len()) {
            return;
        }
        self.is_empty = false;
        if kind == Some(Kind::ExternalCorrelation) {
            self.correlation_bytes += record.len();
            self.correlations.push(record.into());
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

    /// Returns its correlation records.
    pub(super) fn hand_back(mut self) -> Vec<Box<[u8]>> {
        let now = Reading::take(self.client.clock);
        for &offset in &self.times {
            if let Some(time) = self.records[offset..].first_chunk_mut() {
                *time = convert(u64::from_ne_bytes(*time), self.requested, now).to_ne_bytes();
            }
        }
        let memory = self.memory.as_ptr();
        let correlations = self.correlations.concat();
        // SAFETY: `add` has kept the length within the size that Kineto gave with this memory.
        unsafe {
            let middle = memory.add(correlations.len());
            ptr::copy_nonoverlapping(correlations.as_ptr(), memory, correlations.len());
            ptr::copy_nonoverlapping(self.records.as_ptr(), middle, self.records.len());
            (self.client.complete)(ptr::null_mut(), 0, memory, self.size, self.length());
        }
        self.correlations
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
    fn a_buffer_starts_with_the_last_correlations_of_the_one_before() {
        static DELIVERED: std::sync::Mutex<Vec<u8>> = std::sync::Mutex::new(Vec::new());
        unsafe extern "C" fn request(memory: *mut *mut u8, size: *mut usize, _: *mut usize) {
            // SAFETY: the pointers are to the caller's locals.
            unsafe {
                *memory = vec![0; 32].leak().as_mut_ptr();
                *size = 32;
            }
        }
        unsafe extern "C" fn complete(
            _: *mut std::ffi::c_void,
            _: u32,
            memory: *mut u8,
            _: usize,
            valid: usize,
        ) {
            // SAFETY: it is the memory from above, with that many bytes written.
            let bytes = unsafe { std::slice::from_raw_parts(memory, valid) };
            *DELIVERED.lock().unwrap() = bytes.to_vec();
        }
        let client = Client {
            request,
            complete,
            clock: None,
        };
        let mut first = Buffer::request(client).unwrap();
        for id in 1..=3 {
            first.add(Some(Kind::ExternalCorrelation), 0, &[id]);
        }
        let mut second = Buffer::request(client).unwrap();
        second.repeat(first.hand_back());
        assert!(second.is_empty());
        second.add(None, 0, &[9]);
        second.add(Some(Kind::ExternalCorrelation), 0, &[4]);
        second.hand_back();
        assert_eq!(*DELIVERED.lock().unwrap(), [2, 3, 4, 9]);
    }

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
