//! Tells the monitor which kernels the queues are at, so that it can name one that hangs.

use std::time::{Duration, Instant};

use monitor_vendor::lock;
use monitor_wire::api::Vendor;
use monitor_wire::now_ns;
use monitor_wire::record::{Record, Running, Unfinished};

use super::state::STATE;
use super::work::Dispatch;
use crate::{link, symbols, unfinished};

const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Reporter {
    reported: Option<Instant>,
    unfinished: unfinished::Reporter,
}

impl Reporter {
    /// `pooled` has the first unfinished dispatch of each queue, among those with a signal of the
    /// pool.
    pub(super) fn report<'a>(&mut self, pooled: impl Iterator<Item = &'a Dispatch>) {
        if self
            .reported
            .is_some_and(|reported| reported.elapsed() < PERIOD)
        {
            return;
        }
        self.reported = Some(Instant::now());
        let now = now_ns();
        let mut firsts: Vec<_> = pooled.cloned().collect();
        for dispatch in lock(&STATE).signals.borrowed_dispatches() {
            if dispatch.seen_ns == 0 {
                dispatch.seen_ns = now;
            }
            match firsts
                .iter_mut()
                .find(|first| first.queue.address == dispatch.queue.address)
            {
                Some(first) if dispatch.index < first.index => first.clone_from(dispatch),
                Some(_) => {}
                None => firsts.push(dispatch.clone()),
            }
        }
        let since_ns = firsts
            .iter()
            .map(|dispatch| dispatch.seen_ns)
            .min()
            .unwrap_or(0);
        self.unfinished.report(Unfinished {
            since_ns,
            records: 1,
            vendor: Vendor::Amd as u32,
        });

        let Some(link) = link::current() else { return };
        for dispatch in &firsts {
            if now - dispatch.seen_ns < PERIOD.as_nanos() as u64 {
                continue;
            }
            let running = Running {
                id: dispatch.id,
                since_ns: dispatch.seen_ns,
                symbol: dispatch
                    .name
                    .as_ref()
                    .map_or(0, |name| symbols::announce(name).get()),
                ordinal: dispatch.queue.ordinal.into(),
            };
            // It is sent again in the next period, so a full ring loses nothing.
            let _ = running.push(&link.ring, &[]);
        }
    }
}
