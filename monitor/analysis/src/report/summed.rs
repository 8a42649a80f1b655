//! Reads `kernel_stats`, which still has the kernels' totals when rows of `activity` are gone.

use std::cmp::Reverse;

use monitor_core::rows::WorkKind;
use monitor_store::read::{ReadError, Reader};

use super::SummedKernel;
use crate::completeness::whole_minutes;
use crate::groups::{Groups, UNNAMED};

/// The `top` kernels of the minutes that the window touches.
pub(super) fn read(reader: &Reader<'_>, top: usize) -> Result<Vec<SummedKernel>, ReadError> {
    let selection = whole_minutes(&reader.selection);
    let mut labels = Groups::<SummedKernel>::default();
    for host in reader.hosts() {
        let source = ("kernel_stats", host, &selection);
        let ints = ["count", "total_ns", "max_ns"];
        reader.scan(source, ints, ["kind", "label"], |chunk| {
            let [count, total, max] = &chunk.ints;
            let [kind, label] = &chunk.texts;
            for row in 0..chunk.rows {
                if kind.get(row).and_then(WorkKind::parse) != Some(WorkKind::Kernel) {
                    continue;
                }
                let group = labels.of_label(label.get(row).unwrap_or(UNNAMED));
                let sums = &mut labels[group];
                sums.count = sums
                    .count
                    .saturating_add_signed(count.get(row).unwrap_or(0));
                sums.total_ns = sums.total_ns.saturating_add(total.get(row).unwrap_or(0));
                sums.max_ns = sums.max_ns.max(max.get(row));
            }
            Ok(())
        })?;
    }
    let mut kernels = Vec::new();
    for (label, sums) in labels.iter() {
        kernels.push(SummedKernel {
            name: label.to_owned(),
            ..*sums
        });
    }
    kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    kernels.truncate(top);
    Ok(kernels)
}
