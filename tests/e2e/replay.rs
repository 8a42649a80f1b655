//! Recordings from real A100s, played through the simulated driver and the real probes, hook and
//! join.

use monitor_rig::kineto::{Kind, Trace};
use serde_json::{Value, json};

use crate::harness::{BOTH_PATHS, Run, privileged, sim, skip};

/// `published` is from the data's `SOURCES.md`: kernels, copies, memsets, unmatched records, kernel
/// time, bytes copied and busy time.
fn replay(name: &str, published: [i64; 7]) {
    let Some(data) = monitor_rig::test_data() else {
        return skip("the recordings are absent; set MONITOR_TEST_DATA");
    };
    if !privileged() {
        return;
    }
    let trace = Trace::read(data.join(format!("nvidia/kineto-a100-{name}.json.gz"))).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("script");
    let summary = folder.path().join("summary.json");
    trace.write_script(&script).unwrap();

    for version in BOTH_PATHS {
        let run = Run::new().flags(&["--summary-json", summary.to_str().unwrap()]);
        let recording = run.workload(
            &sim(version),
            "replay",
            &[script.to_str().unwrap(), "--fast"],
        );
        let totals = recording.row(
            "select count(*) filter (kind = 'kernel'), count(*) filter (kind = 'memcpy'), count(*) filter (kind = 'memset'),
                    count(*) filter (correlation_id is null), sum(duration_ns) filter (kind = 'kernel'),
                    coalesce(sum(bytes) filter (kind = 'memcpy'), 0),
                    sum(greatest(0, end_ns - greatest(start_ns, coalesce(reached, 0))))
             from (select *, max(end_ns) over (order by start_ns, end_ns rows between unbounded preceding and 1 preceding) reached from activity)",
        );
        assert_eq!(totals, json!(published), "CUPTI {version}");
        assert_eq!(recording.coverage(), json!(["full"]));
        recording.lost_nothing();

        let summary: Value = serde_json::from_slice(&std::fs::read(&summary).unwrap()).unwrap();
        let kernel_ns: i64 = summary["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(|kernel| kernel["total_ns"].as_i64().unwrap())
            .sum();
        assert_eq!(
            [
                kernel_ns,
                summary["devices"][0]["busy_ns"].as_i64().unwrap()
            ],
            [published[4], published[6]]
        );
        assert_eq!(
            recording.count("select sum(total_ns) from kernel_stats where kind = 'kernel'"),
            published[4]
        );

        crate::offline::agrees_with(&recording, published);
        let drawn = crate::offline::Export::of(&recording.path(), "perfetto");
        drawn.agrees_with_store();
        drawn.is_drawn_rightly();

        let stored = recording.rows(
            "select start_ns - min(start_ns) over (), duration_ns, stream, name, bytes, grid_x, grid_y, grid_z, block_x, block_y, block_z, a.api
             from activity a order by all",
        );
        let expected = as_recorded(&trace);
        assert_eq!(stored.as_array().unwrap().len(), expected.len());
        for (stored, expected) in stored.as_array().unwrap().iter().zip(expected) {
            assert_eq!(
                stored.as_array().unwrap()[..11],
                expected.as_array().unwrap()[..11],
                "CUPTI {version}"
            );
            assert!(
                fits(stored[11].as_str(), expected[11].as_str()),
                "{stored} should come from {}",
                expected[11]
            );
        }
    }
}

fn as_recorded(trace: &Trace) -> Vec<Value> {
    let origin = trace
        .records
        .iter()
        .map(|record| record.start_ns)
        .min()
        .unwrap();
    let calls: std::collections::HashMap<_, _> = trace
        .calls
        .iter()
        .map(|call| (call.correlation, &call.api))
        .collect();
    let mut records: Vec<_> = trace.records.iter().collect();
    records.sort_by_key(|record| {
        (
            record.start_ns,
            record.duration_ns,
            record.stream,
            &record.name,
            record.bytes,
        )
    });
    let mut rows = Vec::new();
    for record in records {
        let is_kernel = record.kind == Kind::Kernel;
        let [gx, gy, gz] = record.grid.map(|size| is_kernel.then_some(size));
        let [bx, by, bz] = record.block.map(|size| is_kernel.then_some(size));
        let bytes = (!is_kernel).then_some(record.bytes);
        rows.push(json!([
            record.start_ns - origin,
            record.duration_ns,
            record.stream,
            record.name,
            bytes,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            calls.get(&record.correlation)
        ]));
    }
    rows
}

/// Whether a stored call matches a recorded one. A runtime launch is stored as the driver call that
/// it makes.
fn fits(stored: Option<&str>, recorded: Option<&str>) -> bool {
    stored
        == match recorded {
            Some("cudaLaunchKernel") => Some("cuLaunchKernel"),
            Some("cudaLaunchKernelExC") => Some("cuLaunchKernelEx"),
            other => other,
        }
}

#[test]
fn alexnet() {
    replay(
        "alexnet",
        [79, 16, 3, 0, 10_692_000, 244_403_360, 66_141_000],
    );
}

#[test]
fn event_sync() {
    replay("event-sync", [3, 0, 3, 0, 369_000, 0, 372_000]);
}

#[test]
fn graphs() {
    replay(
        "graphs",
        [
            6080,
            1390,
            277,
            872,
            401_445_000,
            16_890_869_512,
            438_424_000,
        ],
    );
}

/// vLLM on a B200 does most of its communication outside NCCL.
#[test]
fn b200_gives_its_published_communication_time() {
    let Some(data) = monitor_rig::test_data() else {
        return skip("the recordings are absent; set MONITOR_TEST_DATA");
    };
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("script");
    Trace::read(data.join("traces/kineto/b200_eager.json.gz"))
        .unwrap()
        .write_script(&script)
        .unwrap();
    let recording = Run::new().workload(
        &sim(BOTH_PATHS[1]),
        "replay",
        &[script.to_str().unwrap(), "--fast"],
    );
    let report = crate::offline::ask("report", &recording.path(), &["--json"]).json();
    let totals = crate::offline::pick(
        &json!([report]),
        &["rows/kernels", "kernel_ns", "rows/copies"],
    );
    assert_eq!(totals, json!([[768, 10_862_916, 161]]));
    let times = crate::offline::pick(
        &report["devices"],
        &["busy_ns", "collective_ns", "collective_overlap_ns"],
    );
    assert_eq!(times, json!([[11_596_482, 2_141_501, 0]]));
}

#[test]
fn triton() {
    replay("triton", [1, 0, 0, 0, 1760, 0, 1760]);
}
