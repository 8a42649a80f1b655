//! Tells the monitor whether the device has work whose records are yet to come.

use std::ptr;

use monitor_wire::record::{Record, Unfinished};

use crate::link::{self, Link};

/// Sends only changes, so that an idle process sends nothing.
#[derive(Default)]
pub(crate) struct Reporter {
    last_sent: Option<(&'static Link, Unfinished)>,
}

impl Reporter {
    pub(crate) fn report(&mut self, state: Unfinished) {
        let Some(link) = link::current() else { return };
        let is_known = self.last_sent.is_some_and(|(sent_to, sent)| {
            ptr::eq(sent_to, link)
                && sent.since_ns == state.since_ns
                && sent.records == state.records
        });
        if !is_known && state.push(&link.ring, &[]) {
            self.last_sent = Some((link, state));
        }
    }
}
