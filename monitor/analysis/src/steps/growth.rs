//! Compares what steps spend their time on, and names what grew.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use monitor_core::name::LABEL_WIDTH;

use crate::python::Line;
use crate::report::{Growth, SourceLine, StepCause};
use crate::text::elide;

/// What time is spent on. It has no line, so that it stays the same when a file is edited.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    cause: StepCause,
    name: Option<Arc<str>>,
    /// Whether it is the call that launches a kernel or a copy, and not that work itself.
    is_launch: bool,
}

/// Where in the program that happens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Line(Line),
    NextLine(Line),
    Range(Arc<str>),
}

/// The nanoseconds of one step, or the means of several.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    duration_ns: i64,
    times: BTreeMap<Key, i64>,
    places: BTreeMap<(Key, Place), i64>,
}

impl Key {
    pub(super) fn new(cause: StepCause, name: &Arc<str>) -> Self {
        Self {
            name: Some(name.clone()),
            ..Self::unnamed(cause)
        }
    }

    pub(super) fn unnamed(cause: StepCause) -> Self {
        Self {
            cause,
            name: None,
            is_launch: false,
        }
    }

    pub(super) fn of_launch(cause: StepCause, name: &Arc<str>) -> Self {
        Self {
            is_launch: true,
            ..Self::new(cause, name)
        }
    }
}

fn add_to<K: Ord>(sums: &mut BTreeMap<K, i64>, key: K, ns: i64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(ns);
}

impl Usage {
    pub(super) fn of_step(duration_ns: i64) -> Self {
        Self {
            duration_ns,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, key: Key, ns: i64, places: impl IntoIterator<Item = Place>) {
        if ns > 0 {
            for place in places {
                self.note(key.clone(), place, ns);
            }
            add_to(&mut self.times, key, ns);
        }
    }

    /// Gives a place to time that has been added.
    pub(super) fn note(&mut self, key: Key, place: Place, ns: i64) {
        add_to(&mut self.places, (key, place), ns);
    }

    pub(super) fn mean<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let count = all.clone().count().max(1) as i64;
        let mut mean = Self::default();
        for usage in all {
            mean.duration_ns += usage.duration_ns / count;
            for (key, ns) in &usage.times {
                add_to(&mut mean.times, key.clone(), ns / count);
            }
            for (key, ns) in &usage.places {
                add_to(&mut mean.places, key.clone(), ns / count);
            }
        }
        mean
    }

    /// The cause that has at least half of the growth, with the name that has a third of that.
    pub(crate) fn grown_since(&self, usual: &Self) -> Option<Key> {
        let mut by_key = self.times.clone();
        for (key, ns) in &usual.times {
            add_to(&mut by_key, key.clone(), -ns);
        }
        // A launch is slow for some other reason if the kernel runs in every step.
        by_key.retain(|key, _| {
            let kernel = Key {
                cause: StepCause::Kernel,
                is_launch: false,
                ..key.clone()
            };
            !(key.is_launch && usual.times.contains_key(&kernel))
        });
        let mut by_cause = BTreeMap::new();
        for (key, ns) in &by_key {
            add_to(&mut by_cause, key.cause, *ns);
        }
        let (cause, cause_ns) = by_cause.into_iter().max_by_key(|(_, ns)| *ns)?;
        let is_most = cause_ns > 0 && cause_ns >= (self.duration_ns - usual.duration_ns) / 2;
        if usual.times.is_empty() || cause == StepCause::Unknown || !is_most {
            return None;
        }
        let own = by_key.into_iter().filter(|(key, _)| key.cause == cause);
        let (key, key_ns) = own.max_by_key(|(_, ns)| *ns)?;
        Some(if key_ns >= cause_ns / 3 {
            key
        } else {
            Key::unnamed(cause)
        })
    }

    /// Puts the result of [`Self::grown_since`] into words, with the places where it grew most.
    pub(crate) fn describe(&self, key: Option<Key>, usual: &Self) -> Growth {
        let key = key.unwrap_or(Key::unnamed(StepCause::Unknown));
        let grown = |now: &i64, then: Option<&i64>| now - then.unwrap_or(&0);
        let mut places = Vec::new();
        for (at, ns) in self.places.iter().filter(|((its, _), _)| *its == key) {
            places.push((grown(ns, usual.places.get(at)), &at.1));
        }
        places.sort();
        let key_ns = self
            .times
            .get(&key)
            .map_or(0, |ns| grown(ns, usual.times.get(&key)));
        let mut growth = Growth {
            cause: key.cause,
            name: key.name.as_deref().map(str::to_owned),
            line: None,
            range: None,
            next_line: None,
            text: String::new(),
            is_in_launch: key.is_launch,
        };
        for (ns, place) in places {
            // Samples see only some of the host's time, so their lines have no share to reach.
            let is_sampled = key.cause == StepCause::Host && ns > 0;
            let is_much = ns >= key_ns / 3;
            match place {
                Place::Line(line) if is_much || is_sampled => growth.line = Some((&**line).into()),
                Place::NextLine(line) if is_much => growth.next_line = Some((&**line).into()),
                Place::Range(name) if is_much => growth.range = Some(name.to_string()),
                _ => {}
            }
        }
        growth.text = in_words(&growth);
        growth
    }
}

fn in_words(growth: &Growth) -> String {
    let name = growth.name.as_deref().map(|name| elide(name, LABEL_WIDTH));
    let short = |line: &SourceLine| elide(&line.short, 2 * LABEL_WIDTH);
    let mut text = match (growth.cause, &name) {
        (StepCause::Kernel, Some(name)) => format!("in the kernel `{name}`"),
        (StepCause::Kernel, None) => "in many kernels".to_owned(),
        (StepCause::Copy, Some(name)) => format!("in a copy ({name})"),
        (StepCause::Copy, None) => "in copies".to_owned(),
        (StepCause::OtherRank, Some(name)) => format!("waiting for another rank, in `{name}`"),
        (StepCause::OtherRank, None) => "waiting for other ranks".to_owned(),
        (StepCause::Sync, Some(name)) => format!("in synchronisation ({name})"),
        (StepCause::Sync, None) => "in synchronisation".to_owned(),
        (StepCause::Allocation, Some(name)) => format!("in allocation ({name})"),
        (StepCause::Allocation, None) => "in allocation".to_owned(),
        (StepCause::Load, Some(name)) if growth.is_in_launch => {
            format!("in the first load of the kernel `{name}`")
        }
        (StepCause::Load, Some(name)) => format!("in a load of code ({name})"),
        (StepCause::Load, None) => "in loads of code".to_owned(),
        (StepCause::GarbageCollection, _) => "in garbage collection".to_owned(),
        (StepCause::Host, Some(_)) => "on the host".to_owned(),
        (StepCause::Host, None) => "on the host, at many places".to_owned(),
        (StepCause::Unknown, _) => "for an unknown reason".to_owned(),
    };
    if let Some(range) = &growth.range {
        let _ = write!(text, ", in `{}`", elide(range, LABEL_WIDTH));
    }
    let is_unplaced = growth.cause == StepCause::Host && growth.range.is_none();
    let _ = match (&growth.line, &growth.next_line, name) {
        (Some(line), ..) => write!(text, ", at {}", short(line)),
        (None, Some(line), _) => write!(text, ", before {}", short(line)),
        (None, None, Some(name)) if is_unplaced => write!(text, ", before it launched `{name}`"),
        _ => Ok(()),
    };
    text
}
