//! `monitor compare`: says whether the outputs of two snapshots agree.

mod differences;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use self::differences::{Differences, Tolerance};
use crate::format::json::to_json;
use crate::format::snapshot::manifest::{Argument, Dispatch, Manifest};
use crate::format::snapshot::npy::Dtype;
use crate::format::snapshot::text::{ending, plain};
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

/// The result for one output, which is named by its position in REF.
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
    for (side, name) in sides.iter().zip(["REF", "NEW"]) {
        if side.exit_code != Some(0) {
            tracing::warn!("the command of {name} {}", ending(side));
        }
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
        "there is nothing to compare: the kernel has no pointer that is not const. Pointers in a \
         struct are not followed"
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
    if let [Some(old), Some(new @ 1..)] = answer.kernel_ns
        && counts[0] == counts[1]
    {
        answer.speed_up = Some(old as f64 / new as f64);
    }
    table::print(&if arguments.json {
        to_json(&answer, true) + "\n"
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
        if old != new {
            self.mismatches
                .push(format!("{what} is {old} in REF and {new} in NEW"));
        }
        old == new
    }

    /// Outputs are paired in order, so a variant may take other scalars and inputs.
    fn compare(&mut self, pair: [&Dispatch; 2], arguments: &Arguments) -> Result<()> {
        let dispatch = pair[0].number;
        let [olds, news] = pair.map(Dispatch::outputs);
        self.expect_same(
            &format!("dispatch {dispatch}: the number of outputs"),
            [olds.len(), news.len()],
        );
        if let Some(index) = pair[0].arguments.iter().position(may_hold_pointers) {
            self.caveats.insert(format!(
                "argument {index} may hold pointers, which are not followed"
            ));
        }
        for ((argument, old), (_, new)) in olds.into_iter().zip(news) {
            let place = format!("dispatch {dispatch}, argument {argument}");
            let dtype = old.dtype;
            let (Some(before), Some(after)) = (&old.array, &new.array) else {
                bail!(
                    "{place} is an output whose buffer could not be captured; declare it const \
                     in --args to leave it out"
                );
            };
            let is_cut = before.is_cut || after.is_cut;
            if is_cut {
                self.caveats.insert(format!(
                    "argument {argument} is compared only as far as it was captured"
                ));
            }
            if before.ends_at_next {
                self.caveats.insert(format!(
                    "argument {argument} is taken to end where another begins; if the two are \
                     interleaved, give its length with --args"
                ));
            }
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
                    is_cut,
                    differences,
                });
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let mut out = String::new();
        for mismatch in &self.mismatches {
            let _ = writeln!(out, "{mismatch}");
        }
        let mut agreeing = 0;
        for array in &self.arrays {
            if array.differences.different == 0 {
                agreeing += 1;
            } else {
                array.describe(&mut out);
            }
        }
        let _ = writeln!(
            out,
            "{}: {agreeing} of {} agree.",
            if self.equal { "EQUAL" } else { "DIFFERENT" },
            counted(self.arrays.len() as u64, "array", "arrays")
        );
        for caveat in &self.caveats {
            let _ = writeln!(out, "Note: {caveat}.");
        }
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

impl Compared {
    /// Appends how the array differs, with the first elements that do.
    fn describe(&self, out: &mut String) {
        let found = &self.differences;
        let _ = write!(
            out,
            "dispatch {}, argument {} ({}): {} of {} differ",
            self.dispatch,
            self.argument,
            self.dtype,
            count(found.different),
            count(self.length)
        );
        if let (Some(max), Some(mean)) = (found.max_difference, found.mean_difference) {
            let _ = write!(out, "; by {max:.3e} at most and {mean:.3e} on average");
        }
        if found.nan > 0 {
            let _ = write!(out, "; {} with a NaN", count(found.nan));
        }
        if found.infinite > 0 {
            let _ = write!(out, "; {} with an infinity", count(found.infinite));
        }
        out.push('\n');
        for example in &found.first {
            let _ = writeln!(
                out,
                "  [{}] {} in REF, {} in NEW",
                example.index,
                plain(&example.reference),
                plain(&example.new)
            );
        }
    }
}

/// Whether the argument is of an unknown type, kept as hexadecimal bytes, and has room for a
/// pointer.
fn may_hold_pointers(argument: &Argument) -> bool {
    let text = argument.value.as_str();
    text.is_some_and(|text| text.len() >= 16 && !text.starts_with("0x"))
}
