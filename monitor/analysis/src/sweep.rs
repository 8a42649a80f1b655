//! Takes one host's device work through each device's timeline.

use monitor_core::timeline::{Gap, Lane, Timeline};

pub(crate) use super::groups::{Group, Groups, UNNAMED};
use crate::read::InOrder;

/// A piece of work, as the gap beside it names it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub(crate) name: Group,
    pub(crate) process: i64,
    /// The thread and the start of its call.
    pub(crate) call: Option<(i64, i64)>,
}

/// A piece of work in its place.
pub(crate) struct Piece {
    pub(crate) track: usize,
    pub(crate) lane: Lane,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) side: Side,
}

pub(crate) struct Track<T> {
    pub(crate) vendor: Option<String>,
    pub(crate) device: Option<i64>,
    pub(crate) timeline: Option<Timeline<Side>>,
    /// The caller's own sums.
    pub(crate) sums: T,
}

#[derive(Default)]
pub(crate) struct Sweep<T> {
    pending: InOrder<(u32, Lane, i64, Side)>,
    pub(crate) tracks: Vec<Track<T>>,
}

/// The part of a gap before the work that ended it was submitted.
pub(crate) fn unsubmitted_ns(gap: &Gap<Side>) -> Option<i64> {
    gap.next
        .call
        .map(|(_, start)| start.clamp(gap.start, gap.end) - gap.start)
}

impl<T: Default> Sweep<T> {
    #[inline]
    pub(crate) fn push(
        &mut self,
        (vendor, device): (Option<&str>, Option<i64>),
        (start, end): (i64, i64),
        lane: Lane,
        work: Side,
    ) {
        let known = self
            .tracks
            .iter()
            .position(|track| track.device == device && track.vendor.as_deref() == vendor);
        let track = known.unwrap_or_else(|| {
            self.tracks.push(Track {
                vendor: vendor.map(str::to_owned),
                device,
                timeline: None,
                sums: T::default(),
            });
            self.tracks.len() - 1
        });
        self.pending
            .push(start, (track as u32, lane, end.max(start), work));
    }

    /// Runs the timelines up to `horizon`. `each` gets every piece of work, and the gap that it ended.
    pub(crate) fn advance(
        &mut self,
        horizon: i64,
        mut shown: impl FnMut(&mut T, Lane, i64, i64),
        mut each: impl FnMut(&mut Track<T>, &Piece, Option<Gap<Side>>),
    ) {
        for (start, (track, lane, end, work)) in self.pending.take_until(horizon) {
            let piece = Piece {
                track: track as usize,
                lane,
                start,
                end,
                side: work,
            };
            let track = &mut self.tracks[piece.track];
            let timeline = track
                .timeline
                .get_or_insert_with(|| Timeline::new(start, work));
            let gap = timeline.add(start, end, lane, work, |lane, from, to| {
                shown(&mut track.sums, lane, from, to)
            });
            each(track, &piece, gap);
        }
    }
}
