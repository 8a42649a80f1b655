//! The gate beside a model of the device, which checks each packet that it is given.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const KERNEL: Kind = Kind::Kernel { ordered: true };

#[derive(Clone, Copy, Debug)]
enum Step {
    Kernel(QueueId),
    /// It waits for the packet that was submitted this many before it, in any queue.
    Barrier(QueueId, usize),
    /// Of the packets that could finish, this one does.
    Complete(usize),
    Switch(bool),
    Destroy(QueueId),
    TimeOut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Running(Ticket),
    Done,
}

#[derive(Clone, Copy, Debug)]
struct Packet {
    queue: QueueId,
    is_kernel: bool,
    awaits: Option<usize>,
    /// The switches before it, and the mode then. None after a time-out.
    rule: Option<(u32, bool)>,
    state: State,
    /// The step at which it lacked only the turn.
    ready_at: Option<usize>,
}

struct Model {
    gate: Gate<usize>,
    packets: Vec<Packet>,
    rule: Option<(u32, bool)>,
    switches: u32,
    clock: usize,
}

impl Model {
    fn new() -> Self {
        Self {
            gate: Gate::new(true),
            packets: Vec::new(),
            rule: Some((0, true)),
            switches: 0,
            clock: 0,
        }
    }

    fn unfinished(&self) -> impl Iterator<Item = (usize, Packet)> {
        self.packets
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, packet)| packet.state != State::Done)
    }

    fn running(&self) -> Vec<usize> {
        self.unfinished()
            .filter(|(_, packet)| packet.state != State::Waiting)
            .map(|(id, _)| id)
            .collect()
    }

    fn can_finish(&self) -> Vec<usize> {
        let mut running = self.running();
        running.retain(|id| {
            self.packets[*id]
                .awaits
                .is_none_or(|other| self.packets[other].state == State::Done)
        });
        running
    }

    fn submit(&mut self, queue: QueueId, is_kernel: bool, awaits: Option<usize>) {
        self.gate.submit(
            queue,
            if is_kernel { KERNEL } else { Kind::Other },
            self.packets.len(),
        );
        self.packets.push(Packet {
            queue,
            is_kernel,
            awaits,
            rule: self.rule,
            state: State::Waiting,
            ready_at: None,
        });
    }

    fn take(&mut self, step: Step) -> &mut Self {
        self.clock += 1;
        match step {
            Step::Kernel(queue) => self.submit(queue, true, None),
            Step::Barrier(queue, back) => {
                self.submit(queue, false, self.packets.len().checked_sub(back + 1));
            }
            Step::Complete(which) => {
                let candidates = self.can_finish();
                if let Some(&id) = candidates.get(which % candidates.len().max(1))
                    && let State::Running(ticket) =
                        std::mem::replace(&mut self.packets[id].state, State::Done)
                {
                    self.gate.complete(ticket);
                }
            }
            Step::Switch(on) => {
                self.gate.switch(on);
                if self.rule.is_some_and(|(_, is_on)| is_on) != on {
                    self.switches += 1;
                    self.rule = Some((self.switches, on));
                }
            }
            Step::Destroy(queue) => {
                self.gate.destroy(queue);
                for packet in &mut self.packets {
                    if packet.queue == queue {
                        packet.state = State::Done;
                    }
                }
            }
            Step::TimeOut => {
                self.gate.open();
                self.rule = None;
                for packet in &mut self.packets {
                    packet.rule = None;
                    packet.ready_at = None;
                }
            }
        }
        loop {
            self.note_readiness();
            let Some((ticket, id)) = self.gate.release() else {
                break;
            };
            self.check_start(id);
            self.packets[id].state = State::Running(ticket);
        }
        assert!(
            self.unfinished().next().is_none() || !self.can_finish().is_empty(),
            "deadlock"
        );
        let has_kernel = self.running().iter().any(|id| self.packets[*id].is_kernel);
        assert!(
            has_kernel
                || self
                    .unfinished()
                    .all(|(_, packet)| packet.ready_at.is_none()),
            "the turn is unused"
        );
        self
    }

    fn follows_older_work(&self, packet: &Packet) -> bool {
        self.unfinished().any(|(_, other)| {
            other.is_kernel && other.rule.map(|rule| rule.0) < packet.rule.map(|rule| rule.0)
        })
    }

    fn note_readiness(&mut self) {
        for (id, packet) in self.unfinished().collect::<Vec<_>>() {
            let is_first = self
                .unfinished()
                .find(|(_, other)| other.queue == packet.queue)
                .is_some_and(|(first, _)| first == id);
            if is_first
                && packet.is_kernel
                && packet.rule.is_some_and(|rule| rule.1)
                && !self.follows_older_work(&packet)
            {
                self.packets[id].ready_at.get_or_insert(self.clock);
            }
        }
    }

    fn check_start(&self, id: usize) {
        let packet = self.packets[id];
        assert_eq!(packet.state, State::Waiting);
        assert!(
            self.packets[..id]
                .iter()
                .all(|other| other.queue != packet.queue || other.state != State::Waiting),
            "out of order"
        );
        assert!(
            !packet.is_kernel || !self.follows_older_work(&packet),
            "it overtakes a switch"
        );
        if packet.is_kernel && packet.rule.is_some_and(|rule| rule.1) {
            assert!(
                self.running()
                    .iter()
                    .all(|other| !self.packets[*other].is_kernel),
                "overlap"
            );
            let first_ready = self
                .unfinished()
                .filter_map(|(_, other)| other.ready_at)
                .min();
            assert!(
                packet.ready_at.is_some() && packet.ready_at == first_ready,
                "another was ready first"
            );
        }
    }

    fn drain(&mut self) {
        while self.unfinished().next().is_some() {
            self.take(Step::Complete(0));
        }
        assert!(
            self.gate.unfinished.is_empty()
                && self.gate.holder.is_none()
                && !self.gate.is_holding_back()
        );
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        30 => (0..4_usize).prop_map(Step::Kernel),
        10 => (0..4_usize, 0..6_usize).prop_map(|(queue, back)| Step::Barrier(queue, back)),
        35 => (0..8_usize).prop_map(Step::Complete),
        10 => any::<bool>().prop_map(Step::Switch),
        3 => (0..4_usize).prop_map(Step::Destroy),
        1 => Just(Step::TimeOut),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(8),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_overlap_starvation_or_deadlock(steps in prop::collection::vec(step(), 1..120)) {
        after(&steps).drain();
    }
}

fn after(steps: &[Step]) -> Model {
    let mut model = Model::new();
    for step in steps {
        model.take(*step);
    }
    model
}

#[test]
fn a_completion_while_nobody_holds_the_turn_is_harmless() {
    assert_eq!(
        after(&[
            Step::Kernel(0),
            Step::TimeOut,
            Step::Switch(true),
            Step::Kernel(1),
            Step::Complete(0)
        ])
        .running(),
        [1]
    );
}

#[test]
fn a_queue_that_holds_and_awaits_the_turn_is_destroyed_at_once() {
    let mut model = after(&[
        Step::Kernel(0),
        Step::Kernel(0),
        Step::Kernel(1),
        Step::Kernel(2),
        Step::Destroy(1),
        Step::Destroy(0),
    ]);
    assert_eq!(model.running(), [3]);
    // A new queue may get the address of the old one.
    model.take(Step::Kernel(0)).drain();
}

#[test]
fn switches_during_a_kernel_apply_in_order_and_leave_nothing_behind() {
    let off = Step::Switch(false);
    let on = Step::Switch(true);
    let mut model = after(&[
        Step::Kernel(0),
        off,
        Step::Kernel(1),
        Step::Kernel(2),
        on,
        off,
        on,
        Step::Kernel(3),
        Step::Kernel(0),
    ]);
    for running in [&[0][..], &[1, 2], &[2], &[4], &[3]] {
        assert_eq!(model.running(), running);
        model.take(Step::Complete(0));
    }
    model.drain();
}

#[test]
fn a_deep_backlog_takes_turns() {
    let mut gate = Gate::new(true);
    for number in 0..100_000 {
        gate.submit(number % 4, KERNEL, number);
    }
    for expected in 0..100_000 {
        let (ticket, number) = gate.release().unwrap();
        assert_eq!((number, gate.release()), (expected, None));
        gate.complete(ticket);
    }
}

#[test]
fn kernels_that_may_wait_for_each_other_are_noticed_and_a_long_one_alone_is_not() {
    let mut model = after(&[Step::Kernel(0), Step::Kernel(0)]);
    assert!(!model.gate.is_holding_back() && model.take(Step::Kernel(1)).gate.is_holding_back());
    assert_eq!(model.take(Step::TimeOut).running(), [0, 1, 2]);
}
