//! The state that submitting threads share with the hook's thread.

use std::sync::{LazyLock, Mutex};

use monitor_vendor::kernels::Kernels;

use super::queue::Shadow;
use super::signals::Signals;

#[derive(Default)]
pub(super) struct State {
    pub(super) queues: Vec<Shadow>,
    pub(super) kernels: Kernels,
    pub(super) signals: Signals,
}

/// Never held while the device is waited for.
pub(super) static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
