//! Rows are missing, so the report's totals may be too low, and it may overlook a fault.

use crate::completeness::describe;
use crate::report::Report;

pub(super) fn find(report: &Report) -> Option<String> {
    if report.incomplete.is_empty() {
        return None;
    }
    Some(format!(
        "Incomplete: {}. Totals may be too low, and a fault may have gone unseen.",
        describe(&report.incomplete)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::completeness::{Kind, Omission};
    use crate::findings::examples::{assert_says, healthy};

    #[test]
    fn all_omissions_are_listed_together() {
        let mut report = healthy();
        assert_eq!(find(&report), None);
        for (kind, text) in [(Kind::Lost, "one"), (Kind::SkippedFile, "another")] {
            report.incomplete.push(Omission {
                kind,
                count: None,
                text: text.to_owned(),
            });
        }
        assert_says(find(&report), "Incomplete: one; another. Totals");
    }
}
