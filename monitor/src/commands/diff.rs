//! `monitor diff`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use monitor_analysis::diff::{Change, Changed, Diff, Profile};
use monitor_analysis::report::Durations;
use monitor_core::text::printable;
use monitor_store::read::{Filter, Reader};
use serde::Serialize;

use crate::format::table::{self, Table, head};
use crate::format::time_format;
use crate::format::units::{self, count, counted, duration, percent};
use crate::runtime::reading::{Bar, FilterFlags, in_order, nothing_in};

/// A kernel with less than this share of the device time cannot fail the check alone.
const NOISE: f64 = 0.01;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording from before
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The recording from after [default: A, in another window]
    #[arg(value_name = "B", required_unless_present_any = ["split", "base_since", "base_until"])]
    after: Option<PathBuf>,
    /// Compare the window up to this time with the window from it
    #[arg(long, value_name = "TIME", value_parser = time_format::parse, allow_hyphen_values = true, conflicts_with_all = ["base_since", "base_until"])]
    split: Option<i64>,
    /// The start of A's window; --since and --until are then B's alone
    #[arg(long, value_name = "TIME", value_parser = time_format::parse, allow_hyphen_values = true)]
    base_since: Option<i64>,
    /// The end of A's window
    #[arg(long, value_name = "TIME", value_parser = time_format::parse, allow_hyphen_values = true)]
    base_until: Option<i64>,
    /// Exit with 1 if device time, or the mean of a kernel with 1% of it or more, has grown by over this much
    #[arg(long, value_name = "PERCENT", value_parser = units::parse_percent)]
    fail_over: Option<f64>,
    /// The least change that is listed
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = units::parse_percent)]
    threshold: f64,
    /// How many kernels are listed; --json has them all
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    top: usize,
    /// Print JSON, with times in integer nanoseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Serialize)]
struct Answer {
    /// Why --fail-over is not met.
    failures: Vec<String>,
    #[serde(flatten)]
    diff: Diff,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (filter, bar) = (arguments.filter.filter()?, Bar::new());
    let (windows, as_rates) = match (arguments.split, arguments.base_since, arguments.base_until) {
        (None, None, None) => ([filter.clone(), filter], false),
        (None, since, until) => (
            [
                Filter {
                    since,
                    until,
                    ..filter.clone()
                },
                filter,
            ],
            true,
        ),
        (split, ..) => (
            [
                Filter {
                    until: split,
                    ..filter.clone()
                },
                Filter {
                    since: split,
                    ..filter
                },
            ],
            true,
        ),
    };
    let read = |store: &PathBuf, filter: Filter| {
        let filter = in_order(filter)?;
        let reader = Reader::open(std::slice::from_ref(store), &filter, &bar)?;
        let profile = Profile::of(&reader)?;
        if profile.count == 0 {
            bail!(
                "{}: {}",
                store.display(),
                nothing_in(&reader, &filter, "timed device work")?
            );
        }
        // A check must not pass for want of the rows that would have failed it.
        ensure!(
            arguments.fail_over.is_none() || reader.skipped().is_empty(),
            "--fail-over needs every file of {}",
            store.display()
        );
        ensure!(
            arguments.fail_over.is_none()
                || profile.missing <= profile.count / 1000 && profile.losses_of_unknown_size == 0,
            "--fail-over needs the whole of {}, which has lost device work; `monitor report` says how",
            store.display()
        );
        Ok(profile)
    };
    let [first, second] = windows;
    let before = read(&arguments.before, first)?;
    let after = read(
        arguments.after.as_ref().unwrap_or(&arguments.before),
        second,
    )?;
    let diff = Diff::new(
        before,
        after,
        as_rates,
        arguments
            .threshold
            .min(arguments.fail_over.unwrap_or(f64::MAX)),
    );
    let answer = Answer {
        failures: arguments
            .fail_over
            .map(|limit| failures(&diff, limit))
            .unwrap_or_default(),
        diff,
    };
    table::print(&if arguments.json {
        crate::format::json::to_json(&answer, true) + "\n"
    } else {
        text(&answer, arguments.top)
    })?;
    Ok(ExitCode::from(u8::from(!answer.failures.is_empty())))
}

fn failures(diff: &Diff, limit: f64) -> Vec<String> {
    let over = |what: &str, grown: Option<f64>| {
        grown
            .filter(|grown| *grown > limit)
            .map(|grown| format!("{what} has grown by {grown:.1}%, which is over {limit}%"))
    };
    let matters = |kernel: &&Changed| {
        kernel
            .after
            .as_ref()
            .is_some_and(|after| after.total_ns as f64 >= NOISE * diff.after.total_ns as f64)
    };
    let kernels = diff.kernels.iter().filter(matters).filter_map(|kernel| {
        over(
            &format!("the mean time of {}", kernel.label),
            kernel.mean_percent,
        )
    });
    // For each second, more device time is as likely to mean less idling.
    over("device time", diff.total_percent.filter(|_| !diff.as_rates))
        .into_iter()
        .chain(kernels)
        .collect()
}

fn signed(percent: Option<f64>) -> String {
    percent
        .map(|percent| format!("{percent:+.1}%"))
        .unwrap_or_default()
}

fn text(Answer { failures, diff }: &Answer, top: usize) -> String {
    let (mut out, mut sides) = (
        String::new(),
        Table::new(&[
            "",
            "From",
            "Length>",
            "Device time>",
            "Work>",
            "From graphs>",
        ]),
    );
    for (name, side) in [("Before", &diff.before), ("After", &diff.after)] {
        let graphs = percent(side.from_graphs as f64, side.count as f64);
        sides.row([
            name.to_owned(),
            time_format::show_zoned(side.start_ns),
            duration(side.end_ns - side.start_ns),
            duration(side.total_ns),
            count(side.count),
            graphs,
        ]);
    }
    sides.write(&mut out);
    let mut table = Table::new(&[
        "Change",
        "Adds>",
        "Mean before>",
        "after>",
        ">",
        "Count before>",
        "after>",
        ">",
        "Class",
        "Kernel",
    ]);
    for kernel in diff.kernels.iter().take(top) {
        let both = |show: fn(&Durations) -> String| {
            [&kernel.before, &kernel.after]
                .map(|side| side.as_ref().map_or_else(|| "-".to_owned(), show))
        };
        let ([old_mean, new_mean], [old_count, new_count]) = (
            both(|work| duration(work.total_ns / work.count as i64)),
            both(|work| count(work.count)),
        );
        let changes = kernel
            .changes
            .iter()
            .map(|change| describe(*change))
            .collect::<Vec<_>>()
            .join(", ");
        let added = format!(
            "{}{}",
            if kernel.added_ns < 0 { "-" } else { "+" },
            duration(kernel.added_ns.saturating_abs())
        );
        // Some instances of one template differ only in their full names.
        let is_shared = diff
            .kernels
            .iter()
            .filter(|other| other.label == kernel.label)
            .count()
            > 1;
        let name = if is_shared {
            with_difference(kernel, &diff.kernels)
        } else {
            kernel.label.clone()
        };
        table.row([
            changes,
            added,
            old_mean,
            new_mean,
            signed(kernel.mean_percent),
            old_count,
            new_count,
            signed(kernel.count_percent),
            kernel.class.to_owned(),
            name,
        ]);
    }
    table.write(&mut out);
    let _ = writeln!(
        out,
        "Device time{}: {}. {} changed{}, {} unchanged.",
        if diff.as_rates {
            " for each second"
        } else {
            ""
        },
        signed(diff.total_percent),
        counted(diff.kernels.len() as u64, "kernel", "kernels"),
        if diff.kernels.len() > top {
            format!(" ({top} listed)")
        } else {
            String::new()
        },
        count(diff.unchanged as u64),
    );
    out.extend(
        failures
            .iter()
            .map(|failure| format!("FAILED: {}\n", printable(failure))),
    );
    out
}

/// The label, and the part of the full name where it first differs from another kernel of that label.
fn with_difference(kernel: &Changed, all: &[Changed]) -> String {
    let common = |other: &Changed| {
        let pairs = kernel.name.char_indices().zip(other.name.chars());
        pairs
            .take_while(|((_, own), other)| own == other)
            .last()
            .map_or(0, |((at, own), _)| at + own.len_utf8())
    };
    let alike = all
        .iter()
        .filter(|other| other.label == kernel.label && other.name != kernel.name);
    let differs_at = alike.map(common).max().unwrap_or(0);
    let word_starts = kernel.name[..differs_at]
        .rfind([' ', '<', '('])
        .map_or(0, |at| at + 1);
    format!(
        "{} […{}]",
        kernel.label,
        head(&kernel.name[word_starts..], 32)
    )
}

fn describe(change: Change) -> &'static str {
    match change {
        Change::New => "new",
        Change::Gone => "gone",
        Change::Slower => "slower",
        Change::Faster => "faster",
        Change::MoreFrequent => "more frequent",
        Change::LessFrequent => "less frequent",
    }
}
