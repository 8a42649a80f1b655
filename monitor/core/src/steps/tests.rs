use proptest::prelude::*;

use super::*;

const MS: i64 = 1_000_000;

/// A job whose work runs as soon as it is launched, for 1 ms each.
struct Job {
    steps: Steps,
    now: i64,
}

impl Job {
    fn new() -> Self {
        Self {
            steps: Steps::new(ProcessId { key: 1, pid: 2 }),
            now: MS,
        }
    }

    fn piece(&self, name: u64) -> Piece {
        Piece {
            start: self.now,
            end: self.now + MS,
            lane: Lane::Compute,
            name,
            launched: Some(self.now),
            graph: None,
            phase: Phase::Forward,
        }
    }

    /// Each letter is a kernel. `b` is in the backward pass, `o` in the optimizer, and a digit is a graph.
    /// Brackets are a range that marks a step.
    fn run(mut self, work: &str) -> Self {
        let mut open = Vec::new();
        for letter in work.chars() {
            let time = BootTime::clamped(self.now as u64);
            match letter {
                '(' => {
                    self.steps.begin_mark(time, open.len() as u32);
                    open.push(time);
                }
                ')' => self.steps.end_range(open.pop().unwrap(), time),
                _ => {
                    let phase = match letter {
                        'b' => Phase::Backward,
                        'o' => Phase::Optimizer,
                        _ => Phase::Forward,
                    };
                    self.steps.add(&Piece {
                        graph: letter.to_digit(10),
                        phase,
                        ..self.piece(letter.into())
                    });
                    self.now += MS;
                }
            }
        }
        self
    }

    fn rows(mut self) -> Vec<Step> {
        let mut rows = Vec::new();
        self.steps.finish();
        self.steps.release(&mut rows);
        rows
    }
}

/// Each run of equal steps: their method, their number and their length in milliseconds.
fn steps(work: &str) -> Vec<(&'static str, usize, i64)> {
    let rows = Job::new().run(work).rows();
    let alike = rows.chunk_by(|a, b| (a.method, a.duration_ns()) == (b.method, b.duration_ns()));
    alike
        .map(|it| (it[0].method.as_str(), it.len(), it[0].duration_ns() / MS))
        .collect()
}

#[test]
fn a_marked_step_has_all_until_the_next_and_outranks_what_is_within_it() {
    assert_eq!(
        steps(&"x(fbo11f(o))".repeat(10)),
        [("range", 9, 8), ("range", 1, 7)]
    );
    assert_eq!(
        steps(&"(f)box".repeat(4)),
        [("range", 3, 4), ("range", 1, 3)]
    );
    let stops_marking = "(fbo)".repeat(2) + &"fbo".repeat(3);
    assert_eq!(steps(&stops_marking), [("range", 2, 3), ("backward", 3, 3)]);
}

#[test]
fn accumulated_backward_passes_are_one_step_even_in_graphs_and_for_seconds() {
    assert_eq!(steps(&"fbfbfbxoo".repeat(7)), [("backward", 7, 9)]);
    assert_eq!(steps(&"1b1bo".repeat(7)), [("backward", 7, 5)]);
    let long = "fxyb".repeat(1000) + "o";
    assert_eq!(steps(&long.repeat(2)), [("backward", 2, 4001)]);
}

#[test]
fn a_replay_is_a_step_unless_its_graph_always_follows_another() {
    let warmed_up = "fbo".repeat(3) + &"1".repeat(20);
    assert_eq!(steps(&warmed_up), [("backward", 3, 3), ("graph", 20, 1)]);
    assert_eq!(steps(&"1x2x3x".repeat(5)), [("graph", 5, 6)]);
    assert_eq!(steps("111222333121"), [("graph", 12, 1)]);
    let mixed = "11".to_owned() + &"234".repeat(5);
    assert_eq!(steps(&mixed), [("graph", 5, 1), ("graph", 4, 3)]);
    assert_eq!(steps("fb1111"), [("graph", 4, 1)]);
    assert_eq!(steps("xy1z"), []);
}

#[test]
fn the_period_is_that_of_the_whole_model_and_not_of_its_layers_or_its_logging() {
    assert_eq!(
        steps(&format!("w{}", "cfgaaa".repeat(40))),
        [("period", 40, 6)]
    );
    let model = format!("e{}lz", "mnp".repeat(24));
    assert_eq!(steps(&model.repeat(12)), [("period", 12, 75)]);
    let logging = "cfg".repeat(20) + "l";
    let found = steps(&logging.repeat(6));
    assert_eq!(found.iter().map(|it| it.1).sum::<usize>(), 120);
}

#[test]
fn a_loop_too_fast_for_a_step_has_none_and_its_search_stays_small() {
    let mut job = Job::new();
    for _ in 0..200_000 {
        job.steps.add(&Piece {
            end: job.now + 1000,
            ..job.piece(1)
        });
        job.now += 5000;
        assert!(job.steps.bytes() < 1 << 20);
    }
    assert_eq!(job.rows(), []);
}

#[test]
fn the_trend_compares_the_last_steps_with_those_before() {
    let job = Job::new().run(&("(ff)".repeat(64) + &"(fff)".repeat(17)));
    let times = job.steps.times().unwrap();
    assert_eq!(
        (times.count, times.recent_ns, times.usual_ns),
        (80, 3 * MS, Some(2 * MS))
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn work_in_no_order_has_no_steps(work in "[c-k]{200,600}") {
        prop_assert_eq!(steps(&work), []);
    }

    #[test]
    fn each_moment_of_a_step_is_in_one_part(work in prop::collection::vec((0..4_i64, 1..9_i64, 0..3_usize), 1..80)) {
        let lanes = [Lane::Compute, Lane::Collective, Lane::Copy];
        let mut job = Job::new();
        let mut shown = vec![3; 400];
        for (index, (pause, length, lane)) in work.into_iter().enumerate() {
            job.now += pause * MS;
            if index % 5 == 0 {
                job.steps.begin_mark(BootTime::clamped(job.now as u64), 0);
            }
            job.steps.add(&Piece { end: job.now + length * MS, lane: lanes[lane], ..job.piece(0) });
            for slot in &mut shown[(job.now / MS) as usize..][..length as usize] {
                *slot = lane.min(*slot);
            }
        }
        for step in job.rows() {
            let own = &shown[(step.start.ns() / MS) as usize..(step.end.ns() / MS) as usize];
            let expected = [0, 1, 2, 3].map(|part| own.iter().filter(|it| **it == part).count() as i64 * MS);
            let [compute, collective, copy] = step.busy_ns;
            prop_assert_eq!([compute, collective, copy, step.idle_ns()], expected);
        }
    }
}
