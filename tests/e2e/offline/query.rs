//! `monitor query`, and the filters that all reading commands share.

use monitor_rig::vendor::Cupti;
use serde_json::json;

use super::{ask, fixture, pick, select, train};
use crate::harness::{Run, query, sim};

#[test]
fn a_store_of_format_version_1_opens_whole() {
    let schema = ask("query", &fixture(), &["--schema", "--format", "json"]).json();
    let mut counts = Vec::new();
    for table in std::fs::read_dir(fixture())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        let stored = query(
            &fixture(),
            &format!("select column_name from (describe {table})"),
        );
        let columns: Vec<_> = stored
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[0].as_str().unwrap())
            .collect();
        let listed = pick(&schema, &["table", "column"]);
        assert!(
            columns
                .iter()
                .all(|column| listed.as_array().unwrap().contains(&json!([table, column]))),
            "{table}"
        );
        let sql = format!("select * from {table}");
        let [ours, theirs] = [
            select(&fixture(), &sql, &[], &columns),
            query(&fixture(), &sql),
        ]
        .map(|rows| {
            let mut rows: Vec<_> = rows
                .as_array()
                .unwrap()
                .iter()
                .map(ToString::to_string)
                .collect();
            rows.sort();
            rows
        });
        assert_eq!(ours, theirs, "{table}");
        counts.push(format!("{table} {}", ours.len()));
    }
    counts.sort();
    assert_eq!(
        counts.join(", "),
        "activity 244, aie_events 0, calls 262, cupti_synchronization 5, devices 4, kernel_stats 26, losses 1, metrics 4, processes 9, ranges 268, stacks 154, waits 1"
    );
    let report = ask("report", &fixture(), &["--json"]).json();
    assert_eq!(
        json!([report["kernel_ns"], report["skipped_files"]]),
        json!([3_880_040_000_i64, []])
    );
}

#[test]
fn filters_choose_the_same_rows_for_every_command_as_for_duckdb() {
    let store = train(3, "");
    let times = store.row(
        "select t, strftime(make_timestamp_ns(t + 19800000000000), '%Y-%m-%d %H:%M:%S.') || right(t::text, 9),
                strftime(make_timestamp_ns(t), '%Y-%m-%dT%H:%M:%S.') || right(t::text, 9) || 'Z', pid, device
         from (select start_ns t, pid, device from activity order by start_ns limit 1 offset 300)",
    );
    let [ns, local, utc, pid, device] =
        [0, 1, 2, 3, 4].map(|column| times[column].to_string().replace('"', ""));
    for (flags, condition) in [
        (vec!["--since", &local], format!("a.start_ns >= {ns}")),
        (
            vec!["--until", &utc, "--since", "10m"],
            format!("a.start_ns < {ns}"),
        ),
        (
            vec!["--rank", "0,2", "--job", "llama", "--since", &ns],
            format!("rank != 1 and a.start_ns >= {ns}"),
        ),
        (vec!["--pid", &pid], format!("a.pid = {pid}")),
        (
            vec!["--device", &device, "--device", "9", "--host", "node1"],
            format!("device = {device}"),
        ),
    ] {
        let expected = store.count(&format!("select count(*) from activity a join (select distinct process, rank from processes) using (process) where {condition}"));
        assert!((1..603).contains(&expected), "{condition}: {expected}");
        assert_eq!(
            select(
                &store.path(),
                "select count(*) n from activity",
                &flags,
                &["n"]
            ),
            json!([[expected]]),
            "{flags:?}"
        );
        assert_eq!(
            ask("report", &store.path(), &[&flags[..], &["--json"]].concat()).json()["rows"]["activity"],
            expected,
            "{flags:?}"
        );
    }
}

#[test]
fn an_empty_window_says_so_and_what_there_is_instead() {
    let out = tempfile::tempdir().unwrap();
    for flags in [
        ["--until", "2001-01-01"],
        ["--host", "absent"],
        ["--job", "absent"],
    ] {
        let report = ask("report", &fixture(), &flags).text();
        assert!(
            report.contains("The window is empty") && report.contains("run from 2026-12-25"),
            "{report}"
        );
        assert_eq!(
            select(&fixture(), "select * from activity", &flags, &[]),
            json!([])
        );
        let answer = ask(
            "query",
            &fixture(),
            &[&flags[..], &["select count(*) from activity"]].concat(),
        );
        assert!(
            answer.stderr.contains("the window is empty"),
            "{flags:?}: {}",
            answer.stderr
        );
        for format in ["parquet", "flamegraph", "perfetto", "rocpd"] {
            let path = out.path().join("out");
            ask(
                "export",
                &fixture(),
                &[
                    &flags[..],
                    &["--format", format, "-o", path.to_str().unwrap()],
                ]
                .concat(),
            )
            .fails_with("the window is empty");
        }
    }
    assert_eq!(out.path().read_dir().unwrap().count(), 0);
}

#[test]
fn sql_has_subqueries_unions_and_windows() {
    for sql in [
        "select count(*) n from (select process from activity union all select process from calls) both_tables",
        "select count(*) n from activity where process in (select process from processes where rank = 1)",
        "select max(place) n from (select rank() over (partition by process order by duration_ns) place from activity) ranked",
        "with long as (select * from calls where duration_ns > 1000000) select count(*) n from long join waits using (process, correlation_id)",
    ] {
        assert_eq!(
            select(&fixture(), sql, &[], &["n"]),
            query(&fixture(), sql),
            "{sql}"
        );
    }
}

#[test]
fn mistakes_are_named() {
    let sql = |sql| ask("query", &fixture(), &[sql, "--format", "csv"]);
    sql("select nmae from activity").fails_with("nmae");
    sql("select * from kernels").fails_with("kernels");
    sql("selec 1").fails_with("selec");
    sql("select cast(name as bigint) from activity").fails_with("the query failed");
    ask("query", &fixture(), &["--schema", "kernels"])
        .fails_with("there is no table kernels; there are activity");
    ask("report", &fixture(), &["--since", "soon"]).fails_with("expected an age such as 10m");
    ask("report", &fixture(), &["--since", "1m", "--until", "2m"])
        .fails_with("its start must be the earlier");
    ask("report", &fixture().join("absent"), &[]).fails_with("No such file");
    ask("report", &fixture().join("activity"), &[]).fails_with("is not a store");
}

#[test]
fn files_with_different_fields_are_one_table_with_date_and_host() {
    let sim = sim(Cupti::V13_5);
    let [plain, wide] = [
        &["--host", "a"][..],
        &["--host", "b", "--fields", "kernel=registers_per_thread"],
    ]
    .map(|flags| {
        Run::new()
            .flags(flags)
            .workload(&sim, "stress", &["1", "5"])
    });
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .arg(wide.path().join("."))
            .arg(plain.path())
            .status()
            .unwrap()
            .success()
    );
    let sql = "select host, count(*) n, count(registers_per_thread) known from activity where date >= '2020-01-01' group by host order by host;";
    assert_eq!(
        ask("query", &plain.path(), &[sql, "--format", "csv"]).text(),
        "host,n,known\na,5,0\nb,5,5\n"
    );
    assert_eq!(
        ask("query", &plain.path(), &[sql]).text(),
        "host  n  known\na     5      0\nb     5      5\n"
    );
}
