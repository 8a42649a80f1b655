//! Reads a ring whose memory is arbitrary, and changes between drains.

#![no_main]

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use monitor_wire::loss::Loss;
use monitor_wire::ring::{MAX_PAYLOAD, MIN_BYTES, Reader, Writer};

/// The head, runs of words by their position, and whether the writers count as dead.
type Round = (Head, Vec<(u16, Vec<u64>)>, bool);
/// A step forward, or else any value, which the reader nearly always refuses.
type Head = Result<u16, u64>;

libfuzzer_sys::fuzz_target!(|rounds: Vec<Round>| {
    let file = File::from(Writer::create(MIN_BYTES).unwrap().1);
    let size = file.metadata().unwrap().len();
    let mut reader = Reader::open(file.as_fd()).unwrap();
    let mut head = 0_u64;
    for (next, runs, dead) in rounds {
        head = next.map_or_else(|any| any, |step| head.wrapping_add(step.into()));
        file.write_all_at(&head.to_ne_bytes(), 0).unwrap();
        for (start, words) in runs {
            for (at, word) in (u64::from(start)..).zip(words) {
                // Position 0 is the first record's; the control page comes last.
                let offset = (size - MIN_BYTES as u64 + at * 8) % size;
                file.write_all_at(&word.to_ne_bytes(), offset).unwrap();
            }
        }
        let mut bytes = 0;
        let each = |_, payload: &[u8]| {
            assert!(payload.len() <= MAX_PAYLOAD);
            bytes += 8 + payload.len();
        };
        let torn = if dead {
            reader.drain_last(each)
        } else {
            reader.drain(each).map(|()| 0)
        };
        assert!(bytes + 8 * torn.unwrap_or(0) as usize <= MIN_BYTES);
        for &loss in Loss::ALL {
            reader.take_losses(loss);
            assert_eq!(reader.take_losses(loss), 0);
        }
    }
});
