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
    /// What each slot traces, and for a port event which port. They are numbered until a design names them.
    pub names: [(String, Option<String>); SLOTS],
}

#[derive(Default)]
struct Clock {
    now: u64,
    open: u8,
    starts: [u64; SLOTS],
    spans: Vec<Span>,
}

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
        slots(mask & !self.open).for_each(|slot| self.starts[usize::from(slot)] = self.now);
        self.open = mask;
    }
}

impl Stream {
    /// It stops after about `room` spans.
    pub(super) fn decode(
        source: Source,
        bytes: &[u8],
        room: usize,
        warn: &mut dyn FnMut(String),
    ) -> Option<Self> {
        if bytes.first() == Some(&EXECUTION_START) {
            warn(
                "it is in execution mode, whose format is not public; trace in event-time or event-PC mode"
                    .to_owned(),
            );
            return None;
        }
        let (mut clock, mut counts, mut faults) =
            (Clock::default(), BTreeMap::new(), BTreeMap::<_, u64>::new());
        let (mut last, mut synced, mut has_stop, mut has_start) = (None, 0, false, false);
        let mut fault = |text: &'static str| *faults.entry(text).or_default() += 1;
        for frame in frames::of(bytes) {
            if has_stop
                && !matches!(
                    frame,
                    Frame::Start {
                        is_restart: true,
                        ..
                    }
                )
            {
                fault("what follows its Stop frame is left out, since it may be of an earlier run");
                break;
            }
            if clock.spans.len() > room {
                fault("it repeats more events than are kept, and the rest is left out");
                break;
            }
            let (what, times) = if let Frame::Repeat(times) = frame {
                (last, u64::from(times))
            } else {
                (Some(frame), 1)
            };
            match what {
                Some(Frame::Events { delta: 0, .. }) if matches!(frame, Frame::Repeat(_)) => {
                    clock.now += times
                }
                Some(Frame::Events { mask, delta }) => (0..times).for_each(|_| {
                    clock.events(mask, u64::from(delta) + std::mem::take(&mut synced))
                }),
                Some(Frame::At { mask, pc }) => {
                    slots(mask).for_each(|slot| *counts.entry((slot, pc)).or_default() += times)
                }
                Some(Frame::Sync) => synced += times * SYNC_CYCLES,
                Some(Frame::Stop { idle }) => {
                    clock.close(u8::MAX, false);
                    (clock.now, has_stop) = (
                        clock.now - 1 + u64::from(idle) + std::mem::take(&mut synced),
                        true,
                    );
                }
                Some(Frame::Start { .. }) => {
                    if std::mem::replace(&mut has_start, true) {
                        fault("it starts again, and the cycles in between are unknown");
                    }
                    has_stop = false;
                }
                Some(Frame::Unknown(_)) => {
                    fault("a byte is no frame, and the rest of its word is left out")
                }
                Some(Frame::Cut) => {}
                Some(Frame::Repeat(_)) | None => fault("a Repeat frame has nothing to repeat"),
            }
            last = what.filter(|what| {
                matches!(what, Frame::Events { .. } | Frame::At { .. } | Frame::Sync)
            });
        }
        if !has_start {
            fault("it has no Start frame, so its cycles count from an unknown moment");
        }
        if !has_stop {
            fault(
                "it has no Stop frame, so it is incomplete, and spans that were open are cut at the last known cycle",
            );
            clock.close(u8::MAX, true);
        }
        for (text, times) in faults {
            warn(if times > 1 {
                format!("{text} ({times} times)")
            } else {
                text.to_owned()
            });
        }
        let cycles = if counts.is_empty() {
            clock.now.max(clock.spans.last().map_or(0, |span| span.end))
        } else {
            0
        };
        Some(Self {
            source,
            spans: clock.spans,
            counts,
            cycles,
            has_stop,
            names: std::array::from_fn(|slot| (format!("slot {slot}"), None)),
        })
    }
}
