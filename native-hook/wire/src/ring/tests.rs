use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;

fn ring() -> (Writer, Reader) {
    let (writer, file) = Writer::create(MIN_BYTES).unwrap();
    (writer, Reader::open(file.as_fd()).unwrap())
}

#[test]
fn concurrent_writers_keep_their_order_and_lose_nothing() {
    const EACH: u64 = 50_000;
    let (writer, mut reader) = ring();
    let mut next = [0; 4];
    std::thread::scope(|scope| {
        for tag in 0..4 {
            let writer = &writer;
            scope.spawn(move || {
                for n in 0..EACH {
                    while !writer.push(tag, n.as_bytes(), &[n as u8; 40][..n as usize % 41]) {
                        std::thread::yield_now();
                    }
                }
            });
        }
        while next != [EACH; 4] {
            let check = |tag: u16, payload: &[u8]| {
                let n = &mut next[usize::from(tag)];
                assert_eq!(
                    payload,
                    [n.as_bytes(), &[*n as u8; 40][..*n as usize % 41]].concat()
                );
                *n += 1;
            };
            reader.drain(check).unwrap();
            std::thread::yield_now();
        }
    });
}

#[test]
fn records_behind_a_dead_writer_are_recovered() {
    let (writer, mut reader) = ring();
    writer.0.control(HEAD).fetch_add(5, Relaxed);
    assert!(writer.push(1, &[], b"first"));
    let half_written = writer.0.control(HEAD).fetch_add(3, Relaxed);
    writer.0.word(half_written).store(RESERVED | 0x10, Relaxed);
    assert!(writer.push(2, &[], b"second"));

    let mut tags = Vec::new();
    reader.drain(|tag, _| tags.push(tag)).unwrap();
    assert!(tags.is_empty());
    assert_eq!(reader.drain_last(|tag, _| tags.push(tag)).unwrap(), 2);
    assert_eq!(tags, [1, 2]);
}

#[test]
fn a_file_that_could_shrink_is_refused() {
    let file = rustix::fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::fs::ftruncate(&file, (CONTROL_WORDS * 8 + MIN_BYTES) as u64).unwrap();
    assert!(matches!(
        Reader::open(file.as_fd()),
        Err(RingError::Unsealed)
    ));
}

proptest! {
    #[test]
    fn behaves_like_a_bounded_queue(
        steps in prop::collection::vec(prop::option::weighted(0.9, 0..9000_usize), 1..300),
    ) {
        let (writer, mut reader) = ring();
        let mut model = VecDeque::new();
        for (n, step) in steps.into_iter().chain([None]).enumerate() {
            if let Some(length) = step {
                let used: usize = model
                    .iter()
                    .map(|record: &Vec<u8>| 8 + record.len().next_multiple_of(8))
                    .sum();
                let record = vec![n as u8 | 0x80; length];
                let fits = used + 8 + length.next_multiple_of(8) <= MIN_BYTES;
                prop_assert_eq!(writer.push(7, &[], &record), fits);
                if fits {
                    model.push_back(record);
                }
            } else {
                reader
                    .drain(|_, payload| assert_eq!(Some(payload.to_vec()), model.pop_front()))
                    .unwrap();
                prop_assert!(model.is_empty());
            }
        }
    }

    #[test]
    fn a_scribbled_ring_never_gives_more_than_it_holds(
        head in 0..10_000_u64,
        words in prop::collection::vec((0..4_u64, 0..40_000_u64), 0..64),
    ) {
        let (writer, mut reader) = ring();
        writer.0.control(HEAD).store(head, Relaxed);
        for (at, (flags, length)) in words.into_iter().enumerate() {
            writer
                .0
                .word(at as u64)
                .store(flags << 62 | length, Relaxed);
        }
        let mut bytes = 0;
        let _ = reader.drain_last(|_, payload| bytes += payload.len());
        prop_assert!(bytes <= MIN_BYTES.min(head as usize * 8));
    }
}
