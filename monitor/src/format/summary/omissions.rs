//! Says what a run's figures lack.

use monitor_live::summary::Summary;

use crate::format::units::counted;

/// A clause for each way in which the recording is incomplete.
pub fn of(totals: &Summary) -> Vec<String> {
    let mut clauses = Vec::new();
    if !totals.losses.is_empty() {
        let counts = totals.losses.values();
        let lost = counts
            .clone()
            .flatten()
            .copied()
            .fold(0, u64::saturating_add);
        let records = counted(lost, "record was lost", "records were lost");
        clauses.push(match (lost, counts.clone().all(Option::is_some)) {
            (_, true) => records,
            (0, false) => "an unknown number of records were lost".to_owned(),
            (_, false) => format!("at least {records}"),
        });
    }
    match totals.partly_timed[..] {
        [] => {}
        [pid] => clauses.push(format!("pid {pid} had no device times for a while")),
        ref pids => clauses.push(format!(
            "{} processes had no device times for a while",
            pids.len()
        )),
    }
    if totals.untimed_rows > 0 {
        let work = counted(
            totals.untimed_rows,
            "piece of device work has",
            "pieces of device work have",
        );
        clauses.push(format!("{work} no times"));
    }
    clauses
}
