//! The released paths of `monitor_core`, with a module here for each of its modules.

mod aie {
    use monitor_core::aie::{Module, SLOTS, Source, Span, Stream, Trace, demultiplex};

    variants! { Module: Core, Memory, Shim, Memtile }
    items! { Module: ALL, as_str }
    fields! { Source: module, row, column }
    fields! { Span: slot, start, end, is_cut }
    fields! { Stream: source, spans, counts, cycles, has_stop, names }
    fields! { Trace: streams, warnings }
    items! { Trace: decode }
}

mod aie_design {
    use monitor_core::aie::design::{Design, DesignError, event_name};

    items! { Design: parse, name }
    variants! { DesignError: Format, Instruction, Line, Empty }
}

mod aie_frames {
    use monitor_core::aie::frames::{EXECUTION_START, Frame, of};

    variants! { Frame: Start, Events, At, Repeat, Sync, Stop, Unknown, Cut }
}

mod aie_summary {
    use monitor_core::aie::summary::{Event, Invocations, Tile};

    fields! { Event: slot, event, port, count, cycles, share }
    fields! { Invocations: count, first_cycles, min_cycles, mean_cycles, max_cycles }
    fields! { Tile: module, tile_column, tile_row, cycles, complete, invocations, events }
    items! { Tile: of }
}

mod aie_words {
    use monitor_core::aie::words::{WordsError, from_binary, parse};

    variants! { WordsError: Line, Length, Wide }
}

mod busy {
    use monitor_core::busy::{Busy, BusyTotal};

    items! { Busy: add, total }
    fields! { BusyTotal: busy_ns, span_ns, exact }
}

mod decode {
    use monitor_core::decode::{DecodeError, Decoder, Message};

    variants! { DecodeError: Tag, Short, Name, Range, Kind, Width }
    items! { Decoder: new, take_open_ranges, decode }
    variants! {
        Message: Call, Binding, Activity, Cupti, Range, InRange, Metrics, Device, Status, Gap,
        Warning, Definition
    }
    items! { Message: is_bulk }
}

mod governor {
    use monitor_core::governor::{Budget, Governor};

    fields! { Budget: share, trap_ns }
    items! { Governor: new, count, decide }
}

mod history {
    use monitor_core::history::History;

    items! { History<60>: new, add, advance, shares, total_ns }
}

mod ids {
    use monitor_core::ids::{BootTime, CallId, DAY_NS, ProcessId, UnixOffset};

    items! { BootTime: new, clamped, ns, since, unix }
    fields! { CallId: 0 }
    fields! { ProcessId: key, pid }
    items! { ProcessId: new }
    fields! { UnixOffset: 0 }
}

mod join {
    use monitor_core::join::{Join, STEP};

    items! {
        Join: allocated_bytes, excuse_launches, open_launches, outstanding, new, set_traced,
        set_device, add_call, add_binding, add_hook_call, add_range, add_activity, add_cupti,
        add_metrics, locate, has_work_in_flight, step, finish
    }
}

mod name {
    use monitor_core::name::{Category, Name, demangled, shorten};

    variants! { Category: Compute, Collective, Copy, Memset }
    items! { Category: as_str }
    fields! { Name: full, short, category }
    items! { Name: new, of_range, of_kernel }
}

mod rows {
    use monitor_core::rows::{
        Activity, Call, Caller, Coverage, CuptiRow, Device, Direction, Frame, Loss, Memory, Metric,
        Outstanding, Predecessor, Presence, Process, Range, Rows, Source, Stack, Value, Wait, Work,
    };

    fields! {
        Activity: process, vendor, device, stream, name, seen, start, end, vendor_id, graph_id,
        graph_node_id, work, id, caller, range, predecessor, extra
    }
    items! { Activity: time, duration_ns, launch_delay_ns, queue_delay_ns, category }
    fields! {
        Call: process, source, id, caller, returned, vendor_id, captured, device, stream,
        stream_handle, bytes, address
    }
    items! { Call: new, entered, vendor, duration_ns, error }
    fields! { Caller: api, tid, start, stack }
    variants! { Coverage: Full, Probes, Hook, None }
    items! { Coverage: as_str }
    fields! { CuptiRow: time, process, kind, device, api, values }
    fields! { Device: time, vendor, device, uuid, name, pci_bus_id, memory_bytes, driver_version }
    variants! { Direction: HtoD, DtoH, HtoA, AtoH, AtoA, AtoD, DtoA, DtoD, HtoH, PtoP }
    items! { Direction: as_str }
    fields! { Frame: address, function, module }
    items! { Frame: NO_FRAME_POINTER, TOO_DEEP }
    fields! { Loss: time, process, stage, reason, count }
    variants! {
        Memory: Pageable, Pinned, Device, Array, Managed, DeviceStatic, ManagedStatic, Host
    }
    items! { Memory: as_str }
    fields! { Metric: time, vendor, device, process, metric, link, value, unit }
    fields! { Outstanding: device, stream, count, oldest }
    variants! { Predecessor: Unknown, None, Ended }
    fields! { Presence: row, uid, was_found_running, open_calls, outstanding, allocated_bytes }
    fields! {
        Process: time, id, ns_pid, command, container, pod, job, rank, world_size, coverage,
        coverage_reason, library_version, start, end, exit_code, signal
    }
    fields! { Range: process, tid, name, depth, start, end }
    fields! {
        Rows: activity, calls, waits, processes, devices, metrics, losses, cupti, ranges, stacks
    }
    items! { Rows: len, is_empty }
    variants! { Source: Probe, Hook }
    fields! { Stack: time, process, id, frames }
    variants! { Value: Integer, Float, Text, Time }
    fields! { Wait: time, call }
    variants! { Work: Kernel, Copy, Memset }
    items! { Work: kind, bytes }
}

mod spread {
    use monitor_core::spread::Spread;

    items! { Spread: add, count, total, max, percentile }
}

mod stats {
    use monitor_core::stats::{BUCKETS, KernelStats, Key, Stats, Sums, bucket};

    fields! { Key: time_ns, process, vendor, device, kind, category, name }
    items! { Stats: add, take_closed }
    fields! { Sums: count, bytes, total_ns, min_ns, max_ns, histogram }
}

mod telemetry {
    use monitor_core::telemetry::{
        About, Counter, Group, Groups, LINKS, Measure, NPU_BUSY_TIME, Reading, SERIALIZED,
        SLOWED_DOWN,
    };

    fields! { About: name, unit, group, is_counter, title, rocpd }
    items! { Counter: advance }
    variants! { Group: Busy, Temp, Power, Clock, Memory, Pcie, Xgmi, Nvlink }
    items! { Groups: has, is_empty }
    variants! {
        Measure: Utilization, MemoryUtilization, Temperature, HotspotTemperature, MemoryTemperature,
        Power, PowerLimit, Energy, Clock, MemoryClock, ThrottleReasons, MemoryUsed, ProcessMemory,
        PcieWidth, PcieSpeed, PcieBandwidth, PcieAccumulated, PcieReadRate, PcieWriteRate,
        PcieReplays, XgmiWidth, XgmiSpeed, XgmiUp, XgmiRead, XgmiWrite, NvlinkRead, NvlinkWrite
    }
    items! { Measure: ALL, about, named }
    fields! { Reading: measure, link, pid, raw, scale, bits }
    items! { Reading: value }
}

mod telemetry_amdgpu {
    use monitor_core::telemetry::amdgpu::{Table, TableError};

    fields! { Table: clock_ns, readings }
    items! { Table: decode }
    variants! { TableError: Version, Short, Type }
}

mod text {
    use monitor_core::text::{from_bytes, printable};
}

mod timeline {
    use monitor_core::timeline::{Gap, Lane, Timeline, Totals};

    fields! { Gap<u64>: busy_since, start, end, previous, next }
    variants! { Lane: Compute, Collective, Copy }
    items! { Lane: of }
    fields! { Timeline<u64>: start, busy_since }
    items! { Timeline<u64>: new, end }
    fields! { Totals: busy, lanes, beside_compute }
}
