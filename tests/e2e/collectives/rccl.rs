//! Two ranks of AMD's real RCCL, on the stand-in driver.

use monitor_rig::rocm::Rccl;
use rustix::process::Signal;
use serde_json::json;

use super::hangs::Hung;
use super::{finding, report, text_of, wait_for_verdict};
use crate::harness::{Run, privileged};
use crate::offline::says;

#[test]
#[ignore = "fetches RCCL, which takes 440 MB"]
fn real_rccl_gives_its_rows_and_the_verdict_when_a_rank_stops() {
    if !privileged() {
        return;
    }
    let rccl = Rccl::build().unwrap();
    for coverage in [&[][..], &["--no-probes"]] {
        let folder = tempfile::tempdir().unwrap();
        let mut run = Run::new()
            .flags(&["--amd", "--flush-interval", "1s"])
            .flags(coverage);
        run.command.envs(rccl.environment());
        let command = rccl.ranks(folder.path()).unwrap();
        let mut words: Vec<_> = command[1..]
            .iter()
            .map(|word| word.to_str().unwrap())
            .collect();
        words.push("stops");
        let hung = Hung::new(run.start(&command[0], &words), 2);
        let verdict =
            "Rank 1 never issued all-reduce 9 (4 KiB, 2 ranks). It has been on the host for";
        wait_for_verdict(&[&hung.store()], verdict);
        let recording = hung.end_with(Signal::KILL);

        let report = report(&[&recording.path()]);
        says(
            text_of(finding(&report, "hang")),
            &[verdict, "Rank 0 waits for it."],
        );
        assert_eq!(finding(&report, "hang")["ranks"], json!([1]));
        assert_eq!(recording.row("select count(distinct communicator), list(distinct communicator_size) from collectives"), json!([1, [2]]));
        for rank in 0..2 {
            let rows = recording.rows(&format!(
                "select sequence, operation, c.bytes, peer, a.start_ns = c.start_ns and a.class = 'communication'
                 from collectives c left join activity a using (process, correlation_id)
                 where communicator_rank = {rank} order by c.call_start_ns, operation, sequence"
            ));
            let mut expected: Vec<_> = (0..5)
                .map(|step| json!([step + 1, "all_reduce", 4096 << step, null, true]))
                .collect();
            expected.extend([
                json!([6, "all_gather", 400, null, true]),
                json!([7, "broadcast", 800, 1, true]),
                json!([8, "broadcast", 800, 1, true]),
                json!([1, "recv", 1200, 1 - rank, true]),
                json!([1, "send", 1200, 1 - rank, true]),
            ]);
            if rank == 0 {
                expected.push(json!([9, "all_reduce", 4096, null, null]));
            }
            assert_eq!(rows, json!(expected), "{coverage:?}");
        }
    }
}
