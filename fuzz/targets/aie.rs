//! Decodes arbitrary bytes as an NPU trace buffer and as a design. The output must stay bounded.
#![no_main]

use monitor_core::aie::design::Design;
use monitor_core::aie::summary::Tile;
use monitor_core::aie::{Trace, words};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut words = words::parse(bytes).unwrap_or_else(|_| words::from_binary(bytes));
    // Few random words are headers, so half of the inputs get theirs mended.
    if bytes.len().is_multiple_of(2) {
        for header in words.iter_mut().step_by(8) {
            *header &= 0x0021_3001;
            *header |= (!header.count_ones() & 1) << 31;
        }
    }
    let mut trace = Trace::decode(&words);
    if let Ok(design) = Design::parse(bytes) {
        design.name(&mut trace, None);
    }
    let spans: usize = trace.streams.iter().map(|stream| stream.spans.len()).sum();
    assert!(spans <= (1 << 20) + 32 * words.len() + 8200 * trace.streams.len());
    assert!(trace.warnings.len() <= 2 + words.len() + 8);
    for stream in &trace.streams {
        assert!(stream.spans.iter().all(|span| span.start < span.end));
        assert!(
            Tile::of(stream)
                .events
                .iter()
                .all(|event| event.share.is_none_or(|share| share <= 1.0))
        );
    }
});
