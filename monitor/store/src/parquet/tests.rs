use std::io::Cursor;

use polars_io::prelude::{ParquetReader, SerReader};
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

/// The file that the store's writer makes of rows that came in several frames.
fn write_in_pieces(columns: &Columns<Cell>, rows: &[&Cell]) -> Vec<u8> {
    let mut frames = Vec::new();
    let mut order = Vec::new();
    for (piece, frame) in rows.chunks(300).zip(0..) {
        frames.push(
            columns
                .frame(piece, monitor_core::ids::UnixOffset(0))
                .unwrap(),
        );
        order.extend((0..piece.len() as u32).map(|row| RowIndex { frame, row }));
    }
    let schema = columns.stored_schema();
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &schema, &columns.delta).unwrap();
    writer.add_rows(&frames, &schema, &order).unwrap();
    writer.finish().unwrap();
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn polars_reads_back_what_rows_and_frames_were_written_from(cells in cells()) {
        let columns = Columns::<Cell>::new()
            .int("int", |cell| cell.0)
            .rising("rising", |cell| cell.0)
            .text("text", |cell| cell.1.as_deref())
            .flag("flag", |cell| cell.0.map(|int| int > 0));
        let (ints, texts): (Vec<_>, Vec<_>) = cells.iter().cloned().unzip();
        let flags: Vec<_> = ints.iter().map(|int| int.map(|int| int > 0)).collect();
        let expected = polars_core::df!("int" => &ints, "rising" => &ints, "text" => texts, "flag" => flags).unwrap();

        let rows: Vec<_> = cells.iter().collect();
        let offset = monitor_core::ids::UnixOffset(0);
        let from_rows = write_in_pieces(&columns, &rows);
        let mut from_frame = Vec::new();
        write(&mut from_frame, [Ok(expected.clone())], &columns.delta).unwrap();
        prop_assert!(columns.frame(&rows, offset).unwrap().equals_missing(&expected));
        for bytes in [from_rows, from_frame] {
            prop_assert!(ParquetReader::new(Cursor::new(bytes)).finish().unwrap().equals_missing(&expected));
        }
    }
}
