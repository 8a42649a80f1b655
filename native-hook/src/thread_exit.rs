//! Runs a clean-up function when a thread exits.

use std::ffi::c_void;
use std::sync::OnceLock;

/// A pthread key, not a `thread_local!` destructor: those take the dynamic loader's lock to
/// register.
pub(crate) struct AtThreadExit {
    run: unsafe extern "C" fn(*mut c_void),
    key: OnceLock<Option<libc::pthread_key_t>>,
}

impl AtThreadExit {
    pub(crate) const fn new(run: extern "C" fn(*mut c_void)) -> Self {
        Self {
            run,
            key: OnceLock::new(),
        }
    }

    /// Has the function run when the calling thread ends.
    pub(crate) fn arm(&self) {
        let key = self.key.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is writable, and this library is never unloaded.
            let status = unsafe { libc::pthread_key_create(&raw mut key, Some(self.run)) };
            (status == 0).then_some(key)
        });
        if let Some(key) = *key {
            // SAFETY: the key exists. The value only has to be non-null for the destructor to run.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
    }
}
