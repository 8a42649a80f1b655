//! Tests which rows a selection lets through.

use polars_core::prelude::*;

use super::select_rows;
use crate::read::Selection;

/// Six rows in two chunks, as a file of two row groups gives.
fn rows() -> DataFrame {
    let mut first = df!(
        "row" => [0_i64, 1, 2],
        "start_ns" => [Some(10_i64), Some(20), None],
        "call_start_ns" => [Some(25_i64), Some(5), Some(25)],
        "process" => [Some(1_i64), Some(2), None],
        "device" => [Some(0_i64), None, Some(1)],
    )
    .unwrap();
    let second = df!(
        "row" => [3_i64, 4, 5],
        "start_ns" => [None, None, Some(30_i64)],
        "call_start_ns" => [Some(5_i64), None, None],
        "process" => [Some(3_i64), Some(1), Some(1)],
        "device" => [Some(0_i64), Some(1), None],
    )
    .unwrap();
    first.vstack_mut(&second).unwrap();
    first
}

fn selected(table: &str, frame: DataFrame, selection: &Selection) -> Vec<i64> {
    let conditions = selection.conditions(table, frame.schema());
    let frame = select_rows(frame, &conditions).unwrap();
    frame["row"].i64().unwrap().iter().flatten().collect()
}

fn window(since: Option<i64>, until: Option<i64>) -> Selection {
    Selection {
        since,
        until,
        ..Selection::default()
    }
}

fn owners(processes: Option<Vec<i64>>, devices: Vec<i64>) -> Selection {
    Selection {
        processes,
        devices,
        ..Selection::default()
    }
}

#[test]
fn without_a_filter_even_rows_without_a_time_pass() {
    let all = Selection::default();
    assert!(all.conditions("activity", rows().schema()).is_empty());
    assert_eq!(selected("activity", rows(), &all), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn work_without_a_start_counts_from_its_call() {
    let both = window(Some(20), Some(30));
    assert_eq!(selected("activity", rows(), &both), [1, 2]);
    let since = window(Some(20), None);
    assert_eq!(selected("activity", rows(), &since), [1, 2, 5]);
    let until = window(None, Some(20));
    assert_eq!(selected("activity", rows(), &until), [0, 3]);
}

#[test]
fn a_null_time_without_a_stand_in_is_in_no_window() {
    let wide = window(Some(i64::MIN), None);
    assert_eq!(selected("calls", rows(), &wide), [0, 1, 5]);
    let without_calls = rows().drop("call_start_ns").unwrap();
    assert_eq!(selected("activity", without_calls, &wide), [0, 1, 5]);
}

#[test]
fn context_is_not_filtered_by_time() {
    let frame = df!("row" => [0_i64], "time_ns" => [1_i64], "start_ns" => [1_i64]).unwrap();
    let later = window(Some(100), None);
    assert_eq!(selected("processes", frame.clone(), &later), [0]);
    assert!(selected("losses", frame, &later).is_empty());
}

#[test]
fn a_null_process_or_device_passes_except_in_activity() {
    let processes = owners(Some(vec![3, 2]), Vec::new());
    assert_eq!(selected("activity", rows(), &processes), [1, 3]);
    assert_eq!(selected("losses", rows(), &processes), [1, 2, 3]);
    let devices = owners(None, vec![0]);
    assert_eq!(selected("activity", rows(), &devices), [0, 3]);
    assert_eq!(selected("losses", rows(), &devices), [0, 1, 3, 5]);
    let nobody = owners(Some(Vec::new()), Vec::new());
    assert!(selected("activity", rows(), &nobody).is_empty());
    assert_eq!(selected("losses", rows(), &nobody), [2]);
}

#[test]
fn a_row_must_meet_every_condition() {
    let selection = Selection {
        since: Some(0),
        until: None,
        processes: Some(vec![1]),
        devices: vec![0, 1],
    };
    assert_eq!(selected("activity", rows(), &selection), [0]);
}
