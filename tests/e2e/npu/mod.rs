//! AMD's NPUs: real captures, and real XRT.

mod captures;
mod live;

use std::path::PathBuf;

/// The folder of the captures. Without it, the test is reported as skipped.
fn data() -> Option<PathBuf> {
    let folder = monitor_rig::test_data().map(|data| data.join("aie"));
    if folder.is_none() {
        crate::harness::skip("the recorded data is not there");
    }
    folder
}
