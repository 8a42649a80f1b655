//! The view of one process: its labels, open calls, streams, kernels, copies and calls.

use monitor_core::rows::Coverage;
use monitor_live::snapshot::{Call, Finished, Kernel, OpenCall, Process, Stream, Transfer};

use super::grid::Fit::{Elide, Label, Left, Right};
use super::grid::{self, Column, Fit};
use super::text::{ACCENT, FAINT, Line, PLAIN, WARNING, kernel_name, known, line, wrap};
use super::{processes, wait};
use crate::format::table::elide;
use crate::format::units::{bytes, count, duration, percent};

/// Keeps one endless name from pushing the figures far from all the others.
const NAME_WIDTH: usize = 96;

/// A heading, its fit, how readily it is dropped, and its cell.
type Field<'a, T> = (&'a str, Fit, u8, &'a dyn Fn(&T) -> Option<String>);

pub fn lines(process: &Process, width: usize) -> Vec<Line> {
    let mut lines = processes::table(&[process], None, width);
    lines.extend(wait::lines(process, width));
    lines.push(Line::default());
    lines.extend(wrap(
        &format!("Command: {}", process.command),
        PLAIN,
        width,
        6,
    ));
    lines.extend(wrap(&labels(process), FAINT, width, 4));
    if let Some(text) = processes::coverage(process) {
        lines.extend(wrap(&text, WARNING, width, 6));
    }
    lines.extend(open_calls(&process.open_calls, width));
    lines.extend(streams(&process.streams, width));
    let Some(detail) = &process.detail else {
        lines.extend([
            Line::default(),
            line("Kernels, copies and calls have not been read yet.", FAINT),
        ]);
        return lines;
    };
    lines.extend(kernels(&detail.kernels, detail.window_ns, width));
    lines.extend(copies(&detail.copies, width));
    lines.extend(calls(&detail.calls, width));
    if detail.kernels.is_empty() && detail.copies.is_empty() {
        let text = if process.busy.is_some() {
            "No recent device work."
        } else {
            "No device times."
        };
        lines.extend([Line::default(), line(text, FAINT)]);
    }
    lines
}

fn labels(process: &Process) -> String {
    let seen = |total| (!process.has_coverage(Coverage::None)).then(|| count(total));
    let labels = [
        ("uid", Some(process.uid.to_string())),
        (
            "own pid",
            process
                .ns_pid
                .filter(|&pid| pid != process.pid)
                .map(|pid| pid.to_string()),
        ),
        ("job", process.job.clone()),
        ("rank", process.rank.map(|rank| rank.to_string())),
        (
            "world size",
            process.world_size.map(|size| size.to_string()),
        ),
        ("container", process.container.clone()),
        ("pod", process.pod.clone()),
        ("launches", seen(process.launches)),
        ("failed calls", seen(process.failed_calls)),
    ];
    let labels = labels
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} {}", value?)));
    labels.collect::<Vec<_>>().join(", ")
}

/// An empty line and a table whose first heading is its title; nothing if there are no rows.
fn section<T>(rows: &[T], width: usize, fields: &[Field<'_, T>]) -> Vec<Line> {
    if rows.is_empty() {
        return Vec::new();
    }
    let mut columns = Vec::new();
    for &(heading, fit, spare, cell) in fields {
        let least = if matches!(fit, Elide | Label) { 22 } else { 7 };
        let cells = rows.iter().map(|row| known(cell(row)));
        let mut column = Column::new(heading, fit, least, spare, cells);
        if columns.is_empty() {
            column = column.styled(ACCENT);
        }
        columns.push(column);
    }
    let mut lines = vec![Line::default()];
    lines.extend(grid::lines(columns, width));
    lines
}

fn name(name: Option<&str>) -> String {
    elide(kernel_name(name), NAME_WIDTH)
}

fn open_calls(calls: &[OpenCall], width: usize) -> Vec<Line> {
    let fields: [Field<'_, OpenCall>; _] = [
        ("Open calls", Elide, 0, &|call| Some(call.api.clone())),
        ("For", Right, 0, &|call| Some(duration(call.age_ns))),
        ("Thread", Right, 1, &|call| Some(call.tid.to_string())),
        ("Stream", Right, 2, &|call| {
            call.stream.map(|stream| stream.to_string())
        }),
    ];
    section(calls, width, &fields)
}

fn streams(streams: &[Stream], width: usize) -> Vec<Line> {
    let last =
        |stream: &Stream, text: fn(&Finished) -> String| stream.last_kernel.as_ref().map(text);
    let fields: [Field<'_, Stream>; _] = [
        ("Streams", Left, 0, &|stream| {
            stream.stream.map(|stream| stream.to_string())
        }),
        ("GPU", Right, 4, &|stream| {
            stream.device.map(|device| device.to_string())
        }),
        ("Outstanding", Right, 0, &|stream| {
            Some(count(stream.outstanding))
        }),
        ("Oldest", Right, 1, &|stream| {
            stream.oldest_outstanding_ns.map(duration)
        }),
        ("Last kernel", Label, 2, &|stream| {
            last(stream, |kernel| name(kernel.name.as_deref()))
        }),
        ("Took", Right, 5, &|stream| {
            last(stream, |kernel| duration(kernel.duration_ns))
        }),
        ("Ago", Right, 3, &|stream| {
            last(stream, |kernel| duration(kernel.age_ns))
        }),
    ];
    section(streams, width, &fields)
}

fn kernels(kernels: &[Kernel], window_ns: i64, width: usize) -> Vec<Line> {
    let all_ns = kernels.iter().map(|kernel| kernel.total_ns as f64).sum();
    let title = format!("Kernels, last {}", duration(window_ns));
    let total_ns = |kernel: &Kernel| kernel.p50_ns.map(|_| kernel.total_ns);
    let fields: [Field<'_, Kernel>; _] = [
        (&title, Label, 0, &|kernel| {
            Some(name(kernel.name.as_deref()))
        }),
        ("Class", Left, 6, &|kernel| {
            kernel
                .class
                .clone()
                .or_else(|| Some(kernel.category.clone()))
        }),
        ("Count", Right, 1, &|kernel| {
            Some(count(kernel.count as u64))
        }),
        ("Total", Right, 0, &|kernel| total_ns(kernel).map(duration)),
        ("Share", Right, 5, &|kernel| {
            total_ns(kernel).map(|ns| percent(ns as f64, all_ns))
        }),
        ("p50", Right, 2, &|kernel| kernel.p50_ns.map(duration)),
        ("p99", Right, 3, &|kernel| kernel.p99_ns.map(duration)),
        ("Delay", Right, 4, &|kernel| {
            kernel.launch_delay_ns.map(duration)
        }),
    ];
    section(kernels, width, &fields)
}

fn copies(copies: &[Transfer], width: usize) -> Vec<Line> {
    let fields: [Field<'_, Transfer>; _] = [
        ("Copies", Elide, 0, &|copy| Some(copy.name.clone())),
        ("Count", Right, 3, &|copy| Some(count(copy.count as u64))),
        ("Total", Right, 2, &|copy| {
            copy.bytes_per_second.map(|_| duration(copy.total_ns))
        }),
        ("Bytes", Right, 1, &|copy| Some(bytes(copy.bytes as f64))),
        ("Rate", Right, 0, &|copy| {
            copy.bytes_per_second.map(|rate| bytes(rate) + "/s")
        }),
    ];
    section(copies, width, &fields)
}

fn calls(calls: &[Call], width: usize) -> Vec<Line> {
    let fields: [Field<'_, Call>; _] = [
        ("Calls", Elide, 0, &|call| Some(call.api.clone())),
        ("Count", Right, 0, &|call| Some(count(call.count as u64))),
        ("Total", Right, 1, &|call| call.total_ns.map(duration)),
        ("p50", Right, 3, &|call| call.p50_ns.map(duration)),
        ("p99", Right, 4, &|call| call.p99_ns.map(duration)),
        ("Failed", Right, 2, &|call| Some(count(call.failed as u64))),
    ];
    section(calls, width, &fields)
}
