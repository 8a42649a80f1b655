//! Reads the names that CUPTI gives to kernels and to callbacks.

use std::ffi::c_char;

use monitor_wire::record::MAX_NAME_BYTES;

/// A name of CUPTI's, cut to the longest that is sent.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
#[inline]
pub(super) unsafe fn name_at<'a>(text: *const c_char) -> Option<&'a [u8]> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, MAX_NAME_BYTES)) })
}

/// The exported symbol behind a callback's name: `__cudaLaunchKernel_v13000` jumps to
/// `cudaLaunchKernel`.
pub(super) fn symbol(callback: &str) -> &str {
    let name = callback.trim_start_matches('_');
    match name.rsplit_once("_v") {
        Some((symbol, release))
            if release.len() >= 4 && release.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            symbol
        }
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::symbol;

    #[test]
    fn a_release_is_cut_from_a_callbacks_name_and_a_revision_is_not() {
        assert_eq!(
            symbol("cudaLaunchKernel_ptsz_v7000"),
            "cudaLaunchKernel_ptsz"
        );
        assert_eq!(symbol("__cudaLaunchKernel_v13000"), "cudaLaunchKernel");
        assert_eq!(
            symbol("cudaLaunchHostFunc_v2_v13020"),
            "cudaLaunchHostFunc_v2"
        );
        assert_eq!(symbol("cuMemAlloc_v2"), "cuMemAlloc_v2");
    }
}
