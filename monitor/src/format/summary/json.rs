//! The summary for programs. Times are integer nanoseconds.

use std::os::unix::process::ExitStatusExt;

use monitor_live::summary::{Summary, WorkTotal};
use serde_json::{Value, json};

use super::{End, Run, omissions};

pub fn render(run: &Run<'_>, totals: &Summary) -> Value {
    let kernels = totals.work.iter().filter(|work| work.is_kernel);
    let transfers = totals.work.iter().filter(|work| !work.is_kernel);
    let processes = totals.processes.iter().map(|process| {
        json!({
            "process": process.id.key,
            "pid": process.id.pid,
            "command": process.command,
            "job": process.job,
            "rank": process.rank,
            "world_size": process.world_size,
            "coverage": process.coverage.as_str(),
            "coverage_reason": process.coverage_reason,
            "library_version": process.library_version,
        })
    });
    let devices = totals.devices.iter().map(|total| {
        let device = total.device.as_ref();
        json!({
            "vendor": device.map(|device| device.vendor.as_str()),
            "device": device.map(|device| device.device),
            "name": device.and_then(|device| device.name.as_ref()),
            "busy_ns": total.busy.busy_ns,
            "busy_is_exact": total.busy.exact,
            "span_ns": total.busy.span_ns,
        })
    });
    let calls = totals.calls.iter().map(|(api, total)| {
        let total_ns = total.max_ns.map(|_| total.total_ns);
        json!({
            "api": api.api().name,
            "count": total.count,
            "failed": total.failed,
            "total_ns": total_ns,
            "max_ns": total.max_ns,
        })
    });
    let losses = totals
        .losses
        .iter()
        .map(|((stage, reason), count)| json!({"stage": stage, "reason": reason, "count": count}));
    let status = if let End::Command(status) = run.end {
        Some(status)
    } else {
        None
    };
    json!({
        "incomplete": omissions::of(totals),
        "exit_code": status.and_then(|status| status.code()),
        "signal": status.and_then(|status| status.signal()),
        "elapsed_ns": run.elapsed.as_nanos() as u64,
        "serialized": run.is_serialized,
        "processes": processes.collect::<Value>(),
        "devices": devices.collect::<Value>(),
        "kernels": kernels.map(describe_work).collect::<Value>(),
        "transfers": transfers.map(describe_work).collect::<Value>(),
        "calls": calls.collect::<Value>(),
        "activity_rows": totals.activity_rows,
        "joined_rows": totals.joined_rows,
        "untimed_rows": totals.untimed_rows,
        "losses": losses.collect::<Value>(),
    })
}

fn describe_work(work: &WorkTotal) -> Value {
    json!({
        "name": work.name,
        "class": work.class,
        "count": work.count,
        "bytes": (!work.is_kernel).then_some(work.bytes),
        "total_ns": work.total_ns,
        "max_ns": work.max_ns,
    })
}
