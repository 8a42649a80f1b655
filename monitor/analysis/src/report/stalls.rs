//! Reads `stalls`: the times at which a device had work and made no progress.

use std::collections::BTreeMap;

use monitor_core::rows::Outcome;
use monitor_store::read::{Chunk, ReadError, Reader};

use super::{DeviceId, Stall};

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
/// The starts in two rows of one stall may differ by this much, if the wall clock was adjusted
/// between them.
const SAME_START_NS: i64 = 500_000_000;

/// The latest row of each of a host's stalls, without those that later records refuted.
pub(super) fn read(reader: &Reader<'_>, host: &str) -> Result<Vec<Stall>, ReadError> {
    // By process and start.
    let mut latest = BTreeMap::<(i64, i64), (i64, Stall)>::new();
    reader.scan(("stalls", host, &reader.selection), INTS, TEXTS, |chunk| {
        for row in 0..chunk.rows {
            let Some((time_ns, stall)) = parse(chunk, row, host) else {
                continue;
            };
            let earliest = (stall.process, stall.start_ns.saturating_sub(SAME_START_NS));
            let last = (stall.process, stall.start_ns.saturating_add(SAME_START_NS));
            let key = match latest.range(earliest..=last).next() {
                Some((_, (known_ns, _))) if *known_ns > time_ns => continue,
                Some((key, _)) => *key,
                None => (stall.process, stall.start_ns),
            };
            latest.insert(key, (time_ns, stall));
        }
        Ok(())
    })?;
    let stalls = latest.into_values().map(|(_, stall)| stall);
    Ok(stalls
        .filter(|stall| stall.outcome != Some(Outcome::Refuted.as_str()))
        .collect())
}

/// The time of a row, and the stall as it stood then.
fn parse(chunk: &Chunk<11, 6>, row: usize, host: &str) -> Option<(i64, Stall)> {
    let [
        process,
        start_ns,
        time_ns,
        duration_ns,
        device,
        stream,
        candidates,
        outstanding,
        launch_start_ns,
        tid,
        call_start_ns,
    ] = chunk.ints.each_ref().map(|column| column.get(row));
    let [outcome, vendor, kernel, class, range, api] =
        chunk.texts.each_ref().map(|column| column.owned(row));
    let stall = Stall {
        process: process?,
        device: DeviceId {
            host: host.to_owned(),
            vendor,
            device,
        },
        stream,
        start_ns: start_ns?,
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
    Some((time_ns?, stall))
}
