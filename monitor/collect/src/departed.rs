//! The ranks that have ended. The others may be waiting for one of them.

use std::collections::{BTreeMap, VecDeque};

use monitor_core::ranks::Standing;
use monitor_core::rows::{Process, ProcessStatus};

/// For each user, so that none can crowd out another's.
const MAX_RANKS: usize = 64;
const MAX_USERS: usize = 64;

#[derive(Default)]
pub(crate) struct Departed(BTreeMap<u32, VecDeque<ProcessStatus>>);

impl Departed {
    pub(crate) fn add(&mut self, row: Process, uid: u32, standing: Standing) {
        if self.0.len() >= MAX_USERS && !self.0.contains_key(&uid) {
            let last_ends = self
                .0
                .iter()
                .map(|(uid, ranks)| (ranks.back().map(|it| it.row.end), *uid));
            if let Some((_, oldest)) = last_ends.min() {
                self.0.remove(&oldest);
            }
        }
        let ranks = self.0.entry(uid).or_default();
        if ranks.len() >= MAX_RANKS {
            ranks.pop_front();
        }
        ranks.push_back(ProcessStatus {
            row,
            uid,
            was_found_running: false,
            open_calls: Vec::new(),
            outstanding: Vec::new(),
            stall: None,
            standing: Some(standing),
            allocated_bytes: 0,
            unshared_reason: None,
            python: None,
            python_threads: Vec::new(),
            steps: None,
        });
    }

    /// Those that ended after a present rank of their user had started. The rest are forgotten.
    pub(crate) fn beside(&mut self, present: &[ProcessStatus]) -> Vec<ProcessStatus> {
        self.0.retain(|uid, ranks| {
            let own = present.iter().filter(|status| status.uid == *uid);
            let first_start = own.map(|status| status.row.start).min();
            ranks.retain(|rank| first_start.is_some() && rank.row.end > first_start);
            !ranks.is_empty()
        });
        self.0.values().flatten().cloned().collect()
    }
}
