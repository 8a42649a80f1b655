//! The view of the ranks: for each job its verdict, and what each of its ranks is doing.

use monitor_core::ranks::{Doing, binary_size, operation_name};
use monitor_live::snapshot::{Job, Rank, Unfinished};
use monitor_wire::collective::Operation;

use super::grid::{self, Column, Fit};
use super::text::{ALARM, BOLD, FAINT, Line, PLAIN, WARNING, known, line, wrap};
use crate::format::stall::verdict;
use crate::format::units::{count, duration};

const HEADINGS: [(&str, Fit, usize, u8); 8] = [
    ("Rank", Fit::Right, 0, 0),
    ("Pid", Fit::Right, 0, 2),
    ("State", Fit::Left, 0, 0),
    ("For", Fit::Right, 7, 1),
    ("Issued", Fit::Right, 0, 3),
    ("Finished", Fit::Right, 0, 4),
    ("Communicator", Fit::Left, 0, 5),
    ("In", Fit::Elide, 12, 0),
];

/// The verdict on each job that hangs, on at most `most` lines each.
pub fn verdicts(jobs: &[Job], width: usize, most: usize) -> impl Iterator<Item = Line> {
    let texts = jobs.iter().filter_map(verdict);
    texts.flat_map(move |text| wrap(&text, ALARM, width, most))
}

pub fn lines(jobs: &[Job], width: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for job in jobs {
        if !lines.is_empty() {
            lines.push(Line::default());
        }
        lines.extend(wrap(&title(job), BOLD, width, 2));
        if let Some(hang) = &job.hang {
            lines.extend(wrap(&hang.text, ALARM, width, usize::MAX));
        }
        let rows: Vec<_> = job.ranks.iter().map(row).collect();
        let mut columns = Vec::new();
        for (index, (heading, fit, least, spare)) in HEADINGS.into_iter().enumerate() {
            let cells = rows.iter().map(|row| row[index].clone());
            columns.push(Column::new(heading, fit, least, spare, cells));
        }
        lines.extend(grid::lines(columns, width));
    }
    if lines.is_empty() {
        return wrap(
            "No process has a rank or runs collectives.",
            FAINT,
            width,
            2,
        );
    }
    lines
}

fn title(job: &Job) -> String {
    let name = job.job.as_deref().unwrap_or("without a name");
    match job.world_size {
        Some(size) if !job.missing.is_empty() => {
            format!("Job {name}, {size} ranks. Not seen here: {}.", job.missing)
        }
        Some(size) => format!("Job {name}, {size} ranks"),
        None => format!("Job {name}"),
    }
}

fn row(rank: &Rank) -> [Line; 8] {
    let doing = Doing::parse(&rank.state);
    let word = match doing {
        _ if rank.has_ended => "ended",
        _ if rank.is_waiting => "waiting",
        Doing::Collective => "in collective",
        Doing::Kernel => "stuck in kernel",
        Doing::Working => "computing",
        Doing::Host => "on host",
        Doing::Unknown => "unknown",
    };
    let state = match (rank.is_at_fault, rank.is_waiting) {
        (true, _) => line(format!("AT FAULT, {word}"), ALARM),
        (false, true) => line(word, WARNING),
        (false, false) => line(word, PLAIN),
    };
    // The counts are those of the communicator that it is in, or else of its largest.
    let oldest = rank.oldest.as_ref().filter(|_| doing == Doing::Collective);
    let mut all = rank.communicators.iter();
    let progress = all
        .find(|it| oldest.is_some_and(|oldest| oldest.communicator == it.communicator))
        .or(rank.communicators.first());
    [
        known(rank.rank.map(|rank| rank.to_string())),
        line(rank.pid.to_string(), PLAIN),
        state,
        known((!rank.has_ended).then(|| duration(rank.state_ns))),
        known(progress.map(|progress| count(progress.issued))),
        known(progress.map(|progress| count(progress.finished))),
        known(progress.and_then(|progress| progress.communicator.as_ref())),
        known(oldest.map(operation).or_else(|| rank.detail.clone())),
    ]
}

/// Such as `all-reduce 11, 64 MiB`.
fn operation(unfinished: &Unfinished) -> String {
    let kind = Operation::parse(&unfinished.operation).unwrap_or(Operation::Other);
    let mut parts = vec![match unfinished.sequence {
        Some(sequence) => format!("{} {sequence}", operation_name(kind)),
        None => operation_name(kind).to_owned(),
    }];
    parts.extend(unfinished.peer.map(|peer| format!("peer {peer}")));
    parts.extend(unfinished.bytes.map(binary_size));
    parts.join(", ")
}
