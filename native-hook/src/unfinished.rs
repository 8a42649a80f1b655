//! Tells the monitor whether the device has work whose records are yet to come.

use std::ptr;

use monitor_wire::record::{Record, Unfinished};

use crate::link::{self, Link};

/// What was last said, and to whom. An idle process says nothing more.
#[derive(Default)]
pub(crate) struct Reporter(Option<(&'static Link, Unfinished)>);

impl Reporter {
    pub(crate) fn report(&mut self, now: Unfinished) {
        let Some(link) = link::current() else { return };
        let is_known = self.0.is_some_and(|(told, then)| {
            ptr::eq(told, link) && (then.since_ns, then.records) == (now.since_ns, now.records)
        });
        if !is_known && now.push(&link.ring, &[]) {
            self.0 = Some((link, now));
        }
    }
}
