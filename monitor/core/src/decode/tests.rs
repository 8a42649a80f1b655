use monitor_wire::cupti::Kind;
use monitor_wire::record::LayoutEntry;
use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::*;
use crate::rows::Value;

fn now() -> BootTime {
    BootTime::clamped(1_000_000)
}

fn decoder() -> Decoder {
    Decoder::new(ProcessId { key: 1, pid: 2 })
}

fn layout(kind: Kind, fields: &[(&str, u16, u16)]) -> Vec<u8> {
    let entry = |&(name, offset, size): &(&str, u16, u16)| {
        let field = kind
            .fields()
            .iter()
            .find(|field| field.name == name)
            .unwrap()
            .id;
        LayoutEntry {
            field,
            offset,
            size,
            nibble: 0,
        }
    };
    [
        (kind as u64).as_bytes(),
        fields.iter().map(entry).collect::<Vec<_>>().as_bytes(),
    ]
    .concat()
}

fn kernel(decoder: &mut Decoder, words: [u64; 3]) -> Activity {
    let record = [Kind::Kernel as u64, words[0], words[1], words[2]];
    match decoder.decode(record::CuptiRecord::TAG, record.as_bytes(), now()) {
        Ok(Message::Activity(activity)) => activity,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_width_comes_from_the_layout_and_the_sign_from_the_catalogue() {
    let mut decoder = decoder();
    let fields = [
        ("correlation_id", 8, 8),
        ("launch_priority", 16, 2),
        ("registers_per_thread", 24, 2),
    ];
    decoder
        .decode(record::Layout::TAG, &layout(Kind::Kernel, &fields), now())
        .unwrap();
    let row = kernel(&mut decoder, [1 << 32 | 7, 0xfffe, 0xfffe]);
    assert_eq!(row.vendor_id.unwrap().get(), 7);
    assert_eq!(
        row.extra.iter().map(|(_, value)| value).collect::<Vec<_>>(),
        [&Value::Integer(-2), &Value::Integer(0xfffe)]
    );
}

#[test]
fn zero_reversed_and_huge_times_give_no_duration() {
    let mut decoder = decoder();
    decoder
        .decode(
            record::Layout::TAG,
            &layout(Kind::Kernel, &[("start", 8, 8), ("end", 16, 8)]),
            now(),
        )
        .unwrap();
    assert_eq!(kernel(&mut decoder, [100, 130, 0]).duration_ns(), Some(30));
    for (start, end) in [
        (0, 0),
        (0, 130),
        (100, 0),
        (130, 100),
        (100, 1 << 63),
        (1 << 63, (1 << 63) + 5),
    ] {
        assert_eq!(
            kernel(&mut decoder, [start, end, 0]).duration_ns(),
            None,
            "{start} to {end}"
        );
    }
}

#[test]
fn a_refused_layout_takes_the_old_one_with_it() {
    let mut decoder = decoder();
    decoder
        .decode(
            record::Layout::TAG,
            &layout(Kind::Kernel, &[("start", 8, 8)]),
            now(),
        )
        .unwrap();
    let error = decoder
        .decode(
            record::Layout::TAG,
            &layout(Kind::Kernel, &[("start", 8, 3)]),
            now(),
        )
        .unwrap_err();
    assert_eq!(
        error,
        DecodeError::Width {
            field: "start",
            size: 3
        }
    );
    let error = decoder
        .decode(record::CuptiRecord::TAG, [10_u64, 5].as_bytes(), now())
        .unwrap_err();
    assert_eq!(error, DecodeError::Kind(10));
}

proptest! {
    #[test]
    fn no_layout_or_record_causes_a_panic(
        kind in prop::sample::select(Kind::ALL.to_vec()),
        entries in prop::collection::vec(
            (
                0..50_u16,
                0..70_u16,
                prop::sample::select(vec![0, 1, 2, 4, 8, 8, 8, 20, u16::MAX]),
                0..4_u16,
            ),
            0..4,
        ),
        body in prop::collection::vec(any::<u8>(), 0..100),
        tag in 0..12_u16,
    ) {
        let entries: Vec<_> = entries
            .into_iter()
            .map(|(field, offset, size, nibble)| LayoutEntry {
                field,
                offset,
                size,
                nibble,
            })
            .collect();
        let mut decoder = decoder();
        let _ = decoder.decode(tag, &body, now());
        let accepted = decoder
            .decode(
                record::Layout::TAG,
                &[(kind as u64).as_bytes(), entries.as_bytes()].concat(),
                now(),
            )
            .is_ok();
        let decoded = decoder.decode(
            record::CuptiRecord::TAG,
            &[(kind as u32).as_bytes(), &body].concat(),
            now(),
        );
        prop_assert!(accepted || decoded.is_err());
    }
}
