//! Records were lost or files were skipped, so the report's totals may be too low.

use crate::report::Report;
use crate::units::counted;

pub(super) fn find(report: &Report) -> Option<String> {
    let mut lost = 0_u64;
    let mut unknown = 0;
    for loss in &report.losses {
        lost = lost.saturating_add_signed(loss.count);
        unknown += loss.of_unknown_size;
    }
    let skipped = report.skipped_files.len() as u64;
    let mut parts = Vec::new();
    for (count, one, many) in [
        (lost, "record was lost", "records were lost"),
        (
            unknown,
            "loss is of unknown size",
            "losses are of unknown size",
        ),
        (skipped, "file was skipped", "files were skipped"),
    ] {
        if count > 0 {
            parts.push(counted(count, one, many));
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(format!(
        "Incomplete: {}, so totals may be too low.",
        parts.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, healthy};
    use crate::report::{Loss, SkippedFile};

    fn losing(count: i64, of_unknown_size: u64) -> Report {
        let loss = Loss {
            stage: None,
            reason: None,
            count,
            of_unknown_size,
        };
        Report {
            losses: vec![loss],
            ..healthy()
        }
    }

    #[test]
    fn a_single_loss_of_either_kind_is_enough() {
        assert_says(find(&losing(1, 0)), ": 1 record was lost, so");
        assert_says(find(&losing(0, 1)), ": 1 loss is of unknown size, so");
        assert_eq!(find(&losing(0, 0)), None);
        assert_eq!(find(&healthy()), None);
    }

    #[test]
    fn losses_and_skipped_files_are_listed_together() {
        let mut report = losing(1500, 2);
        report.skipped_files.push(SkippedFile {
            path: "a.parquet".to_owned(),
            reason: "it is truncated".to_owned(),
        });
        assert_says(
            find(&report),
            "1,500 records were lost, 2 losses are of unknown size, 1 file was skipped",
        );
    }
}
