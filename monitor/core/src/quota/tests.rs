use monitor_ebpf::CallEvent;
use monitor_wire::api;
use monitor_wire::record::{HsaDispatch, LayoutEntry, MAX_NAME_BYTES};
use monitor_wire::ring::MAX_PAYLOAD;
use zerocopy::IntoBytes;

use super::*;
use crate::decode::MAX_SKEW;
use crate::ids::ProcessId;
use crate::rows::Activity;

const DAY: Duration = Duration::from_hours(24);
const ROWS_PER_STEP: u32 = 1000;

/// A process that started on the host's 100th day, and is 10 days old.
struct Rig {
    quota: Quota,
    decoder: Decoder,
    started: BootTime,
    now: BootTime,
}

impl Rig {
    fn new(rows_per_step: u32) -> Self {
        let started = BootTime::clamped(1) + 100 * DAY;
        Self {
            quota: Quota::new(started, rows_per_step),
            decoder: Decoder::new(ProcessId { key: 1, pid: 2 }),
            started,
            now: started + 10 * DAY,
        }
    }

    fn send<R: Record>(&mut self, fixed: &R, rest: &[u8]) -> Option<Message> {
        let payload = [fixed.as_bytes(), rest].concat();
        self.quota
            .decode(&mut self.decoder, R::TAG, &payload, self.now)
            .unwrap()
    }

    /// How many of `count` records of zeroes get past the quota, whether or not they make sense.
    fn flood(&mut self, tag: u16, length: usize, count: u64) -> u64 {
        let payload = vec![0; length];
        for _ in 0..count {
            let _ = self
                .quota
                .decode(&mut self.decoder, tag, &payload, self.now);
        }
        let mut refused = self.quota.take_losses();
        refused.remove(&Reason::ImpossibleTime);
        count - refused.values().sum::<u64>()
    }

    fn kernel(&mut self, name: u32, start_ns: u64) -> Option<Activity> {
        let dispatch = HsaDispatch {
            name,
            start_ns,
            end_ns: start_ns,
            ..HsaDispatch::default()
        };
        match self.send(&dispatch, &[])? {
            Message::Activity(row) => Some(row),
            other => panic!("{other:?}"),
        }
    }

    fn call(&mut self, start_ns: u64, end_ns: u64) -> Option<Message> {
        let event = CallEvent {
            start_ns,
            end_ns,
            api: api::hsa_dispatch().id.number(),
            known: CallEvent::RETURNED,
            ..CallEvent::default()
        };
        let call = record::Call {
            event,
            ..record::Call::default()
        };
        self.send(&call, &[])
    }

    /// Sends a CUPTI record in which every time is `stamp`.
    fn cupti(&mut self, kind: Kind, stamp: u64) -> Option<Message> {
        let mut entries = Vec::new();
        for field in kind.fields() {
            let (offset, size) = match field.name {
                "environment_kind" | "environment_kind_data" => (16, 4),
                _ if field.is_time() => (8, 8),
                _ => continue,
            };
            entries.push(LayoutEntry {
                field: field.id,
                offset,
                size,
                nibble: 0,
            });
        }
        self.send(&record::Layout { kind: kind as u64 }, entries.as_bytes());
        self.send(&record::CuptiRecord {}, [kind as u64, stamp, 2].as_bytes())
    }

    /// Times before the process began and after the present.
    fn impossible_stamps(&self) -> [u64; 5] {
        let beyond = (MAX_SKEW + SECOND).as_nanos() as u64;
        let now = self.now.ns() as u64;
        [
            1,
            self.started.ns() as u64 - beyond,
            now + beyond,
            now + 1000 * DAY.as_nanos() as u64,
            u64::MAX,
        ]
    }
}

#[test]
fn every_kind_of_record_has_a_quota_of_count_and_bytes_that_only_time_fills() {
    for &tag in record::TAGS {
        let (at_once, per_second) = match Class::of(tag).unwrap() {
            Class::Row => (2000, 6666),
            Class::State => (STATES_AT_ONCE, STATES_PER_SECOND.into()),
            Class::Notice => (NOTICES_AT_ONCE, NOTICES_PER_SECOND.into()),
            Class::Name => continue,
        };
        let mut rig = Rig::new(ROWS_PER_STEP);
        assert_eq!(rig.flood(tag, 96, at_once + 10), at_once, "{tag}");
        rig.decoder = Decoder::new(ProcessId { key: 1, pid: 2 });
        assert_eq!(rig.flood(tag, 96, 10), 0, "{tag}");
        rig.now = rig.now + SECOND / 4;
        assert_eq!(rig.flood(tag, 96, 5000), per_second / 4, "{tag}");

        let long = Rig::new(ROWS_PER_STEP).flood(tag, 7 * BYTES_PER_UNIT, at_once / 8 + 10);
        assert_eq!(long, at_once / 8, "{tag}");
    }
}

#[test]
fn starting_the_ids_again_does_not_renew_the_quota_of_names() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    rig.quota
        .name_bytes
        .spend(NAME_BYTES_AT_ONCE - (1 << 20), rig.now);
    let symbol = [b'x'; MAX_NAME_BYTES];
    let mut defined = 0;
    for _ in 0..100 {
        defined += u64::from(rig.send(&record::Name { id: 1 }, &symbol).is_some());
    }
    // Each is paid for as its symbol, its full name and its short one.
    assert_eq!(defined, 22);
    assert_eq!(rig.quota.take_losses(), [(Reason::TooManyNames, 78)].into());

    // A refused name leaves its kernel unnamed, and later names keep their ids.
    rig.now = rig.now + SECOND;
    rig.send(&record::Name { id: 2 }, b"second").unwrap();
    assert_eq!(rig.kernel(1, 0).unwrap().name, None);
    assert_eq!(&*rig.kernel(2, 0).unwrap().name.unwrap().full, "second");
}

#[test]
fn long_names_of_ranges_count_as_names() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    rig.quota.name_bytes.spend(NAME_BYTES_AT_ONCE, rig.now);
    let range = record::Range {
        start_ns: rig.now.ns() as u64,
        ..record::Range::default()
    };
    assert!(rig.send(&range, &[b'x'; 200]).is_some());
    assert!(rig.send(&range, &[0xff; 200]).is_none());
    assert!(rig.send(&range, &[b'x'; 1000]).is_none());
    assert_eq!(rig.quota.take_losses(), [(Reason::TooManyNames, 2)].into());
}

#[test]
fn thousands_of_long_names_and_two_replays_of_a_huge_graph_fit_in_one_instant() {
    let mut rig = Rig::new(1 << 19);
    for id in 1..=2000 {
        let symbol = format!("kernel_{id}_{}", "x".repeat(4000));
        rig.send(&record::Symbol { key: id }, symbol.as_bytes());
        rig.send(&record::Name { id }, symbol.as_bytes());
    }
    assert_eq!(rig.quota.take_losses(), [].into());
    assert_eq!(rig.flood(record::LaunchBinding::TAG, 40, 200_000), 200_000);
    assert_eq!(rig.flood(HsaDispatch::TAG, 56, 400_000), 400_000);
}

#[test]
fn without_room_rows_are_refused_but_not_the_first_names() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    rig.quota.set_room(10 * ROW_BYTES);
    assert_eq!((0..15).filter_map(|_| rig.kernel(0, 0)).count(), 10);
    let now = rig.now.ns() as u64;
    assert!(rig.cupti(Kind::Kernel, now).is_none());
    assert!(rig.cupti(Kind::Overhead, now).is_none());
    assert!(rig.send(&record::Name { id: 1 }, b"name").is_some());
    let long = [b'x'; record::MAX_NAME_BYTES];
    let refused = (2..1000).find(|&id| rig.send(&record::Name { id }, &long).is_none());
    assert!(refused.is_some() && rig.decoder.bytes() > ASSURED_NAME_BYTES);
    assert!(rig.send(&record::Status { tracing: 1 }, b"").is_some());
    assert_eq!(
        rig.quota.take_losses(),
        [(Reason::OverMemoryActivity, 6), (Reason::OverMemory, 2)].into()
    );
}

#[test]
fn a_refused_layout_takes_the_old_one_with_it() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    assert!(rig.cupti(Kind::Kernel, 0).is_some());
    rig.flood(record::Layout::TAG, MAX_PAYLOAD, STATES_AT_ONCE / 32);
    let kind = Kind::Kernel as u64;
    assert!(rig.send(&record::Layout { kind }, &[]).is_none());
    let payload = [kind, 0, 0];
    let decoded = rig
        .decoder
        .decode(record::CuptiRecord::TAG, payload.as_bytes(), rig.now);
    assert_eq!(decoded.unwrap_err(), DecodeError::Kind(kind));
}

#[test]
fn calls_and_hints_with_impossible_times_are_refused_and_work_is_left_untimed() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    let now = rig.now.ns() as u64;
    assert!(rig.call(now, now).is_some());
    assert_eq!(rig.kernel(0, now).unwrap().start, Some(rig.now));
    for stamp in rig.impossible_stamps() {
        assert!(rig.call(stamp, now).is_none());
        assert!(rig.call(now, stamp).is_none());
        let running = record::Running {
            since_ns: stamp,
            ..record::Running::default()
        };
        assert!(rig.send(&running, &[]).is_none());
        let unfinished = record::Unfinished {
            since_ns: stamp,
            ..record::Unfinished::default()
        };
        assert!(rig.send(&unfinished, &[]).is_none());
        assert_eq!(
            rig.quota.take_losses(),
            [(Reason::ImpossibleTime, 4)].into()
        );

        let kernel = rig.kernel(0, stamp).unwrap();
        assert_eq!((kernel.time(), kernel.end), (rig.now, None));
        let binding = record::Binding {
            end_ns: stamp,
            ..record::Binding::default()
        };
        assert!(matches!(
            rig.send(&binding, &[]),
            Some(Message::Binding(record::Binding { end_ns: 0, .. }))
        ));
    }
}

#[test]
fn no_kind_of_cupti_record_keeps_an_impossible_time() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    for kind in Kind::ALL {
        assert!(rig.cupti(kind, rig.now.ns() as u64).is_some(), "{kind:?}");
        for stamp in rig.impossible_stamps() {
            let (time, values) = match rig.cupti(kind, stamp) {
                Some(Message::Activity(row)) => (row.time(), row.extra),
                Some(Message::Cupti(row)) => (row.time, row.values),
                Some(Message::Metrics(samples)) => (samples[0].time, Box::default()),
                Some(other) => panic!("{other:?}"),
                None => {
                    let lost = rig.quota.take_losses();
                    assert_eq!(lost, [(Reason::ImpossibleTime, 1)].into());
                    continue;
                }
            };
            assert_eq!((time, &*values), (rig.now, &[][..]), "{kind:?} {stamp}");
        }
    }
}

#[test]
fn only_a_few_rows_may_go_back_more_than_a_day() {
    let mut rig = Rig::new(1 << 19);
    let range = record::Range {
        start_ns: rig.started.ns() as u64,
        end_ns: rig.now.ns() as u64,
        ..record::Range::default()
    };
    let stored = (0..2000).filter_map(|_| rig.send(&range, b"epoch"));
    assert_eq!(stored.count(), 1024);
    let yesterday = (rig.started + 9 * DAY).ns() as u64;
    assert!((0..2000).all(|_| rig.call(yesterday, yesterday).is_some()));
}

#[test]
fn a_count_of_losses_that_no_process_could_have_is_unknown() {
    let mut rig = Rig::new(ROWS_PER_STEP);
    let now = rig.started + 9 * SECOND;
    assert_eq!(rig.quota.reported_loss(u64::MAX, now), None);
    assert_eq!(rig.quota.reported_loss(150_000_000, now), Some(150_000_000));
    assert_eq!(rig.quota.reported_loss(150_000_000, now), None);
}
