//! Compares the steps of two recordings, program by program. The fields are keys of `monitor diff --json`.
#![expect(missing_docs, reason = "the manual explains the keys")]

use std::cmp::Reverse;
use std::collections::BTreeMap;

use monitor_store::read::{ReadError, Reader};
use serde::Serialize;

use super::{MOST_PROCESSES, Usage, times, usage};
use crate::labels::program;
use crate::report::Growth;
use crate::units::duration;

/// The steps of one program on one side.
#[derive(Debug, Serialize)]
pub struct StepTime {
    pub program: String,
    pub method: &'static str,
    /// Of all its processes.
    pub count: u64,
    /// The median after warm-up, of the process in the middle.
    pub p50_ns: i64,
    #[serde(skip)]
    usage: Usage,
}

/// How the median step of a program has changed.
#[derive(Debug, Serialize)]
pub struct StepChange {
    pub program: String,
    pub before_ns: i64,
    pub after_ns: i64,
    pub percent: f64,
    /// What the slower side spends the difference on, if that is over the threshold.
    pub growth: Option<Growth>,
}

impl StepTime {
    /// Only the programs whose steps took most time can have a change explained.
    pub(crate) fn all(reader: &Reader<'_>) -> Result<Vec<Self>, ReadError> {
        let mut programs = BTreeMap::<_, Vec<_>>::new();
        for host in reader.hosts() {
            for steps in times::read(reader, host, &[])? {
                let process = reader.processes.get(&steps.summary.process);
                let command = process.and_then(|it| it.command.as_deref());
                let key = (program(command.unwrap_or_default()), steps.summary.method);
                if let Some(median_ns) = steps.median_ns() {
                    programs
                        .entry(key)
                        .or_default()
                        .push((median_ns, host, steps));
                }
            }
        }
        let mut programs: Vec<_> = programs.into_iter().collect();
        programs.sort_by_key(|(_, all)| Reverse(all.iter().map(|it| it.2.summary.total_ns).max()));
        let mut found = Vec::new();
        for ((program, method), mut all) in programs {
            all.sort_by_key(|(median_ns, ..)| *median_ns);
            let (p50_ns, host, middle) = &all[all.len() / 2];
            let windows = if found.len() < MOST_PROCESSES {
                &middle.sample[..]
            } else {
                &[]
            };
            found.push(Self {
                program,
                method,
                count: all.iter().map(|(.., steps)| steps.summary.count).sum(),
                p50_ns: *p50_ns,
                usage: Usage::mean(usage::read(reader, host, windows)?.iter().flatten()),
            });
        }
        Ok(found)
    }
}

impl StepChange {
    /// Programs are paired by name, unless each side has only one. Their steps must be told alike.
    pub(crate) fn worst(before: &[StepTime], after: &[StepTime], threshold: f64) -> Option<Self> {
        let are_single = before.len() == 1 && after.len() == 1;
        let changes = after.iter().filter_map(|new| {
            let is_same = |old: &&StepTime| {
                old.method == new.method && (are_single || old.program == new.program)
            };
            Self::new(before.iter().find(is_same)?, new, threshold)
        });
        changes.max_by(|a, b| a.percent.total_cmp(&b.percent))
    }

    fn new(before: &StepTime, after: &StepTime, threshold: f64) -> Option<Self> {
        let percent = 100.0 * (after.p50_ns - before.p50_ns) as f64 / before.p50_ns as f64;
        let (slow, fast) = if percent > 0.0 {
            (&after.usage, &before.usage)
        } else {
            (&before.usage, &after.usage)
        };
        percent.is_finite().then(|| Self {
            program: after.program.clone(),
            before_ns: before.p50_ns,
            after_ns: after.p50_ns,
            percent,
            growth: (percent.abs() > threshold)
                .then(|| slow.describe(slow.grown_since(fast), fast)),
        })
    }

    /// Such as "grew by 15.0 ms, on the host".
    pub fn describe(&self) -> Option<String> {
        let added_ns = self.after_ns - self.before_ns;
        let verb = if added_ns > 0 { "grew by" } else { "shrank by" };
        Some(format!(
            "{verb} {}, {}",
            duration(added_ns.abs()),
            self.growth.as_ref()?.text
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(programs: &[(&str, &'static str, i64)]) -> Vec<StepTime> {
        let times = programs.iter().map(|(program, method, p50_ns)| StepTime {
            program: (*program).to_owned(),
            method,
            count: 10,
            p50_ns: *p50_ns,
            usage: Usage::default(),
        });
        times.collect()
    }

    #[test]
    fn each_program_is_compared_with_itself_and_only_if_its_steps_are_told_alike() {
        let worst = |before, after| {
            StepChange::worst(&side(before), &side(after), 5.0).map(|it| it.after_ns)
        };
        let both = &[("serve", "graph", 100), ("train", "range", 1000)][..];
        let slower = &[
            ("new", "range", 9000),
            ("serve", "graph", 120),
            ("train", "range", 1010),
        ];
        assert_eq!(worst(both, slower), Some(120));
        assert_eq!(worst(&both[..1], &[("renamed", "graph", 90)]), Some(90));
        assert_eq!(worst(&both[..1], &[("serve", "period", 500)]), None);
    }
}
