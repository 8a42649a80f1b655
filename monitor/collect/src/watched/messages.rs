//! Reads a process's ring, and hands each message to the part that it is for.

use monitor_core::decode::Message;
use monitor_core::ids::{BootTime, CallId};
use monitor_core::rows::Range;
use monitor_wire::loss::Reason;
use monitor_wire::{api, record};

use super::Watched;
use crate::shared::Shared;

impl Watched {
    /// Reads the hook's ring. Returns whether there was anything in it.
    pub(crate) fn drain(&mut self, now: BootTime, writers_dead: bool, shared: &mut Shared) -> bool {
        let Some(mut hook) = self.hook.take() else {
            return false;
        };
        let mut any = false;
        let drained = hook.drain(now, writers_dead, |message| {
            any = true;
            if message.is_bulk() {
                self.records_this_step += 1;
                // The excess is dropped here, and counted as lost at the next step.
                if self.records_this_step > shared.records_per_step.into() {
                    return true;
                }
            }
            self.take(message, now, shared)
        });
        match drained {
            Ok(()) => self.hook = Some(hook),
            Err(error) => {
                self.record_loss(Reason::RingDamaged, None, now, shared);
                self.set_status(Err(error.to_string()), shared);
            }
        }
        any
    }

    /// Returns false for a message that makes no sense.
    #[inline]
    fn take(&mut self, message: Message, now: BootTime, shared: &mut Shared) -> bool {
        match message {
            Message::Call(call) => return self.take_call(call, now, shared),
            Message::LaunchCall(call, subject) => {
                if !self.take_call(call, now, shared) {
                    return false;
                }
                self.join.add_subject(CallId(call.event.id), subject, now);
            }
            Message::Binding(binding) => self.join.add_binding(&binding, now),
            Message::LaunchBinding(binding, subject) => {
                self.join.add_binding(&binding, now);
                self.join.add_subject(CallId(binding.id), subject, now);
            }
            Message::Activity(activity) => {
                self.identity.note_work();
                self.join.add_activity(activity);
            }
            Message::InRange(id, range) => self.join.add_range(id, range, now),
            Message::Range(row) => {
                let tid = self.threads.on_host(&self.row, row.tid, now);
                shared.rows.ranges.push(Range { tid, ..row });
            }
            Message::Cupti(row) => self.join.add_cupti(row),
            Message::Metrics(metrics) => self.join.add_metrics(metrics),
            Message::Hint(hint) => self.join.add_hint(hint),
            Message::Identity(variables, has_worked) => {
                self.identity.set_variables(variables, has_worked);
            }
            Message::Device(device) => {
                let vendor = device.vendor;
                let ordinal = device.device;
                if let Some(index) = shared.devices.index(device, &mut shared.rows.devices) {
                    self.join.set_device(vendor, ordinal, index);
                }
            }
            Message::Status(status) => self.set_status(status, shared),
            Message::Gap(text) => self.gap = Some(text),
            Message::Warning(text) => shared.warn(&text),
            Message::Definition => {}
        }
        true
    }

    #[inline]
    fn take_call(&mut self, mut call: record::Call, now: BootTime, shared: &Shared) -> bool {
        call.event.tid = self.threads.on_host(&self.row, call.event.tid, now);
        let is_launch = api::by_number(call.event.api).is_some_and(|api| !api.class.can_block());
        // While the launch probes are off, the hook's launches show what the probes would cost.
        if is_launch && self.is_governed() {
            let call_times = shared
                .probes
                .as_ref()
                .is_ok_and(|probes| probes.options.call_times);
            self.governor.count(true, 1 + u64::from(call_times));
        }
        self.join.add_hook_call(&call, now)
    }

    pub(super) fn set_status(&mut self, status: Result<String, String>, shared: &mut Shared) {
        self.join.set_traced(status.is_ok());
        match &status {
            Ok(library) => self.row.library_version = Some(library.clone()),
            Err(reason) => shared.warn(&format!("no device times: {reason}")),
        }
        self.status = Some(status);
    }
}
