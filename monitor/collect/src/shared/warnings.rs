//! Decides which warnings are logged: each once, and only so many that come from any one user.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::quota::{Allowance, Owner};
use rustc_hash::{FxHashMap, FxHashSet};

/// Past this many, all are forgotten, and may be logged once more.
const MAX_REMEMBERED: usize = 4096;
const PER_OWNER_AT_ONCE: u64 = 256;
const PER_OWNER_INTERVAL: Duration = Duration::from_secs(10);

/// What is to become of a job's warning.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    New,
    Repeated,
    TooMany,
}

#[derive(Default)]
pub(crate) struct Warnings {
    hasher: RandomState,
    /// The hashes of the collector's own, and of the jobs'. No job can crowd out the former.
    own: FxHashSet<u64>,
    of_jobs: FxHashSet<u64>,
    allowances: FxHashMap<Owner, Allowance>,
}

impl Warnings {
    /// Whether the collector has not said this before.
    pub(crate) fn is_new(&mut self, text: &str) -> bool {
        remember(&mut self.own, self.hasher.hash_one(text))
    }

    /// Judges a warning about one process, which has its own `allowance` too.
    pub(crate) fn judge(
        &mut self,
        owner: &Owner,
        allowance: &mut Allowance,
        text: &str,
        now: BootTime,
    ) -> Verdict {
        let hash = self.hasher.hash_one((owner, text));
        if self.of_jobs.contains(&hash) {
            return Verdict::Repeated;
        }
        if !allowance.take(1, now) {
            return Verdict::TooMany;
        }
        self.allowances.retain(|_, kept| kept.spent(now) > 0);
        let of_owner = self
            .allowances
            .entry(owner.clone())
            .or_insert_with(|| Allowance::new(PER_OWNER_AT_ONCE, PER_OWNER_INTERVAL));
        if !of_owner.take(1, now) {
            return Verdict::TooMany;
        }
        remember(&mut self.of_jobs, hash);
        Verdict::New
    }
}

fn remember(hashes: &mut FxHashSet<u64>, hash: u64) -> bool {
    if hashes.len() >= MAX_REMEMBERED && !hashes.contains(&hash) {
        hashes.clear();
    }
    hashes.insert(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_flood_silences_neither_the_collector_nor_another_user() {
        let now = BootTime::clamped(1);
        let mut warnings = Warnings::default();
        let mut judge = |uid, text: &str| {
            let owner = Owner {
                uid,
                container: None,
            };
            // Each comes from a new process.
            let mut allowance = Allowance::new(1, Duration::from_mins(1));
            warnings.judge(&owner, &mut allowance, text, now)
        };
        let logged = (0..5000).filter(|n| judge(1, &n.to_string()) == Verdict::New);
        assert_eq!(logged.count(), 256);
        assert_eq!(judge(1, "0"), Verdict::Repeated);
        assert_eq!(judge(2, "0"), Verdict::New);
        assert!(warnings.is_new("0") && !warnings.is_new("0"));
        assert!((1..5000).all(|n| warnings.is_new(&n.to_string())));
    }
}
