//! The kernels were made to run one at a time, so the timeline is not the program's own.

use crate::report::Report;
use crate::units::counted;

pub(super) fn find(report: &Report) -> Option<String> {
    if !report.serialized {
        return None;
    }
    Some(format!(
        "Serialised: this was recorded with --serialize, so the gaps and overlaps of its {} are \
         not the program's own.",
        counted(report.rows.kernels, "kernel", "kernels")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::examples::{assert_says, healthy};

    #[test]
    fn only_a_serialized_recording_is_flagged() {
        let mut report = healthy();
        report.rows.kernels = 2000;
        assert_eq!(find(&report), None);
        report.serialized = true;
        assert_says(find(&report), "its 2,000 kernels are not the program's");
    }
}
