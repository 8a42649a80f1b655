//! Sorts a group's collectives into classes that are alike. Ranks drift apart while they compute, so
//! the first collective of a step scatters far more than those that follow it at once.

use std::collections::BTreeMap;

use monitor_wire::collective::Operation;

use super::lateness::{Arrival, by_collective};

/// Fewer collectives than this say too little of what is usual among them.
const LEAST_MEMBERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// The order of magnitude of the time since the group's last collective, which the first lacks.
    pause: u32,
    kind: Option<(Operation, u64)>,
}

impl Class {
    fn of(arrival: &Arrival<'_>) -> Self {
        let usual = arrival.usual.1;
        let pause_ms = (usual.start_ns - usual.after_ns) / 1_000_000;
        let pause = match pause_ms.checked_ilog(4) {
            _ if usual.sequence == 1 => u32::MAX,
            Some(power) => power + 1,
            None => 0,
        };
        Self {
            pause,
            kind: Some((usual.operation, usual.bytes)),
        }
    }
}

/// The classes that have enough collectives, in order.
fn large(classes: &[Class]) -> Vec<Class> {
    let mut counts = BTreeMap::<Class, usize>::new();
    for class in classes {
        *counts.entry(*class).or_default() += 1;
    }
    counts.retain(|_, count| *count >= LEAST_MEMBERS);
    counts.into_keys().collect()
}

/// Splits arrivals that are in order of their numbers, and keeps that order in each class.
pub(super) fn split<'a>(arrivals: &[Arrival<'a>]) -> Vec<Vec<Arrival<'a>>> {
    let mut classes: Vec<_> = by_collective(arrivals)
        .map(|parts| Class::of(&parts[0]))
        .collect();
    let exact = large(&classes);
    for class in &mut classes {
        if exact.binary_search(class).is_err() {
            class.kind = None;
        }
    }
    let kept = large(&classes);
    let mut split = BTreeMap::<_, Vec<_>>::new();
    for (class, parts) in classes.iter().zip(by_collective(arrivals)) {
        // A rare collective is judged with those that follow the longest pause, and so scatter most.
        let index = kept
            .binary_search(class)
            .unwrap_or(kept.len().saturating_sub(1));
        split.entry(index).or_default().extend_from_slice(parts);
    }
    split.into_values().collect()
}
