//! Says how long steps take, and what grew in slow ones.
//!
//! `times` reads the table `steps` and picks the steps to look at. `usage` works out from the raw tables
//! what those spent their time on, with `idle` for the host's part, and `growth` compares that. `change` does the same for two recordings.

pub(crate) mod change;
mod growth;
mod idle;
mod times;
mod usage;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use monitor_store::read::{ReadError, Reader};

use self::growth::Usage;
use self::times::Window;
pub(crate) use self::times::{ProcessSteps, read};
use crate::report::Spike;

/// So many of a host's processes have their slow steps explained.
const MOST_PROCESSES: usize = 8;

/// The causes of the slow steps of a host's processes.
pub(crate) fn spikes(
    reader: &Reader<'_>,
    host: &str,
    all: &[ProcessSteps],
) -> Result<Vec<Spike>, ReadError> {
    let mut worst: Vec<_> = all.iter().filter(|it| !it.slow.is_empty()).collect();
    worst.sort_by_key(|it| Reverse(it.summary.spike_ns));
    worst.truncate(MOST_PROCESSES);
    let windows = worst.iter().flat_map(|it| it.usual().chain(&it.slow));
    let mut usages = usage::read(reader, host, &windows.copied().collect::<Vec<_>>())?.into_iter();
    let mut spikes = Vec::new();
    for steps in worst {
        let usual: Vec<_> = usages
            .by_ref()
            .take(steps.usual().count())
            .flatten()
            .collect();
        let usual = Usage::mean(usual.iter());
        let slow: Vec<_> = usages.by_ref().take(steps.slow.len()).collect();
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (window, usage) in steps.slow.iter().zip(&slow) {
            let key = usage.as_ref().and_then(|it| it.grown_since(&usual));
            by_cause.entry(key).or_default().push((window, usage));
        }
        for (key, mut alike) in by_cause {
            alike.sort_by_key(|(window, _)| window.duration_ns());
            let mean = Usage::mean(alike.iter().filter_map(|(_, usage)| usage.as_ref()));
            let [middle, slowest]: [&Window; 2] =
                [alike.len() / 2, alike.len() - 1].map(|at| alike[at].0);
            spikes.push(Spike {
                process: slowest.process,
                count: alike.len() as u64,
                added_ns: middle.duration_ns() - steps.summary.p50_ns.unwrap_or(0),
                step: slowest.number,
                start_ns: slowest.start_ns,
                growth: mean.describe(key, &usual),
            });
        }
    }
    Ok(spikes)
}
