//! Gathers what a watched process's hook, probes and join have lost into rows of `losses`.

use monitor_core::ids::BootTime;
use monitor_wire::loss::{Reason, Stage};

use super::Watched;
use crate::shared::Shared;

impl Watched {
    /// Records what has been lost since the last call.
    pub(super) fn count_losses(&mut self, now: BootTime, shared: &mut Shared) {
        let mut lost = match &mut self.hook {
            Some(hook) => hook.take_losses(),
            None => Vec::new(),
        };
        let records = std::mem::take(&mut self.records_this_step);
        let excess = records.saturating_sub(shared.records_per_step.into());
        lost.push((Reason::TooManyRecords, Some(excess)));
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
