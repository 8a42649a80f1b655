//! What changed from one recording or window to another. The fields are the keys of `monitor diff --json`.
#![expect(missing_docs, reason = "`docs/report.md` explains them")]

use std::collections::{BTreeMap, BTreeSet};

use monitor_core::name::{Name, shorten};
use monitor_core::spread::Spread;
use serde::Serialize;

use super::groups::{Groups, UNNAMED};
use super::report::Durations;
use crate::read::{ReadError, Reader, hull};

/// One side.
#[derive(Debug, Default, Serialize)]
pub struct Profile {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Pieces of work that have a duration.
    pub count: u64,
    pub from_graphs: u64,
    pub total_ns: i64,
    /// Pieces of work that were lost or have no duration, and losses of work of unknown size.
    pub missing: u64,
    pub losses_of_unknown_size: u64,
    /// By full name, since another instance of a template is another kernel.
    #[serde(skip)]
    work: BTreeMap<String, Durations>,
}

#[derive(Clone, Copy, Debug, Serialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    New,
    Gone,
    Slower,
    Faster,
    MoreFrequent,
    LessFrequent,
}

#[derive(Debug, Serialize)]
pub struct Changed {
    pub name: String,
    pub short_name: String,
    pub label: String,
    pub class: &'static str,
    pub changes: Vec<Change>,
    pub before: Option<Durations>,
    pub after: Option<Durations>,
    pub mean_percent: Option<f64>,
    pub count_percent: Option<f64>,
    /// The device time that it adds, at the first side's length if counts are rates.
    pub added_ns: i64,
}

#[derive(Debug, Serialize)]
pub struct Diff {
    pub before: Profile,
    pub after: Profile,
    /// Whether counts and totals are compared for each second, as windows of different lengths need.
    pub as_rates: bool,
    pub total_percent: Option<f64>,
    /// What adds or saves most comes first.
    pub kernels: Vec<Changed>,
    pub unchanged: usize,
}

impl Profile {
    pub fn of(reader: &Reader<'_>) -> Result<Self, ReadError> {
        let (mut names, mut profile, mut span) =
            (Groups::<Spread>::default(), Self::default(), None);
        for host in reader.hosts() {
            reader.scan(
                ("activity", host, &reader.selection),
                ["start_ns", "end_ns", "graph_id"],
                ["name"],
                |chunk| {
                    let [start, end, graph] = &chunk.ints;
                    let unnamed = names.of(UNNAMED);
                    let name = chunk.texts[0].map(|name| names.of(name));
                    for row in 0..chunk.rows {
                        let Some(times) = start.get(row).zip(end.get(row)) else {
                            profile.missing += 1;
                            continue;
                        };
                        span = Some(span.map_or(times, |span| hull(span, times)));
                        profile.from_graphs += u64::from(graph.get(row).is_some());
                        names[name.get(row).unwrap_or(unnamed)]
                            .add(times.1.saturating_sub(times.0));
                    }
                    Ok(())
                },
            )?;
            reader.scan(
                ("losses", host, &reader.selection),
                ["count"],
                ["stage", "reason"],
                |chunk| {
                    let [stage, reason] = &chunk.texts;
                    // The probes bring no device times.
                    let is_of_work = |row: &usize| {
                        stage.get(*row) != Some("probes")
                            && !reason.get(*row).is_some_and(|reason| {
                                ["range", "calls", "samples"]
                                    .iter()
                                    .any(|other| reason.contains(other))
                            })
                    };
                    for row in (0..chunk.rows).filter(is_of_work) {
                        match chunk.ints[0].get(row) {
                            Some(count) => {
                                profile.missing = profile.missing.saturating_add_signed(count)
                            }
                            None => profile.losses_of_unknown_size += 1,
                        }
                    }
                    Ok(())
                },
            )?;
        }
        (profile.start_ns, profile.end_ns) = span.unwrap_or_default();
        for (name, spread) in names.iter().filter(|(_, spread)| spread.count() > 0) {
            (profile.count, profile.total_ns) = (
                profile.count + spread.count(),
                profile.total_ns.saturating_add(spread.total()),
            );
            profile.work.insert(name.to_owned(), spread.into());
        }
        Ok(profile)
    }
}

fn percent(before: f64, after: f64) -> Option<f64> {
    Some(100.0 * (after - before) / before).filter(|percent| percent.is_finite())
}

impl Diff {
    /// A change of `threshold` percent or less is none.
    pub fn new(before: Profile, after: Profile, as_rates: bool, threshold: f64) -> Self {
        let length = |side: &Profile| (side.end_ns - side.start_ns).max(1) as f64;
        let scale = if as_rates {
            length(&before) / length(&after)
        } else {
            1.0
        };
        let compare = |name: &String| {
            let (old, new) = (before.work.get(name), after.work.get(name));
            let mean = |work: &Durations| work.total_ns as f64 / work.count as f64;
            let mean_percent = old
                .zip(new)
                .and_then(|(old, new)| percent(mean(old), mean(new)));
            let count_percent = old
                .zip(new)
                .and_then(|(old, new)| percent(old.count as f64, new.count as f64 * scale));
            let moved = |percent: Option<f64>, up, down| {
                percent
                    .filter(|percent| percent.abs() > threshold)
                    .map(|percent| if percent > 0.0 { up } else { down })
            };
            let changes = [
                old.is_none().then_some(Change::New),
                new.is_none().then_some(Change::Gone),
                moved(mean_percent, Change::Slower, Change::Faster),
                moved(count_percent, Change::MoreFrequent, Change::LessFrequent),
            ];
            let total = |work: Option<&Durations>| work.map_or(0, |work| work.total_ns);
            let added_ns = ((total(new) as f64 * scale) as i64).saturating_sub(total(old));
            // The name of a copy has its memory in brackets, which is no noise.
            let short_name = if name.starts_with("Mem") && name.contains(" (") {
                name.clone()
            } else {
                shorten(name)
            };
            let described = Name::of_stored(name);
            Changed {
                name: name.clone(),
                short_name,
                label: if name.starts_with('(') {
                    name.clone()
                } else {
                    described.label.into()
                },
                class: described.class.as_str(),
                changes: changes.into_iter().flatten().collect(),
                before: old.cloned(),
                after: new.cloned(),
                mean_percent,
                count_percent,
                added_ns,
            }
        };
        let names: BTreeSet<_> = before.work.keys().chain(after.work.keys()).collect();
        let mut kernels: Vec<_> = names
            .iter()
            .map(|name| compare(name))
            .filter(|kernel| !kernel.changes.is_empty())
            .collect();
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.added_ns.unsigned_abs()));
        let (unchanged, total_percent) = (
            names.len() - kernels.len(),
            percent(before.total_ns as f64, after.total_ns as f64 * scale),
        );
        Self {
            before,
            after,
            as_rates,
            total_percent,
            kernels,
            unchanged,
        }
    }
}
