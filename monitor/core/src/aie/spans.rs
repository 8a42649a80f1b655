//! Turns a stream's frames into spans of cycles.

use std::collections::BTreeMap;

use super::frames::{self, EXECUTION_START, Frame};
use super::{SLOTS, Source};

const SYNC_CYCLES: u64 = 1 << 18;

/// A stretch in which a slot's event was active. `end` is the cycle after its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Span {
    pub slot: u8,
    pub start: u64,
    pub end: u64,
    /// It was open when the stream ended without a Stop, so it may have lasted longer.
    pub is_cut: bool,
}

/// What one module has traced.
#[derive(Debug)]
pub struct Stream {
    /// With the physical column.
    pub source: Source,
    /// In order of their ends.
    pub spans: Vec<Span>,
    /// In event-PC mode: how often each slot's event came at each program counter.
    pub counts: BTreeMap<(u8, u16), u64>,
    /// From its start to its Stop, or to the last known cycle.
    pub cycles: u64,
    /// Whether it is whole.
    pub has_stop: bool,
    /// What each slot traces, and for a port event which port. They are numbered until a design
    /// names them.
    pub names: [(String, Option<String>); SLOTS],
}

/// The current cycle, and the spans that are open or have ended by then.
#[derive(Default)]
struct Clock {
    now: u64,
    open: u8,
    starts: [u64; SLOTS],
    spans: Vec<Span>,
}

/// The slots whose bits are set.
fn slots(mut mask: u8) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let slot = (mask != 0).then(|| mask.trailing_zeros() as u8)?;
        mask &= mask - 1;
        Some(slot)
    })
}

impl Clock {
    #[inline]
    fn close(&mut self, mask: u8, is_cut: bool) {
        self.now += 1;
        for slot in slots(self.open & mask) {
            self.spans.push(Span {
                slot,
                start: self.starts[usize::from(slot)],
                end: self.now,
                is_cut,
            });
        }
        self.open &= !mask;
    }

    #[inline]
    fn events(&mut self, mask: u8, delta: u64) {
        self.close(if delta > 0 { u8::MAX } else { !mask }, false);
        self.now += delta;
        for slot in slots(mask & !self.open) {
            self.starts[usize::from(slot)] = self.now;
        }
        self.open = mask;
    }
}

/// The state of one stream between its frames.
#[derive(Default)]
struct Decoder {
    clock: Clock,
    counts: BTreeMap<(u8, u16), u64>,
    /// How often each warning has applied.
    faults: BTreeMap<&'static str, u64>,
    /// The frame that a Repeat would repeat.
    last: Option<Frame>,
    /// The cycles that Sync frames add to the next delta.
    synced: u64,
    has_start: bool,
    has_stop: bool,
}

impl Decoder {
    fn fault(&mut self, text: &'static str) {
        *self.faults.entry(text).or_default() += 1;
    }

    /// Takes frames until they end, or until there are more than `max_spans` spans.
    fn read(&mut self, bytes: &[u8], max_spans: usize) {
        for frame in frames::of(bytes) {
            if self.has_stop
                && !matches!(
                    frame,
                    Frame::Start {
                        is_restart: true,
                        ..
                    }
                )
            {
                self.fault(
                    "what follows its Stop frame is left out, since it may be of an earlier run",
                );
                break;
            }
            if self.clock.spans.len() > max_spans {
                self.fault("it repeats more events than are kept, and the rest is left out");
                break;
            }
            self.add(frame);
        }
        if !self.has_start {
            self.fault("it has no Start frame, so its cycles count from an unknown moment");
        }
        if !self.has_stop {
            self.fault(
                "it has no Stop frame, so it is incomplete, \
                 and spans that were open are cut at the last known cycle",
            );
            self.clock.close(u8::MAX, true);
        }
    }

    #[inline]
    fn add(&mut self, frame: Frame) {
        let (what, times) = match frame {
            Frame::Repeat(times) => (self.last, u64::from(times)),
            _ => (Some(frame), 1),
        };
        match what {
            Some(Frame::Events { delta: 0, .. }) if matches!(frame, Frame::Repeat(_)) => {
                self.clock.now += times;
            }
            Some(Frame::Events { mask, delta }) => {
                for _ in 0..times {
                    let synced = std::mem::take(&mut self.synced);
                    self.clock.events(mask, u64::from(delta) + synced);
                }
            }
            Some(Frame::At { mask, pc }) => {
                for slot in slots(mask) {
                    *self.counts.entry((slot, pc)).or_default() += times;
                }
            }
            Some(Frame::Sync) => self.synced += times * SYNC_CYCLES,
            Some(Frame::Stop { idle }) => {
                self.clock.close(u8::MAX, false);
                let synced = std::mem::take(&mut self.synced);
                self.clock.now = self.clock.now - 1 + u64::from(idle) + synced;
                self.has_stop = true;
            }
            Some(Frame::Start { .. }) => {
                if self.has_start {
                    self.fault("it starts again, and the cycles in between are unknown");
                }
                self.has_start = true;
                self.has_stop = false;
            }
            Some(Frame::Unknown(_)) => {
                self.fault("a byte is no frame, and the rest of its word is left out");
            }
            Some(Frame::Cut) => {}
            Some(Frame::Repeat(_)) | None => self.fault("a Repeat frame has nothing to repeat"),
        }
        self.last = what
            .filter(|what| matches!(what, Frame::Events { .. } | Frame::At { .. } | Frame::Sync));
    }
}

impl Stream {
    /// Decodes a stream's bytes. It stops after about `max_spans` spans.
    pub(super) fn decode(
        source: Source,
        bytes: &[u8],
        max_spans: usize,
        warn: &mut dyn FnMut(String),
    ) -> Option<Self> {
        if bytes.first() == Some(&EXECUTION_START) {
            warn(
                "it is in execution mode, whose format is not public; \
                 trace in event-time or event-PC mode"
                    .to_owned(),
            );
            return None;
        }
        let mut decoder = Decoder::default();
        decoder.read(bytes, max_spans);
        for (text, times) in decoder.faults {
            if times > 1 {
                warn(format!("{text} ({times} times)"));
            } else {
                warn(text.to_owned());
            }
        }
        let clock = decoder.clock;
        let cycles = if decoder.counts.is_empty() {
            clock.now.max(clock.spans.last().map_or(0, |span| span.end))
        } else {
            0
        };
        Some(Self {
            source,
            spans: clock.spans,
            counts: decoder.counts,
            cycles,
            has_stop: decoder.has_stop,
            names: std::array::from_fn(|slot| (format!("slot {slot}"), None)),
        })
    }
}
