//! Synthetic tables. The real dumps are in the end-to-end tests.

use std::fmt::Write;

use proptest::prelude::*;

use super::*;

fn listing(file: &[u8]) -> String {
    let table = Table::decode(file).unwrap();
    table
        .readings
        .iter()
        .fold(format!("{:?}", table.clock_ns), |mut text, reading| {
            let link = reading
                .link
                .map(|link| format!("[{link}]"))
                .unwrap_or_default();
            let _ = write!(
                text,
                " {}{link}={}",
                reading.measure.about().name,
                reading.value()
            );
            text
        })
}

/// A table in which all is absent but these, each an offset, a width and a value.
fn fixed(content: u8, size: u16, fields: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut table = vec![0xff; size.into()];
    table[..4].copy_from_slice(&[size as u8, (size >> 8) as u8, 1, content]);
    for &(offset, width, value) in fields {
        table[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    table
}

const EXPECTED: &str = "Some(9) hotspot_temperature=61 power=550 energy=2 pcie_width=16 pcie_speed=32 xgmi_width=8 xgmi_speed=25 \
    pcie_bandwidth_accumulated=700 pcie_bandwidth=18 pcie_replays=3 xgmi_read_data[1]=1024 xgmi_write_data[7]=2048 sm_clock=2100";

#[test]
fn each_fixed_version_gives_the_fields_that_are_present() {
    for (content, size, [energy, clock, pcie, accumulated, read, gfx]) in [
        (4, 288, [24, 32, 48, 64, 104, 240]),
        (5, 360, [88, 96, 112, 128, 176, 312]),
        (6, 1664, [16, 24, 60, 80, 128, 264]),
        (7, 2208, [24, 32, 68, 88, 136, 296]),
        (8, 3872, [24, 32, 68, 88, 136, 296]),
    ] {
        let links = [
            (pcie, 2, 16),
            (pcie + 2, 2, 320),
            (pcie + 4, 2, 8),
            (pcie + 6, 2, 25),
            (read + 8, 8, 1),
            (read + 120, 8, 2),
        ];
        let counters = [
            (accumulated, 8, 700),
            (accumulated + 8, 8, 18),
            (accumulated + 24, 8, 3),
            (energy, 8, 2 << 16),
        ];
        let others = [
            (4, 2, 61),
            (10, 2, 550),
            (clock, 8, 9),
            (gfx, 2, 2100),
            (gfx + 2, 2, 1),
        ];
        assert_eq!(
            listing(&fixed(
                content,
                size,
                &[&links[..], &counters, &others].concat()
            )),
            EXPECTED,
            "1.{content}"
        );
        assert_eq!(listing(&fixed(content, size, &[])), "None");
    }
}

#[test]
fn version_1_9_is_read_by_its_keys() {
    const ABSENT: u64 = u64::MAX;
    // An id, a type, and values.
    let entries: [(u64, u64, &[u64]); 17] = [
        (0, 3, &[61]),
        (1, 2, &[ABSENT]),
        (3, 4, &[550]),
        (900, 0, &[1, 2, 3]),
        (7, 6, &[2 << 16]),
        (8, 6, &[9]),
        (16, 0, &[16]),
        (17, 2, &[320]),
        (18, 2, &[8]),
        (19, 2, &[25]),
        (22, 6, &[700]),
        (23, 6, &[18]),
        (25, 4, &[3]),
        (29, 6, &[ABSENT, 1]),
        (
            30,
            6,
            &[ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, 2],
        ),
        (33, 2, &[2100, 1]),
        (4, 2, &[]),
    ];
    let mut table = vec![0, 0, 1, 9, entries.len() as u8, 0, 0, 0];
    for (id, kind, values) in entries {
        table.extend((5 << 24 | kind << 20 | id << 10 | values.len() as u64).to_le_bytes());
        table.extend(
            values
                .iter()
                .flat_map(|value| value.to_le_bytes().into_iter().take(1 << (kind / 2))),
        );
    }
    let size = table.len() as u16;
    table[..2].copy_from_slice(&size.to_le_bytes());
    assert_eq!(listing(&table), EXPECTED);
    table[4] += 1;
    assert_eq!(Table::decode(&table), Err(TableError::Short));
}

#[test]
fn an_unknown_version_and_a_short_file_are_refused() {
    assert_eq!(
        Table::decode(&fixed(10, 288, &[])),
        Err(TableError::Version(1, 10))
    );
    assert_eq!(
        Table::decode(&fixed(5, 360, &[])[..359]),
        Err(TableError::Short)
    );
    assert_eq!(Table::decode(&fixed(5, 120, &[])), Err(TableError::Short));
}

proptest! {
    #[test]
    fn any_bytes_give_finite_values_or_an_error(
        format in 1..4_u8,
        content in 0..10_u8,
        rest in prop::collection::vec(any::<u8>(), 0..500),
    ) {
        let size = rest.len() as u16 + 4;
        let table = Table::decode(&[&size.to_le_bytes()[..], &[format, content], &rest].concat());
        prop_assert!(
            table
                .unwrap_or_default()
                .readings
                .iter()
                .all(|reading| reading.value().is_finite())
        );
    }
}
