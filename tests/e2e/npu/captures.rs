//! `monitor aie` on real captures, compared with the output of mlir-aie's parser and of another
//! decoder.

use std::fs;
use std::path::Path;
use std::process::Command;

use monitor_core::aie::design::event_name;
use monitor_core::aie::frames::{self, Frame};
use monitor_core::aie::{Module, demultiplex, words};
use serde_json::{Value, json};

use super::data;
use crate::harness::Store;
use crate::offline::{Export, answer_of, ask, pick};

fn read_json(path: &Path) -> Value {
    answer_of(Command::new("zcat").arg("-f").arg(path)).json()
}

#[test]
fn captures_give_the_references_records_and_the_ends_that_it_leaves_out() {
    let Some(data) = data() else { return };
    for (case, design, records, invocations) in [
        (
            "parse_trace_test1",
            Some("design.mlir"),
            366,
            (4, 72, 72, 72.0, 72),
        ),
        (
            "parse_trace_test2",
            Some("design.mlir"),
            396,
            (4, 109, 109, 109.0, 109),
        ),
        (
            "parse_trace_test2",
            Some("design_ssa.mlir"),
            396,
            (4, 109, 109, 109.0, 109),
        ),
        ("section_4b", None, 106, (4, 12297, 12297, 12297.25, 12298)),
        (
            "matmul_single_core",
            None,
            47_575,
            (108, 776, 134, 738.84, 808),
        ),
    ] {
        let folder = data.join(case);
        let golden = read_json(&folder.join(if records > 1000 {
            "golden.json.gz"
        } else {
            "golden.json"
        }));
        let golden = &golden.as_array().unwrap()[..records];
        let events = golden[1..9]
            .iter()
            .map(|record| record["args"]["name"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(",");
        let naming = design.map_or(format!("--events={events}"), |file| {
            format!("--design={}", folder.join(file).display())
        });
        let decode = |format| {
            ask(
                "aie",
                &folder.join("trace.txt"),
                &[&naming, "--format", format],
            )
            .json()
        };

        let Value::Array(mut ours) = decode("chrome") else {
            unreachable!()
        };
        let last_of = |pid: &Value| {
            golden.iter().rfind(|record| record["pid"] == *pid).unwrap()["ts"].as_u64()
        };
        let ends: Vec<_> = ours
            .extract_if(.., |record| record["ts"].as_u64() > last_of(&record["pid"]))
            .collect();
        assert!(
            ours == golden,
            "{case}: {:?}",
            ours.iter()
                .zip(golden)
                .find(|(ours, theirs)| ours != theirs)
        );
        let left_open = golden
            .iter()
            .map(|record| i64::from(record["ph"] == "B") - i64::from(record["ph"] == "E"))
            .sum::<i64>();
        assert!(
            ends.len() as i64 == left_open && ends.iter().all(|record| record["ph"] == "E"),
            "{case}: {ends:?}"
        );

        assert_summary(case, &decode("json"), &json!(invocations), ends);
    }
}

/// Checks the summary of a capture. `ends` are the records that the reference leaves out.
fn assert_summary(case: &str, summary: &Value, invocations: &Value, ends: Vec<Value>) {
    let mut found = pick(
        &json!([summary["tiles"][0]["invocations"]]),
        &[
            "count",
            "first_cycles",
            "min_cycles",
            "mean_cycles",
            "max_cycles",
        ],
    )[0]
    .take();
    found[3] = ((found[3].as_f64().unwrap() * 100.0).round() / 100.0).into();
    assert_eq!(found, *invocations, "{case}");
    match case {
        "parse_trace_test1" => assert_eq!(
            pick(&ends.into(), &["name", "ts"])
                .as_array()
                .unwrap()
                .last(),
            Some(&json!(["LOCK_STALL", 14452]))
        ),
        "matmul_single_core" => {
            assert!(
                summary["warnings"][0]
                    .as_str()
                    .unwrap()
                    .contains("no Stop frame")
                    && summary["warnings"][1]
                        .as_str()
                        .unwrap()
                        .contains("buffer is full")
            );
            assert!(ends.iter().all(|end| end["args"]["cut"] == true));
        }
        _ => {}
    }
}

/// Converts a frame as the other decoder lists it, in either of its two JSON forms.
fn listed(frame: &Value) -> Frame {
    let number = |key: &str| frame[key].as_u64();
    let several = (0..8)
        .filter(|slot| frame.get(format!("event{slot}")).is_some())
        .map(|slot| 1 << slot)
        .sum();
    match (
        number("timer_value"),
        number("repeats").or(number("count")),
        number("pc"),
    ) {
        (Some(timer), ..) => Frame::Start {
            timer,
            is_restart: false,
        },
        (_, Some(times), _) => Frame::Repeat(times as u32),
        (.., Some(pc)) => Frame::At {
            mask: number("event_bits").unwrap() as u8,
            pc: pc as u16,
        },
        _ => Frame::Events {
            mask: number("event").map_or(several, |slot| 1 << slot),
            delta: number("cycles").unwrap() as u32,
        },
    }
}

#[test]
fn binary_captures_give_the_other_decoders_frames_and_spans() {
    let Some(data) = data() else { return };
    let both = read_json(&data.join("core_and_memtile/frames.json"));
    for (case, stream, expected) in [
        ("core_and_memtile", 0, &both["trace_types"][0]["2,1"]),
        ("core_and_memtile", 1, &both["trace_types"][3]["1,1"]),
        (
            "event_pc",
            0,
            &read_json(&data.join("event_pc/core_frames.json")),
        ),
    ] {
        let (streams, _) = demultiplex(
            &words::parse(&fs::read(data.join(case).join("trace.bin")).unwrap()).unwrap(),
        );
        let ours =
            frames::of(streams.values().nth(stream).unwrap()).filter_map(|frame| match frame {
                Frame::Stop { .. } => None,
                Frame::Start { timer, .. } => Some(Frame::Start {
                    timer,
                    is_restart: false,
                }),
                other => Some(other),
            });
        assert_eq!(
            ours.collect::<Vec<_>>(),
            expected
                .as_array()
                .unwrap()
                .iter()
                .map(listed)
                .collect::<Vec<_>>(),
            "{case}"
        );
    }

    let store = Store::new();
    let decode = |case: &str| {
        ask(
            "aie",
            &data.join(case).join("trace.bin"),
            &["--format", "json", "-o", store.path().to_str().unwrap()],
        )
        .json()
    };
    assert_eq!(
        pick(
            &decode("core_and_memtile")["tiles"],
            &["cycles", "complete"]
        ),
        json!([[16736, true], [16736, true]])
    );
    let mut lengths = read_json(&data.join("core_and_memtile/span_lengths.json"));
    // That decoder makes each stream's last span a cycle short.
    lengths["0,2,1"]["4"][0] = 8.into();
    lengths["3,1,1"]["3"][0] = 16.into();
    let stored = store.rows("select if(module = 'core', 0, 3) || ',' || tile_row || ',' || tile_column, slot::text, list(end_cycle - start_cycle order by end_cycle - start_cycle) from aie_events group by all");
    for row in stored.as_array().unwrap() {
        let slots = lengths[row[0].as_str().unwrap()].as_object_mut().unwrap();
        assert_eq!(
            slots.remove(row[1].as_str().unwrap()).as_ref(),
            Some(&row[2]),
            "{row}"
        );
    }
    assert_eq!(lengths, json!({"0,2,1": {}, "3,1,1": {}}));

    assert_eq!(
        decode("event_pc")["tiles"][0]["events"][7]["share"],
        Value::Null
    );
    assert!(store.count("select sum(count) from aie_events where pc = 816 and slot = 7") > 2767);
    let report = ask("report", &store.path(), &["--json"]).json();
    assert_eq!(
        pick(&report["aie_events"], &["tile_column", "tile_row", "module", "event", "count", "cycles"]),
        store.rows("select tile_column, tile_row, module, event, sum(count), coalesce(sum(end_cycle - start_cycle), 0) from aie_events group by all order by all")
    );
    assert!(
        report["findings"] == json!([])
            && ask("report", &store.path(), &[])
                .text()
                .contains("NPU tiles")
    );
    let spans = store.rows("select count(end_cycle), sum(end_cycle - start_cycle) from aie_events");
    assert_eq!(
        Export::of(&store.path(), "perfetto")
            .rows("select count(*), sum(end - start) from slices where depth = 0"),
        spans
    );
    assert_eq!(
        ask(
            "query",
            &store.path(),
            &[
                "select count(end_cycle) n from aie_events",
                "--format",
                "json"
            ]
        )
        .json()[0]["n"],
        spans[0][0]
    );
}

#[test]
fn text_is_read_however_it_was_saved_and_a_bad_line_is_named() {
    let Some(data) = data() else { return };
    let text = fs::read_to_string(data.join("parse_trace_test2/trace.txt")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let decode = |text: &str| {
        fs::write(&file, text).unwrap();
        ask("aie", file.path(), &["--format", "chrome"])
    };
    let expected = decode(&text).text();
    let prefixed = format!("0x{}", text.trim_end().replace('\n', "\n0X"));
    for variant in [
        text.replace('\n', "\r\n"),
        text.to_uppercase(),
        prefixed,
        format!("\n{}", text.replace('\n', "\n \n")),
        format!("\u{feff}{}", text.trim_end()),
    ] {
        assert_eq!(decode(&variant).text(), expected);
    }
    for bad in ["123456789", "0x", "12 34", "fefefefg", "+1"] {
        decode(&format!("{}\n{bad}\n", &text[..18])).fails_with("line 4 is not a word");
    }
    decode("00000000\n").fails_with("has no stream that can be decoded");
}

#[test]
fn the_shift_can_be_overridden_and_every_event_has_its_published_name() {
    let Some(data) = data() else { return };
    let design = format!(
        "--design={}",
        data.join("parse_trace_test1/design.mlir").display()
    );
    let decode = |flags: &[&str]| {
        ask(
            "aie",
            &data.join("parse_trace_test1/trace.txt"),
            &[&[&design, "--format", "json"], flags].concat(),
        )
        .json()
    };
    let [fitted, forced] = [decode(&[]), decode(&["--column-shift", "0"])];
    assert_eq!(
        json!([
            fitted["column_shift"],
            fitted["tiles"][0]["events"][3]["port"],
            forced["tiles"][0]["events"][3]["event"]
        ]),
        json!([1, "master 1", "slot 3"])
    );

    for line in fs::read_to_string(data.join("event_tables/events.tsv"))
        .unwrap()
        .lines()
        .skip(1)
    {
        let cells: Vec<_> = line.split('\t').collect();
        let module = Module::ALL
            .into_iter()
            .find(|module| module.as_str() == cells[0])
            .unwrap();
        assert_eq!(
            [false, true].map(|is_npu2| event_name(module, cells[1].parse().unwrap(), is_npu2)),
            cells[2..]
        );
    }
}
