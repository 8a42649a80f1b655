//! `monitor compare`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::differences::{Differences, Tolerance};
use super::manifest::{Argument, Dispatch, Manifest};
use super::npy::Dtype;
use super::show::{ending, plain};
use crate::format::table;
use crate::format::units::{count, counted, duration};

#[derive(clap::Args)]
pub struct Arguments {
    /// The snapshot that is known to be right
    #[arg(value_name = "REF")]
    reference: PathBuf,
    /// The snapshot to check
    #[arg(value_name = "NEW")]
    new: PathBuf,
    #[command(flatten)]
    tolerance: Tolerance,
    /// Print JSON, with times in integer nanoseconds
    #[arg(long)]
    json: bool,
}

/// An output, by its place in REF.
#[derive(Serialize)]
struct Compared {
    dispatch: u64,
    argument: usize,
    dtype: Dtype,
    length: u64,
    is_cut: bool,
    #[serde(flatten)]
    differences: Differences,
}

#[derive(Default, Serialize)]
struct Answer {
    equal: bool,
    /// Counts, types and lengths that differ.
    mismatches: Vec<String>,
    /// What the verdict does not cover.
    caveats: BTreeSet<String>,
    arrays: Vec<Compared>,
    /// Of REF, and of NEW.
    kernel_ns: [Option<u64>; 2],
    run_ns: [u64; 2],
    speed_up: Option<f64>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let sides = [
        Manifest::read(&arguments.reference)?,
        Manifest::read(&arguments.new)?,
    ];
    for (side, name) in sides
        .iter()
        .zip(["REF", "NEW"])
        .filter(|(side, _)| side.exit_code != Some(0))
    {
        tracing::warn!("the command of {name} {}", ending(side));
    }
    let mut answer = Answer {
        run_ns: sides.each_ref().map(|side| side.run_ns),
        ..Answer::default()
    };
    let counts = sides.each_ref().map(|side| side.dispatches.len());
    answer.expect_same("the number of dispatches", counts);
    for (old, new) in sides[0].dispatches.iter().zip(&sides[1].dispatches) {
        answer.compare([old, new], arguments)?;
    }
    ensure!(
        !answer.mismatches.is_empty() || answer.arrays.iter().any(|array| array.length > 0),
        "there is nothing to compare: the kernel has no pointer that is not const. Pointers in a struct are not followed"
    );
    answer.equal = answer.mismatches.is_empty()
        && answer
            .arrays
            .iter()
            .all(|array| array.differences.different == 0);
    answer.kernel_ns = sides.each_ref().map(|side| {
        side.dispatches
            .iter()
            .try_fold(0_u64, |sum, dispatch| sum.checked_add(dispatch.kernel_ns?))
    });
    let times = answer.kernel_ns[0]
        .zip(answer.kernel_ns[1])
        .filter(|(_, new)| *new > 0 && counts[0] == counts[1]);
    answer.speed_up = times.map(|(old, new)| old as f64 / new as f64);
    table::print(&if arguments.json {
        crate::format::json::to_json(&answer, true) + "\n"
    } else {
        answer.text()
    })?;
    Ok(ExitCode::from(u8::from(!answer.equal)))
}

impl Answer {
    fn expect_same<T: PartialEq + std::fmt::Display>(
        &mut self,
        what: &str,
        [old, new]: [T; 2],
    ) -> bool {
        self.mismatches
            .extend((old != new).then(|| format!("{what} is {old} in REF and {new} in NEW")));
        old == new
    }

    /// Outputs are paired in order, so a variant may take other scalars and inputs.
    fn compare(&mut self, pair: [&Dispatch; 2], arguments: &Arguments) -> Result<()> {
        let (dispatch, [olds, news]) = (pair[0].number, pair.map(Dispatch::outputs));
        self.expect_same(
            &format!("dispatch {dispatch}: the number of outputs"),
            [olds.len(), news.len()],
        );
        let is_struct = |argument: &Argument| {
            argument
                .value
                .as_str()
                .is_some_and(|text| text.len() >= 16 && !text.starts_with("0x"))
        };
        self.caveats.extend(
            pair[0]
                .arguments
                .iter()
                .position(is_struct)
                .map(|index| format!("argument {index} may hold pointers, which are not followed")),
        );
        for ((argument, old), (_, new)) in olds.into_iter().zip(news) {
            let (place, dtype) = (
                format!("dispatch {dispatch}, argument {argument}"),
                old.dtype,
            );
            let (Some(before), Some(after)) = (&old.array, &new.array) else {
                bail!(
                    "{place} is an output whose buffer could not be captured; declare it const in --args to leave it out"
                );
            };
            let doubts = [
                (
                    before.is_cut || after.is_cut,
                    "is compared only as far as it was captured",
                ),
                (
                    before.ends_at_next,
                    "is taken to end where another begins; if the two are interleaved, give its length with --args",
                ),
            ];
            self.caveats.extend(
                doubts
                    .into_iter()
                    .filter(|(holds, _)| *holds)
                    .map(|(_, text)| format!("argument {argument} {text}")),
            );
            if self.expect_same(&format!("{place}: the type"), [dtype, new.dtype])
                && self.expect_same(
                    &format!("{place}: the length"),
                    [before.length, after.length],
                )
            {
                let files = [
                    before.open_after(&arguments.reference, dtype)?,
                    after.open_after(&arguments.new, dtype)?,
                ];
                let differences =
                    Differences::of(files, dtype, before.length, arguments.tolerance)?;
                self.arrays.push(Compared {
                    dispatch,
                    argument,
                    dtype,
                    length: before.length,
                    is_cut: before.is_cut || after.is_cut,
                    differences,
                });
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let mut out: String = self
            .mismatches
            .iter()
            .flat_map(|mismatch| [mismatch, "\n"])
            .collect();
        for Compared {
            dispatch,
            argument,
            dtype,
            length,
            differences: found,
            ..
        } in self
            .arrays
            .iter()
            .filter(|array| array.differences.different > 0)
        {
            let _ = write!(
                out,
                "dispatch {dispatch}, argument {argument} ({dtype}): {} of {} differ",
                count(found.different),
                count(*length)
            );
            out.extend(
                found
                    .max_difference
                    .zip(found.mean_difference)
                    .map(|(max, mean)| format!("; by {max:.3e} at most and {mean:.3e} on average")),
            );
            for (number, what) in [(found.nan, "a NaN"), (found.infinite, "an infinity")]
                .into_iter()
                .filter(|(number, _)| *number > 0)
            {
                let _ = write!(out, "; {} with {what}", count(number));
            }
            out.extend(found.first.iter().map(|example| {
                format!(
                    "\n  [{}] {} in REF, {} in NEW",
                    example.index,
                    plain(&example.reference),
                    plain(&example.new)
                )
            }));
            out.push('\n');
        }
        let agreeing = self
            .arrays
            .iter()
            .filter(|array| array.differences.different == 0)
            .count();
        let _ = write!(
            out,
            "{}: {agreeing} of {} agree",
            if self.equal { "EQUAL" } else { "DIFFERENT" },
            counted(self.arrays.len() as u64, "array", "arrays")
        );
        out.extend(
            self.caveats
                .iter()
                .map(|caveat| format!(".\nNote: {caveat}"))
                .chain([".\n".to_owned()]),
        );
        if let ([Some(old), Some(new)], Some(speed_up)) = (self.kernel_ns, self.speed_up) {
            let _ = writeln!(
                out,
                "Speed-up {speed_up:.2}x: the kernel took {} in REF and {} in NEW.",
                duration(old as i64),
                duration(new as i64)
            );
        }
        out
    }
}
