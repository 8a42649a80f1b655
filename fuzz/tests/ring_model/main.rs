//! Runs the ring's own code under loom, on rings of a few words.

mod mapping;

#[allow(dead_code, clippy::items_after_test_module)]
mod ring {
    include!(concat!(env!("OUT_DIR"), "/ring.rs"));

    pub const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/ring.rs"));

    pub fn tiny(words: usize) -> (std::rc::Rc<Writer>, Reader) {
        let memory = Mapping::of(CONTROL_WORDS + words);
        let reader = Reader {
            ring: Shared(memory.clone()).into(),
            tail: 0,
            payload: Vec::new(),
        };
        (Writer(Shared(memory)).into(), reader)
    }

    /// Reserves room as a writer that then dies.
    pub fn stall(writer: &Writer, words: u64) {
        writer.0.control(HEAD).fetch_add(words, Relaxed);
    }
}

use std::panic::catch_unwind;
use std::rc::Rc;

use loom::thread::{self, JoinHandle};
// The ring's source names it as `crate::loss`.
use monitor_wire::loss;
use ring::Writer;

const SCENARIOS: [fn(); 3] = [
    two_writers_wrap_around,
    room_of_a_short_record_is_reused,
    close_follows_records,
];

/// The tag is the length, and no byte is zero, so a stale or zeroed word shows.
fn payload(tag: u16) -> Vec<u8> {
    vec![0x80 | tag as u8; tag.into()]
}

fn push(writer: &Writer, tag: u16) -> Option<u16> {
    writer.push(tag, &[], &payload(tag)).then_some(tag)
}

fn spawn_push(writer: &Rc<Writer>, tag: u16) -> JoinHandle<Option<u16>> {
    let writer = Rc::clone(writer);
    thread::spawn(move || push(&writer, tag))
}

fn collect(tags: &mut Vec<u16>) -> impl FnMut(u16, &[u8]) {
    |tag, bytes| {
        assert_eq!(bytes, payload(tag));
        tags.push(tag);
    }
}

/// The first writer gets the last word and the first; the second fits only behind the reader.
fn two_writers_wrap_around() {
    let (writer, mut reader) = ring::tiny(4);
    let mut accepted = vec![push(&writer, 16).unwrap()];
    let mut arrived = Vec::new();
    let writers = [7, 8].map(|tag| spawn_push(&writer, tag));
    for _ in 0..2 {
        reader.drain(collect(&mut arrived)).unwrap();
    }
    for writer in writers {
        if let Some(tag) = writer.join().unwrap() {
            accepted.push(tag);
        }
    }
    reader.drain(collect(&mut arrived)).unwrap();
    accepted.sort_unstable();
    arrived.sort_unstable();
    assert_eq!(arrived, accepted);
}

/// Less than a sixteenth of the ring is read, so only the store at the end of a drain hands it
/// back.
fn room_of_a_short_record_is_reused() {
    let (writer, mut reader) = ring::tiny(32);
    let mut accepted = vec![push(&writer, 0).unwrap()];
    let mut arrived = Vec::new();
    ring::stall(&writer, 31);
    let late = spawn_push(&writer, 0);
    reader.drain(collect(&mut arrived)).unwrap();
    accepted.extend(late.join().unwrap());
    assert_eq!(reader.drain_last(collect(&mut arrived)).unwrap(), 1);
    assert_eq!(arrived, accepted);
}

fn close_follows_records() {
    let (writer, mut reader) = ring::tiny(4);
    let mut arrived = Vec::new();
    // The reader is the spawned thread, so that loom also tries it after the close.
    let reader = thread::spawn(move || {
        let closed = reader.is_closed();
        reader.drain(collect(&mut arrived)).unwrap();
        assert!(!closed || arrived == [8]);
    });
    push(&writer, 8).unwrap();
    writer.close();
    reader.join().unwrap();
}

fn check(scenario: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(4);
    model.check(scenario);
}

#[test]
fn every_accepted_record_arrives_once_and_whole() {
    for scenario in SCENARIOS {
        check(scenario);
    }
}

#[test]
fn weakening_any_ordering_is_caught() {
    let mut weakened = 0;
    for (line, text) in (1..).zip(ring::SOURCE.lines()) {
        if text.contains("Acquire)") || text.contains("Release)") {
            mapping::WEAKENED.set(Some(line));
            let caught = SCENARIOS
                .into_iter()
                .rev()
                .any(|scenario| catch_unwind(|| check(scenario)).is_err());
            assert!(
                caught,
                "nothing needs the ordering at ring.rs:{line}: {}",
                text.trim()
            );
            weakened += 1;
        }
    }
    assert_eq!(weakened, 7);
}
