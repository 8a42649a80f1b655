//! Gathers what a watched process's hook, probes and join have lost into rows of `losses`.

use monitor_core::ids::BootTime;
use monitor_wire::loss::{Reason, Stage};

use super::Watched;
use crate::shared::Shared;

impl Watched {
    /// Records what has been lost since the last call.
    pub(super) fn count_losses(&mut self, now: BootTime, shared: &mut Shared) {
        let mut lost = match &mut self.hook {
            Some(hook) => hook.take_losses(&mut self.limits.quota, now),
            None => Vec::new(),
        };
        let notices = std::mem::take(&mut self.limits.refused);
        for (reason, count) in self.limits.quota.take_losses().into_iter().chain(notices) {
            if reason.is_of_work() {
                shared.stored_counts.add_taken(self.row.id, count);
            }
            lost.push((reason, Some(count)));
        }
        let stacks = std::mem::take(&mut self.stacks.lost);
        lost.push((Reason::TooManyStacks, Some(stacks)));
        if let Ok(probes) = &shared.probes
            && let Some(attachment) = &mut self.attachment
        {
            for (reason, count) in probes.take_losses(attachment) {
                lost.push((reason, Some(count)));
            }
        }
        lost.retain(|(_, count)| *count != Some(0));

        // The probes bring no device work, so their losses leave the join's view of it whole.
        if lost
            .iter()
            .any(|(reason, _)| reason.stage() != Stage::Probes)
        {
            self.join.note_loss();
        }
        for (reason, count) in lost {
            self.record_loss(reason, count, now, shared);
        }
    }

    pub(super) fn record_loss(
        &self,
        reason: Reason,
        count: Option<u64>,
        now: BootTime,
        shared: &mut Shared,
    ) {
        shared.record_loss(now, Some(self.row.id), reason, count);
    }
}
