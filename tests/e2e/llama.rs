//! The real llama.cpp, with HIP graphs and rocBLAS, split over two simulated GPUs.

use std::collections::{BTreeMap, BTreeSet};

use monitor_rig::rocm::{Llama, Work, executed};
use serde_json::{Value, json};

use crate::harness::{Recording, Run, privileged};
use crate::offline::ask;

const LONGEST_LABEL: usize = 60;

#[test]
#[ignore = "fetches llama.cpp and rocBLAS, which take 5.4 GB"]
fn llama_bench_is_recorded_as_the_driver_ran_it() {
    if !privileged() {
        return;
    }
    let llama = Llama::build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("work.jsonl");
    let mut run = Run::new().flags(&["--amd"]).env("SIM_KFD_LOG", &log);
    run.command.envs(llama.environment());
    let bench = llama.bench();
    let mut arguments: Vec<_> = bench[1..]
        .iter()
        .map(|word| word.to_str().unwrap())
        .collect();
    arguments.extend([
        "--threads",
        "1",
        "--n-prompt",
        "32",
        "--n-gen",
        "32",
        "--repetitions",
        "1",
    ]);
    let recording = run.record(&bench[0], &arguments);

    let mut work = executed(&log).unwrap();
    // ROCr's loader uploads code by itself, below the functions that a tool can intercept.
    work.retain(|piece| piece.movement != "code");

    recording.lost_nothing();
    assert_eq!(recording.coverage(), json!(["full"]));
    let joined = "select count(*), count(a.duration_ns), count(c.api) from activity a left join calls c using (correlation_id)";
    assert_eq!(
        recording.row(joined),
        json!([work.len(), work.len(), work.len()])
    );
    assert_job_covers_graphs_rocblas_and_peer_copies(&recording);
    assert_kernels_match(&recording, &work);
    assert_transfers_match(&recording, &work);
    assert_report_is_calm_and_legible(&recording);
}

/// Debian's llama.cpp is not pinned, and a later one could take an easier path.
fn assert_job_covers_graphs_rocblas_and_peer_copies(recording: &Recording) {
    for condition in [
        "api = 'hipGraphLaunch'",
        "name like 'Cijk%'",
        "copy_kind = 'PtoP'",
        "kind = 'memcpy' and name like '__amd_rocclr_%'",
        "kind = 'memset' and name like '__amd_rocclr_%'",
    ] {
        let rows = recording.count(&format!("select count(*) from activity where {condition}"));
        assert!(rows > 0, "no row with {condition}");
    }
}

/// The driver's names are mangled and the store's are not, so only the count of each is compared.
fn assert_kernels_match(recording: &Recording, work: &[Work]) {
    let mut dispatches: BTreeMap<&str, u64> = BTreeMap::new();
    for kernel in work.iter().filter(|piece| piece.movement.is_empty()) {
        *dispatches.entry(&kernel.symbol).or_default() += 1;
    }
    let mut counts: Vec<_> = dispatches.values().map(|count| [count]).collect();
    counts.sort_unstable();
    let stored = "select count(*) from activity where kind = 'kernel' group by name order by 1";
    assert_eq!(recording.rows(stored), json!(counts), "{dispatches:#?}");
}

/// Every copy and memset has the direction and size that the driver saw, and HIP's kernels keep
/// their names.
fn assert_transfers_match(recording: &Recording, work: &[Work]) {
    let mut transfers: BTreeMap<_, u64> = BTreeMap::new();
    for transfer in work.iter().filter(|piece| !piece.movement.is_empty()) {
        let name = transfer.symbol.trim_end_matches(".kd");
        *transfers
            .entry((name, &transfer.movement, transfer.bytes))
            .or_default() += 1;
    }
    let expected: Vec<_> = transfers
        .into_iter()
        .map(|((name, movement, bytes), count)| json!([name, movement, bytes, count]))
        .collect();
    let stored = recording.rows(
        "select if(name like '__amd_rocclr_%', name, ''), if(kind = 'memset', 'fill', copy_kind), bytes, count(*)
         from activity where kind in ('memcpy', 'memset') group by all order by all",
    );
    assert_eq!(stored, Value::Array(expected));
}

fn assert_report_is_calm_and_legible(recording: &Recording) {
    let report = ask("report", &recording.path(), &["--json", "--top", "100"]).json();
    for finding in report["findings"].as_array().unwrap() {
        assert!(
            finding["kind"] != "hang" && finding["kind"] != "straggler",
            "{finding}"
        );
    }
    assert_eq!(report["stalls"], json!([]));

    let kernels = report["kernels"].as_array().unwrap();
    assert!(!kernels.is_empty());
    let mut labels = BTreeSet::new();
    for kernel in kernels {
        let label = kernel["name"].as_str().unwrap();
        assert!(
            label.chars().count() <= LONGEST_LABEL,
            "{label} is too long"
        );
        assert!(
            !label.starts_with("__amd_rocclr_"),
            "{label} is listed as a kernel"
        );
        assert!(labels.insert(label), "{label} is listed twice");
    }
}
