//! The times at which a device had work and made no progress, from `stalls`.

use std::collections::BTreeMap;

use monitor_core::rows::Outcome;

use super::{DeviceId, Stall};
use crate::read::{ReadError, Reader};

const INTS: [&str; 11] = [
    "process",
    "start_ns",
    "time_ns",
    "duration_ns",
    "device",
    "stream",
    "candidates",
    "outstanding",
    "launch_start_ns",
    "tid",
    "call_start_ns",
];
const TEXTS: [&str; 6] = ["outcome", "vendor", "label", "class", "range", "api"];
/// Two rows of one stall may differ by this much in their start, if the wall clock was adjusted between them.
const SAME_START_NS: i64 = 500_000_000;

/// The latest row of each of a host's stalls, without those that later records refuted.
pub(super) fn read(reader: &Reader<'_>, host: &str) -> Result<Vec<Stall>, ReadError> {
    let mut latest = BTreeMap::<(i64, i64), (i64, Stall)>::new();
    reader.scan(("stalls", host, &reader.selection), INTS, TEXTS, |chunk| {
        for row in 0..chunk.rows {
            let [process, start_ns, time_ns, duration_ns, rest @ ..] =
                chunk.ints.each_ref().map(|column| column.get(row));
            let (Some(process), Some(start_ns), Some(time_ns)) = (process, start_ns, time_ns)
            else {
                continue;
            };
            let [
                device,
                stream,
                candidates,
                outstanding,
                launch_start_ns,
                tid,
                call_start_ns,
            ] = rest;
            let [outcome, vendor, kernel, class, range, api] =
                chunk.texts.each_ref().map(|column| column.owned(row));
            let stall = Stall {
                process,
                device: DeviceId {
                    host: host.to_owned(),
                    vendor,
                    device,
                },
                stream,
                start_ns,
                duration_ns: duration_ns.unwrap_or(0),
                outcome: outcome
                    .as_deref()
                    .and_then(Outcome::from_column)
                    .map(Outcome::as_str),
                kernel,
                class,
                candidates,
                outstanding: outstanding.unwrap_or(0),
                launch_start_ns,
                range,
                api,
                tid,
                call_start_ns,
            };
            let near = (process, start_ns.saturating_sub(SAME_START_NS))
                ..=(process, start_ns.saturating_add(SAME_START_NS));
            let key = latest
                .range(near)
                .next()
                .map_or((process, start_ns), |(key, _)| *key);
            if latest
                .get(&key)
                .is_none_or(|(known_ns, _)| *known_ns <= time_ns)
            {
                latest.insert(key, (time_ns, stall));
            }
        }
        Ok(())
    })?;
    let stalls = latest.into_values().map(|(_, stall)| stall);
    Ok(stalls
        .filter(|stall| stall.outcome != Some(Outcome::Refuted.as_str()))
        .collect())
}

impl Stall {
    /// Whether the work went on afterwards.
    pub fn has_recovered(&self) -> bool {
        self.outcome == Some(Outcome::Recovered.as_str())
    }

    /// Whether it is stuck in a kernel that communicates, and so may only be waiting for another rank.
    pub fn is_in_collective(&self) -> bool {
        self.class.as_deref() == Some(monitor_core::name::KernelClass::Communication.as_str())
    }
}
