//! Labels and classes in the summary, `report`, `diff` and SQL, also for a store that was written
//! without them.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{ask, files_of, fixture, pick, says, select};
use crate::harness::{Recording, Run, query, sim};

fn record(kernels: &[(u32, u32, &str)]) -> Recording {
    let words: Vec<_> = kernels
        .iter()
        .map(|(stream, millis, name)| format!("{stream}:{millis}000:{name}"))
        .collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    Run::new().workload(&sim(Cupti::V13_5), "timed", &words)
}

#[test]
fn communication_outside_nccl_counts_as_collectives() {
    let recording = record(&[
        (0, 70, "gemm"),
        (
            1,
            10,
            "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*, int)",
        ),
        (
            1,
            10,
            "void deep_ep::intranode::dispatch<8, 768>(int4*, float*)",
        ),
        (
            1,
            10,
            "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        ),
        (
            1,
            10,
            "void multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        ),
        (
            1,
            10,
            "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1, __half>(int)",
        ),
        (1, 10, "mscclKernel_Sum_half_LL"),
    ]);
    let report = ask("report", &recording.path(), &["--json"]).json();
    let times = pick(
        &report["devices"],
        &["compute_ns", "collective_ns", "collective_overlap_ns"],
    );
    assert_eq!(times, json!([[70_000_000, 60_000_000, 60_000_000]]));
}

#[test]
fn kernels_in_one_wrapper_have_rows_of_their_own() {
    let wrapped = |inner: &str| format!("void cutlass::device_kernel<{inner}>({inner}::Params)");
    let [attention, gemm] = ["flash::Attention<128>", "moe::GroupedGemm<64>"].map(wrapped);
    let before = record(&[(0, 30, &attention), (0, 10, &gemm)]);
    let report = ask("report", &before.path(), &["--json"]).json();
    let kernels = pick(&report["kernels"], &["class", "total_ns"]);
    assert_eq!(
        kernels,
        json!([["attention", 30_000_000], ["matmul", 10_000_000]])
    );
    let labels = [0, 1].map(|index| report["kernels"][index]["name"].as_str().unwrap());
    says(labels[0], &["Attention"]);
    says(labels[1], &["GroupedGemm"]);
    says(&before.stderr, &labels);
    assert_eq!(
        before.rows("select label from kernel_stats order by total_ns desc"),
        json!(labels.map(|label| [label]))
    );

    let after = record(&[(0, 30, &attention), (0, 20, &gemm)]);
    let diff = ask("diff", &before.path(), &[after.path().to_str().unwrap()]).text();
    assert!(
        diff.contains(labels[1]) && !diff.contains("device_kernel"),
        "{diff}"
    );
}

#[test]
fn long_names_that_differ_only_in_the_middle_can_be_told_apart() {
    let name = |tile| {
        format!(
            "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize{tile}_warpgroupsize2x1x1_execute_segment_k_off_kernel__5x_cublas"
        )
    };
    let recording = record(&[(0, 2, &name("128x128x64")), (0, 1, &name("256x128x64"))]);
    for text in [
        &recording.stderr,
        &ask("report", &recording.path(), &[]).text(),
    ] {
        says(text, &["128x128x64", "256x128x64"]);
    }
}

#[test]
fn a_store_without_labels_shows_them_alone_and_beside_newer_files() {
    let sql = "select distinct label, class from activity where kind = 'kernel' and category = 'collective'";
    let expected = json!([["ncclDevKernel_AllReduce_Sum_f32_RING_LL", "communication"]]);
    let unlabelled =
        "select count(*) as n from kernel_stats where name is not null and label is null";
    assert_eq!(select(&fixture(), sql, &[], &["label", "class"]), expected);
    assert_eq!(select(&fixture(), unlabelled, &[], &["n"]), json!([[0]]));
    let report = ask("report", &fixture(), &["--json"]).json();
    assert!(
        pick(&report["kernels"], &["name", "class"])
            .as_array()
            .unwrap()
            .contains(&expected[0]),
        "{report}"
    );

    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy");
    ask(
        "export",
        &fixture(),
        &["--format", "parquet", "-o", copy.to_str().unwrap()],
    )
    .text();
    assert_eq!(query(&copy, sql), expected);

    // On the day of an upgrade, one folder has files of both kinds.
    let newer = record(&[(0, 1, "newer")]);
    let newer_file = &files_of(&newer.path(), "activity")[0];
    std::fs::copy(
        &files_of(&fixture(), "activity")[0],
        newer_file.with_file_name("1-old-1.parquet"),
    )
    .unwrap();
    let labels = select(
        &newer.path(),
        "select distinct label from activity",
        &[],
        &["label"],
    );
    let labels = labels.as_array().unwrap();
    assert!(
        labels.len() > 1 && labels.contains(&json!(["newer"])) && !labels.contains(&json!([null])),
        "{labels:?}"
    );
}
