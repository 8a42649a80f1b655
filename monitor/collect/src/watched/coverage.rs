//! How much is known of a process, and why not more.

use monitor_core::rows::Coverage;

use super::Watched;
use crate::shared::Shared;

const GOVERNED: &str = "its launch probes are off, because they cost more than --overhead-budget";
const NPU_ONLY: &str = "it uses XRT, whose runs have no device times; `monitor run --aie-trace` collects the tiles' own";

impl Watched {
    pub(super) fn coverage(&self, shared: &Shared) -> (Coverage, Option<String>) {
        let no_probes = match (&shared.probes, &self.attachment, &self.probe_failure) {
            (Err(reason), ..) => Some(reason.as_str()),
            _ if self.is_governed() => Some(GOVERNED),
            (_, Some(attachment), _) if attachment.sees_launches() => None,
            (.., Some(reason)) => Some(reason.as_str()),
            _ => Some("no library with launch functions to probe is mapped"),
        };
        let no_hook = self
            .status
            .as_ref()
            .map_or(Some(&shared.no_hook), |status| status.as_ref().err());
        match (no_probes, no_hook) {
            (None, None) => (Coverage::Full, self.gap.clone()),
            (None, Some(_)) if self.npu_read.is_some() && self.status.is_none() => {
                (Coverage::Probes, Some(NPU_ONLY.to_owned()))
            }
            (None, Some(reason)) => (Coverage::Probes, Some(reason.clone())),
            (Some(reason), None) => (
                Coverage::Hook,
                Some(
                    self.gap
                        .as_ref()
                        .map_or(reason.to_owned(), |gap| format!("{gap}. Also, {reason}")),
                ),
            ),
            (Some(GOVERNED), Some(hook)) => {
                (Coverage::Probes, Some(format!("{GOVERNED}. Also, {hook}")))
            }
            (Some(probes), Some(hook)) => (Coverage::None, Some(format!("{hook}. Also, {probes}"))),
        }
    }
}
