//! The tables and their columns. A column's name and type never change.

use std::num::NonZeroU64;

use monitor_core::ids::{BootTime, ProcessId, UnixOffset};
use monitor_core::rows::{
    Activity, Call, CuptiRow, Device, Direction, Frame, Loss, Memory, Metric, Process, Range,
    Source, Stack, Stall, Value, Wait, Work,
};
use monitor_core::stats::KernelStats;
use monitor_wire::api::Vendor;
use monitor_wire::cupti::{Field, Kind, Type};
use monitor_wire::loss::is_of_work;
use polars::prelude::DataFrame;

use crate::columns::Columns;

/// What a row is sorted and dated by.
pub(crate) trait Row: 'static {
    fn process(&self) -> Option<ProcessId>;
    fn time_ns(&self, offset: UnixOffset) -> i64;

    /// How many pieces of device work are accounted for once the row is stored.
    fn settles(&self) -> u64 {
        0
    }
}

macro_rules! rows {
    ($($type:ty: |$row:ident| $process:expr, $time:expr $(, settles $settles:expr)?;)*) => {$(
        impl Row for $type {
            fn process(&self) -> Option<ProcessId> {
                let $row = self;
                let _ = $row;
                $process
            }

            fn time_ns(&self, offset: UnixOffset) -> i64 {
                let $row = self;
                $time.unix(offset)
            }

            $(fn settles(&self) -> u64 {
                let $row = self;
                let _ = $row;
                $settles
            })?
        }
    )*};
}

/// A row of `stacks`.
pub(crate) struct StackFrame {
    time: BootTime,
    process: ProcessId,
    stack: NonZeroU64,
    depth: u32,
    frame: Frame,
}

impl StackFrame {
    pub(crate) fn all_of(
        Stack {
            time,
            process,
            id,
            frames,
        }: Stack,
    ) -> impl Iterator<Item = Self> {
        frames.into_iter().zip(0..).map(move |(frame, depth)| Self {
            time,
            process,
            stack: id,
            depth,
            frame,
        })
    }
}

rows! {
    Activity: |row| Some(row.process), row.time(), settles 1;
    Call: |row| Some(row.process), row.caller.start;
    Wait: |row| Some(row.call.process), row.time;
    Stall: |row| Some(row.process), row.time;
    Process: |row| Some(row.id), row.time;
    Device: |row| None, row.time;
    Metric: |row| row.process, row.time;
    Loss: |row| row.process, row.time, settles row.count.filter(|_| is_of_work(row.reason)).unwrap_or(0);
    CuptiRow: |row| Some(row.process), row.time;
    Range: |row| Some(row.process), row.start;
    StackFrame: |row| Some(row.process), row.time;
}

impl Row for KernelStats {
    fn process(&self) -> Option<ProcessId> {
        Some(self.0.process)
    }

    fn time_ns(&self, _: UnixOffset) -> i64 {
        self.0.time_ns
    }
}

fn with_process<R: Row>(columns: Columns<R>) -> Columns<R> {
    columns.int("process", |row| row.process().map(|process| process.key))
}

fn with_pid<R: Row>(columns: Columns<R>) -> Columns<R> {
    with_process(columns).int("pid", |row| row.process().map(|process| process.pid))
}

pub(crate) fn activity(added: &[&'static Field]) -> Columns<Activity> {
    let copy = |row: &Activity| match row.work {
        Work::Copy {
            direction,
            src,
            dst,
            peer,
            ..
        } => (direction, src, dst, peer),
        Work::Memset { dst, .. } => (None, None, dst, None),
        Work::Kernel { .. } => (None, None, None, None),
    };
    let geometry = |row: &Activity| {
        if let Work::Kernel { grid, block } = row.work {
            [grid, block]
        } else {
            [None; 2]
        }
    };
    let mut columns = with_pid(Columns::<Activity>::new())
        .text("vendor", |row| Some(row.vendor.as_str()))
        .int("device", |row| row.device)
        .int("stream", |row| row.stream)
        .text("kind", |row| Some(row.work.kind()))
        .text("category", |row| Some(row.category().as_str()))
        .text("name", |row| Some(&row.name.as_ref()?.full))
        .text("short_name", |row| Some(&row.name.as_ref()?.short))
        .time("start_ns", |row| row.start)
        .time("end_ns", |row| row.end)
        .int("duration_ns", Activity::duration_ns)
        .rising("correlation_id", |row| row.id.map(|id| id.0))
        .rising("vendor_correlation_id", |row| row.vendor_id)
        .int("bytes", |row| row.work.bytes())
        .text("copy_kind", move |row| copy(row).0.map(Direction::as_str))
        .text("src_memory", move |row| copy(row).1.map(Memory::as_str))
        .text("dst_memory", move |row| copy(row).2.map(Memory::as_str))
        .int("peer_device", move |row| copy(row).3);
    for (which, prefix) in ["grid", "block"].into_iter().enumerate() {
        for (axis, letter) in ["x", "y", "z"].into_iter().enumerate() {
            columns = columns.int(&format!("{prefix}_{letter}"), move |row| {
                Some(geometry(row)[which]?[axis])
            });
        }
    }
    columns = columns
        .int("graph_id", |row| row.graph_id)
        .int("graph_node_id", |row| row.graph_node_id)
        .text("range", |row| Some(&row.range.as_ref()?.full))
        .text("api", |row| Some(&row.caller?.api.api().name))
        .int("tid", |row| Some(row.caller?.tid))
        .time("call_start_ns", |row| Some(row.caller?.start))
        .int("launch_delay_ns", Activity::launch_delay_ns)
        .int("queue_delay_ns", Activity::queue_delay_ns)
        .int("stack_id", |row| row.caller?.stack)
        .text("label", |row| Some(&row.name.as_ref()?.label))
        .text("class", |row| Some(row.name.as_ref()?.class.as_str()));
    added.iter().fold(columns, |columns, field| {
        with_field(columns, field, |row| &row.extra)
    })
}

pub(crate) fn calls() -> Columns<Call> {
    with_pid(Columns::<Call>::new())
        .int("tid", |row| Some(row.caller.tid))
        .text("vendor", |row| Some(row.vendor().as_str()))
        .int("device", |row| row.device)
        .text("api", |row| Some(&row.caller.api.api().name))
        .text("category", |row| {
            Some(row.caller.api.api().class.category())
        })
        .text("source", |row| {
            Some(if row.source == Source::Probe {
                "probe"
            } else {
                "hook"
            })
        })
        .rising("correlation_id", |row| Some(row.id.0))
        .rising("vendor_correlation_id", |row| row.vendor_id)
        .time("start_ns", |row| Some(row.caller.start))
        .time("end_ns", |row| Some(row.returned?.0))
        .int("duration_ns", Call::duration_ns)
        .int("result", |row| Some(row.returned?.1))
        .text("error", |row| -> Option<&str> { row.error() })
        .flag("captured", |row| row.captured)
        .int("stream", |row| row.stream)
        .int("stream_handle", |row| row.stream_handle)
        .int("bytes", |row| row.bytes)
        .int("address", |row| row.address)
        .int("stack_id", |row| row.caller.stack)
}

pub(crate) fn waits() -> Columns<Wait> {
    with_process(Columns::<Wait>::new().time("time_ns", |row| Some(row.time)))
        .int("tid", |row| Some(row.call.caller.tid))
        .text("api", |row| Some(&row.call.caller.api.api().name))
        .int("correlation_id", |row| Some(row.call.id.0))
        .time("start_ns", |row| Some(row.call.caller.start))
        .int("stream", |row| row.call.stream)
}

pub(crate) fn stalls() -> Columns<Stall> {
    with_pid(Columns::<Stall>::new().time("time_ns", |row| Some(row.time)))
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| Some(row.ending?.1))
        .int("duration_ns", |row| Some(row.duration_ns()))
        .text("outcome", |row| Some(row.ending?.0.as_str()))
        .text("vendor", |row| Some(row.stuck.as_ref()?.vendor.as_str()))
        .int("device", |row| row.stuck.as_ref()?.device)
        .int("stream", |row| row.stuck.as_ref()?.stream)
        .text("name", |row| Some(&row.stuck.as_ref()?.name.as_ref()?.full))
        .text("label", |row| {
            Some(&row.stuck.as_ref()?.name.as_ref()?.label)
        })
        .text("class", |row| {
            Some(row.stuck.as_ref()?.name.as_ref()?.class.as_str())
        })
        .int("candidates", |row| Some(row.stuck.as_ref()?.candidates))
        .int("outstanding", |row| Some(row.outstanding))
        .int("correlation_id", |row| {
            Some(row.stuck.as_ref()?.launch?.0.0)
        })
        .time("launch_start_ns", |row| {
            Some(row.stuck.as_ref()?.launch?.1.start)
        })
        .int("stack_id", |row| row.stuck.as_ref()?.launch?.1.stack)
        .text("range", |row| {
            Some(&row.stuck.as_ref()?.range.as_ref()?.full)
        })
        .text("api", |row| Some(&row.call?.caller.api.api().name))
        .int("tid", |row| Some(row.call?.caller.tid))
        .time("call_start_ns", |row| Some(row.call?.caller.start))
}

pub(crate) fn processes() -> Columns<Process> {
    with_pid(Columns::<Process>::new().time("time_ns", |row| Some(row.time)))
        .int("ns_pid", |row| row.ns_pid)
        .text("command", |row| Some(&row.command))
        .text("container", |row| row.container.as_deref())
        .text("pod", |row| row.pod.as_deref())
        .text("job", |row| row.job.as_deref())
        .int("rank", |row| row.rank)
        .int("world_size", |row| row.world_size)
        .text("coverage", |row| Some(row.coverage.as_str()))
        .text("coverage_reason", |row| row.coverage_reason.as_deref())
        .text("library_version", |row| row.library_version.as_deref())
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| row.end)
        .int("exit_code", |row| row.exit_code)
        .int("signal", |row| row.signal)
}

pub(crate) fn devices() -> Columns<Device> {
    Columns::<Device>::new()
        .time("time_ns", |row| Some(row.time))
        .text("vendor", |row| Some(row.vendor.as_str()))
        .int("device", |row| Some(row.device))
        .text("uuid", |row| row.uuid.as_deref())
        .text("name", |row| row.name.as_deref())
        .text("pci_bus_id", |row| row.pci_bus_id.as_deref())
        .int("memory_bytes", |row| row.memory_bytes)
        .text("driver_version", |row| row.driver_version.as_deref())
}

pub(crate) fn metrics() -> Columns<Metric> {
    let columns = Columns::<Metric>::new()
        .time("time_ns", |row| Some(row.time))
        .text("vendor", |row| row.vendor.map(Vendor::as_str));
    with_process(columns.int("device", |row| row.device))
        .text("metric", |row| Some(row.metric))
        .int("link", |row| row.link)
        .float("value", |row| Some(row.value))
        .text("unit", |row| Some(row.unit))
}

pub(crate) fn kernel_stats() -> Columns<KernelStats> {
    with_process(Columns::<KernelStats>::new().rising("time_ns", |(key, _)| Some(key.time_ns)))
        .text("vendor", |(key, _)| Some(key.vendor.as_str()))
        .int("device", |(key, _)| key.device)
        .text("kind", |(key, _)| Some(key.kind))
        .text("category", |(key, _)| Some(key.category.as_str()))
        .text("name", |(key, _)| Some(&key.name.as_ref()?.full))
        .text("short_name", |(key, _)| Some(&key.name.as_ref()?.short))
        .int("count", |(_, sums)| Some(sums.count))
        .int("bytes", |(_, sums)| sums.bytes)
        .int("total_ns", |(_, sums)| sums.total_ns)
        .int("min_ns", |(_, sums)| sums.min_ns)
        .int("max_ns", |(_, sums)| sums.max_ns)
        .list("histogram", |(_, sums)| &*sums.histogram)
        .text("label", |(key, _)| Some(&key.name.as_ref()?.label))
        .text("class", |(key, _)| Some(key.name.as_ref()?.class.as_str()))
}

pub(crate) fn losses() -> Columns<Loss> {
    with_process(Columns::<Loss>::new().time("time_ns", |row| Some(row.time)))
        .text("stage", |row| Some(row.stage))
        .text("reason", |row| Some(row.reason))
        .int("count", |row| row.count)
}

pub(crate) fn ranges() -> Columns<Range> {
    with_process(Columns::<Range>::new())
        .int("tid", |row| Some(row.tid))
        .text("name", |row| Some(&row.name.full))
        .int("depth", |row| row.depth)
        .time("start_ns", |row| Some(row.start))
        .time("end_ns", |row| row.end)
        .int("duration_ns", |row| Some(row.end?.ns() - row.start.ns()))
}

pub(crate) fn stacks() -> Columns<StackFrame> {
    with_process(Columns::<StackFrame>::new())
        .int("stack_id", |row| Some(row.stack))
        .int("depth", |row| Some(row.depth))
        .text("function", |row| row.frame.function.as_deref())
        .text("module", |row| row.frame.module.as_deref())
        .int("address", |row| row.frame.address)
}

/// The table that takes the records of a kind.
pub fn cupti_table_name(kind: Kind) -> String {
    match kind {
        _ if kind.is_device_work() => "activity".to_owned(),
        Kind::Environment => "metrics".to_owned(),
        _ => format!("cupti_{}", kind.name()),
    }
}

/// The column that takes a field which has no standard one.
pub fn cupti_column_name(field: &Field) -> String {
    match field.name {
        name if field.is_time() => format!("{name}_ns"),
        "correlation_id" => "vendor_correlation_id".to_owned(),
        "device_id" => "device".to_owned(),
        "stream_id" => "stream".to_owned(),
        name => name.to_owned(),
    }
}

/// Every field has its column whatever is selected, so that all files of the table are alike.
pub(crate) fn cupti(kind: Kind) -> Columns<CuptiRow> {
    let columns = with_pid(Columns::<CuptiRow>::new().time("time_ns", |row| Some(row.time)));
    kind.fields()
        .iter()
        .filter(|field| field.is_selectable())
        .fold(columns, |columns, field| match field.name {
            "device_id" => columns.int("device", |row| row.device),
            "cbid" => with_field(
                columns.text("api", |row| row.api.as_deref()),
                field,
                |row| &row.values,
            ),
            _ => with_field(columns, field, |row| &row.values),
        })
}

type Values = [(&'static Field, Value)];

fn with_field<R: 'static>(
    columns: Columns<R>,
    field: &'static Field,
    values: fn(&R) -> &Values,
) -> Columns<R> {
    fn find<'a>(values: &'a Values, wanted: &Field) -> Option<&'a Value> {
        values
            .iter()
            .find(|(field, _)| field.name == wanted.name)
            .map(|(_, value)| value)
    }
    let name = &cupti_column_name(field);
    match field.ty {
        // Kinds share the column of a field that they both have.
        _ if columns.has(name) => columns,
        _ if field.is_time() => columns.time(name, move |row| {
            if let Value::Time(time) = find(values(row), field)? {
                Some::<BootTime>(*time)
            } else {
                None
            }
        }),
        Type::Signed | Type::Unsigned => columns.int(name, move |row| {
            if let Value::Integer(value) = find(values(row), field)? {
                Some(*value)
            } else {
                None
            }
        }),
        Type::Float => columns.float(name, move |row| {
            if let Value::Float(value) = find(values(row), field)? {
                Some(*value)
            } else {
                None
            }
        }),
        Type::String => columns.text(name, move |row| {
            if let Value::Text(name) = find(values(row), field)? {
                Some(&name.full)
            } else {
                None
            }
        }),
        Type::Union | Type::Pointer => columns,
    }
}

/// The tables that every store has.
pub(crate) const NAMES: [&str; 12] = [
    "activity",
    "calls",
    "waits",
    "stalls",
    "processes",
    "devices",
    "metrics",
    "kernel_stats",
    "losses",
    "ranges",
    "stacks",
    "aie_events",
];

/// One of them without rows. Each file that this release writes has these columns at least.
pub(crate) fn empty(table: &str) -> Option<DataFrame> {
    fn frame<R: 'static>(columns: &Columns<R>) -> Option<DataFrame> {
        columns.frame(&[], UnixOffset(0)).ok()
    }
    match table {
        "activity" => frame(&activity(&[])),
        "calls" => frame(&calls()),
        "waits" => frame(&waits()),
        "stalls" => frame(&stalls()),
        "processes" => frame(&processes()),
        "devices" => frame(&devices()),
        "metrics" => frame(&metrics()),
        "kernel_stats" => frame(&kernel_stats()),
        "losses" => frame(&losses()),
        "ranges" => frame(&ranges()),
        "stacks" => frame(&stacks()),
        "aie_events" => frame(&crate::aie::columns()),
        _ => None,
    }
}
