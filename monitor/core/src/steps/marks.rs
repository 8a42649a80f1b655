//! The ranges with which a job marks its steps.

use std::collections::VecDeque;

/// The host may be this many steps ahead of the device.
const MAX_MARKS: usize = 4096;
const NAMES: [&str; 8] = [
    "step",
    "trainstep",
    "trainingstep",
    "globalstep",
    "profilerstep",
    "iter",
    "iteration",
    "trainingiteration",
];

/// Whether a range of this name is a step. Case, numbers, punctuation and NVTX's domain do not matter.
///
/// ```
/// use monitor_core::steps::is_step_name;
///
/// for name in ["step 12", "ProfilerStep#3", "iteration7", "app:train_step", "Step: 5/100"] {
///     assert!(is_step_name(name.as_bytes()), "{name}");
/// }
/// assert!(!is_step_name(b"Optimizer.step") && !is_step_name(b"steps_done"));
/// ```
pub fn is_step_name(name: &[u8]) -> bool {
    let is_listed = |part: &[u8]| {
        let letters = part.iter().filter(|it| it.is_ascii_alphabetic());
        let letters = letters.map(u8::to_ascii_lowercase);
        NAMES.iter().any(|name| name.bytes().eq(letters.clone()))
    };
    let after_domain = name.splitn(2, |byte| *byte == b':').nth(1);
    is_listed(name) || after_domain.is_some_and(|rest| !rest.starts_with(b":") && is_listed(rest))
}

#[derive(Debug)]
struct Mark {
    start: i64,
    end: Option<i64>,
    depth: u32,
}

/// The marks that work may still be launched in, in order.
#[derive(Debug, Default)]
pub(super) struct Marks(VecDeque<Mark>);

impl Marks {
    pub(super) fn begin(&mut self, start: i64, depth: u32) {
        if let Some(last) = self.0.back_mut() {
            // An iteration may have a range named `step` within it, around its optimizer.
            if start <= last.start || last.end.is_none() && depth > last.depth {
                return;
            }
            last.end.get_or_insert(start);
        }
        if self.0.len() >= MAX_MARKS {
            self.0.pop_front();
        }
        self.0.push_back(Mark {
            start,
            end: None,
            depth,
        });
    }

    /// Takes any range that has ended.
    #[inline]
    pub(super) fn end(&mut self, start: i64, end: i64) {
        if let Some(last) = self.0.back_mut().filter(|last| last.start == start) {
            last.end = Some(end);
        }
    }

    /// The start of the mark that was open at a time.
    #[inline]
    pub(super) fn around(&self, time: i64) -> Option<i64> {
        let later = self.0.partition_point(|mark| mark.start <= time);
        let mark = &self.0[later.checked_sub(1)?];
        mark.end.is_none_or(|end| time < end).then_some(mark.start)
    }

    /// Forgets the marks before the one that began at a time.
    pub(super) fn forget_before(&mut self, start: i64) {
        while self.0.front().is_some_and(|mark| mark.start < start) {
            self.0.pop_front();
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Mark>()
    }
}
