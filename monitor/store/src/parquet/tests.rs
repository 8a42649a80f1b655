use std::io::Cursor;

use proptest::prelude::*;

use super::*;
use crate::columns::Columns;

type Cell = (Option<i64>, Option<String>);

/// Stretches of equal cells, so that columns are constant for a while, or to the end.
fn cells() -> impl Strategy<Value = Vec<Cell>> {
    let int = proptest::option::of(prop_oneof![
        0..3_i64,
        -5000..5000_i64,
        any::<i64>(),
        Just(i64::MIN),
        Just(i64::MAX)
    ]);
    let text = proptest::option::of((0..2_usize, 0..5_usize).prop_map(|(long, n)| {
        format!(
            "{}{}",
            "a name that is long enough, é".repeat(long),
            "x".repeat(n)
        )
    }));
    let stretch = (int, text, prop_oneof![9 => 1..3_usize, 1 => 1..700_usize]);
    prop_oneof![
        proptest::collection::vec(stretch.clone(), 1..4),
        proptest::collection::vec(stretch, 1..200)
    ]
    .prop_map(|all| {
        all.into_iter()
            .flat_map(|(int, text, length)| vec![(int, text); length])
            .collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn polars_reads_back_what_rows_and_frames_were_written_from(cells in cells()) {
        let columns = Columns::<Cell>::new()
            .int("int", |cell| cell.0)
            .rising("rising", |cell| cell.0)
            .text("text", |cell| cell.1.as_deref())
            .flag("flag", |cell| cell.0.map(|int| int > 0));
        let (ints, texts): (Vec<_>, Vec<_>) = cells.iter().cloned().unzip();
        let flags: Vec<_> = ints.iter().map(|int| int.map(|int| int > 0)).collect();
        let expected = df!("int" => &ints, "rising" => &ints, "text" => texts, "flag" => flags).unwrap();

        let (rows, offset) = (cells.iter().collect::<Vec<_>>(), monitor_core::ids::UnixOffset(0));
        let (from_rows, mut from_frame) = (columns.encode(&rows, offset).unwrap(), Vec::new());
        write(&mut from_frame, [Ok(expected.clone())], &columns.delta).unwrap();
        prop_assert!(columns.frame(&rows, offset).unwrap().equals_missing(&expected));
        for bytes in [from_rows, from_frame] {
            prop_assert!(ParquetReader::new(Cursor::new(bytes)).finish().unwrap().equals_missing(&expected));
        }
    }
}
