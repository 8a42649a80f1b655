//! The released paths of `monitor_frames`, with a module here for each of its modules.

mod root {
    use monitor_frames::{
        Bucket, BucketError, FORMAT_VERSION, FORMAT_VERSION_KEY, Keeper, Limits, Outbox, Recorder,
        Store, StoreError, cupti_column_name, cupti_table_name,
    };

    items! { Bucket: is_named_by, open, url, folders }
    items! { Keeper: start, outbox, follows_a_crash }
    fields! { Limits: max_disk, retain, retain_stats }
    items! { Outbox: status, take_losses }
    items! { Recorder: new, add, flush_waits, take_losses, flush, finish }
    items! { Store: open }
    variants! { StoreError: Io, Locked, Polars }
}

mod aie {
    use monitor_frames::aie::{Taken, write};
}

mod analysis_diff {
    use monitor_frames::analysis::diff::{Change, Changed, Diff, Profile};

    variants! { Change: New, Gone, Slower, Faster, MoreFrequent, LessFrequent }
    fields! {
        Changed: name, short_name, changes, before, after, mean_percent, count_percent, added_ns
    }
    fields! { Diff: before, after, as_rates, total_percent, kernels, unchanged }
    items! { Diff: new }
    fields! {
        Profile: start_ns, end_ns, count, from_graphs, total_ns, missing, losses_of_unknown_size
    }
    items! { Profile: of }
}

mod analysis_flame {
    use monitor_frames::analysis::flame::Flames;

    fields! { Flames: paths, with_stack_ns, cut_short_ns }
    items! { Flames: of }
}

mod analysis_report {
    use monitor_frames::analysis::report::{
        Api, Cause, Copies, Device, DeviceId, Durations, Failure, Gap, Kernel, Loss, ProcessTotals,
        Range, Rank, Report, RowCounts, Series, SkippedFile, TileEvent, Totals, Unfreed, Wait,
        median_of_others,
    };

    fields! { Api: api, category, calls, durations, slowest_start_ns, slowest_process }
    variants! { Cause: NothingSubmitted, BlockedInSync, Copy, Allocation, ModuleLoad, Unknown }
    fields! { Copies: direction, host_memory, count, bytes, total_ns, after_first_quarter_ns }
    fields! {
        Device: id, name, start_ns, end_ns, busy_ns, idle_ns, starved_ns, compute_ns, collective_ns,
        copy_ns, collective_overlap_ns, copy_overlap_ns, timeline
    }
    fields! { DeviceId: host, vendor, device }
    fields! { Durations: count, total_ns, p50_ns, p99_ns, max_ns }
    fields! { Failure: time_ns, process, api, error }
    fields! { Gap: device, start_ns, duration_ns, previous, next, process, cause, cause_ns, api }
    fields! { Kernel: name, category, durations }
    fields! { Loss: stage, reason, count, of_unknown_size }
    fields! { ProcessTotals: process, totals }
    fields! { Range: name, work, instances }
    fields! { Rank: job, rank, host, totals, straggler }
    fields! {
        Report: start_ns, end_ns, serialized, rows, devices, timeline_step_ns, timeline_start_ns,
        kernel_ns, kernels, ranges, gaps, launch_delay, queue_delay, copies, calls, allocations,
        first_failure, waits, ranks, processes, telemetry, aie_events, losses, skipped_files
    }
    items! { Report: is_empty, process, of }
    fields! {
        RowCounts: activity, kernels, copies, memsets, unjoined, untimed, from_graphs, calls,
        failed_calls
    }
    fields! {
        Series: device, metric, link, unit, samples, min, mean, max, total, peak_per_second,
        slowed_down
    }
    fields! { SkippedFile: path, reason }
    fields! { TileEvent: host, tile_column, tile_row, module, event, count, cycles }
    fields! {
        Totals: activity, compute_ns, collective_ns, collectives, copy_ns, launches, syncs, sync_ns
    }
    fields! { Unfreed: process, memory, count, bytes, bytes_by_quarter, count_by_quarter, complete }
    fields! { Wait: process, tid, api, start_ns, open_ns, returned, last_work }
}

mod export {
    use monitor_frames::export::{Exported, to_parquet, to_perfetto, to_rocpd};

    fields! { Exported: calls, calls_without_end, work, untimed_work, ranges, samples, tile_spans }
}

mod live {
    use monitor_frames::live::{Live, Recent};

    items! { Live: new, add, add_losses, forget_processes, snapshot, recent }
    items! { Recent: summarise }
}

mod query {
    use monitor_frames::query::{Columns, Query, Value, schemas};

    fields! { Query: columns }
    items! { Query: new, has_no_input, run }
    variants! { Value: Null, Flag, Integer, Float, Text, List }
}

mod read {
    use monitor_frames::read::{Filter, Process, Progress, ReadError, Reader};

    fields! { Filter: since, until, hosts, jobs, ranks, pids, devices }
    fields! {
        Process: process, host, pid, command, job, rank, coverage, coverage_reason, start_ns,
        end_ns, exit_code, signal, time_ns
    }
    variants! {
        ReadError: Io, Bucket, Download, NoStore, Newer, Interrupted, Polars, Store, Write, Database
    }
    items! { Reader: open, selects_no_process, skipped, extent }
}

mod snapshot {
    use monitor_frames::snapshot::{
        Busy, Call, Detail, Device, Finished, HISTORY_SECONDS, Health, Kernel, Loss, Npu, OpenCall,
        Process, RATE_SECONDS, Sample, Shipping, Snapshot, State, Stream, Transfer,
    };

    fields! { Busy: share, total_ns }
    fields! { Call: api, count, failed, total_ns, p50_ns, p99_ns }
    fields! { Detail: window_ns, kernels, copies, calls }
    fields! {
        Device: vendor, device, name, uuid, memory_bytes, busy, compute, collective, copy, history,
        stalled, untraced, samples
    }
    items! { Device: sample, value }
    fields! { Finished: name, duration_ns, age_ns }
    fields! {
        Health: probe_failure, losses, activity_rows, joined_rows, untimed_rows, data_age_ns,
        cpu_ns, cpu_share, memory_bytes, shipping
    }
    fields! { Kernel: name, category, count, total_ns, p50_ns, p99_ns, launch_delay_ns }
    fields! { Loss: stage, reason, count, unknown }
    fields! { Npu: runs, run_total_ns, run_latency_ns, busy_ns, busy_share }
    fields! { OpenCall: tid, api, stream, age_ns }
    fields! {
        Process: process, pid, ns_pid, uid, command, container, pod, job, rank, coverage,
        coverage_reason, state, waited_ns, devices, busy, in_sync, launches_per_second, launches,
        failed_calls, copied_bytes, allocated_bytes, device_memory_bytes, npu, open_calls, streams,
        last_kernel, detail
    }
    fields! { Sample: metric, link, value, unit, per_second }
    fields! { Shipping: shipped_bytes, waiting_bytes, oldest_waiting_ns, failures, failure }
    fields! { Snapshot: time_ns, host, paused, devices, processes, hidden_processes, health }
    variants! { State: Stalled, Waiting, Unknown, Running, Idle }
    fields! { Stream: device, stream, outstanding, oldest_outstanding_ns, last_kernel }
    fields! { Transfer: name, count, bytes, total_ns, bytes_per_second }
}

mod summary {
    use monitor_frames::summary::{CallTotal, DeviceTotal, Summary, WorkTotal};

    fields! { CallTotal: count, failed, total_ns, max_ns }
    fields! { DeviceTotal: device, busy }
    fields! {
        Summary: processes, devices, work, calls, first_failure, never_returned, activity_rows,
        joined_rows, untimed_rows, losses
    }
    fields! { WorkTotal: is_kernel, name, count, bytes, total_ns, max_ns }
}
