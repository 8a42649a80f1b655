//! An NPU design means the same wherever its lines are broken, and however it was saved.

use std::fs;

use super::{as_saved, monitor};
use crate::offline::{Answer, answer_of, says};

/// One packet of the core at column 1 and row 2: a Start, and a cycle of each of the first two slots.
const TRACE: &str =
    "00220001\nf0000000\n00000000\n0111fefe\nfefefefe\nfefefefe\nfefefefe\nfefefefe\n";

/// Each gives the slots the events `LOCK_STALL` and `PORT_RUNNING_1`, and that port a name.
const DESIGNS: [(&str, &str); 3] = [
    (
        "aie.device ( npu1 ) {
           aiex.npu.write32 { address = 213216 : ui32 , column = 0 : i32 , my.note = \"a//b.c\" ,
                              row = 2 : i32 , value = 0x4f1a : ui32 } loc ( \"aie.trace\" : 1 : 1 )
           \"aiex.npu.write32\" ( ) < { address = 261888 : ui32 , row = 2 : i32 , value = 0x2100 : ui32 } > : ( ) -> ( )
         }",
        "master 1",
    ),
    (
        "aie.device ( npu1 ) {
           %address = arith.constant 213216 : i32
           %value = arith.constant 0x7f4f1a : i32
           %mask = arith.constant 0xffff : i32
           aiex.npu.maskwrite32 ( %address , %value , %mask ) { column = 0 : i32 , row = 2 : i32 } : i32 , i32 , i32
           aiex.npu.write32 { address = 0x23ff00 : ui32 , value = 0x2200 : ui32 }
         }",
        "master 2",
    ),
    (
        "aie.device ( npu1 ) {
           %other = aie.tile ( 0 , 0 )
           %tile = aie.tile ( 0 , 2 )
           aie.trace @core ( %tile ) {
             aie.trace.packet id = 1 type = core
             aie.trace.event < \"LOCK_STALL\" >
             aie.trace.event < CoreEventAIE2::PORT_RUNNING_1 >
             aie.trace.port < 1 > port = DMA channel = 0 direction = MM2S
           }
         }",
        "DMA 0 MM2S",
    ),
];

fn decode_with(design: impl AsRef<[u8]>) -> Answer {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("trace"), TRACE).unwrap();
    fs::write(folder.path().join("design"), design).unwrap();
    let words = ["aie", "trace", "--design=design", "--format=json"];
    answer_of(&mut monitor(folder.path(), &words))
}

#[test]
fn operations_may_be_wrapped_joined_and_commented() {
    for (design, port) in DESIGNS {
        let expected = decode_with(design).text();
        says(&expected, &["LOCK_STALL", "PORT_RUNNING_1", port]);
        let words: Vec<_> = design.split_whitespace().collect();
        for gap in [
            " ",
            "\n",
            "\u{a0}",
            " // aie.trace.event<\"TRUE\"> row = 3 \"\n",
            " // row = 3\r",
            " /* aie.trace.event<\"TRUE\">\nrow = 3 */ ",
        ] {
            assert_eq!(decode_with(words.join(gap)).text(), expected, "{gap:?}");
        }
    }
}

#[test]
fn a_design_is_read_however_it_was_saved() {
    let (design, _) = DESIGNS[2];
    let expected = decode_with(design).text();
    let mut contents = as_saved(design);
    contents.push([b"// \xa9 in Latin-1\n", design.as_bytes()].concat());
    contents.push(design.replace("\"LOCK_STALL\"", "“LOCK_STALL”").into());
    for content in contents {
        assert_eq!(decode_with(content).text(), expected);
    }
    decode_with(design.replace("%tile =", "\n%typo =")).fails_with("line 5 names a tile");
}
