//! Probes a watched process, takes in the probes' events, and holds their cost to the budget.

use std::time::Duration;

use monitor_core::ids::BootTime;
use monitor_core::rows::{Call, Source};
use monitor_ebpf::{CallEvent, StackEvent};
use monitor_wire::api::Library;
use monitor_wire::loss::Reason;

use super::Watched;
use crate::clock;
use crate::maps::{self, Code};
use crate::probes::{Group, ProbeError, Probes};
use crate::shared::Shared;
use crate::stacks::Symboliser;
use crate::target::Target;

impl Watched {
    /// Probes those of `libraries` that are not probed yet.
    pub(crate) fn probe(&mut self, libraries: &[(Code, Target)], shared: &mut Shared) {
        let Ok(probes) = &mut shared.probes else {
            return;
        };
        let pid = self.row.id.pid;
        if let Some(symboliser) = &mut shared.symboliser {
            // Read early, because a short program is gone by the time that its first stack is read.
            self.stacks.read_mappings(pid, symboliser, clock::now());
        }
        let Err(error) = self.attach(libraries, probes) else {
            return;
        };
        // A process that ends while it is being probed is not worth a warning.
        if maps::code_of(pid).is_ok_and(|code| !code.is_empty()) {
            let failure = error.to_string();
            shared.warn(&failure);
            self.probe_failure = Some(failure);
        }
    }

    /// Tries every library, and returns the first failure.
    fn attach(
        &mut self,
        libraries: &[(Code, Target)],
        probes: &mut Probes,
    ) -> Result<(), ProbeError> {
        let attachment = match &mut self.attachment {
            Some(attachment) => attachment,
            none => none.insert(probes.new_attachment(self.row.id.pid)?),
        };
        // Under HIP, a probe of HSA would cost a trap and overwrite the enclosing launch's id.
        let uses_hip = includes(libraries, Library::Hip);
        if uses_hip {
            probes.detach_group(attachment, Group::Hsa);
        }
        if includes(libraries, Library::Xrt) && self.npu_read.is_none() {
            self.npu_read = Some(clock::now());
        }
        let mut outcome = Ok(());
        for (code, target) in libraries {
            if uses_hip && *target == Target::Vendor(Library::Hsa) {
                continue;
            }
            let attached = probes.attach(attachment, code, *target);
            if outcome.is_ok() {
                outcome = attached;
            }
        }
        outcome
    }

    #[inline]
    pub(crate) fn add_call(&mut self, event: &CallEvent, now: BootTime) {
        self.has_called = true;
        let Some(mut call) = Call::new(self.row.id, Source::Probe, event) else {
            return;
        };
        call.caller.stack = self.stacks.take(event);
        let class = call.caller.api.api().class;
        let traps = 1 + u64::from(call.returned.is_some());
        self.governor.count(!class.can_block(), traps);
        if class.enqueues() {
            self.identity.note_work();
        }
        self.join.add_call(call, now);
    }

    pub(crate) fn add_stack(
        &mut self,
        event: &StackEvent,
        symboliser: &mut Symboliser,
        now: BootTime,
    ) {
        self.stacks.add(self.row.id, event, symboliser, now);
    }

    /// Switches the launch probes off while they cost more than the budget, and on again after.
    pub(super) fn govern(&mut self, now: BootTime, shared: &mut Shared) {
        let Some(budget) = shared.budget else { return };
        let Ok(probes) = &mut shared.probes else {
            return;
        };
        let Some(attachment) = &mut self.attachment else {
            return;
        };
        let is_traced = matches!(self.status, Some(Ok(_)));
        let on = self.governor.decide(budget, is_traced, now);
        if on == attachment.launches_are_on {
            return;
        }
        self.join
            .clear_outstanding_until(now + Duration::from_secs(1));
        match probes.switch_launches(attachment, on) {
            Err(error) => shared.warn(&error.to_string()),
            Ok(()) if !on && !is_traced => self.record_loss(Reason::OverBudget, None, now, shared),
            Ok(()) => {}
        }
    }
}

fn includes(libraries: &[(Code, Target)], library: Library) -> bool {
    libraries
        .iter()
        .any(|(_, target)| *target == Target::Vendor(library))
}
