//! Made-up streams and designs, among them one for each fault of mlir-aie's parser. Real captures
//! are in the end-to-end tests.

use super::design::{Design, DesignError};
use super::*;

const START: [u8; 8] = [0xf0, 0, 0, 0, 0, 0, 0, 0];
const STOP: [u8; 4] = [0xdc, 0, 0, 0];

fn packets(kind: u32, (column, row): (u32, u32), bytes: &[u8]) -> Vec<u32> {
    let header = column << 21 | row << 16 | kind << 12 | 1;
    let packet = |payload: &[u8]| {
        let mut padded = [0xfe; 28];
        padded[..payload.len()].copy_from_slice(payload);
        let payload = padded
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_be_bytes(*word));
        [header | (!header.count_ones() & 1) << 31]
            .into_iter()
            .chain(payload)
            .collect::<Vec<_>>()
    };
    bytes.chunks(28).flat_map(packet).collect()
}

fn decode(frames: &[u8]) -> (Vec<(u8, u64, u64)>, Vec<String>) {
    let trace = Trace::decode(
        &[
            packets(0, (1, 2), &[&START, frames, &STOP].concat()),
            vec![0; 16],
        ]
        .concat(),
    );
    (
        trace.streams[0]
            .spans
            .iter()
            .map(|span| (span.slot, span.start, span.end))
            .collect(),
        trace.warnings,
    )
}

#[test]
fn a_sync_keeps_its_cycles_and_padding_is_no_event() {
    assert_eq!(
        decode(&[0x09, 0xff, 0xa4, 0xae, 0x39]),
        (vec![(0, 10, 11), (1, 306_756, 306_757)], vec![])
    );
    assert_eq!(
        decode(&[0xff, 0xe2, 0x00]).0,
        [(0, 3 << 18 | 1, 3 << 18 | 2)]
    );
}

#[test]
fn repeats_lengthen_a_level_and_multiply_a_pulse() {
    assert_eq!(decode(&[0x10, 0xdb, 0xff, 0xe3]).0, [(1, 1, 1028)]);
    assert_eq!(
        decode(&[0x12, 0xe1, 0xe1]).0,
        [(1, 3, 4), (1, 6, 7), (1, 9, 10)]
    );
    assert_eq!(
        decode(&[0xc0, 0x35, 0xe3]).0,
        [6, 12, 18, 24]
            .map(|at| [(0, at, at + 1), (1, at, at + 1)])
            .concat()
    );
    assert_eq!(
        decode(&[0xd6, 0x06, 0x00, 0x00]).0,
        [0, 7].map(|slot| (slot, 131_073, 131_074))
    );
}

#[test]
fn an_early_repeat_and_an_unknown_byte_are_reported_and_passed() {
    let (spans, warnings) = decode(&[0xe3, 0xf7, 0x11, 0x11, 0x20]);
    assert_eq!(spans, [(2, 1, 2)]);
    assert!(
        warnings.len() == 2
            && warnings[0].contains("nothing to repeat")
            && warnings[1].contains("is no frame"),
        "{warnings:?}"
    );
}

#[test]
fn damage_execution_mode_and_old_packets_are_reported_and_a_second_channel_is_read() {
    let whole = [&START[..], &[0x10], &STOP].concat();
    let mut damaged = packets(1, (1, 2), &whole);
    damaged[0] ^= 1 << 31;
    let shim = packets(2, (2, 0), &whole);
    let trace = Trace::decode(
        &[
            packets(0, (1, 2), &[0xf2; 8]),
            damaged,
            vec![0; 8],
            shim.clone(),
            shim,
        ]
        .concat(),
    );
    assert_eq!(
        (
            trace.streams.len(),
            trace.streams[0].source.to_string(),
            trace.streams[0].spans.len()
        ),
        (1, "shim at column 2, row 0".to_owned(), 1)
    );
    for (warning, text) in trace.warnings.iter().zip([
        "parity bit or header, the first at word 9",
        "execution mode",
        "of an earlier run",
    ]) {
        assert!(
            warning.contains(text) && trace.warnings.len() == 3,
            "{warning}"
        );
    }
}

#[test]
fn output_is_bounded() {
    let (spans, warnings) = decode(&[&[0xcf, 0xf1][..], &[0xdb; 9000]].concat());
    assert!(
        spans.len() < 1_200_000
            && warnings
                .iter()
                .any(|warning| warning.contains("more events than are kept"))
    );
}

fn names(design: &[u8], columns: &[u32]) -> (u8, Vec<(String, Option<String>)>) {
    let mut trace = Trace::decode(
        &columns
            .iter()
            .flat_map(|column| packets(0, (*column, 2), &START))
            .collect::<Vec<_>>(),
    );
    let shift = Design::parse(design).unwrap().name(&mut trace, None);
    (shift, trace.streams[0].names[..3].to_vec())
}

fn expected(first: &str, port: &str) -> Vec<(String, Option<String>)> {
    vec![
        (first.to_owned(), None),
        ("PORT_RUNNING_1".to_owned(), Some(port.to_owned())),
        ("NONE".to_owned(), None),
    ]
}

#[test]
fn unlowered_mlir_names_slots_though_its_first_column_sent_nothing() {
    let design = b"aie.device(npu1) {\n%a = aie.tile(0, 2)\n%b = aie.tile(1, 2)\naie.trace @a(%a) {\naie.trace.event<\"ACTIVE\">\n}
        aie.trace @b(%b) {\naie.trace.packet id=1 type=core\n// aie.trace.event<\"TRUE\">\naie.trace.event<\"LOCK_STALL\">
        aie.trace.event<\"PORT_RUNNING_1\">\naie.trace.port<1> port=DMA channel=0 direction=MM2S\n}
        aie.trace @m(%b) {\naie.trace.packet id=2 type=mem\naie.trace.event<\"TRUE\">\n}";
    assert_eq!(
        names(design, &[2]),
        (1, expected("LOCK_STALL", "DMA 0 MM2S"))
    );
    assert_eq!(names(design, &[3, 4]).0, 3);
}

#[test]
fn npu2_has_its_own_names_in_mlir_and_in_instructions() {
    let mlir = b"aie.device(npu2_1col) {\n%a = arith.constant 0x2340E0 : i32\n%v = arith.constant -2147463354 : i32\naiex.npu.write32(%a, %v) : i32, i32
        aiex.npu.write32 {address = 261888 : ui32, column = 0 : i32, row = 2 : i32, value = 0x2100 : ui32}";
    assert_eq!(
        names(mlir, &[0]),
        (0, expected("SPARSITY_OVERFLOW", "master 1"))
    );
    let header = [0x0604_0100, 0x0108, 4, 4 * 25];
    let writes = [
        &header[..],
        &[1, 0, 0x23_40e0, 20, 0x4f01],
        &[0x80, 12, 0],
        &[3, 0, 0x23_40e0, 0, 70, 0xff, 28],
        &[0, 0, 0x23_ff00, 0, 0x2100, 24],
    ];
    let mut bytes: Vec<_> = writes
        .concat()
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect();
    assert_eq!(
        names(&bytes, &[0]),
        (0, expected("SPARSITY_OVERFLOW", "master 1"))
    );
    bytes[36] = 0x55;
    assert_eq!(
        Design::parse(&bytes).unwrap_err(),
        DesignError::Instruction(9)
    );
}
