use monitor_wire::collective::Operation;

use super::*;

const SECOND: i64 = 1_000_000_000;
const WORLD: Channel = Channel::Communicator(0xabc);

/// A rank of four that has finished ten collectives.
fn rank(number: u32, doing: Doing, channel: Channel) -> Rank {
    let in_communicator = channel.communicator().is_some();
    let position = Position {
        issued: Some(10),
        met: 10,
        ..Position::new(
            channel,
            in_communicator.then_some(number),
            in_communicator.then_some(4),
        )
    };
    Rank {
        number: Some(number.into()),
        standing: Standing {
            doing,
            doing_ns: 7 * SECOND,
            quiet_ns: 7 * SECOND,
            is_stalled: matches!(doing, Doing::Collective | Doing::Kernel),
            positions: vec![position],
            ..Standing::default()
        },
        ..Rank::default()
    }
}

fn issue(mut rank: Rank, operation: Operation, bytes: Option<u64>) -> Rank {
    let position = &mut rank.standing.positions[0];
    position.issued = Some(11);
    position.pending.push(Pending {
        sequence: 11,
        operation,
        bytes,
        turn: 0,
    });
    rank
}

fn waiting(number: u32) -> Rank {
    issue(
        rank(number, Doing::Collective, WORLD),
        Operation::AllReduce,
        Some(64 << 20),
    )
}

/// The verdict on a job of four ranks, and the ranks at fault.
fn verdict(ranks: Vec<Rank>) -> (String, Vec<i64>) {
    let job = Job {
        ranks,
        world_size: Some(4),
        matches_by_name: true,
    };
    let verdict = Verdict::of(&job).unwrap();
    (
        verdict.describe(&job, false),
        job.numbers(&verdict.at_fault()),
    )
}

fn with_rank_2(rank: Rank) -> (String, Vec<i64>) {
    verdict(vec![waiting(0), waiting(1), rank, waiting(3)])
}

#[test]
fn the_first_sentence_names_the_rank_and_the_second_says_what_it_does() {
    let mut absent = rank(2, Doing::Host, WORLD);
    absent.standing.detail = Some("dataloader.next".to_owned());
    let text = "Rank 2 never issued all-reduce 11 (64 MiB, 4 ranks). It has been on the host, in \
                `dataloader.next`, for 7 s. Ranks 0, 1 and 3 wait for it.";
    assert_eq!(with_rank_2(absent), (text.to_owned(), vec![2]));
}

#[test]
fn a_rank_that_has_issued_it_is_at_fault_if_it_is_stuck_before_it_or_dead() {
    let mut stuck = waiting(2);
    stuck.standing.doing = Doing::Kernel;
    stuck.standing.detail = Some("gemm".to_owned());
    let (text, ranks) = with_rank_2(stuck);
    assert!(
        text.starts_with("Rank 2 never reached all-reduce 11"),
        "{text}"
    );
    assert!(
        text.contains("stuck in the kernel `gemm` for 7 s"),
        "{text}"
    );
    assert_eq!(ranks, [2]);

    let mut dead = waiting(2);
    dead.ending = Some(Ending::Signal(9));
    assert_eq!(
        with_rank_2(dead.clone()).1,
        [0; 0],
        "it was killed as it waited"
    );
    dead.standing.is_stalled = false;
    dead.standing.quiet_ns = 0;
    let (text, ranks) = with_rank_2(dead);
    assert!(text.contains("It ended with signal 9."), "{text}");
    assert_eq!(ranks, [2]);
}

#[test]
fn ranks_that_describe_one_collective_differently_are_both_shown() {
    let other = issue(
        rank(2, Doing::Collective, WORLD),
        Operation::AllReduce,
        Some(4),
    );
    let text = "The ranks disagree on what comes next: rank 2 waits in all-reduce 11 (4 B, 4 ranks), \
                while ranks 0, 1 and 3 wait in all-reduce 11 (64 MiB, 4 ranks).";
    assert_eq!(with_rank_2(other), (text.to_owned(), vec![2]));
}

#[test]
fn the_smaller_side_is_not_accused_while_missing_ranks_could_make_it_the_larger() {
    let other = issue(rank(2, Doing::Collective, WORLD), Operation::Reduce, None);
    let (text, ranks) = verdict(vec![waiting(0), waiting(1), other]);
    assert!(text.starts_with("The ranks disagree"), "{text}");
    assert_eq!(ranks, [0; 0]);
}

#[test]
fn a_rank_that_is_only_guessed_to_be_stuck_in_a_kernel_is_the_last_to_be_accused() {
    let guessed = |number| {
        let mut rank = waiting(number);
        rank.standing.doing = Doing::Kernel;
        rank.standing.detail = Some("first_evaluation".to_owned());
        rank.standing.holds_back = true;
        rank
    };
    let absent = || rank(2, Doing::Host, WORLD);
    for ranks in [
        vec![guessed(0), guessed(1), absent(), guessed(3)],
        vec![guessed(0), waiting(1), absent(), waiting(3)],
    ] {
        let (text, ranks) = verdict(ranks);
        assert!(text.ends_with("Ranks 0, 1 and 3 wait for it."), "{text}");
        assert_eq!(ranks, [2]);
    }
    assert_eq!(verdict(vec![guessed(0), waiting(1)]).1, [0; 0]);

    let (text, ranks) = with_rank_2(guessed(2));
    assert!(text.contains("most likely in the kernel"), "{text}");
    assert_eq!(ranks, [2]);
}

#[test]
fn two_ranks_that_both_send_first_disagree_and_neither_is_accused() {
    let sending = |from, to| {
        issue(
            rank(from, Doing::Collective, Channel::Sends(1, to)),
            Operation::Send,
            Some(1024),
        )
    };
    let (text, ranks) = verdict(vec![sending(0, 1), sending(1, 0)]);
    assert!(
        text.contains("rank 0 waits in send 11 to rank 1 (1 KiB), while rank 1"),
        "{text}"
    );
    assert_eq!(ranks, [0; 0]);
}

#[test]
fn an_absent_peer_is_said_to_lack_the_other_half_of_the_transfer() {
    let receiving = issue(
        rank(1, Doing::Collective, Channel::Receives(1, 0)),
        Operation::Receive,
        None,
    );
    let (text, _) = verdict(vec![rank(0, Doing::Host, Channel::Sends(1, 1)), receiving]);
    assert!(
        text.starts_with("Rank 0 never issued send 11 to rank 1."),
        "{text}"
    );
}

#[test]
fn a_collective_is_stuck_only_once_all_its_ranks_have_waited() {
    let (text, ranks) = with_rank_2(waiting(2));
    assert!(
        text.starts_with("All-reduce 11 (64 MiB, 4 ranks) is stuck"),
        "{text}"
    );
    assert_eq!(ranks, [0; 0]);

    let mut just_arrived = waiting(2);
    just_arrived.standing.is_stalled = false;
    let ranks = vec![waiting(0), waiting(1), just_arrived, waiting(3)];
    assert_eq!(
        Verdict::of(&Job {
            ranks,
            ..Job::default()
        }),
        None
    );
}

#[test]
fn ranks_that_are_missing_or_unknown_are_named_and_not_accused() {
    let text = "Ranks 2 and 3 are not in the data, so the rank at fault cannot be named. Ranks 0 and \
                1 wait in all-reduce 11 (64 MiB, 4 ranks).";
    assert_eq!(
        verdict(vec![waiting(0), waiting(1)]),
        (text.to_owned(), vec![])
    );
    let ranks = vec![waiting(0), waiting(1), rank(2, Doing::Unknown, WORLD)];
    assert_eq!(verdict(ranks), (text.to_owned(), vec![]));
}

#[test]
fn kernels_that_go_by_name_need_no_numbers() {
    let channel = || Channel::Kernel("multimem_all_reduce_kernel".into());
    let waiting = |number| {
        issue(
            rank(number, Doing::Collective, channel()),
            Operation::AllReduce,
            None,
        )
    };
    let mut ranks = vec![
        waiting(0),
        waiting(1),
        rank(2, Doing::Host, channel()),
        waiting(3),
    ];
    assert!(
        verdict(ranks.clone())
            .0
            .starts_with("Rank 2 never issued all-reduce 11 (4 ranks).")
    );
    for rank in &mut ranks {
        rank.standing.positions[0].issued = None;
    }
    assert!(
        verdict(ranks)
            .0
            .starts_with("Rank 2 never issued the next all-reduce (4 ranks).")
    );
}

fn member(host: &'static str, rank: i64, (start_ns, end_ns): (i64, i64)) -> Member<'static> {
    Member {
        rank: Some(rank),
        world_size: Some(4),
        host,
        start_ns,
        end_ns: Some(end_ns),
        communicates: true,
        ..Member::default()
    }
}

fn sorted_runs(members: &[Member<'_>]) -> Vec<(Vec<usize>, bool)> {
    let mut found = Vec::new();
    for mut run in runs(members) {
        run.members.sort_unstable();
        found.push((run.members, run.matches_by_name));
    }
    found.sort();
    found
}

#[test]
fn a_restart_is_another_run_whatever_the_clocks_of_the_hosts_say() {
    let members = [
        member("a", 0, (0, 10)),
        member("a", 0, (20, 30)),
        member("b", 1, (900, 910)),
        member("b", 1, (920, 930)),
    ];
    assert_eq!(
        sorted_runs(&members),
        [(vec![0, 2], true), (vec![1, 3], true)]
    );
}

#[test]
fn jobs_that_run_at_once_without_names_are_told_apart_only_by_their_communicators() {
    let mut members = [0, 1, 0, 1].map(|rank| member("a", rank, (0, 10)));
    assert!(runs(&members).iter().all(|run| run.members.len() == 1));
    for (index, member) in members.iter_mut().enumerate() {
        member.communicators = vec![(1 + index as u64 / 2, Some(index as u32 % 2))];
    }
    assert_eq!(
        sorted_runs(&members),
        [(vec![0, 1], false), (vec![2, 3], false)]
    );
}

#[test]
fn workers_without_ranks_match_their_kernels_by_name_if_one_communicator_has_them_all() {
    let worker = |communicators: &[(u64, u32)]| Member {
        communicates: true,
        communicators: communicators
            .iter()
            .map(|(hash, rank)| (*hash, Some(*rank)))
            .collect(),
        ..Member::default()
    };
    let pair = [worker(&[(1, 0)]), worker(&[(1, 1)])];
    assert_eq!(sorted_runs(&pair), [(vec![0, 1], true)]);
    let chain = [
        worker(&[(1, 0)]),
        worker(&[(1, 1), (2, 0)]),
        worker(&[(2, 1)]),
    ];
    assert_eq!(sorted_runs(&chain), [(vec![0, 1, 2], false)]);
}

#[test]
fn a_rank_s_helper_is_not_that_rank() {
    let helper = Member {
        communicates: false,
        ..member("a", 0, (2, 5))
    };
    let members = [member("a", 0, (0, 10)), helper, member("a", 1, (0, 10))];
    assert_eq!(sorted_runs(&members), [(vec![0, 2], true)]);
}

#[test]
fn a_list_of_ranks_stays_short() {
    let scattered = RankList::new((0..100).map(|rank| 2 * rank));
    assert_eq!(
        scattered.to_string(),
        "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 92 more"
    );
    let extremes = RankList::new([i64::MIN, -1, 1, i64::MAX]);
    assert_eq!(extremes.others_below(i64::MAX).count(), i64::MAX as u64 - 1);
}
